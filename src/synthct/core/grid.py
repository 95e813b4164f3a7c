"""Where voxels are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import ArrayLike
from torch import Tensor

# Distances below this are rounding, not geometry.
POSITION_TOLERANCE_MM = 0.01


def swap_lps_and_ras(affine_or_point: ArrayLike) -> np.ndarray:
    """DICOM and ITK use LPS; NIfTI, MONAI and this library use RAS. The same flip goes either way."""
    swapped = np.array(affine_or_point, dtype=float)
    swapped[:2] *= -1
    return swapped


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxel centres of a volume: its shape, and the map from indices to RAS mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, volume: MetaTensor) -> "Grid":
        return cls(tuple(volume.shape[1:]), volume.affine.cpu().numpy())

    @classmethod
    def centred(cls, shape: Sequence[int], spacing_mm: Sequence[float], centre_mm: ArrayLike = (0, 0, 0)) -> "Grid":
        """A grid along the RAS axes."""
        affine = np.diag([*spacing_mm, 1.0])
        affine[:3, 3] = np.asarray(centre_mm) - (np.array(shape) - 1) / 2 * spacing_mm
        return cls(tuple(shape), affine)

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    def corners_mm(self) -> np.ndarray:
        """The centres of the eight corner voxels, (8, 3)."""
        indices = np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.shape) - 1)
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def points_mm(self) -> Tensor:
        """Every voxel's centre, (X, Y, Z, 3)."""
        affine = torch.tensor(self.affine[:3], dtype=torch.float32)
        x, y, z = (torch.arange(size)[:, None] * affine[:, axis] for axis, size in enumerate(self.shape))
        return x[:, None, None] + (y[:, None] + z + affine[:, 3])

    def matches(self, other: "Grid") -> bool:
        offsets_mm = self.corners_mm() - other.corners_mm()
        return self.shape == other.shape and bool(np.abs(offsets_mm).max() < POSITION_TOLERANCE_MM)

    def resized(self, shape: tuple[int, ...]) -> "Grid":
        """The same box, divided into another number of voxels."""
        ratio = np.array(self.shape) / shape
        new_to_old = np.diag([*ratio, 1.0])
        new_to_old[:3, 3] = (ratio - 1) / 2
        return Grid(tuple(shape), self.affine @ new_to_old)

    def cropped(self, box: Sequence[slice]) -> "Grid":
        start_mm = self.affine[:3, :3] @ [side.start for side in box]
        return Grid(tuple(side.stop - side.start for side in box), self.shifted(start_mm).affine)

    def box_around(self, points_mm: np.ndarray, margin_voxels: int) -> tuple[slice, ...]:
        """Within the grid, and never empty."""
        voxels = np.linalg.solve(self.affine[:3, :3], (points_mm - self.affine[:3, 3]).T)
        low = np.clip(voxels.min(1) - margin_voxels, 0, np.subtract(self.shape, 1)).astype(int)
        high = np.clip(voxels.max(1) + margin_voxels + 1, low + 1, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def shifted(self, by_mm: np.ndarray) -> "Grid":
        affine = self.affine.copy()
        affine[:3, 3] += by_mm
        return Grid(self.shape, affine)

    def holding(self, voxels: Tensor) -> MetaTensor:
        """A volume on this grid from voxels of shape (X, Y, Z) or (channels, X, Y, Z)."""
        return MetaTensor(voxels[None] if voxels.ndim == 3 else voxels, affine=torch.from_numpy(self.affine))

    def __str__(self) -> str:
        shape, spacing = " x ".join(map(str, self.shape)), " x ".join(f"{mm:.3g}" for mm in self.spacing_mm)
        return f"{shape} voxels of {spacing} mm from {self.affine[:3, 3].round(1).tolist()}"


def voxels_of(volume: MetaTensor) -> Tensor:
    """The first channel as a plain (X, Y, Z) tensor, on which operations skip MetaTensor's bookkeeping."""
    return volume.as_tensor()[0]


def channels_of(volume: MetaTensor) -> list[MetaTensor]:
    return [Grid.of(volume).holding(voxels) for voxels in volume.as_tensor()]


def stacked(channels: Sequence[MetaTensor]) -> MetaTensor:
    """Volumes of one channel each, on one grid, as one volume."""
    if len(channels) == 1:
        return channels[0]
    return Grid.of(channels[0]).holding(torch.stack([voxels_of(channel) for channel in channels]))


def by_channel(change: Callable[[MetaTensor], MetaTensor], volume: MetaTensor) -> MetaTensor:
    return stacked([change(channel) for channel in channels_of(volume)])


def brightest(channels: Tensor) -> Tensor:
    """The greatest value over the first axis. A lone channel is not copied."""
    return channels[0] if len(channels) == 1 else channels.amax(0)


def bounding_box(mask: Tensor) -> tuple[slice, ...]:
    """The smallest box around all true voxels; empty if there are none."""
    box = []
    for axis in range(mask.ndim):
        others = [other for other in range(mask.ndim) if other != axis]
        occupied = mask.view(torch.uint8).amax(others).nonzero()
        if not len(occupied):
            return ()
        box.append(slice(int(occupied[0]), int(occupied[-1]) + 1))
    return tuple(box)
