"""Faults of the voxel grid, which show at a finer scale than the recogniser's cells."""

from collections.abc import Iterator

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.core.filters import blurred
from synthct.core.grid import Grid, brightest, voxels_of
from synthct.core.resample import coarsened, reorient
from synthct.mr.intensity import bright_level

MIN_SLICES = 8
# A nose that wraps around makes a smaller seam, and the review marks it as loose tissue.
MIN_SEAM_MM2, MIN_SEAM_LEAD, MIN_SEAM_SHARE = 1200.0, 0.15, 0.55
DETAIL_MM, SEAM_DEPTH_MM, SLOPE_MM = 3.0, 10.0, 1.5
# A limb or a trunk changes less from head to foot than across: 0.26 to 0.72 times as much in 38 real scans.
MAX_STEEPNESS, SUSPECT_STEEPNESS = 1.15, 0.42
# Thick slices that were interpolated to 1 mm are smoother than this.
SUSPECT_ROUGHNESS = 0.46


def seams_of(mr: MetaTensor) -> Iterator[int]:
    """The RAS axes along which the body runs out and comes in again. An aliased image is periodic, even in detail."""
    grid, voxels = Grid.of(mr), brightest(mr.as_tensor())
    tissue_above = 0.4 * bright_level(voxels)
    for axis in np.flatnonzero(np.array(grid.shape) >= MIN_SLICES).tolist():
        depth = int(np.clip(SEAM_DEPTH_MM / grid.spacing_mm[axis], 2, grid.shape[axis] // 4))
        faces = torch.stack([voxels.select(axis, n) for n in (0, -1, depth, -1 - depth, 1)]).nan_to_num(0, 0, 0)
        spacing_mm = np.delete(grid.spacing_mm, axis)
        sigmas = (DETAIL_MM / spacing_mm).tolist()
        inside = blurred((faces[:2] > tissue_above).all(0).float(), sigmas) > 0.7
        if inside.sum() * spacing_mm.prod() < MIN_SEAM_MM2:
            continue
        likeness = (faces - blurred(faces, sigmas))[:, inside].corrcoef()
        seam, further_in, neighbours = likeness[(0, 2, 0), (1, 3, 4)]
        # The two sides of a symmetric or straight body are alike too, but no less so further in.
        if seam > MIN_SEAM_SHARE * neighbours and seam > further_in.clamp_min(0.05) + MIN_SEAM_LEAD:
            yield int(np.abs(grid.affine[:3, axis]).argmax())


def steepness(mr: MetaTensor) -> float:
    """How fast the tissue changes along the last axis, as a share of how fast it does across."""
    cells = coarsened(mr, [SLOPE_MM] * 3)
    spacing_mm = Grid.of(cells).spacing_mm
    smooth = blurred(voxels_of(cells).nan_to_num(0, 0, 0), (SLOPE_MM / spacing_mm).tolist())
    tissue = smooth > 0.15 * bright_level(smooth)
    x, y, z = (slope.abs_().mul_(tissue).sum() for slope in torch.gradient(smooth, spacing=spacing_mm.tolist()))
    return float(2 * z / (x + y))


def roughness(voxels: Tensor) -> float:
    steps = voxels[::3, ::3].nan_to_num(0, 0, 0).diff(dim=2)
    return float(steps.diff(dim=2).abs_().mean() / steps.abs_().mean())


def spacing_problem(mr: MetaTensor, is_measured: bool) -> str | None:
    """For a limb or a trunk, whose size alone proves nothing. `is_measured` if the spacing is from DICOM.

    A file that has lost its spacing says 1 mm, so that needs less evidence.
    """
    if min(mr.shape[1:]) < MIN_SLICES:
        return None
    mr = reorient(Grid.of(mr).holding(brightest(mr.as_tensor())), np.eye(4))
    spacing_mm = Grid.of(mr).spacing_mm
    is_default = not is_measured and np.allclose(spacing_mm, 1, atol=1e-4)
    is_suspect = is_default and roughness(voxels_of(mr)) > SUSPECT_ROUGHNESS
    if steepness(mr) > (SUSPECT_STEEPNESS if is_suspect else MAX_STEEPNESS):
        return f"its slices look further apart than the {spacing_mm[2]:.3g} mm that it states, so check its spacing"
    return None
