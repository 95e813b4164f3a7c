"""Smoothing and soft thresholds for small images."""

from collections.abc import Sequence

import torch
from torch import Tensor


def blurred(image: Tensor, sigma_pixels: float | Sequence[float]) -> Tensor:
    """A Gaussian of any width in one matrix product an axis, with the edges kept as bright as they were.

    A list of widths is for the last axes.
    """
    sigmas = [sigma_pixels] * image.ndim if isinstance(sigma_pixels, float | int) else sigma_pixels
    for axis, sigma in enumerate(sigmas, -len(sigmas)):
        size = image.shape[axis]
        kernel = (torch.arange(1 - size, size) / sigma).square_().mul_(-0.5).clamp_min_(-40).exp_()
        weights = kernel.unfold(0, size, 1).flip(0)
        image = (image.movedim(axis, -1) @ weights).div_(weights.sum(0)).movedim(-1, axis)
    return image


def ramp(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return (values - zero_at).div_(one_at - zero_at).clamp_(0, 1)


def through_curve(values: Tensor, knots: Sequence[float], levels: Sequence[float]) -> Tensor:
    """Piecewise linear, and level beyond the outer knots."""
    result = torch.full_like(values, levels[0])
    for number in range(1, len(knots)):
        result.add_(ramp(values, knots[number - 1], knots[number]), alpha=levels[number] - levels[number - 1])
    return result
