"""Finding where an MR was blanked, as by defacing. Skin fades into the air, but a blank begins at once."""

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.core.grid import Grid, brightest
from synthct.mr.intensity import bright_level, sampled

# Across coarser voxels, skin too ends at once.
MAX_SPACING_MM = 2.5
# Lines of voxels about this far apart are searched.
LINE_MM = 3.0


def cut_points_mm(mr: MetaTensor) -> np.ndarray:
    """(points, 3) where tissue lies right beside two voxels of the darkest value."""
    grid, voxels = Grid.of(mr), brightest(mr.as_tensor())
    darkest = sampled(voxels).nan_to_num(0, 0, 0).min()
    level = darkest + 0.45 * (bright_level(voxels) - darkest)
    points = [np.empty((0, 3))]
    for axis in np.flatnonzero(grid.spacing_mm <= MAX_SPACING_MM):
        steps = np.where(np.arange(3) == axis, 1, np.maximum(1, LINE_MM // grid.spacing_mm)).astype(int)
        lines = voxels[tuple(slice(None, None, step) for step in steps)].movedim(int(axis), 0)
        is_blank, is_tissue = ~(lines > darkest), lines > level
        cuts = is_blank[1:-1] & ((is_tissue[:-2] & is_blank[2:]) | (is_blank[:-2] & is_tissue[2:]))
        points.append(cuts.movedim(0, int(axis)).nonzero().numpy() * steps + (np.arange(3) == axis))
    return np.concatenate(points) @ grid.affine[:3, :3].T + grid.affine[:3, 3]


def cut_cells(mr: MetaTensor, cells: Grid) -> Tensor:
    indices = (cut_points_mm(mr) - cells.affine[:3, 3]) @ np.linalg.inv(cells.affine[:3, :3]).T
    cut = torch.zeros(cells.shape, dtype=torch.bool)
    cut[*indices.round().clip(0, np.array(cells.shape) - 1).astype(int).T] = True
    return cut
