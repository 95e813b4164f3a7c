"""The synthetic CT as a classic CT series, which planning systems import."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from monai.data import MetaTensor
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.resample import coarsened, covering_grid, reorient, resample, spacing_along_patient_axes
from synthct.core.site_settings import OutputSettings
from synthct.io.dicom.derived import OPTIONAL, REQUIRED, RESEARCH_ONLY, decimals, new_image, new_uids
from synthct.io.dicom.slices import write_slices

INTERCEPT_HU = -1024
FAILED_CHECK = "FAILED INPUT CHECK"


class Derivation(NamedTuple):
    """What a series says of how it was made."""

    model: str
    version: str
    modality: str
    failed_check: str | None = None
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.model} {self.version}"


@dataclass(frozen=True)
class SeriesIdentity:
    """For a series whose UIDs follow from its content, so that making it twice makes one series.

    Args:
        supersedes: the `series_number` and `series_uid` of the CT that this one replaces.
    """

    series_number: int
    supersedes: dict[str, int | str] | None = None


def axial_grid(source: Grid, pixel_mm: float | None = None, slice_mm: float | None = None) -> Grid:
    """The axial grid that covers `source`; by default at its resolution, with square pixels."""
    left_mm, back_mm, up_mm = spacing_along_patient_axes(source)
    grid = covering_grid(source, [pixel_mm or min(left_mm, back_mm)] * 2 + [slice_mm or up_mm])
    # DICOM's columns and rows run to the left and the back.
    flip = np.diag([-1.0, -1, 1, 1])
    flip[:2, 3] = np.array(grid.shape[:2]) - 1
    return Grid(grid.shape, grid.affine @ flip)


def write_ct_series(
    ct: MetaTensor,
    sources: list[Dataset],
    folder: Path,
    made: Derivation,
    site: OutputSettings,
    identity: SeriesIdentity | None = None,
    own_frame: bool = False,
    end_mm: float | None = None,
) -> MetaTensor:
    """Write `ct`, in HU on any grid, for the patient of `sources`, and give it on the series' grid.

    Args:
        own_frame: whether the CT's coordinates are unrelated to those of its sources.
        end_mm: the slices at and below this height are left out.
    """
    grid = axial_grid(Grid.of(ct), site.pixel_mm, site.slice_mm)
    if 1 in ct.shape[1:] and grid.shape[2] > 1:
        raise Refusal("One slice that is not axial cannot make an axial CT. Give the whole series.")
    if end_mm is not None:
        below = int((grid.affine[2, 3] + np.arange(grid.shape[2] - 1) * grid.affine[2, 2] <= end_mm).sum())
        grid = grid.cropped([*(slice(0, size) for size in grid.shape[:2]), slice(below, grid.shape[2])])
    ct = resample(coarsened_to(ct, grid), grid, AIR_HU)
    # Whatever a site calls the series, the list that a planner picks from shows the warning.
    warning = FAILED_CHECK if made.failed_check else "RESEARCH ONLY"
    if earlier := identity and identity.supersedes:
        warning = f"SUPERSEDES {earlier['series_number']} {warning}"
    name = site.series_description or f"Synthetic CT {made}"
    image = new_image(
        sources[0],
        sop_class=CTImageStorage,
        modality="CT",
        number=(identity or site).series_number,
        description=f"{name[: 63 - len(warning)]} {warning}",
        sources=sources,
    )
    uids = new_uids(site.uid_root, uid_seed(ct, image, sources, made, site) if identity else None)
    image.SeriesInstanceUID = next(uids)
    if own_frame:
        image.FrameOfReferenceUID = next(uids)
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL", "SYNTHETIC"]
    image.Manufacturer, image.ManufacturerModelName = (
        site.manufacturer,
        site.scanner_name or made.model[:64],
    )
    if site.station_name:
        image.StationName = site.station_name
    image.SoftwareVersions = [image.SoftwareVersions, str(made)[-64:]]
    image.DerivationDescription = f"Synthetic CT inferred from {made.modality} by {made}. {RESEARCH_ONLY}"
    image.ImageComments = " ".join(["Synthetic, not measured.", RESEARCH_ONLY, *made.notes])
    if earlier:
        image.ImageComments += " It supersedes series {series_number} ({series_uid}).".format_map(earlier)
    if made.failed_check:
        image.ImageComments += f" {FAILED_CHECK}, made with --force: {made.failed_check}."
    image.KVP, image.AcquisitionNumber = site.kvp and decimals([site.kvp])[0], 1
    image.RescaleIntercept, image.RescaleSlope, image.RescaleType = INTERCEPT_HU, 1, "HU"
    image.WindowCenter, image.WindowWidth = 40, 400
    write_slices(image, ct, folder, uids, INTERCEPT_HU)
    return ct


def uid_seed(ct: MetaTensor, image: Dataset, sources: list[Dataset], made: Derivation, site: OutputSettings) -> str:
    """All that makes one CT differ from another: its voxels, where they lie, whose they are, and how they were made."""
    voxels = hashlib.sha256(voxels_of(ct).contiguous().numpy().data).hexdigest()
    identity = [
        str(image.get(keyword)) for keyword in (*REQUIRED, *OPTIONAL, "StudyInstanceUID", "FrameOfReferenceUID")
    ]
    source_uids = sorted(str(source.get("SOPInstanceUID")) for source in sources)
    # The number depends on what else the node remembers of the study, and a CT that is made again must keep its UIDs.
    settings = site.model_dump(exclude={"series_number", "structure_set", "whole_length"})
    return repr((voxels, decimals(Grid.of(ct).affine.ravel()), identity, source_uids, made, settings))


def coarsened_to(ct: MetaTensor, grid: Grid) -> MetaTensor:
    """Averaged where a site's grid is much coarser, so that thin bone is not hit or missed by chance."""
    ct = reorient(ct, grid.affine)
    return coarsened(
        ct,
        np.where(grid.spacing_mm > 1.4 * Grid.of(ct).spacing_mm, grid.spacing_mm, Grid.of(ct).spacing_mm).tolist(),
    )
