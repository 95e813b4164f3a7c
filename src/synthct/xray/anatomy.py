"""Finding the body and the lungs in a CT."""

from typing import NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor

from synthct.core.body import body_mask
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.masks import without_specks
from synthct.core.resample import resample, upright

VOXEL_MM = 2.5
LUNG_BELOW_HU = -400
MIN_LUNG_ML = 300
MAX_HU = 3071


class Chest(NamedTuple):
    """A CT without couch or clothes, on a grid along the RAS axes."""

    ct: MetaTensor
    body: MetaTensor
    lung_centre_mm: np.ndarray

    def cube(self, shape: tuple[int, ...]) -> Grid:
        return Grid.centred(shape, [VOXEL_MM] * 3, self.lung_centre_mm)


def find_body(ct: MetaTensor) -> tuple[MetaTensor, MetaTensor]:
    """A CT without couch or clothes on a grid along the RAS axes, and its body."""
    coarse = upright(ct, [VOXEL_MM] * 3, AIR_HU)
    grid, voxels = Grid.of(coarse), voxels_of(coarse)
    body = torch.from_numpy(body_mask(voxels.numpy() > SKIN_HU, grid.spacing_mm))
    return grid.holding(voxels.clamp(AIR_HU, MAX_HU).where(body, AIR_HU)), grid.holding(body.float())


def find_chest(ct: MetaTensor, advice: str = "Give a chest CT.") -> Chest:
    clean, body = find_body(ct)
    grid, is_lung = Grid.of(clean), (voxels_of(body) > 0) & (voxels_of(clean) < LUNG_BELOW_HU)
    lungs = np.argwhere(without_specks(is_lung.numpy(), 1000 * MIN_LUNG_ML / grid.spacing_mm.prod()))
    if not len(lungs):
        raise Refusal(f"No lungs were found in the CT. {advice}")
    # On a voxel's corner, so that the cube's voxels are those of a CT that already has its spacing.
    return Chest(clean, body, grid.affine[:3] @ [*np.floor(lungs.mean(0)) + 0.5, 1])


def at_spacing(body: MetaTensor, ct: MetaTensor, spacing_mm: list[float]) -> MetaTensor:
    """The original `ct` without couch or clothes, on a finer grid than its body's."""
    fine = upright(ct, spacing_mm, AIR_HU)
    inside = voxels_of(resample(body, Grid.of(fine), 0)) >= 0.5
    return Grid.of(fine).holding(voxels_of(fine).clamp(AIR_HU, MAX_HU).where(inside, AIR_HU))
