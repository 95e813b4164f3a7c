"""Making a CT's own projections match the radiographs that it came from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from synthct.core.grid import Grid
from synthct.xray.geometry import View, project, sample_detector
from synthct.xray.render import render

# A ray that meets this much tissue on the volume's faces goes on through tissue that the volume lacks.
MAX_FACE_MM = 0.5
# Keeps a ray that grazes the body from piling its whole mismatch on a few voxels.
DAMPING_MM = 4.0
MIN_CORRELATION = 0.8


def correlation(projections: Tensor, measured: Tensor, seen: Tensor) -> float:
    """Pearson's r between a CT's projections and the radiographs, in the worse view, away from the cube's faces."""
    middle = (slice(len(seen[0]) // 10, -len(seen[0]) // 10),) * 2
    views = zip(projections, measured, seen, strict=True)
    pairs = (torch.stack([one[middle], other[middle]])[:, where[middle]] for one, other, where in views)
    return min(torch.corrcoef(pair)[0, 1].nan_to_num().item() for pair in pairs)


def misfit(found: float) -> str | None:
    """Why a CT with this `correlation` is refused."""
    if found >= MIN_CORRELATION:
        return None
    return f"no chest fits both views: its CT's projections correlate by {found:.2f}, under {MIN_CORRELATION}"


class ProjectionMatch:
    """Measured projections, on the rays whose whole path through the patient lies inside `grid`."""

    def __init__(self, density: Tensor, grid: Grid, views: Sequence[View], water_mm: Tensor, seen: Tensor) -> None:
        self.grid, self.views, self.water_mm = grid, views, water_mm
        faces = density.clone()
        faces[1:-1, 1:-1, 1:-1] = 0
        self.usable = (seen > 0) & (self._render(faces) < MAX_FACE_MM)

    def _render(self, density: Tensor) -> Tensor:
        return torch.stack([render(density, self.grid, view) for view in self.views])

    def mismatch_percent(self, density: Tensor) -> float:
        """The absolute difference between projections and radiographs, as a share of the radiographs."""
        difference = (self._render(density) - self.water_mm)[self.usable].abs().sum()
        return 100 * (difference / self.water_mm[self.usable].sum().clamp_min(1)).item()

    def refine(self, density: Tensor, freedom: Tensor, rounds: int) -> Tensor:
        """SART (Andersen and Kak 1984), sharing each ray's mismatch among its voxels by their `freedom`."""
        points_mm = self.grid.points_mm().to(density.device)
        places = [project(points_mm, view.matrix().to(density.device)) for view in self.views]
        gains = self.usable / (self._render(freedom) + DAMPING_MM)
        density = density.clone()
        for _ in range(rounds):
            for view, place, water_mm, gain in zip(self.views, places, self.water_mm, gains, strict=True):
                correction = (water_mm - render(density, self.grid, view)) * gain
                density.addcmul_(freedom, sample_detector(correction[None], place)[:, 0]).clamp_min_(0)
        return density
