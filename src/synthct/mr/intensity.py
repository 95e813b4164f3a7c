"""An MR's intensities, which have no unit, on a scale that a network can learn."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from synthct.core.errors import Refusal
from synthct.core.masks import filled_across, without_specks

SAMPLED_VOXELS = 200_000
# In units of the typical tissue intensity:
MAX_INTENSITY = 6.0
ENVELOPE_INTENSITY = 0.1
ENVELOPE_CELL_MM = 4.0
ENVELOPE_MARGIN_CELLS = 2
# The darkest value inside the envelope, so that zero means "no need to look".
DARKEST = 1e-3


def compress(relative_intensity: Tensor, darkest: float = DARKEST) -> Tensor:
    """Spread the dark end, where bone and air differ, and tame bright fat and contrast agent."""
    return relative_intensity.clamp(darkest, MAX_INTENSITY).mul_(2).log1p_()


def expand(compressed: Tensor) -> Tensor:
    """The inverse of `compress`."""
    return compressed.expm1() / 2


def sampled(voxels: Tensor) -> Tensor:
    """Evenly spread voxels, enough for statistics."""
    step = math.ceil((voxels.numel() / SAMPLED_VOXELS) ** (1 / 3))
    return voxels[::step, ::step, ::step].flatten()


def bright_level(voxels: Tensor) -> Tensor:
    """A rough level of the tissue, for an image that may not have been prepared."""
    values = sampled(voxels).nan_to_num(0, 0, 0)
    return values[values > values.mean()].median()


def check_is_not_blank(values: Tensor) -> None:
    """Averaging leaves traces of rounding in a blank scan."""
    if values.max() - values.min() <= 1e-5 * values.abs().max():
        raise Refusal("The scan is blank: nearly all its voxels have one value. Check the export.")


def relative_to_tissue(voxels: Tensor, tissue_quantile: float) -> Tensor:
    """Intensities with the darkest at 0 and typical tissue at 1, whatever the scale and the share of air."""
    values = sampled(voxels)
    darkest = values.quantile(0.005).item()
    values = (values - darkest).clamp(0, values.quantile(0.999).item() - darkest)
    check_is_not_blank(values)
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
