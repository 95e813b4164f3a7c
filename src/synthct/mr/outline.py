"""Whether an MR of a trunk shows its whole outline, which every beam has to cross."""

import numpy as np
from torch import Tensor

from synthct.core.grid import bounding_box
from synthct.mr.features import TISSUE_ABOVE

# Scanners blank their outermost pixels, so the body is measured this far in.
DEPTH_MM = 4.0
# A cut this long takes about 10 mm off a flank.
MAX_CHORD_MM = 90.0
# Distortion correction bends a cut, and pads it. Then the body is still this long, this near a side of the image.
BENT_CHORD_MM, BENT_DEPTH_MM = 120.0, 14.0
# Hands and a belly's top may leave the field in fewer slices than this.
MAX_CUT_SHARE = 0.25


def cut_sides(mr: Tensor, spacing_mm: np.ndarray) -> list[str]:
    """Of a prepared MR (X, Y, Z) with axes near RAS."""
    tissue = mr > TISSUE_ABOVE
    if not (box := bounding_box(tissue)):
        return []
    # A flank is round, so a flat one was cut even if padding follows. A back lies flat on the couch.
    body, (across, deep) = tissue[box[0], :, box[2]], np.ceil(DEPTH_MM / spacing_mm[:2]).astype(int)
    chords_mm = {
        "left": body[:across].any(0).sum(0) * spacing_mm[1],
        "right": body[-across:].any(0).sum(0) * spacing_mm[1],
        "back": body[:, :deep].any(1).sum(0) * spacing_mm[0],
        "front": body[:, -deep:].any(1).sum(0) * spacing_mm[0],
    }
    is_cut = {side: chords > MAX_CHORD_MM for side, chords in chords_mm.items()}
    near = round(BENT_DEPTH_MM / spacing_mm[0])
    for side, flank in (("left", tissue[:near, :, box[2]]), ("right", tissue[-near:, :, box[2]])):
        is_cut[side] |= flank.any(0).sum(0) * spacing_mm[1] > BENT_CHORD_MM
    return [side for side, slices in is_cut.items() if slices.float().mean() > MAX_CUT_SHARE]


def outline_problem(mr: Tensor, spacing_mm: np.ndarray) -> str | None:
    if not (sides := cut_sides(mr, spacing_mm)):
        return None
    return f"its field of view cuts the body's outline ({', '.join(sides)}), so no dose can be computed from it"
