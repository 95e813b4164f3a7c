"""From two radiographs to what the network sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional as F

from synthct.errors import Refusal
from synthct.projection.geometry import Radiograph, View, project, sample_detector

# The network sees thickness in this unit.
WATER_UNIT_MM = 100.0
MAX_ISOCENTRE_OFFSET_MM = 0.5
MAX_OFF_AXIS_DEGREES = 5.0
# The thickest ray through any chest lies between these.
THICKEST_RANGE_MM = (50.0, 900.0)
VIEW_NAMES = {1: "frontal", 0: "lateral"}


def network_input(water_mm: Tensor, seen: Tensor) -> Tensor:
    return torch.stack([water_mm * seen / WATER_UNIT_MM, seen.float()])


def frontal_and_lateral(radiographs: Sequence[Radiograph]) -> list[Radiograph]:
    """In that order, told apart by their geometry."""
    names = [VIEW_NAMES.get(radiograph.view.depth_axis, "axial") for radiograph in radiographs]
    if sorted(names) != ["frontal", "lateral"]:
        found = " and ".join(f"{names.count(name)} {name}" for name in sorted(set(names)))
        raise Refusal(f"One frontal and one lateral radiograph are needed, but the input has {found}.")
    pair = [radiographs[names.index(name)] for name in ("frontal", "lateral")]
    for name, (water_mm, view, _) in zip(sorted(names), pair, strict=True):
        degrees = np.degrees(np.arccos(np.abs(view.source_mm).max() / np.linalg.norm(view.source_mm)))
        if degrees > MAX_OFF_AXIS_DEGREES:
            raise Refusal(f"The {name} view is {degrees:.0f}° oblique; at most {MAX_OFF_AXIS_DEGREES:.0f}° is allowed.")
        if not THICKEST_RANGE_MM[0] < water_mm.max() < THICKEST_RANGE_MM[1]:
            raise Refusal(f"The {name} view shows no chest: its thickest ray is {water_mm.max():.0f} mm of water.")
    if (apart_mm := np.linalg.norm(pair[0].isocentre_mm - pair[1].isocentre_mm)) > MAX_ISOCENTRE_OFFSET_MM:
        raise Refusal(f"The two views' isocentres are {apart_mm:.1f} mm apart. Give two views of one set-up.")
    return pair


@dataclass
class PrepareRadiographs(Transform):
    """Rebins `image`, a list of radiographs, onto virtual detectors of one size at the isocentre.

    The sources stay where they were, so each exam keeps its own geometry.
    """

    pixels: int
    pixel_mm: float

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        pair = frontal_and_lateral(data["image"])
        views = [radiograph.view.through_isocentre(self.pixels, self.pixel_mm) for radiograph in pair]
        image = torch.cat([self._rebin(radiograph, view) for radiograph, view in zip(pair, views, strict=True)])
        return {**data, "image": image, "geometry": {"views": views, "isocentre_mm": pair[0].isocentre_mm}}

    def _rebin(self, radiograph: Radiograph, virtual: View) -> Tensor:
        water_mm, view, _ = radiograph
        places = project(virtual.detector.points_mm()[None, :, :, 0], view.matrix())
        # Average pixels that are much finer than the virtual ones.
        step = (places[0, 1, 1] - places[0, 0, 0]).abs().flip(0) / 2
        size = [min(pixels, round(2 / share)) for pixels, share in zip(water_mm.shape, step.tolist(), strict=True)]
        water_mm = F.interpolate(water_mm[None, None], size, mode="bilinear", antialias=True)[0, 0]
        water_mm, seen = sample_detector(torch.stack([water_mm, torch.ones_like(water_mm)]), places)[0]
        return network_input(water_mm, seen > 0.999)
