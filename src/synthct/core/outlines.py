"""From a mask's slice to closed contours."""

import numpy as np
import torch
from contourpy import contour_generator

from synthct.core.grid import bounding_box


def with_keyholes(outer: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """One ring that reaches each hole through a channel of no width. Going from the left, no channel crosses a hole."""
    for hole in sorted(holes, key=lambda ring: ring[:, 0].min()):
        hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
        offsets = outer - hole[0]
        entry = np.where(offsets[:, 0] < 0, np.square(offsets).sum(1), np.inf).argmin()
        outer = np.concatenate([outer[: entry + 1], hole, hole[:1], outer[entry:]])
    return outer


def corners_of(ring: np.ndarray) -> np.ndarray:
    steps = np.diff(ring, axis=0, prepend=ring[-1:], append=ring[:1])
    return ring[(steps[1:] != steps[:-1]).any(1)]


def traced(mask: np.ndarray) -> list[np.ndarray]:
    """One ring (points, 2) for each part of a 2D mask, in its indices, halfway to the pixels outside."""
    if not (box := bounding_box(torch.from_numpy(mask))):
        return []
    padded = np.pad(mask[box], 1)
    parts, offsets = contour_generator(z=padded.T, fill_type="OuterOffset").filled(0.5, 2)[:2]
    rings = []
    for points, starts in zip(parts, offsets, strict=True):
        outer, *holes = (ring[:-1] for ring in np.split(points, starts[1:-1]))  # type: ignore[arg-type,index]
        rings.append(corners_of(with_keyholes(outer, holes)) + np.array([side.start for side in box]) - 1)
    return rings
