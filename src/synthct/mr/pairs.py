"""Pairs, and CTs alone, as training holds them."""

from pathlib import Path

import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.bundle.bundle import Bundle
from synthct.bundle.protocols import Input
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.hounsfield import AIR_HU, BODY_ABOVE_HU
from synthct.core.resample import onto
from synthct.mr.pairing.pair import without_couch
from synthct.mr.preprocess import ResizeToSpacing

# Voxels of air that are kept around the body in a CT alone.
AIR_MARGIN = 10


def pair_training_array(case: Path, bundle: Bundle) -> Tensor:
    """(channels + 2, X, Y, Z) on the working grid: the prepared scan, HU above air, and the mask. Air is 0 in all."""
    image, ct, mask, _ = bundle.input.read_case(case)
    scan = bundle.prepare(bundle.input.exam_of(image)).image
    hu, inside = (voxels_of(onto(volume, Grid.of(scan), outside)) for volume, outside in ((ct, AIR_HU), (mask, 0)))
    return torch.stack([*scan.as_subclass(Tensor), (hu - AIR_HU).clamp_min(0) * (inside > 0.5), inside])


def check_can_be_simulated(taken: Input) -> None:
    if taken.modality != "MR" or len(taken.scan_names) != 1:
        raise Refusal("Only an MR of one channel can be simulated. For this input, leave out the CTs alone.")


def ct_training_array(ct: MetaTensor, bundle: Bundle) -> Tensor:
    """The same for a CT alone, without its couch. The scan is blank, and all of the grid is known."""
    ct, _ = without_couch(ct)
    resize = next(step for step in bundle.component("preprocessing").transforms if isinstance(step, ResizeToSpacing))
    above_air = (voxels_of(resize.change(ct)) - AIR_HU).clamp_min(0)
    body = bounding_box(above_air > BODY_ABOVE_HU - AIR_HU)
    above_air = above_air[*(slice(max(0, side.start - AIR_MARGIN), side.stop + AIR_MARGIN) for side in body)]
    return torch.stack([torch.zeros_like(above_air), above_air, torch.ones_like(above_air)])
