"""New patients out of few: each CT is fattened, deformed and given other tissues."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import Grid
from synthct.core.randomness import chance, log_uniform, one_of, smooth_field, uniform
from synthct.core.resample import sample_points
from synthct.xray.anatomy import VOXEL_MM
from synthct.xray.training.outline import UNKNOWN

DEFORMED = Grid.centred((192, 144, 160), [VOXEL_MM] * 3)
KNOTS = (25, 19, 21)
# The spread, in mm, of smooth displacements with so many knots along each axis.
WARPS_MM = {3: 12.0, 5: 8.0, 9: 3.5}
FAT = 0.9
# Organs start to slide at the first depth below the skin, and slide freely from the second.
SLIDING_DEPTHS_MM = (15.0, 70.0)


def symmetric(field: Tensor, asymmetry: float, signs: tuple[int, ...] = (1,)) -> Tensor:
    """`field` (channels, X, Y, Z) with its left-right differences scaled. Mirroring gives a channel its sign."""
    mirrored = field.flip(1) * torch.tensor(signs).view(-1, 1, 1, 1)
    return ((field + mirrored) + asymmetry * (field - mirrored)) / math.sqrt(2)


def deformed(
    density: Tensor, from_skin_mm: Tensor, asymmetry: float, organ_warp_mm: float, mirror_share: float
) -> Tensor:
    """`density`, about the isocentre, warped onto `DEFORMED`."""
    corner_mm = torch.tensor(DEFORMED.corners_mm()[-1], dtype=torch.float32)
    knots_mm = Grid.centred(KNOTS, (2 * corner_mm / (torch.tensor(KNOTS) - 1)).tolist()).points_mm()
    turn = torch.randn(3, 3) * math.radians(2.5) * torch.tensor([[asymmetry] * 3, [asymmetry, 1, 1], [asymmetry, 1, 1]])
    scales = torch.tensor([log_uniform(0.88, 1.14) for _ in range(3)]) * log_uniform(0.92, 1.09)
    scales[0] *= -1 if chance(mirror_share) else 1
    points_mm = knots_mm @ (torch.linalg.matrix_exp(turn - turn.T) * scales).T + 5 * torch.randn(3)
    for knots, spread_mm in WARPS_MM.items():
        warp = symmetric(smooth_field(3, KNOTS, knots), asymmetry, (-1, 1, 1)) / math.sqrt(2)
        points_mm += warp.movedim(0, -1) * spread_mm * uniform(0.3, 1.2)
    half_mm = torch.tensor(density.shape) * VOXEL_MM / 2
    shallow_mm, deep_mm = SLIDING_DEPTHS_MM
    depth_mm = -sample_points(from_skin_mm, (points_mm / half_mm).flip(-1))
    sliding = ((depth_mm - shallow_mm) / (deep_mm - shallow_mm)).clamp(0, 1) * uniform(0, organ_warp_mm)
    points_mm += (sliding * (smooth_field(3, KNOTS, 6) + 0.5 * smooth_field(3, KNOTS, 11))).movedim(0, -1)
    unit = (points_mm / half_mm).flip(-1)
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


def with_more_fat(density: Tensor, from_skin_mm: Tensor) -> Tensor:
    """Add a layer of fat of varying depth, thickest where the field happens to draw breasts or a belly."""
    field = symmetric(smooth_field(1, KNOTS, 7), 0.2)[None]
    depth_mm = F.interpolate((0.55 * field).exp() * uniform(1, 12), density.shape, mode="trilinear")[0, 0]
    share = depth_mm.clamp_max_(45).sub_(from_skin_mm).div_(VOXEL_MM).add_(1).clamp_(0, 1)
    return torch.maximum(density, share.mul_(from_skin_mm > -2 * VOXEL_MM).mul_(FAT))


@dataclass
class RandomChest:
    """From a patient's `chest_training_array` to the density of a new one on `DEFORMED`.

    Args:
        asymmetry: how much the warps may differ between left and right, where 1 is freely. People differ from
            each other far more than their two sides do, and two views cannot be solved without knowing that.
        organ_warp_mm: how far heart, lungs and diaphragm may move within the chest wall.
        extend_share: how often the body goes on below the scan, as it does on a real radiograph.
    """

    asymmetry: float = 0.4
    fat_share: float = 0.45
    organ_warp_mm: float = 8.0
    mirror_share: float = 0.3
    extend_share: float = 0.0

    def __call__(self, array: np.ndarray) -> Tensor:
        patient = torch.from_numpy(np.array(array)).float()
        if chance(self.extend_share):
            lowest = int(patient[0].amax((0, 1)).nonzero()[0]) + 1
            patient[..., :lowest] = patient[..., lowest, None]
        density = with_more_fat(patient[0], patient[1]) if chance(self.fat_share) else patient[0]
        density = with_other_tissue(density.clamp_min(0)).masked_fill_(patient[0] < 0, UNKNOWN)
        return deformed(density, patient[1], self.asymmetry, self.organ_warp_mm, self.mirror_share)
