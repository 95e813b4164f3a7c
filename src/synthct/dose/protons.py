"""The water-equivalent path from the skin to a target, which sets the range of a proton beam."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box
from synthct.core.resample import sample_points
from synthct.core.room import beam_axes
from synthct.dose.comparison import Comparison
from synthct.dose.density import read_density_table, to_density

# Stopping power relative to water, as on a typical scanner at 120 kV (after Schneider et al. 1996).
DEFAULT_TABLE = np.array([(-1000, 0.0), (-100, 0.96), (0, 1.0), (50, 1.05), (200, 1.12), (1000, 1.5), (3000, 2.45)])
HEADINGS = (r"stop|brems|(?<![a-z])(spr|rsp|rlsp|wepl)(?![a-z])",)
GANTRY_DEGREES = tuple(range(0, 360, 30))
RAYS, STEP_MM = 500, 1.0
# Steps of this share spread the rays evenly over the target, and never fall in with its rows.
GOLDEN_SHARE = (5**0.5 - 1) / 2


def read_stopping_powers(path: Path | str | None) -> np.ndarray:
    """(N, 2): HU and stopping power relative to water."""
    try:
        return DEFAULT_TABLE if path is None else read_density_table(path, HEADINGS)
    except Refusal as refusal:
        words = str(refusal).replace("density table", "stopping-power table").replace("densities", "stopping powers")
        raise Refusal(words.replace("density", "stopping power")) from refusal


def path_mm(powers: Tensor, grid: Grid, ends: Tensor, gantry_degrees: float, position: str) -> float:
    """The mean over parallel rays that end in the voxels `ends`. `grid` runs along the RAS axes."""
    to_source = torch.from_numpy(-beam_axes(gantry_degrees, position)[1] / grid.spacing_mm).float()
    steps_mm = torch.arange(STEP_MM / 2, float(np.linalg.norm(grid.extent_mm[:2])), STEP_MM)
    points = ((2 * (ends[:, None] + steps_mm[:, None] * to_source) + 1) / torch.tensor(grid.shape) - 1).flip(-1)
    return STEP_MM * float(sample_points(powers, points[:, None], padding="zeros").sum()) / len(ends)


def ranges_by_angle(found: Comparison, table: np.ndarray) -> list[dict[str, float]]:
    target = found.structures[found.target]
    slab = (slice(0, target.shape[0]), slice(0, target.shape[1]), bounding_box(target)[2])  # the beams are coplanar
    ends, grid, rows = target[slab].nonzero(), found.grid.cropped(slab), []
    ends = ends[(torch.arange(RAYS, dtype=torch.float64) * GOLDEN_SHARE % 1 * len(ends)).long()]
    powers = [to_density(found.hu[ct][slab], table) for ct in ("real", "synthetic")]
    for degrees in GANTRY_DEGREES:
        real_mm, synthetic_mm = (path_mm(own, grid, ends, degrees, found.position) for own in powers)
        row = {"gantry_degrees": degrees, "real_mm": real_mm, "difference_mm": synthetic_mm - real_mm}
        row["difference_percent"] = 100 * row["difference_mm"] / max(real_mm, STEP_MM)
        rows.append({key: round(value, 2) + 0 for key, value in row.items()})
    return rows


def range_scores(rows: list[dict[str, float]]) -> dict[str, float]:
    return {
        "range_mean_difference_mm": round(float(np.mean([row["difference_mm"] for row in rows])), 3),
        "range_worst_difference_mm": max(abs(row["difference_mm"]) for row in rows),
        "range_worst_difference_percent": max(abs(row["difference_percent"]) for row in rows),
    }
