"""From the network's output to the finished CT."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from synthct.errors import Refusal
from synthct.hounsfield import AIR_HU
from synthct.volumes.grid import Grid, voxels_of
from synthct.volumes.masks import without_specks
from synthct.volumes.resample import reorient, resize

SIDES = (("left", "right"), ("back", "front"), ("feet", "head"))
MIN_CUT_SHARE = 0.05


def cut_off_sides(body: torch.Tensor) -> list[str]:
    """The faces of a volume, with axes near RAS, through which more than an ear or a nose runs out."""
    faces = (
        (side, body.select(axis, end))
        for axis, sides in enumerate(SIDES)
        for end, side in zip((0, -1), sides, strict=True)
    )
    return [side for side, face in faces if face.float().mean() > MIN_CUT_SHARE]


@dataclass
class FinishCt(Transform):
    """Makes `pred` clean air outside the body and puts it on the grid that the MR came on.

    Args:
        air_below_hu: darker voxels are air.
        speck_mm: a loose part smaller than a cube of this side (in one slice, a square) is air too.
    """

    air_below_hu: float = -900.0
    speck_mm: float = 10.0

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        grid, input_grid = Grid.of(data["image"]), data["input_grid"]
        ct = torch.Tensor.as_subclass(data["pred"], torch.Tensor)[0].cpu()
        if not ct.sum().isfinite():
            raise Refusal("The network gave values that are not numbers. Its weights are damaged.")
        speck_voxels = np.minimum(self.speck_mm / grid.spacing_mm, grid.shape).prod()
        body = (ct > self.air_below_hu) & (voxels_of(data["image"]).cpu() > 0)
        body = torch.from_numpy(without_specks(body.numpy(), speck_voxels))
        ct = ct.where(body, AIR_HU)
        restored = resize(reorient(grid.holding(ct), input_grid.affine), input_grid.shape)
        finished = input_grid.holding(voxels_of(restored))
        finished.meta["findings"] = {"body_cut_off": cut_off_sides(body)}
        return {**data, "pred": finished}
