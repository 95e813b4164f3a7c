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
        ct = ct.where(torch.from_numpy(without_specks(body.numpy(), speck_voxels)), AIR_HU)
        restored = resize(reorient(grid.holding(ct), input_grid.affine), input_grid.shape)
        return {**data, "pred": input_grid.holding(voxels_of(restored))}
