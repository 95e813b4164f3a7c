"""The input check of an MR bundle."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.bundle import read_tensors
from synthct.cases import patient_of
from synthct.checking.features import TISSUE_ABOVE, around, describe, flat_share, samples_of
from synthct.checking.verdict import Verdict
from synthct.hounsfield import BODY_ABOVE_HU
from synthct.networks.swin_vnet import SwinVnet
from synthct.precision import choose_dtype, tuned_copy
from synthct.training.randomness import one_of, uniform
from synthct.volumes.grid import Grid, bounding_box, voxels_of

FITTED = Path("models/input_check.pt")
SHRINKAGE = 0.01
FOLDS = 5
MAX_FITTED_CASES = 500
# With too few patients to hold any out, how far from them an unseen one is taken to lie.
FEW_PATIENTS_DISTANCE = 1.6
CROWN_MM, HEAD_RADIUS_MM = 5.0, 95.0


class Gaussian(NamedTuple):
    mean: Tensor
    precision: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Gaussian":
        covariance = features.double().T.cov()
        shrunk = covariance + torch.diag(SHRINKAGE * covariance.diag() + 1e-6)
        return cls(features.mean(0), torch.linalg.inv(shrunk).float().contiguous())

    def distance(self, features: Tensor) -> float:
        """The median of the samples' Mahalanobis distances, a feature (Gonzalez et al. 2021)."""
        centred = features - self.mean
        return (centred @ self.precision * centred).mean(1).sqrt().median().item()


@dataclass
class InputCheck:
    """Judges the voxels alone, because tags are often missing or wrong.

    Args:
        margin: how many times further from the training data than its own unseen patients an input may lie.
        max_spacing_mm: the coarsest voxels that are accepted, from the finest axis to the coarsest.
        max_length_mm: the longest body that is accepted.
        hangs_from_vertex: whether what lies further below the top than in training is unreliable, as a neck is.
        max_flat_share: how much of the tissue may have one brightness. In a CT nearly all has.
    """

    bundle_root: Path | str
    margin: float
    max_spacing_mm: list[float]
    max_length_mm: float = math.inf
    hangs_from_vertex: bool = False
    max_flat_share: float = 1.0

    @cached_property
    def fitted(self) -> dict[str, Tensor]:
        return read_tensors(Path(self.bundle_root), FITTED)

    def __call__(self, prepared: dict[str, Any], network: SwinVnet) -> Verdict:
        features = self._describe(voxels_of(prepared["image"]), network)
        distance = Gaussian(self.fitted["mean"], self.fitted["precision"]).distance(features)
        strangeness = distance / (self.margin * self.fitted["usual_distance"].item())
        problem = None
        if not strangeness <= 1:
            problem = f"it does not look like the training images ({strangeness:.2f} times the limit)"
        if self.max_flat_share < 1 and flat_share(voxels_of(prepared["image"])) > self.max_flat_share:
            problem = "its tissues are all of one brightness, as in a CT"
        problem = self._spacing_problem(prepared["input_grid"]) or self._coverage_problem(prepared["image"]) or problem
        return Verdict(round(strangeness, 3), problem)

    def _coverage_problem(self, mr: MetaTensor) -> str | None:
        if Grid.of(mr).extent_mm.max() <= self.max_length_mm:
            return None
        length_mm = Grid.of(mr).cropped(bounding_box(voxels_of(mr) > 0)).extent_mm.max()
        if length_mm <= self.max_length_mm:
            return None
        return f"it covers {length_mm:.0f} mm of body, over {self.max_length_mm:.0f} mm"

    def unseen(self, prepared: dict[str, Any], ct: MetaTensor) -> Tensor:
        """The body below the reach of the training masks."""
        body = voxels_of(ct) > BODY_ABOVE_HU
        if not self.hangs_from_vertex or not body.any():
            return torch.zeros_like(body)
        points_mm = Grid.of(ct).points_mm()
        heights_mm = points_mm[..., 2]
        top_mm = heights_mm.where(body, -math.inf).max()
        # If the scan cuts the crown off, the width of the cut says how much is missing.
        crown_mm = points_mm[body & (heights_mm > top_mm - CROWN_MM)]
        radius_mm = min(HEAD_RADIUS_MM, (crown_mm.amax(0) - crown_mm.amin(0)).max().item() / 2)
        missing_mm = max(0, HEAD_RADIUS_MM - math.sqrt(HEAD_RADIUS_MM**2 - radius_mm**2) - CROWN_MM)
        return body & (
            heights_mm < top_mm + missing_mm - self.fitted["height_voxels"] * Grid.of(prepared["image"]).spacing_mm[2]
        )

    def _spacing_problem(self, grid: Grid) -> str | None:
        spacing_mm = np.sort(grid.spacing_mm[np.array(grid.shape) > 1])
        if (spacing_mm <= self.max_spacing_mm[: len(spacing_mm)]).all():
            return None
        found, limit = (" x ".join(f"{mm:.3g}" for mm in sides) for sides in (spacing_mm, self.max_spacing_mm))
        return f"its voxels of {found} mm are coarser than {limit} mm"

    @staticmethod
    def _describe(mr: Tensor, network: SwinVnet) -> Tensor:
        return torch.stack([describe(sample, network) for sample in samples_of(mr, network.spatial_dims)])

    def fit(self, network: SwinVnet, dataset: Any, samples: int, root: Path) -> None:
        """Record in the bundle at `root` what a training set looks like to `network`."""
        torch.manual_seed(0)
        network = tuned_copy(network, choose_dtype("auto", next(network.parameters()).device))
        indices = range(0, len(dataset), -(-len(dataset) // MAX_FITTED_CASES))
        plain, varied, heights = [], [], []
        for index in indices:
            array = dataset.array(index)
            plain.append(self._describe(torch.from_numpy(array[0].astype(np.float32)), network))
            heights += [int((array[2] > 0.5).any((0, 1)).sum())] * (array.shape[3] > 1)
            # Augmented and cropped too, so that other scanners and partial coverage are not strange.
            patches = (partly(dataset.augment(array)["image"][0]) for _ in range(-(-samples // len(indices))))
            varied.append(torch.stack([describe(patch, network) for patch in patches]))

        patients = [patient_of(dataset.data[index].name) for index in indices]
        folds = np.unique(patients, return_inverse=True)[1] % FOLDS
        usual_distance = FEW_PATIENTS_DISTANCE
        if len(set(patients)) >= FOLDS:
            distances = []
            for fold in range(FOLDS):
                others = Gaussian.of(torch.cat([f[i] for f in (plain, varied) for i in np.flatnonzero(folds != fold)]))
                distances += [others.distance(plain[i]) for i in np.flatnonzero(folds == fold)]
            usual_distance = np.quantile(distances, 0.95)
        fitted = Gaussian.of(torch.cat(plain + varied))._asdict()
        usual = {"usual_distance": usual_distance, "height_voxels": np.median(heights) if heights else math.inf}
        torch.save({**fitted, **{key: torch.tensor(float(value)) for key, value in usual.items()}}, root / FITTED)


def partly(patch: Tensor) -> Tensor:
    """Half of the time, a band of the patch."""
    size, axis = list(patch.shape), one_of(2 * patch.ndim)
    if axis < patch.ndim:
        size[axis] = max(1, round(size[axis] * uniform(0.35, 1)))
    band = around(patch, tuple(size), (uniform(0, 1),) * patch.ndim)
    return band if (band > TISSUE_ABOVE).float().mean() > 0.1 else patch
