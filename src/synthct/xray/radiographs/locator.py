"""Telling from its pixels what a radiograph shows, and where the lungs are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.xray.radiographs.radiograph import shrunk

CANVAS = 96
# The radiograph fills this much of the canvas, so that lungs which it cuts off can still be drawn whole.
FILLED = 84
# The kinds of picture.
HEART_LEFT, HEART_RIGHT, FACES_RIGHT, FACES_LEFT, OTHER = range(5)
MIRRORED_KINDS = [HEART_RIGHT, HEART_LEFT, FACES_LEFT, FACES_RIGHT, OTHER]
RECOGNISED_ABOVE, SURE_ABOVE = 0.6, 0.95
FAINT_LUNG = 0.05
WINDOWS, WINDOW_SPREADS = 6, (2.5, 3.3)


class Detection(NamedTuple):
    """`chances` of each kind; the lungs' `centre` from the radiograph's, and their `spread` (SD), in pixels."""

    chances: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @property
    def frontal(self) -> float:
        return float(self.chances[[HEART_LEFT, HEART_RIGHT]].sum())

    @property
    def lateral(self) -> float:
        return float(self.chances[[FACES_RIGHT, FACES_LEFT]].sum())

    @property
    def certainty(self) -> float:
        return max(self.frontal, self.lateral)


def on_canvas(grey: Tensor) -> Tensor:
    """(3, CANVAS, CANVAS): brightness, local contrast and coverage. Even sides keep a mirrored radiograph mirrored."""
    small = shrunk(grey, [2 * max(1, round(n * FILLED / max(grey.shape) / 2)) for n in grey.shape])
    low, high = np.quantile(small.numpy(), (0.01, 0.99))
    small = ((small - low) / max(high - low, 1e-12)).clamp(-0.2, 1.2)
    contrast = small - F.avg_pool2d(small[None], 7, 1, 3, count_include_pad=False)[0]
    margins = [(CANVAS - n) // 2 for n in small.shape[::-1] for _ in range(2)]
    return F.pad(torch.stack([2 * small - 1, (15 * contrast).asinh(), torch.ones_like(small)]), margins)


def lungs_and_kinds(output: Tensor) -> tuple[Tensor, Tensor]:
    """The network's channels as logits: of the depth of lung at each pixel, and of each kind."""
    return output[:, 0].float(), output[:, 1:].float().mean((2, 3))


def detect(grey: Tensor, network: Callable[[Tensor], Tensor]) -> Detection:
    """The radiograph and its mirror image are averaged, so which of the two is given makes no difference."""
    canvas = on_canvas(grey)
    lungs, kinds = lungs_and_kinds(network(torch.stack([canvas, canvas.flip(1)])))
    depth = (lungs[0].sigmoid() + lungs[1].sigmoid().flip(0)) / 2
    depth = depth * (depth > FAINT_LUNG) + 1e-9
    places = torch.arange(CANVAS) - (CANVAS - 1) / 2
    profiles = torch.stack([depth.sum(1), depth.sum(0)]) / depth.sum()
    centre = profiles @ places
    spread = (profiles @ places**2 - centre**2).clamp_min(1).sqrt()
    radiograph_pixels = torch.tensor(grey.shape) / torch.stack([canvas[2].amax(1).sum(), canvas[2].amax(0).sum()])
    chances = (kinds[0].softmax(0) + kinds[1].softmax(0)[MIRRORED_KINDS]) / 2
    return Detection(chances.numpy(), (centre * radiograph_pixels).numpy(), (spread * radiograph_pixels).numpy())


def settled(grey: Tensor, seen: Detection, network: Callable[[Tensor], Tensor]) -> Detection:
    """The lungs again, as the mean over several windows about them. One look depends on how the view was cropped."""
    middle, found = np.array(grey.shape) / 2, []
    for reach in np.linspace(*WINDOW_SPREADS, WINDOWS):
        ends = middle + seen.centre + np.outer([-1, 1], reach * np.maximum(seen.spread, 0.8 * seen.spread[1]))
        low, high = ends.clip(0.03 * middle, 1.97 * middle).round().astype(int)  # an edge often has a line along it
        if (high - low).min() < 8:
            return seen
        _, centre, spread = detect(grey[*map(slice, low, high)], network)
        found.append([centre + (low + high) / 2 - middle, spread])
    return Detection(seen.chances, *np.mean(found, 0))
