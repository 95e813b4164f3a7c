"""The lungs of a chest CT, left and right, and their volumes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from synthct.bundle.values import LEFT, RIGHT, Findings, Lungs
from synthct.core.grid import Grid, voxels_of
from synthct.core.masks import filled_across, without_specks
from synthct.xray.anatomy import LUNG_BELOW_HU, MIN_LUNG_ML

# The lungs part within this distance of the body's middle, and neither reaches further than this across.
MEDIASTINUM_MM = 30.0
# Matching a DRR smears vessels into the lung. In held-out patients this gave the true volume on average.
SMOOTH_LUNG_BELOW_HU = -360


def lung_labels(ct: MetaTensor, below_hu: float = LUNG_BELOW_HU) -> np.ndarray:
    """`LEFT` and `RIGHT`, each with the airways that join it, for a CT along the RAS axes without a couch."""
    spacing_mm, tissue = Grid.of(ct).spacing_mm, voxels_of(ct).numpy() > below_hu
    lungs = without_specks(filled_across(tissue, 2) & ~tissue, 1000 * MIN_LUNG_ML / spacing_mm.prod())
    if not lungs.any():
        return lungs.astype(np.uint8)
    reach, columns = round(MEDIASTINUM_MM / spacing_mm[0]), np.arange(len(lungs))
    is_near = np.abs(columns - np.average(columns, weights=tissue.sum((1, 2)))) <= reach
    middle = int(columns[is_near][lungs[is_near].sum((1, 2)).argmin()])
    labels = lungs * np.where(columns < middle, LEFT, RIGHT).astype(np.uint8)[:, None, None]
    # Between them, each lung grows through what joins it. What neither reaches keeps its side.
    between = labels[max(0, middle - reach) : middle + reach]
    grown = between.copy()
    grown[1:-1] = 0
    for _ in range(2 * reach):
        grown += ndimage.maximum_filter(grown, 3) * ((grown == 0) & (between > 0))
    between[grown > 0] = grown[grown > 0]
    return labels


def volumes_ml(labels: np.ndarray, grid: Grid) -> dict[str, float]:
    left, right = (float((labels == side).sum() * grid.spacing_mm.prod() / 1000) for side in (LEFT, RIGHT))
    return {"total": left + right, "left": left, "right": right}


@dataclass
class LungMeasure:
    """Each pair is the share by which the 90% interval reaches either way: for both lungs, and for one.

    Args:
        drr_shares: where the pixels are thickness.
        radiograph_shares: where they are not.
    """

    drr_shares: tuple[float, float]
    radiograph_shares: tuple[float, float]

    def __call__(self, ct: MetaTensor, findings: Findings) -> Findings:
        labels = lung_labels(ct, SMOOTH_LUNG_BELOW_HU if findings.densities_are_measured else LUNG_BELOW_HU)
        if not labels.any():
            return replace(findings, problem=findings.problem or "its CT has no lungs")
        both, one = self.drr_shares if findings.densities_are_measured else self.radiograph_shares
        volumes = {
            name: tuple(round(ml * (1 + sign * (both if name == "total" else one))) for sign in (0, -1, 1))
            for name, ml in volumes_ml(labels, Grid.of(ct)).items()
            if not findings.scale_is_assumed
        }
        return replace(findings, lungs=Lungs(Grid.of(ct).holding(torch.from_numpy(labels)), volumes))
