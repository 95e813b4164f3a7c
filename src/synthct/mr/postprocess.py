"""From the network's output to the finished CT."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, brightest, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.masks import without_specks
from synthct.core.resample import onto, reorient

SIDES = (("left", "right"), ("back", "front"), ("feet", "head"))
MIN_CUT_SHARE = 0.05


def cut_off_sides(body: torch.Tensor) -> tuple[str, ...]:
    """The faces of a volume, with axes near RAS, through which more than an ear or a nose runs out."""
    faces = (
        (side, body.select(axis, end))
        for axis, sides in enumerate(SIDES)
        for end, side in zip((0, -1), sides, strict=True)
    )
    return tuple(side for side, face in faces if face.float().mean() > MIN_CUT_SHARE)


@dataclass
class ClearAir(Transform):
    """Makes `pred` clean air outside the body, and adds to `findings` where the scan cuts the body off.

    Args:
        air_below_hu: darker voxels are air.
        speck_mm: a loose part smaller than a cube of this side (in one slice, a square) is air too.
    """

    air_below_hu: float = -900.0
    speck_mm: float = 10.0

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        grid, ct = Grid.of(data["pred"]), voxels_of(data["pred"])
        if not ct.sum().isfinite():
            raise Refusal("The network gave values that are not numbers. Its weights are damaged.")
        speck_voxels = np.minimum(self.speck_mm / grid.spacing_mm, grid.shape).prod()
        body = (ct > self.air_below_hu) & (brightest(data["image"].as_tensor()).cpu() > 0)
        body = torch.from_numpy(without_specks(body.numpy(), speck_voxels))
        findings = replace(
            data["findings"], body_cut_off=cut_off_sides(voxels_of(reorient(grid.holding(body), np.eye(4))))
        )
        return {**data, "pred": grid.holding(ct.where(body, AIR_HU)), "findings": findings}


@dataclass
class ToInputGrid(Transform):
    """Puts `pred` on the grid that the `input` came on.

    Args:
        averages: False takes a thick slice's middle, for a network that learnt to give the slice's mean there.
    """

    averages: bool = True

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "pred": onto(data["pred"], Grid.of(data["input"]), AIR_HU, self.averages)}
