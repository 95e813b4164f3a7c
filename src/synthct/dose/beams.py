"""Photon beams, in the treatment room's terms (IEC 61217)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from synthct.core.room import ROOM_AXES

FIELD_MM = 400
STANDARD_DEGREES = (0, 72, 144, 216, 288)
STANDARD_MV, STANDARD_SOURCE_MM, MARGIN_MM = 6.0, 1000.0, 7


@dataclass(frozen=True, eq=False)
class Beam:
    """`fluence` is (Y, X) of the collimator, in monitor units, on 1 mm pixels at the isocentre."""

    gantry_degrees: float
    fluence: Tensor
    isocentre_mm: np.ndarray
    collimator_degrees: float = 0.0
    position: str = "HFS"
    megavolts: float = STANDARD_MV
    source_mm: float = STANDARD_SOURCE_MM
    wedge_share_is_assumed: bool = False


def opening(low_mm: Tensor, high_mm: Tensor) -> Tensor:
    """The share of each pixel, along a last axis, that lies between two edges."""
    starts_mm = torch.arange(FIELD_MM) - FIELD_MM / 2
    return (torch.minimum(high_mm[..., None], starts_mm + 1) - torch.maximum(low_mm[..., None], starts_mm)).clamp_min(0)


def standard_beams(target_mm: np.ndarray) -> list[Beam]:
    """Five equal coplanar beams, each shaped to the points `target_mm` (N, 3) with a margin."""
    isocentre_mm, beams = target_mm.mean(0), []
    along, down, right = np.array(ROOM_AXES["HFS"]) @ (target_mm - isocentre_mm).T
    for degrees in STANDARD_DEGREES:
        sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
        magnification = STANDARD_SOURCE_MM / (STANDARD_SOURCE_MM + down * cos - right * sin)
        places = np.stack([along, right * cos + down * sin]) * magnification + FIELD_MM / 2
        outside = np.ones((FIELD_MM, FIELD_MM), bool)
        outside[*places.astype(int).clip(0, FIELD_MM - 1)] = False
        shape = ndimage.distance_transform_edt(outside) <= MARGIN_MM + 1
        beams.append(Beam(degrees, torch.from_numpy(shape).float(), isocentre_mm))
    return beams
