"""From two prepared radiographs to a CT in HU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor

from synthct.bundle.values import Findings, Prediction, Reprojection
from synthct.bundle.weights import Part
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.hounsfield import AIR_HU, log_error
from synthct.core.precision import Precision, Quality, check_quality, choose_dtype, tuned_copy
from synthct.core.resample import resample, resize
from synthct.xray.consistency import ProjectionMatch, correlation, misfit
from synthct.xray.lungs import LungMeasure
from synthct.xray.network import marked_as_real
from synthct.xray.passes import ALL_PASSES, Decoder, Pass
from synthct.xray.preprocess import WATER_UNIT_MM, Placement, histogram_matched, only_drrs
from synthct.xray.radiographs.real2sim import translated
from synthct.xray.refiner import Draft
from synthct.xray.render import render, to_hu

AIR_DENSITY = 0.02
LEAST_FREEDOM = 0.02
# Beyond this no body fits both views: they were edited after calibration, and are read as real radiographs.
MAX_MISMATCH_PERCENT = 8.0
TYPICAL_DENSITIES = (
    "The grey levels are not thickness, so densities are typical ones, and errors exceed the stated uncertainty."
)


@dataclass
class ProjectionInferer(Inferer):
    """Decodes every slice in several passes, averages them, and matches the result to the radiographs.

    Args:
        size, voxel_mm: the cube that is returned, about the isocentre.
        working_size: the cube that is reconstructed. It is larger, because rays cross the whole body.
        match_rounds: rounds of the step that makes the CT's projections match the input; 0 for none.
        region: x, y and z of a centre in DICOM patient coordinates, and a side, all in mm. That cube is
            returned instead, rebuilt in `size` voxels a side.
        quality: "best" makes all six passes.
        translator, real2sim: Real2Sim's generator, and whether it is applied. DRRs never go through it.
        passes: for each, the axis that its slices cross, and whether it sees the patient's mirror image.
        takes_real_radiographs: False for a network that was trained on DRRs alone.
        skips_slices: a pass decodes every second slice.
        refiner: a 3D network that goes over the passes' mean.
        lungs: finds and measures them in the whole working cube.
    """

    size: int
    voxel_mm: float
    working_size: int
    match_rounds: int = 2
    region: list[float] | None = None
    precision: Precision = "auto"
    quality: Quality = "default"
    translator: Callable[[Tensor], Tensor] | None = None
    real2sim: bool = False
    passes: Sequence[Pass] = ((0, False), (1, False), (2, False))
    takes_real_radiographs: bool = True
    skips_slices: bool = False
    refiner: Part | None = None
    lungs: LungMeasure | None = None

    def __post_init__(self) -> None:
        check_quality(self.quality)
        if self.real2sim and not self.translator:
            raise Refusal("The bundle has no Real2Sim network. Leave real2sim out.")

    @property
    def working(self) -> Grid:
        return Grid.centred([self.working_size] * 3, [self.voxel_mm] * 3)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Prediction]:
        """`inputs` is one exam, (1, 4, columns, rows), and the argument after `network` its `Placement`."""
        placement: Placement = args[0]
        views, isocentre_mm, is_calibrated = placement.views, placement.isocentre_mm, placement.is_calibrated
        if not (is_calibrated or self.takes_real_radiographs):
            raise only_drrs()
        working, wanted = self.working, self._wanted_grid(isocentre_mm)
        shown = inputs
        if not is_calibrated:
            shown = marked_as_real(translated(inputs, self.translator) if self.translator and self.real2sim else inputs)
        dtype, passes = (
            choose_dtype(self.precision, inputs.device),
            ALL_PASSES if self.quality == "best" else self.passes,
        )
        decoder = Decoder(shown, network := tuned_copy(network, dtype), views)

        planes = decoder(working, passes, self.skips_slices)
        density, findings, spread = planes.mean(0), {}, planes.amax(0) - planes.amin(0)
        if self.refiner:
            refiner = tuned_copy(self.refiner.trained, dtype).to(inputs.device)
            density = Draft.of(density, working, views, shown[0]).refined(refiner)
        water_mm, seen = inputs[0, ::2] * WATER_UNIT_MM, inputs[0, 1::2] > 0
        if is_calibrated:
            match = ProjectionMatch(density, working, views, water_mm, seen)
            findings["projection_mismatch_before_percent"] = match.mismatch_percent(density)
            if self.translator and findings["projection_mismatch_before_percent"] > MAX_MISMATCH_PERCENT:
                return self(histogram_matched(inputs[0])[None], network, replace(placement, is_calibrated=False))
            # Where the passes disagree the network is least sure, so most of the correction belongs there.
            freedom = (spread + LEAST_FREEDOM).mul_(density > AIR_DENSITY)
            density = match.refine(density, freedom, self.match_rounds)
            findings["projection_mismatch_percent"] = match.mismatch_percent(density)
        projections = torch.stack([render(density, working, view) for view in views])
        findings["projection_correlation"] = correlation(projections, water_mm, seen)

        whole = working.shifted(isocentre_mm).holding(to_hu(density).cpu())
        density = voxels_of(resample(working.holding(density), wanted, 0))
        if self.region:
            zoomed = Grid.centred(working.shape, wanted.spacing_mm.tolist(), wanted.corners_mm().mean(0))
            detail = self._finer_than_voxels(zoomed.holding(decoder(zoomed, passes).mean(0)))
            density = density + voxels_of(resample(zoomed.holding(detail), wanted, 0))
        ct = wanted.shifted(isocentre_mm).holding(to_hu(density).where(density > AIR_DENSITY, AIR_HU).cpu())
        found = Findings(
            notes=(*placement.review.notes, *[TYPICAL_DENSITIES] * (not is_calibrated)),
            scale_is_assumed=placement.review.scale_is_assumed,
            densities_are_measured=is_calibrated,
            measures={name: round(value, 3) for name, value in findings.items()},
            in_own_frame=placement.in_own_frame,
            problem=misfit(findings["projection_correlation"]),
        )
        found = self.lungs(whole, found) if self.lungs else found
        cues = Grid.of(whole).holding(log_error(AIR_HU * spread).cpu())
        return [Prediction(ct, found, Reprojection(water_mm.cpu(), seen.cpu(), projections.cpu()), cues)]

    def _wanted_grid(self, isocentre_mm: np.ndarray) -> Grid:
        if not self.region:
            return Grid.centred([self.size] * 3, [self.voxel_mm] * 3)
        *centre_lps_mm, side_mm = self.region
        offset_mm, whole_mm = swap_lps_and_ras(centre_lps_mm) - isocentre_mm, self.size * self.voxel_mm
        if not (whole_mm / 4 <= side_mm <= whole_mm and np.abs(offset_mm).max() + side_mm / 2 <= whole_mm / 2):
            centre = swap_lps_and_ras(isocentre_mm).round().tolist()
            raise Refusal(
                f"The region must be at least {whole_mm / 4:.0f} mm wide and lie inside the {whole_mm:.0f} mm "
                f"cube about the isocentre, {centre}."
            )
        return Grid.centred([self.size] * 3, [side_mm / self.size] * 3, offset_mm)

    def _finer_than_voxels(self, zoomed: MetaTensor) -> Tensor:
        """A zoomed slice lacks the rest of the body, so only its fine detail is better than the whole's."""
        grid = Grid.of(zoomed)
        coarse = tuple(np.round(grid.extent_mm / self.voxel_mm / 2).astype(int).tolist())
        return voxels_of(zoomed) - voxels_of(resize(resize(zoomed, coarse), grid.shape))
