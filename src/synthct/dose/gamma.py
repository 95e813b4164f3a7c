"""The gamma test (Low et al. 1998). It stops at each voxel's first match."""

import math

import torch
from torch import Tensor

from synthct.core.resample import sample_points

STEPS_A_RADIUS = 5
OFFSETS_AT_ONCE = 16


def squared_slopes(dose: Tensor, distance_voxels: float) -> Tensor:
    """No gradient of the interpolated dose is steeper than this, within that distance of each voxel."""
    total, reach = torch.zeros_like(dose), math.ceil(distance_voxels)
    for axis in range(3):
        slopes = dose.diff(dim=axis, append=dose.narrow(axis, -1, 1)).square_()
        for along in range(3):
            lines, before = slopes.movedim(along, 0), slopes.movedim(along, 0).clone()
            for step in range(1, reach + 1):
                lines[step:].clamp_min_(before[:-step])
                lines[:-step].clamp_min_(before[step:])
        total += slopes
    return total


def gamma_pass_percent(real: Tensor, other: Tensor, where: Tensor, tolerance: float, distance_voxels: float) -> float:
    """The share of `where` that has a point of `other` within the two tolerances combined. Voxels are cubes."""
    offsets = torch.cartesian_prod(*[torch.linspace(-1, 1, 2 * STEPS_A_RADIUS + 1)] * 3)
    spent, order = offsets.square().sum(1).sort()
    offsets, allowed = offsets[order][spent < 1] * distance_voxels, tolerance * (1 - spent[spent < 1]).sqrt()
    differs = (real - other).abs_()
    is_doubtful = where & (differs > tolerance)
    # The dose changes by no more than its steepest slope allows, so most failures need no search.
    is_hopeless = differs.square_() > tolerance**2 + distance_voxels**2 * squared_slopes(other, distance_voxels)
    doubtful, failed = (is_doubtful & ~is_hopeless).nonzero(), int((is_doubtful & is_hopeless).sum())
    for some, limits in zip(offsets.split(OFFSETS_AT_ONCE), allowed.split(OFFSETS_AT_ONCE), strict=True):
        if len(doubtful):
            points = ((2 * (doubtful + some[:, None]) + 1) / torch.tensor(real.shape) - 1).flip(-1)
            differences = sample_points(other, points[:, None])[:, 0] - real[*doubtful.T]
            doubtful = doubtful[(differences.abs_() > limits[:, None]).all(0)]
    return 100 - 100 * (failed + len(doubtful)) / int(where.sum())
