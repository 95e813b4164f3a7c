"""Structures as masks on the dose grid: from a mask file or a sphere, and the choice of the target."""

from dataclasses import dataclass, field

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import resample

SPHERE_RADIUS_MM = 20.0
TARGET_KINDS = ("PTV", "CTV", "GTV")


@dataclass(frozen=True)
class Structures:
    """Each structure is, by its name, in `masks` or in `skipped`.

    Args:
        kinds: the RT ROI Interpreted Type, where one is stated.
        skipped: why each cannot be used.
        undrawn: those of `skipped` that were never given a volume, such as points and a template's empty structures.
        sparse: those of `masks` that are contoured only every few slices, and filled in between.
    """

    masks: dict[str, Tensor] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    undrawn: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)


def target_candidates(structures: Structures, wanted: str | None) -> list[str]:
    """A drawn structure counts even if it is skipped, so that no other becomes the target in its place."""
    names = [*structures.masks, *structures.skipped]
    if wanted:
        alike = [name for name in names if name.casefold().split() == wanted.casefold().split()]
        return [wanted] if wanted in names else alike
    drawn = [name for name in names if name not in structures.undrawn]
    groups = (
        [name for name in drawn if structures.kinds.get(name) == kind or name.upper().startswith(kind)]
        for kind in TARGET_KINDS
    )
    return next(filter(None, groups), drawn)


def choose_target(structures: Structures, wanted: str | None) -> str:
    """The one named; else the only PTV, CTV or GTV, in that order; else the only structure."""
    found, usable = target_candidates(structures, wanted), ", ".join(map(repr, structures.masks))
    if len(found) == 1 and found[0] in structures.masks:
        return found[0]
    remedy = "Give the target as a mask file, or as axial contours on the real CT"
    if not usable:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in structures.skipped.items())
        raise Refusal(f"The structure set has no structure that can be used ({reasons or 'it is empty'}). {remedy}.")
    if len(found) == 1:
        raise Refusal(
            f"The target {found[0]!r} cannot be used: {structures.skipped[found[0]]}. "
            f"{remedy}, or name one of these with --target: {usable}."
        )
    cause = "Several structures could be the target" if found else "No structure has the name given"
    raise Refusal(f"{cause}. Name the target with --target. The structures are: {usable}.")


def mask_on(grid: Grid, mask: MetaTensor) -> Tensor:
    marked = voxels_of(mask) > 0
    if not marked.any():
        raise Refusal("The mask has no voxel above zero. Give one that marks the target.")
    on_grid = voxels_of(resample(Grid.of(mask).holding(marked.float()), grid, 0)) >= 0.5
    if not on_grid.any():
        raise Refusal("The mask lies outside the real CT, or is too small for the dose grid. Give a larger one in it.")
    return on_grid


def central_point_mm(body: Tensor, grid: Grid) -> np.ndarray:
    """The body's centroid, or the nearest point with room for the sphere: between two legs there is only air."""
    depth_mm = ndimage.distance_transform_edt(np.pad(body[::2, ::2, ::2].numpy(), 1), 2 * grid.spacing_mm)[
        1:-1, 1:-1, 1:-1
    ]
    roomy = np.argwhere(depth_mm >= min(1.5 * SPHERE_RADIUS_MM, 0.9 * depth_mm.max()))
    nearest = roomy[np.linalg.norm(roomy - np.argwhere(depth_mm > 0).mean(0), axis=1).argmin()]
    return grid.affine[:3] @ [*2 * nearest, 1]


def sphere(grid: Grid, centre_mm: np.ndarray, radius_mm: float = SPHERE_RADIUS_MM) -> Tensor:
    return (grid.points_mm() - torch.from_numpy(centre_mm).float()).norm(dim=-1) <= radius_mm
