"""What anatomy allows of a CT, on cells along the RAS axes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import bounding_box
from synthct.core.hounsfield import SKIN_HU
from synthct.mr.anatomy.recogniser import CELL_MM

CROWN_MM, HEAD_RADIUS_MM = 5.0, 95.0
# Between these depths below the vertex, a skull is a closed ring, and holds no sinus.
VAULT_MM = (14.0, 58.0)
# A cell that a thin skull crosses is at least this dense.
SKULL_CELL_HU = 100.0
TOP_MM = 130.0
RAYS, MAX_GAP_SHARE = 60, 0.3


class Allowed(NamedTuple):
    """`width_mm` is from left to right, in the top `TOP_MM` of the body, above any shoulders."""

    bone_share: tuple[float, float]
    width_mm: tuple[float, float]


ALLOWED = {
    "head": Allowed((0.06, 0.5), (100, 205)),
    "pelvis": Allowed((0.02, 0.25), (200, 700)),
    "limb": Allowed((0, 0.45), (25, 700)),
}


def vertex_mm(body: Tensor, points_mm: Tensor) -> float:
    """The height of a head's top. If the scan cuts the crown off, the width of the cut says how much is missing."""
    heights_mm = points_mm[..., 2]
    top_mm = heights_mm.where(body, -math.inf).max().item()
    crown_mm = points_mm[body & (heights_mm > top_mm - CROWN_MM)]
    radius_mm = min(HEAD_RADIUS_MM, (crown_mm.amax(0) - crown_mm.amin(0)).max().item() / 2)
    return top_mm + max(0, HEAD_RADIUS_MM - math.sqrt(HEAD_RADIUS_MM**2 - radius_mm**2) - CROWN_MM)


def vault_of(body: Tensor, points_mm: Tensor) -> Tensor:
    depths_mm = vertex_mm(body, points_mm) - points_mm[..., 2]
    return (depths_mm > VAULT_MM[0]) & (depths_mm < VAULT_MM[1])


def mirrored(mask: Tensor, body: Tensor) -> Tensor:
    """From left to right, about the middle of the body."""
    middle = float(body.nonzero()[:, 0].float().mean())
    return mask.flip(0).roll(round(2 * middle + 1 - len(mask)), 0)


def closed_air(hu: Tensor) -> Tensor:
    """Air that no path joins to a face of the volume. A lone slice has only its four edges."""
    margins = [(int(size > 1),) * 2 for size in hu.shape]
    labels, _ = ndimage.label(np.pad(hu.numpy() < SKIN_HU, margins, constant_values=True), np.ones((3, 3, 3)))
    closed = (labels > 0) & (labels != labels[0, 0, 0])
    return torch.from_numpy(closed[tuple(slice(low, -high or None) for low, high in margins)])


def skull_gaps(hu: Tensor, vault: Tensor) -> tuple[Tensor, float]:
    """Where rays from the middle of the vault's slices leave the head and meet no bone, and their share of all rays."""
    body, gaps = hu > SKIN_HU, torch.zeros_like(vault)
    numbers = ((body & vault).sum((0, 1)) > 0.8 * body.sum((0, 1)).clamp_min(100)).nonzero()[:, 0]
    if len(numbers) < 3:
        return gaps, 0.0
    size, centre = torch.tensor(hu.shape[:2]), body[..., numbers].nonzero().float().mean(0)[:2]
    turns = torch.arange(RAYS) * 2 * math.pi / RAYS
    points = centre + torch.stack([turns.cos(), turns.sin()], -1)[:, None] * torch.arange(2, 32, 0.5)[:, None]
    unit = ((2 * points + 1) / size - 1).flip(-1)
    along = F.grid_sample(hu[..., numbers].movedim(2, 0)[None] - SKIN_HU, unit[None], align_corners=False)[0] + SKIN_HU
    # A ray that leaves through a side of the scan says nothing.
    leaves = ((along < SKIN_HU) & (unit.abs().amax(-1) < 1)).any(-1)
    missing = leaves & (along.amax(-1) < SKULL_CELL_HU)
    wide = ndimage.binary_opening(missing.repeat(1, 3).numpy(), np.ones((3, 3)))[:, RAYS : 2 * RAYS]
    x, y = (torch.arange(n) - middle for n, middle in zip(hu.shape[:2], centre, strict=True))
    ray_of = (torch.atan2(y, x[:, None]) * RAYS / (2 * math.pi)).round().long() % RAYS
    gaps[..., numbers] = torch.from_numpy(wide).T[ray_of]
    deep = torch.from_numpy(ndimage.minimum_filter(body.numpy(), (11, 11, 1)))
    return gaps & body & ~deep, float(missing.sum() / leaves.sum().clamp_min(RAYS))


def loose_tissue(hu: Tensor) -> Tensor:
    """All but the largest part."""
    labels, _ = ndimage.label(hu.numpy() > SKIN_HU, np.ones((3, 3, 3)))
    return torch.from_numpy((labels > 0) & (labels != 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax()))


def impossible(hu: Tensor, bone_share: float, region: str) -> str | None:
    """Why a whole volume cannot be that region."""
    allowed, box = ALLOWED[region], bounding_box(hu > SKIN_HU)
    if not box:
        return "its CT shows no body"
    box = bounding_box(hu[..., max(0, box[2].stop - round(TOP_MM / CELL_MM)) :] > SKIN_HU)
    width_mm, is_cut = (box[0].stop - box[0].start) * CELL_MM, box[0].start == 0 or box[0].stop == len(hu)
    if width_mm > allowed.width_mm[1] or (width_mm < allowed.width_mm[0] and not is_cut):
        return f"its CT is {width_mm:.0f} mm wide, which no {region} is"
    if not allowed.bone_share[0] <= bone_share <= allowed.bone_share[1]:
        return "its CT is {:.0%} bone, where a {} has {:.0%} to {:.0%}".format(bone_share, region, *allowed.bone_share)
    return None
