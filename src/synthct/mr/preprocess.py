"""From an MR as scanned to what the network sees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from synthct.errors import Refusal
from synthct.hounsfield import looks_like_hu
from synthct.volumes.grid import Grid, voxels_of
from synthct.volumes.limits import check_voxel_count
from synthct.volumes.masks import filled_across, without_specks
from synthct.volumes.resample import reorient, resize, shape_at_spacing

SAMPLED_VOXELS = 200_000
MIN_WIDTH_MM = 20.0
# In units of the typical tissue intensity:
MAX_INTENSITY = 6.0
ENVELOPE_INTENSITY = 0.1
ENVELOPE_CELL_MM = 4.0
ENVELOPE_MARGIN_CELLS = 2
# The darkest value inside the envelope, so that zero means "no need to look".
DARKEST = 1e-3


def compress(relative_intensity: Tensor) -> Tensor:
    """Spread the dark end, where bone and air differ, and tame bright fat and contrast agent."""
    return relative_intensity.clamp(DARKEST, MAX_INTENSITY).mul_(2).log1p_()


def expand(compressed: Tensor) -> Tensor:
    """The inverse of `compress`."""
    return compressed.expm1() / 2


def sampled(voxels: Tensor) -> Tensor:
    """Evenly spread voxels, enough for statistics."""
    step = math.ceil((voxels.numel() / SAMPLED_VOXELS) ** (1 / 3))
    return voxels[::step, ::step, ::step].flatten()


def relative_to_tissue(voxels: Tensor, tissue_quantile: float) -> Tensor:
    """Intensities with the darkest at 0 and typical tissue at 1, whatever the scale and the share of air."""
    values = sampled(voxels)
    darkest = values.quantile(0.005).item()
    values = (values - darkest).clamp(0, values.quantile(0.999).item() - darkest)
    if not values.any():
        raise Refusal("The MR is blank: nearly all its voxels have one value. Check the export.")
    bright = values[values > values.mean() / 2].mean()
    return (voxels - darkest).div_(values[values > 0.35 * bright].quantile(tissue_quantile))


def envelope(relative: Tensor, spacing_mm: np.ndarray) -> Tensor:
    """A generous mask of the body, with its cavities and a margin of air."""
    cell = [min(max(1, round(ENVELOPE_CELL_MM / mm)), n) for mm, n in zip(spacing_mm, relative.shape, strict=True)]
    coarse = F.avg_pool3d(relative[None], cell, ceil_mode=True)[0].cpu().numpy() > ENVELOPE_INTENSITY
    coarse = ndimage.binary_dilation(without_specks(coarse, 8), np.ones((3, 3, 3)), ENVELOPE_MARGIN_CELLS)
    coarse = np.logical_or.reduce([filled_across(coarse, axis) for axis in range(3)])
    for axis in (2, 1, 0):
        coarse = coarse.repeat(cell[axis], axis)
    return torch.from_numpy(coarse[tuple(map(slice, relative.shape))]).to(relative.device)


@dataclass
class PrepareMr(Transform):
    """Turns `image` to the axes nearest RAS, resizes it to `spacing_mm`, normalises it and zeroes the air.

    An oblique scan stays oblique, which spares it one interpolation. `input_grid` keeps the way back.

    Args:
        tissue_quantile: which of the body's intensities becomes 1. The median suits a head, where it is
            brain. In a limb it may be muscle or fat, while a high quantile is always fat.
    """

    spacing_mm: list[float]
    tissue_quantile: float = 0.5

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        mr = data["image"]
        if not all(map(math.isfinite, torch.aminmax(voxels_of(mr)))):
            # Masking tools write NaN for the background.
            mr = Grid.of(mr).holding(voxels_of(mr).nan_to_num(0, 0, 0))
        values = sampled(voxels_of(mr))
        if values.min() < -900 and looks_like_hu(values):
            raise Refusal("The voxels are in Hounsfield units, so this is a CT. Give an MR.")
        working = self.to_working_grid(mr)
        grid = Grid.of(working)
        relative = relative_to_tissue(voxels_of(working).contiguous(), self.tissue_quantile)
        body = envelope(relative, grid.spacing_mm)
        if not body.any():
            raise Refusal("The MR shows no body, only specks. Check the export.")
        return {**data, "image": grid.holding(compress(relative).mul_(body)), "input_grid": Grid.of(mr)}

    def to_working_grid(self, volume: MetaTensor) -> MetaTensor:
        volume = reorient(volume, np.eye(4))
        grid = Grid.of(volume)
        if np.median(grid.extent_mm) < MIN_WIDTH_MM:
            raise Refusal(f"The image is under {MIN_WIDTH_MM:.0f} mm wide ({grid}). Check its spacing and unit.")
        shape = shape_at_spacing(grid, self.spacing_mm)
        check_voxel_count(shape, f"At the model's spacing, the image ({grid})")
        return resize(volume, shape)
