"""Chest CTs on disk, as cases for the radiograph model."""

from pathlib import Path

from torch import Tensor

from synthct.cases import Case, check_is_hu, read_part
from synthct.chest.anatomy import find_chest
from synthct.chest.drr import SetUp, render_pair
from synthct.hounsfield import AIR_HU
from synthct.projection.render import to_density
from synthct.volumes.grid import voxels_of
from synthct.volumes.resample import resample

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


def training_array(case: Path) -> Tensor:
    """Density (X, Y, Z) about the lungs' centre."""
    chest = find_chest(check_is_hu(read_part(case, "ct")))
    return to_density(voxels_of(resample(chest.ct, chest.cube(CACHED_SHAPE), AIR_HU)))
