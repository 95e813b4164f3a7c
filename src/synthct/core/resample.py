"""Moving voxels from one grid to another."""

import numpy as np
from monai.data import MetaTensor
from nibabel import orientations
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import POSITION_TOLERANCE_MM, Grid, voxels_of
from synthct.core.limits import check_voxel_count

SLAB_VOXELS = 2_000_000


def reorient(volume: MetaTensor, like: np.ndarray) -> MetaTensor:
    """Swap and flip axes, without interpolating, until they run most nearly as those of the affine `like`."""
    grid = Grid.of(volume)
    change = orientations.ornt_transform(*map(orientations.io_orientation, (grid.affine, like)))
    flipped = [axis for axis in range(3) if change[axis, 1] < 0]
    voxels = voxels_of(volume).flip(flipped) if flipped else voxels_of(volume)
    voxels = voxels.permute(*np.argsort(change[:, 0]).tolist())
    return Grid(tuple(voxels.shape), grid.affine @ orientations.inv_ornt_aff(change, grid.shape)).holding(voxels)


def resize(volume: MetaTensor, shape: tuple[int, ...], averages: bool = True) -> MetaTensor:
    """The same box in another number of voxels: linear, and by default averaging where it shrinks."""
    voxels = voxels_of(volume)
    for axis in np.argsort(np.divide(shape, voxels.shape)):  # shrink first, so that less is left to do
        before, size, after = voxels.shape[:axis], shape[axis], voxels.shape[axis + 1 :]
        if size != voxels.shape[axis]:
            # torch antialiases in 2D only, and wrongly down an image that is one pixel wide.
            width = after.numel()
            sides, resized = (
                ((-1, width), (size, width)) if width > 1 else ((before.numel(), -1), (before.numel(), size))
            )
            images = voxels.reshape(1, before.numel() if width > 1 else 1, *sides)
            voxels = F.interpolate(images, resized, mode="bilinear", antialias=averages).reshape(*before, size, *after)
    return Grid.of(volume).resized(shape).holding(voxels)


def shape_at_spacing(grid: Grid, spacing_mm: np.ndarray | list[float]) -> tuple[int, ...]:
    """A single slice stays a single slice, whatever its thickness."""
    counts = np.maximum(1, np.round(grid.extent_mm / spacing_mm)).astype(int)
    return tuple(np.where(np.array(grid.shape) == 1, 1, counts).tolist())


def resample(volume: MetaTensor, target: Grid, outside: float) -> MetaTensor:
    """Linear interpolation onto any grid. Points beyond the faces of the outermost voxels get `outside`."""
    source, voxels = Grid.of(volume), voxels_of(volume)
    if sorted(source.shape) == sorted(target.shape):
        turned = reorient(volume, target.affine)
        if Grid.of(turned).matches(target):
            return target.holding(voxels_of(turned))
    # grid_sample spans the volume from -1 to 1, with the axes in reverse order.
    to_unit = np.diag([2.0, 2, 2, 1])[[2, 1, 0, 3]] @ np.linalg.inv(source.resized((1, 1, 1)).affine) @ target.affine
    result = voxels.new_empty(target.shape)
    for slab in result.split(max(1, SLAB_VOXELS // result[0].numel())):
        points = Grid(tuple(slab.shape), to_unit).points_mm().to(voxels.device)
        slab[:] = sample_points(voxels, points)
        for along in points.abs_().unbind(-1):
            slab.masked_fill_(along > 1, outside)
        to_unit[:3, 3] += len(slab) * to_unit[:3, 0]
    return target.holding(result)


def onto(volume: MetaTensor, target: Grid, outside: float, averages: bool = True) -> MetaTensor:
    """`resample`, or where both grids divide one box, the faster `resize`, which averages where it shrinks."""
    turned = reorient(volume, target.affine)
    if not Grid.of(turned).resized(target.shape).matches(target):
        return resample(volume, target, outside)
    return target.holding(voxels_of(resize(turned, target.shape, averages)))


def enlarged(volume: MetaTensor, target: Grid, outside: float) -> MetaTensor:
    """`resample` onto a finer grid. Only the coarse one is turned, which is several times faster."""
    coarse = np.minimum(shape_at_spacing(target, [Grid.of(volume).spacing_mm.min()] * 3), target.shape)
    grid = Grid.of(volume)
    if not grid.resized(target.shape).matches(target):
        # A margin, so that `outside` is not blended into the outermost voxels.
        wider = grid.cropped([slice(-2, size + 2) for size in grid.shape])
        padded = wider.holding(F.pad(volume.as_tensor(), [2] * 6, "replicate")[0])
        volume = resample(padded, target.resized(tuple(coarse.tolist())), outside)
    return resize(volume, target.shape)


def sample_points(voxels: Tensor, points: Tensor, padding: str = "border") -> Tensor:
    """Linear interpolation of (X, Y, Z) at (A, B, C, 3) points in `grid_sample`'s coordinates."""
    # On a CPU, grid_sample shares only the batch among threads.
    batch = voxels.expand(len(points), 1, *voxels.shape)
    return F.grid_sample(batch, points[:, None], padding_mode=padding, align_corners=False)[:, 0, 0]


def spacing_along_patient_axes(grid: Grid) -> np.ndarray:
    """The spacing of the axes that run most nearly right, forward and up."""
    return grid.spacing_mm[np.argsort(orientations.io_orientation(grid.affine)[:, 0])]


def covering_grid(source: Grid, spacing_mm: ArrayLike) -> Grid:
    """The smallest grid along the RAS axes that reaches every voxel centre of `source`."""
    corners_mm, spacing = source.corners_mm(), np.asarray(spacing_mm).round(6)
    low_mm, high_mm = corners_mm.min(0), corners_mm.max(0)
    shape = (np.ceil((high_mm - low_mm - POSITION_TOLERANCE_MM) / spacing).clip(0).astype(int) + 1).tolist()
    check_voxel_count(shape, "Resampled, the volume")
    return Grid.centred(shape, spacing.tolist(), (low_mm + high_mm) / 2)


def coarsened(volume: MetaTensor, spacing_mm: list[float]) -> MetaTensor:
    """Averaged along each axis that is finer than `spacing_mm`."""
    grid = Grid.of(volume)
    return resize(volume, tuple(np.minimum(shape_at_spacing(grid, spacing_mm), grid.shape).tolist()))


def upright(volume: MetaTensor, spacing_mm: list[float], outside: float) -> MetaTensor:
    """On a grid along the RAS axes at `spacing_mm`, averaging where that is coarser."""
    volume = coarsened(reorient(volume, np.eye(4)), spacing_mm)
    return resample(volume, covering_grid(Grid.of(volume), spacing_mm), outside)
