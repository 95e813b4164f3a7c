"""From a radiograph's grey levels to about the thickness that a DRR would show."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from synthct.core.body import main_parts

# For the frontal and the lateral view: the shares of a virtual detector's width and height that any chest fills...
MIDDLES = ((0.55, 0.45), (0.25, 0.45))
QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
# ...and the usual thickness there at each quantile, in mm of water.
USUAL_MM = ((100, 115, 132, 170, 215, 245, 265), (175, 192, 212, 240, 275, 310, 345))
BRIGHTEST = 1.25
AIR_QUANTILE, LEAST_AIR_STEP_MM = 0.01, 20.0
LABEL_ABOVE_MM = 45.0


def usual_thickness(grey: Tensor, seen: Tensor, view: int) -> Tensor:
    """Match the histogram of the chest's middle to the usual one, which undoes any rising contrast curve."""
    box = tuple(
        slice(round(n * (1 - s) / 2), round(n * (1 + s) / 2)) for n, s in zip(grey.shape, MIDDLES[view], strict=True)
    )
    middle = grey[box][seen[box]]
    if not len(middle) or middle.min() == middle.max():
        return torch.zeros_like(grey)
    levels, thickness_mm = np.quantile(middle.numpy(), QUANTILES), np.array(USUAL_MM[view])
    # Beyond the middle's range, go on at the mean slope.
    level_per_mm = max(levels[-1] - levels[0], 1e-6) / (thickness_mm[-1] - thickness_mm[0])
    ends_mm = np.array([-thickness_mm[0], (BRIGHTEST - 1) * thickness_mm[-1]])
    ends = levels[[0, -1]] + ends_mm * level_per_mm
    # Burnt-out lungs leave air barely darker than they are.
    darkest = np.quantile(grey[seen].numpy(), AIR_QUANTILE)
    ends[0] = max(ends[0], min(darkest, levels[0] - LEAST_AIR_STEP_MM * level_per_mm))
    levels = np.insert(levels, [0, len(levels)], ends)
    thickness_mm = np.insert(thickness_mm, [0, len(thickness_mm)], thickness_mm[[0, -1]] + ends_mm)
    return without_labels(torch.from_numpy(np.interp(grey.numpy(), levels, thickness_mm)).float() * seen)


def without_labels(thickness_mm: Tensor) -> Tensor:
    """A side marker or a watermark in the air would become a blob of tissue."""
    thick = thickness_mm.numpy() > LABEL_ABOVE_MM
    body = ndimage.binary_fill_holes(main_parts(thick)) if thick.any() else thick
    is_label = ndimage.maximum_filter(thick & ~body, 5) & ~body
    return thickness_mm.masked_fill(torch.from_numpy(is_label), 0)
