"""MR and CT pairs on disk."""

from pathlib import Path

import torch
from torch import Tensor

from synthct.cases import Case, check_is_hu, read_part
from synthct.errors import Refusal
from synthct.hounsfield import AIR_HU
from synthct.mr.preprocess import PrepareMr
from synthct.volumes.grid import Grid, voxels_of


def read_pair(case: Path) -> Case:
    mr, ct, mask = read_part(case, "mr"), check_is_hu(read_part(case, "ct")), read_part(case, "mask")
    for name, volume in (("CT", ct), ("mask", mask)):
        if not Grid.of(volume).matches(Grid.of(mr)):
            raise Refusal(f"The grids differ: the MR has {Grid.of(mr)}, the {name} {Grid.of(volume)}. Register them.")
    inside = voxels_of(mask) > 0
    if not inside.any():
        raise Refusal("The mask is empty. It must cover the body.")
    return Case(mr, ct, Grid.of(mr).holding(inside.float()))


def training_array(case: Path, preprocessing: PrepareMr) -> Tensor:
    """(3, X, Y, Z) on the working grid: the prepared MR, HU above air, and the mask. Air is 0 in all."""
    image, ct, mask, _ = read_pair(case)
    mr = voxels_of(preprocessing({"image": image})["image"])
    above_air, inside = (voxels_of(preprocessing.to_working_grid(volume)) for volume in (ct, mask))
    return torch.stack([mr, (above_air - AIR_HU).clamp_min(0) * (inside > 0.5), inside])
