"""Chest CTs on disk, as cases for the radiograph model."""

from pathlib import Path

import torch
from scipy import ndimage
from torch import Tensor

from synthct.core.grid import voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.resample import resample
from synthct.io.cases import Case, check_is_hu, read_part
from synthct.xray.anatomy import VOXEL_MM, find_chest
from synthct.xray.drr import SetUp, render_pair
from synthct.xray.render import to_density
from synthct.xray.training.outline import UNKNOWN, beyond_cuts

SCORED_SHAPE = (128, 128, 128)
SCORED_RANGE_HU = (-1000.0, 1500.0)
CACHED_SHAPE = (208, 160, 192)


def read_chest(case: Path) -> Case:
    """DRRs in the standard set-up, and the 320 mm cube about the lungs' centre with air outside the body."""
    chest = find_chest(check_is_hu(read_part(case, "ct")))
    cube = chest.cube(SCORED_SHAPE)
    radiographs = render_pair(chest.ct, chest.lung_centre_mm, SetUp())
    ct, mask = resample(chest.ct, cube, AIR_HU), resample(chest.body, cube, 0)
    return Case(radiographs, ct, mask, SCORED_RANGE_HU)


def chest_training_array(case: Path) -> Tensor:
    """(2, X, Y, Z) about the lungs' centre: density, and the distance in mm from the skin, negative inside."""
    chest = find_chest(check_is_hu(read_part(case, "ct")))
    cube = chest.cube(CACHED_SHAPE)
    body = voxels_of(resample(chest.body, cube, 0)).numpy() > 0.5
    within_slices = (VOXEL_MM, VOXEL_MM, 1000)  # where the scan ends there is no skin
    outside_mm, inside_mm = (ndimage.distance_transform_edt(part, within_slices) for part in (~body, body))
    distance_mm = torch.from_numpy(outside_mm - inside_mm).float().clamp_max(1000)
    density = to_density(voxels_of(resample(chest.ct, cube, AIR_HU)))
    is_unknown = voxels_of(resample(beyond_cuts(chest.body), cube, 0)) > 0.5
    return torch.stack([density.masked_fill_(is_unknown, UNKNOWN), distance_mm])
