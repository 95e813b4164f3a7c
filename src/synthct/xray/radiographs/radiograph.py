"""A radiograph as a viewer shows it."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.core.errors import Refusal

MIN_PIXELS, MAX_PIXELS = 64, 150_000_000
# The model sees 160 pixels a side, but a radiograph may fill only a third of a screenshot.
KEPT_PIXELS = 1280
STANDARD_SOURCE_MM = 1650.0
VIEW_WORDS = {
    "PA": "pa|postero ?anterior",
    "AP": "ap|antero ?posterior",
    "frontal": "frontal|front",
    "lateral": "lat|lateral|ll|l$",
    "right lateral": "rl|(right|rt) lat(eral)?",
}
# What a user can state of a frontal view that shows the heart on the right.
HeartOnRight = Literal["mirrored", "dextrocardia"]
# The sides of a view are "known" if this process rendered it from a CT.
Sides = Literal["unstated", "known", HeartOnRight]


@dataclass(frozen=True, eq=False)
class Radiograph:
    """`grey` is (columns, rows) of square pixels: head up, bone bright, a frontal view as if facing the patient.

    Args:
        view: a key of `VIEW_WORDS`, if the tags or the user state one.
        pixel_mm: a pixel's side at the middle of the patient.
        source_mm: from the source to the middle of the patient.
        scale_is_assumed: whether a usual distance went into `pixel_mm`.
        sides: what the user states of the pair's frontal view.
    """

    grey: Tensor
    view: str | None = None
    pixel_mm: float | None = None
    source_mm: float | None = None
    scale_is_assumed: bool = False
    sides: Sides = "unstated"


def view_named(text: str) -> str | None:
    """The one view that a label such as `chest_PA` names."""
    words = " ".join(re.findall("[a-z]+", text.lower()))
    named = {view for view, pattern in VIEW_WORDS.items() if re.search(rf"\b({pattern})\b", words)}
    named -= {"frontal"} if named & {"PA", "AP"} else set()
    named -= {"lateral"} if "right lateral" in named else set()
    return named.pop() if len(named) == 1 else None


def check_size(columns: int, rows: int) -> None:
    if min(columns, rows) < MIN_PIXELS or columns * rows > MAX_PIXELS:
        raise Refusal(
            f"A radiograph has {columns} x {rows} pixels. It needs at least {MIN_PIXELS} a side, and at most "
            f"{MAX_PIXELS:,} in all."
        )


def shrunk(grey: Tensor, shape: list[int]) -> Tensor:
    return F.interpolate(grey[None, None], shape, mode="bilinear", antialias=True)[0, 0]


def square_pixels(pixels: np.ndarray, spacing: tuple[float, float] = (1, 1)) -> tuple[Tensor, float]:
    """From (rows, columns) and their spacing, (columns, rows) of at most `KEPT_PIXELS`, and one pixel's side."""
    extent = np.multiply(pixels.shape, spacing)
    side = max(*spacing, extent.max() / KEPT_PIXELS)
    grey = torch.from_numpy(np.ascontiguousarray(pixels, np.float32)).nan_to_num_(0, 0, 0)
    return shrunk(grey, np.maximum(1, np.round(extent / side)).astype(int).tolist()).T, float(side)
