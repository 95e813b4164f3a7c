"""`synthct drr`."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from pydicom import Dataset
from pydicom.uid import generate_uid

from synthct.core.atomic import staged_files
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.resample import spacing_along_patient_axes
from synthct.core.room import ROOM_AXES
from synthct.io.cases import check_is_hu
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.dicom.selection import Advice
from synthct.io.scans import read_scan
from synthct.io.source import Source
from synthct.xray.anatomy import VOXEL_MM, at_spacing, find_body, find_chest
from synthct.xray.drr import SetUp
from synthct.xray.geometry import LEFT_LATERAL_DEGREES, PA_DEGREES
from synthct.xray.radiographs.rt_image import Exposure, write_radiographs
from synthct.xray.render import render, to_density

PAIR = {"pa": PA_DEGREES, "lateral": LEFT_LATERAL_DEGREES}
MAX_ANGLES = 360


def unnamed_patient(ct: MetaTensor) -> Dataset:
    """For a volume file. The identity follows from the voxels, so views of two CTs never pass as a pair."""
    digest = hashlib.sha256(voxels_of(ct)[::2, ::2, ::2].numpy().tobytes() + Grid.of(ct).affine.tobytes()).hexdigest()
    patient = Dataset()
    patient.PatientName, patient.PatientID = "Unnamed^CT", digest[:12]
    patient.SeriesInstanceUID = generate_uid(entropy_srcs=[digest])
    return patient


def render_spacing_mm(ct: MetaTensor, set_up: SetUp) -> list[float]:
    """No finer than the detector's pixels are at the isocentre, nor than the CT itself."""
    finest_mm = set_up.detector_mm / set_up.pixels * set_up.source_to_isocentre_mm / set_up.source_to_detector_mm
    return np.clip(spacing_along_patient_axes(Grid.of(ct)), min(max(finest_mm, 1), VOXEL_MM), VOXEL_MM).tolist()


def exposures(
    ct: MetaTensor, isocentre_mm: np.ndarray, position: str, angles: dict[str, float], set_up: SetUp
) -> Iterator[Exposure]:
    """The views are for a patient head first and supine, so any other is turned until the room's axes are theirs."""
    turn, grid = np.eye(4), Grid.of(ct).shifted(-isocentre_mm)
    turn[:3, :3] = np.transpose(ROOM_AXES["HFS"]) @ ROOM_AXES[position]
    density, in_room = to_density(voxels_of(ct)), Grid(grid.shape, turn @ grid.affine)
    for name, degrees in angles.items():
        yield Exposure(name, degrees, render(density, in_room, set_up.view(degrees)))


def write_drrs(
    ct: MetaTensor,
    patient: Dataset,
    sources: list[Dataset],
    folder: Path,
    set_up: SetUp,
    isocentre_mm: np.ndarray | None = None,
    angles: dict[str, float] = PAIR,
) -> None:
    """Without an isocentre, it must be a chest. The usual pair is of a patient head first and supine."""
    spacing_mm, position = render_spacing_mm(check_is_hu(ct), set_up), "HFS"
    if angles is not PAIR and (position := patient.get("PatientPosition") or "HFS") not in ROOM_AXES:
        raise Refusal(f"Angles need a patient who lies as one of {', '.join(ROOM_AXES)}. Leave --angles out.")
    if isocentre_mm is None:
        clean, body, isocentre_mm = find_chest(ct, "Give a chest CT, or state --isocentre.")
    else:
        clean, body = find_body(ct)
        corners_mm = Grid.of(clean).corners_mm()
        if (isocentre_mm < corners_mm.min(0)).any() or (isocentre_mm > corners_mm.max(0)).any():
            middle_mm = swap_lps_and_ras(corners_mm.mean(0)).round().tolist()
            raise Refusal(f"The isocentre lies outside the CT, whose middle is at {middle_mm} in DICOM coordinates.")
    clean = clean if np.allclose(spacing_mm, VOXEL_MM) else at_spacing(body, ct, spacing_mm)
    made = exposures(clean, isocentre_mm, position, angles, set_up)
    write_radiographs(made, set_up, isocentre_mm, position, patient, sources, folder)


@quiet_pydicom()
def drr(
    ct: str | Path,
    output_dir: str | Path,
    *,
    series: str | None = None,
    isocentre: Sequence[float] | None = None,
    angles: Sequence[float] | None = None,
    overwrite: bool = False,
    **set_up: Any,
) -> list[str]:
    """Write DRRs of a CT, and return their files' names. `set_up` takes the fields of `SetUp`.

    Args:
        isocentre: x, y and z in DICOM patient coordinates, in mm. By default it is the centre of the lungs.
        angles: of the gantry, in degrees. By default there is a PA and a left lateral view.
    """
    room = SetUp(**set_up)
    if isocentre is not None and (len(isocentre) != 3 or not np.isfinite(isocentre).all()):
        raise Refusal("The isocentre must be three numbers: x, y and z in mm.")
    if angles is not None and not (0 < len(angles) <= MAX_ANGLES and np.isfinite(angles).all()):
        raise Refusal(f"Give 1 to {MAX_ANGLES} gantry angles, in degrees.")
    rounded = (round(float(degrees), 2) % 360 for degrees in angles or ())
    views = {f"gantry_{degrees:g}": degrees for degrees in rounded} or PAIR
    with staged_files(Path(output_dir), names := [f"{name}.dcm" for name in views], overwrite) as drafts:
        volume, sources = read_scan(Source([Path(ct)], series, advice=Advice("Choose with --series")), "CT")
        patient = sources[0] if sources else unnamed_patient(volume)
        write_drrs(
            volume, patient, sources, drafts, room, None if isocentre is None else swap_lps_and_ras(isocentre), views
        )
    return names
