"""How far off a patient would be set up, if images of the real bones were matched to a synthetic CT."""

import math

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from synthct.core.filters import blurred
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.core.resample import coarsened
from synthct.io.cases import Case

SCORES = ("setup_shift_mm", "setup_rotation_degrees", *(f"setup_shift_{axis}_mm" for axis in "xyz"))
BONE_WINDOW_HU, CELL_MM, BLURS_MM = (100, 1200), 1.5, (4.0, 1.5)
MIN_BONE_ML, MIN_THICKNESS_MM, MARGIN_MM, POINTS = 1.0, 30.0, 8.0, 8000
# How many independent measurements the bones are worth, and a usual set-up error in mm and degrees.
LANDMARKS, USUAL_POSE = 20, (5, 5, 5, 2, 2, 2)


def set_up_scores(synthetic: MetaTensor, case: Case, isocentre_mm: np.ndarray | None) -> dict[str, float]:
    """The rigid move from the real bones to the synthetic ones, in DICOM's axes.

    It is about the middle of the case by default. It is NaN without bone in both CTs, or in a thin slab.
    """
    masked = (Grid.of(ct).holding(voxels_of(ct) * voxels_of(case.mask)) for ct in (case.ct, synthetic))
    cts = [coarsened(ct, [CELL_MM] * 3) for ct in masked]
    grid = Grid.of(cts[0])
    isocentre_mm = grid.corners_mm().mean(0) if isocentre_mm is None else isocentre_mm
    bone_ml = min(float((voxels_of(ct) > BONE_ABOVE_HU).sum()) for ct in cts) * grid.spacing_mm.prod() / 1000
    if bone_ml < MIN_BONE_ML or grid.extent_mm.min() < MIN_THICKNESS_MM:
        return dict.fromkeys(SCORES, math.nan)
    # Away from the faces, beyond which neither CT knows its bones.
    inner = tuple(slice(n, -n) for n in np.ceil(MARGIN_MM / grid.spacing_mm).astype(int))
    pose = np.zeros(6)
    for blur_mm in BLURS_MM:
        fixed, moving = (
            blurred(voxels_of(ct).clamp(*BONE_WINDOW_HU) - BONE_WINDOW_HU[0], (blur_mm / grid.spacing_mm).tolist())
            for ct in cts
        )
        voxels = (torch.maximum(fixed, moving)[inner] > 10).nonzero().numpy() + [side.start for side in inner]
        if len(voxels) < 100:
            return dict.fromkeys(SCORES, math.nan)
        voxels = np.random.default_rng(0).permutation(voxels)[:POINTS]
        offsets_mm = voxels @ grid.affine[:3, :3].T + grid.affine[:3, 3] - isocentre_mm
        given = (fixed.numpy()[*voxels.T], moving.numpy(), offsets_mm, grid.shifted(-isocentre_mm))
        pose = optimize.minimize(mismatch, pose, given, "BFGS", options={"eps": 0.002, "gtol": 0.05, "maxiter": 40}).x
    found = (np.linalg.norm(pose[:3]), np.linalg.norm(pose[3:]), *swap_lps_and_ras(pose[:3]))
    return dict(zip(SCORES, map(float, found), strict=True))


def mismatch(pose: np.ndarray, fixed: np.ndarray, moving: np.ndarray, offsets_mm: np.ndarray, grid: Grid) -> float:
    """By correlation, so that fainter bone does not count. `pose` is a shift in mm and a rotation vector in degrees.

    A lone shaft fits at any turn about itself. So a large move must explain much of what is left, as in Bayes' rule.
    """
    points_mm = Rotation.from_rotvec(pose[3:], degrees=True).apply(offsets_mm) + pose[:3]
    voxels = np.linalg.solve(grid.affine[:3, :3], (points_mm - grid.affine[:3, 3]).T)
    correlation = np.corrcoef(fixed, ndimage.map_coordinates(moving, voxels, float, 1, "nearest"))[0, 1]
    return LANDMARKS * np.log(1.0002 - correlation) + np.square(pose / USUAL_POSE).sum()
