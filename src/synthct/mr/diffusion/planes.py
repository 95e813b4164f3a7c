"""Running a 2D model through a volume, along three planes."""

from collections.abc import Callable

import torch
from torch import Tensor

from synthct.core.grid import bounding_box, brightest
from synthct.core.precision import batch_pixels

# Slices that are narrower than this show too little anatomy to judge.
MIN_SLICE_PIXELS = 48
TRIM_PIXELS = 16

SliceModel = Callable[[Tensor], Tensor]


def slice_axes(shape: torch.Size) -> list[int]:
    """The axes to step along: all three, or for one slice or a thin slab only its own."""
    return [0, 1, 2] if min(shape) >= MIN_SLICE_PIXELS else [shape.index(min(shape))]


def slice_numbers(count: int, step: int) -> Tensor:
    """Every `step`th slice, and always the last."""
    return torch.tensor(sorted({*range(0, count, step), count - 1}))


def median_and_range(first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, Tensor]:
    """Many times faster than stacking for `torch.median`. The range is the first channel's."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    median = third.clamp(low, high)
    return median, high[0].clamp_min_(third[0]).sub_(low[0].clamp_max_(third[0]))


def filled(background: Tensor, like: Tensor) -> Tensor:
    """A batch shaped as `like`, with one channel for each value of `background`."""
    return background.to(like.device).view(-1, *[1] * (like.ndim - 2)).repeat(len(like), 1, *like.shape[2:])


def along_axis(
    model: SliceModel, mr: Tensor, axis: int, step: int, advance: Callable[[float], None], background: Tensor
) -> Tensor:
    """Run every `step`th slice of `mr` (C, X, Y, Z) across `axis`, skipping zeros, and interpolate the rest."""
    slices = mr.movedim(1 + axis, 0)
    numbers = slice_numbers(len(slices), step)
    ct = filled(background, slices)
    for chosen in numbers.split(max(1, batch_pixels(mr.device) // ct[0, 0].numel())):
        batch = slices[chosen]
        if box := bounding_box(brightest(batch.amax(0)) > 0):
            # Only the far sides are trimmed. Moving the corner would shift the network's strides and windows
            # from one batch to the next, and leave seams.
            box = tuple(slice(-(-side.stop // TRIM_PIXELS) * TRIM_PIXELS) for side in box)
            ct[chosen, :, *box] = model(batch[:, :, *box])
        advance(len(chosen) / len(numbers))
    for before, after in zip(numbers[:-1].tolist(), numbers[1:].tolist(), strict=True):
        for between in range(before + 1, after):
            torch.lerp(ct[before], ct[after], (between - before) / (after - before), out=ct[between])
    return ct.movedim(0, 1 + axis)


def through_planes(
    model: SliceModel, mr: Tensor, step: int, advance: Callable[[float], None], background: Tensor, axial_only: bool
) -> tuple[Tensor, Tensor | None]:
    """The median of the planes, which outvotes the one that grazes the skull or lies between its slices.

    Also gives how far their first channels lie apart, if there are several planes.
    """
    axes = [2] if axial_only else slice_axes(mr.shape[1:])
    if len(axes) == 1:
        return along_axis(model, mr, axes[0], 1, advance, background), None
    planes = (along_axis(model, mr, axis, step, lambda n: advance(n / 3), background) for axis in axes)
    return median_and_range(*(plane.contiguous() for plane in planes))
