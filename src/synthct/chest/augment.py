"""New patients out of few: each CT is deformed in 3D and X-rayed afresh in a random set-up."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.chest.anatomy import VOXEL_MM
from synthct.chest.drr import SetUp
from synthct.projection.geometry import LEFT_LATERAL_DEGREES, PA_DEGREES
from synthct.projection.preprocess import PrepareRadiographs, network_input
from synthct.projection.render import render
from synthct.training.randomness import chance, log_uniform, one_of, smooth_field, uniform
from synthct.volumes.grid import Grid
from synthct.volumes.resample import sample_points

DEFORMED = Grid.centred((192, 144, 160), [VOXEL_MM] * 3)
KNOTS = (25, 19, 21)
# The spread, in mm, of smooth displacements with so many knots along each axis.
WARPS_MM = {3: 12.0, 5: 8.0, 9: 3.5}


class Exam(NamedTuple):
    density: Tensor
    image: Tensor
    matrices: Tensor


def deformed(density: Tensor) -> Tensor:
    """`density`, about the isocentre, warped onto `DEFORMED`."""
    corner_mm = torch.tensor(DEFORMED.corners_mm()[-1], dtype=torch.float32)
    knots_mm = Grid.centred(KNOTS, (2 * corner_mm / (torch.tensor(KNOTS) - 1)).tolist()).points_mm()
    turn = torch.randn(3, 3) * math.radians(2.5)
    scales = torch.tensor([log_uniform(0.88, 1.14) for _ in range(3)]) * log_uniform(0.92, 1.09)
    scales[0] *= -1 if chance(0.3) else 1
    points_mm = knots_mm @ (torch.linalg.matrix_exp(turn - turn.T) * scales).T + 5 * torch.randn(3)
    for knots, spread_mm in WARPS_MM.items():
        points_mm += smooth_field(3, KNOTS, knots).movedim(0, -1) * spread_mm * uniform(0.3, 1.2)
    unit = (points_mm / (torch.tensor(density.shape) * VOXEL_MM / 2)).flip(-1)
    unit = F.interpolate(unit[None].movedim(-1, 1), DEFORMED.shape, mode="trilinear", align_corners=True)
    return sample_points(density, unit[0].movedim(0, -1), padding="zeros")


def with_other_tissue(density: Tensor) -> Tensor:
    """Vary the density of lung, fat and bone, and sometimes put a mass in the lung."""
    knots = [0.0, 0.05, 0.2, 0.6, 0.9, 1.05, 4.1]
    values = [0.0, 0.05, 0.2 * log_uniform(0.65, 1.5), 0.6, uniform(0.87, 0.93), uniform(1.03, 1.07), 0]
    values[-1] = values[-2] + 3.05 * log_uniform(0.7, 1.4)
    table = torch.from_numpy(np.interp(np.arange(4200) / 1000, knots, values)).float()
    density = table[(density * 1000).round_().int()]
    for _ in range(one_of(3)):
        side = 8 + one_of(24)
        corner = [size // 2 - 48 + one_of(96 - side) for size in density.shape]
        box = density[tuple(slice(start, start + side) for start in corner)]
        radius = Grid.centred([side] * 3, [2 / side] * 3).points_mm().norm(dim=-1)
        share = ((0.7 - radius + 0.15 * smooth_field(1, box.shape, 4)[0]) * side / 3).clamp(0, 1)
        box += share * (1.03 - box).clamp_min(0) * (box > 0.02)
    return density


@dataclass
class RandomExam:
    """From `training_array` to a deformed chest and its two prepared radiographs."""

    preprocessing: PrepareRadiographs
    source_to_isocentre_mm: tuple[float, float] = (550.0, 2000.0)

    def __call__(self, array: np.ndarray) -> Exam:
        density = deformed(with_other_tissue(torch.from_numpy(array.astype(np.float32))))
        images, matrices = [], []
        for degrees in (PA_DEGREES, LEFT_LATERAL_DEGREES):
            source_mm = 1 / uniform(*(1 / mm for mm in self.source_to_isocentre_mm))  # even in divergence
            gantry_degrees = degrees + 180 * chance(0.25) + uniform(-5, 5) * chance(0.2)
            view = SetUp(source_mm, source_mm + 250).view(gantry_degrees)
            view = view.through_isocentre(self.preprocessing.pixels, self.preprocessing.pixel_mm)
            off_centre_mm = view.detector.points_mm()[:, :, 0].abs().amax(-1)
            images.append(network_input(render(density, DEFORMED, view), off_centre_mm < uniform(160, 215)))
            matrices.append(view.matrix())
        return Exam(density.half(), torch.cat(images), torch.stack(matrices))


@dataclass
class RandomSlices:
    """From an exam to `count` slices of `size` pixels in any of three planes: their `points` and `label`.

    Args:
        zoom_share: how often a slice is a crop, down to a quarter of the width, on a finer grid.
    """

    count: int
    size: list[int]
    zoom_share: float

    def __call__(self, exam: Exam) -> dict[str, Tensor]:
        points, labels = zip(*(self._slice(exam.density) for _ in range(self.count)), strict=True)
        return {
            "image": exam.image,
            "matrices": exam.matrices,
            "points": torch.stack(points),
            "label": torch.stack(labels),
        }

    def _slice(self, density: Tensor) -> tuple[Tensor, Tensor]:
        normal = (2, 2, 1, 0)[one_of(4)]  # axial slices hold both views' constraints, and teach most
        in_plane = [axis for axis in range(3) if axis != normal]
        for _ in range(2):  # a second draw makes empty slices rare
            index = DEFORMED.shape[normal] // 2 + round(uniform(-1, 1) * (76, 70, 74)[normal])
            if density.select(normal, index).any():
                break
        scale = uniform(0.25, 1) if chance(self.zoom_share) else 1.0
        shape, centre_mm = np.ones(3, int), np.zeros(3)
        shape[in_plane] = self.size
        # A whole number of voxels, so that a slice that is not zoomed needs no interpolation.
        centre_mm[in_plane] = [VOXEL_MM * round(uniform(-1, 1) * (3 + 56 * (1 - scale))) for _ in in_plane]
        centre_mm[normal] = DEFORMED.affine[normal, 3] + index * VOXEL_MM
        points_mm = Grid.centred(shape.tolist(), [VOXEL_MM * scale] * 3, centre_mm).points_mm().select(normal, 0)
        unit = (points_mm / torch.tensor(DEFORMED.extent_mm / 2, dtype=torch.float32))[..., in_plane[::-1]]
        label = F.grid_sample(density.select(normal, index).float()[None, None], unit[None], align_corners=False)
        return points_mm, label[0, 0]
