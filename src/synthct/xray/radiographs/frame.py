"""Finding a radiograph within a screenshot, a border or a collimated field."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from synthct.core.filters import blurred
from synthct.xray.radiographs.radiograph import MIN_PIXELS, shrunk

# Anatomy is shaded. A frame is flat, and text has hard edges. Slopes are shares of the range, over one of these cells.
CELLS, LEAST_SLOPE, HARD_SLOPE = 256, 0.0015, 0.06
MIN_LINE_SHARE = 0.15
# A burnt-out spine may part the lungs by this share of their width.
MAX_GAP_SHARE = 0.2
MIN_STEP, MIN_EDGE_SHARE = 0.04, 0.25
# Of the height. Every view gets as much air beside the body, so that its frame makes no difference.
AIR_SHARE = 0.12
Box = tuple[slice, slice]


def shaded(grey: Tensor) -> np.ndarray:
    small = shrunk(grey, [max(8, round(size * CELLS / max(grey.shape))) for size in grey.shape])
    is_hard = np.hypot(*np.gradient(small.numpy())) > 2 * HARD_SLOPE
    slope = np.hypot(*np.gradient(blurred(small, 1.0).numpy()))
    mask = (slope > LEAST_SLOPE) & ~ndimage.maximum_filter(is_hard, 5)
    return ndimage.uniform_filter(mask.astype(float), 9) * mask > 0.6


def main_run(counts: np.ndarray) -> slice:
    """The stretch of lines with the most shading."""
    labels, _ = ndimage.label(counts > MIN_LINE_SHARE * counts.max())
    runs = [run for (run,) in ndimage.find_objects(labels)]
    best = max(runs, key=lambda run: counts[run].sum())
    for run in runs:
        gap = max(run.start - best.stop, best.start - run.stop)
        if counts[run].sum() > 0.25 * counts[best].sum() and gap < 2 * MAX_GAP_SHARE * (best.stop - best.start):
            best = slice(min(best.start, run.start), max(best.stop, run.stop))
    return best


def body_box(grey: Tensor) -> Box:
    mask = shaded(grey)
    if not mask.any():
        return slice(0, grey.shape[0]), slice(0, grey.shape[1])
    columns = main_run(mask.sum(1))
    rows = main_run(mask[columns].sum(0))
    sides = zip((main_run(mask[:, rows].sum(1)), rows), np.divide(grey.shape, mask.shape), strict=True)
    across, down = (slice(round(side.start * scale), round(side.stop * scale)) for side, scale in sides)
    return across, down


def edge_from(lines: Tensor, start: int) -> int:
    """The first line from `start` that lies beyond a straight edge, with a flat frame after it."""
    gap = max(2, max(lines.shape) // 300)
    steps = (lines[gap:] - lines[:-gap]).abs()
    before = steps.roll(2 * gap, 0)  # skin is reached by a slope, and a frame at once
    shares = ((steps > MIN_STEP) & (steps > 3 * before)).float().mean(1)
    is_flat = (lines - lines.median(1, keepdim=True).values).abs().quantile(0.7, dim=1) < MIN_STEP
    for line in range(start, len(steps)):
        if shares[line] > MIN_EDGE_SHARE and is_flat[line + gap : line + 2 * gap + 1].any():
            near = lines[line : line + 2 * gap + 1].diff(dim=0).abs().mean(1)
            return line + 1 + int((near > 0.3 * near.max()).int().argmax())
    return len(lines)


def framed_box(grey: Tensor) -> Box:
    body, ends = body_box(grey), []
    for axis, side in enumerate(body):
        lines, inside = grey.movedim(axis, 0)[:, body[1 - axis]], (side.stop - side.start) // 20
        start = len(lines) - edge_from(lines.flip(0), len(lines) - side.start - inside)
        ends.append(slice(start, edge_from(lines, side.stop - inside)))
    return ends[0], ends[1]


def as_shares(grey: Tensor) -> Tensor:
    return (grey - grey.min()) / (grey.max() - grey.min()).clamp_min(1e-12)


def unframed(grey: Tensor) -> tuple[Tensor, Box]:
    """The radiograph alone, and where it lies in `grey`. The air beside the body is clean, and may reach beyond."""
    frame = framed_box(as_shares(grey))
    if min(grey[frame].shape) < MIN_PIXELS // 2:
        return grey, (slice(0, grey.shape[0]), slice(0, grey.shape[1]))
    grey = grey[frame]
    columns, rows = body_box(as_shares(grey))
    slack = round(0.03 * (rows.stop - rows.start))
    rows = slice(max(0, rows.start - slack), min(grey.shape[1], rows.stop + slack))
    first, last = max(0, columns.start - slack), min(len(grey), columns.stop + slack)
    width = round(AIR_SHARE * (rows.stop - rows.start))
    before, after = (
        grey[line, rows].median().expand(width * has_air, rows.stop - rows.start)
        for line, has_air in ((first, first > 0), (last - 1, last < len(grey)))
    )
    left, top = frame[0].start + first - len(before), frame[1].start + rows.start
    shown = torch.cat([before, grey[first:last, rows], after])
    return shown, (slice(left, left + shown.shape[0]), slice(top, top + shown.shape[1]))
