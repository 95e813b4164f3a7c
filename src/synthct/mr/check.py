"""The input check of a bundle that takes volumes."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor, nn

from synthct.bundle.values import Exam, Prepared, Verdict
from synthct.bundle.weights import read_tensors
from synthct.core.grid import Grid, bounding_box, brightest, by_channel, voxels_of
from synthct.core.hounsfield import BODY_ABOVE_HU, SKIN_HU
from synthct.core.precision import choose_dtype, tuned_copy
from synthct.core.randomness import one_of, uniform
from synthct.core.resample import coarsened
from synthct.io.cases import patient_of
from synthct.mr.anatomy.recogniser import Recogniser
from synthct.mr.anatomy.rules import vertex_mm
from synthct.mr.anatomy.sampling import spacing_problem
from synthct.mr.diffusion.inferer import DiffusionInferer
from synthct.mr.features import TISSUE_ABOVE, around, describe, flat_share, samples_of
from synthct.mr.intensity import ENVELOPE_CELL_MM, envelope, relative_to_tissue
from synthct.mr.outline import outline_problem
from synthct.mr.preprocess import MIN_WIDTH_MM

FITTED = Path("models/input_check.pt")
SHRINKAGE = 0.01
FOLDS = 5
MAX_FITTED_CASES = 500
# With too few patients to hold any out, how far from them an unseen one is taken to lie.
FEW_PATIENTS_DISTANCE = 1.6
# Scanners round their positions, so slices meant to be 7 mm apart may be 7.0005.
SPACING_TOLERANCE = 1.005
# How much more of an input's tissue may have one brightness than of any training case's.
FLAT_MARGIN = 0.05
MAX_FIELD_MM = 1000.0
ELONGATED = ("limb", "pelvis")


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

    def direction_to(self, other: "Gaussian") -> Tensor:
        """Fisher's discriminant, scaled so that this mean lies at 0 and the other at 1."""
        covariance = torch.linalg.inv(self.precision.double()) + torch.linalg.inv(other.precision.double())
        step = (other.mean - self.mean).double()
        direction = torch.linalg.solve(covariance, step)
        return (direction / (direction @ step)).float()


def otherness_of(features: Tensor, mean: Tensor, to_others: Tensor) -> float:
    """1 halfway from the training data to the other body regions."""
    return 2 * ((features - mean) @ to_others).mean().item()


@dataclass
class InputCheck:
    """Judges the voxels alone, because tags are often missing or wrong.

    Args:
        margin: how many times further from the training data than its own unseen patients an input may lie.
        max_spacing_mm: the coarsest voxels that are accepted, from the finest axis to the coarsest.
        max_length_mm: the longest body that is accepted.
        hangs_from_vertex: whether what lies further below the top than in training is unreliable, as a neck is.
        needs_whole_outline: whether to refuse a field of view that cuts the body at its sides, front or back.
        max_flat_share: how much of the tissue may have one brightness, as nearly all has in a CT. Training
            images with more raise it.
        lead: see `Check`. The default suits a varied region such as the limbs, whose check passes much else.
        recogniser: refuses what it takes for another body region or for a fault, and says which.
    """

    bundle_root: Path | str
    inferer: DiffusionInferer
    margin: float
    max_spacing_mm: list[float]
    max_length_mm: float = math.inf
    hangs_from_vertex: bool = False
    max_flat_share: float = 1.0
    lead: float = 1.45
    needs_whole_outline: bool = False
    recogniser: Recogniser | None = None

    advice: ClassVar = "Give a suitable scan, fine-tune a bundle, or use --force."
    unseen_region: ClassVar = "beyond what the model has seen, such as the neck"

    @cached_property
    def fitted(self) -> dict[str, Tensor]:
        return read_tensors(Path(self.bundle_root), FITTED)

    def screen(self, exam: Exam) -> Verdict:
        coarse, too_long = self._spacing_problem(Grid.of(exam.image)), self._coverage_problem(exam.image)
        other = None if too_long else self._anatomy_problem(exam.image)
        return Verdict(math.inf if too_long or other else None, coarse or too_long or other, bool(other))

    def _anatomy_problem(self, mr: MetaTensor) -> str | None:
        """An absurd size has a likelier cause, which another refusal names."""
        extent_mm = Grid.of(mr).extent_mm
        is_absurd = np.median(extent_mm) < MIN_WIDTH_MM or extent_mm.prod() > MAX_FIELD_MM**3
        return self.recogniser.problem(mr) if self.recogniser and not is_absurd else None

    def __call__(self, prepared: Prepared, network: nn.Module) -> Verdict:
        mr = prepared.image.as_subclass(Tensor)
        features = self._describe(mr, network)
        distance = Gaussian(self.fitted["mean"], self.fitted["precision"]).distance(features)
        ood_score = distance / (self.margin * self.fitted["usual_distance"].item())
        problem = None
        if not ood_score <= 1:
            problem = f"it does not look like the training images ({ood_score:.2f} times the limit)"
        if "to_others" in self.fitted:
            otherness = otherness_of(features, self.fitted["mean"], self.fitted["to_others"])
            if otherness > max(1, ood_score):
                ood_score, problem = otherness, f"it looks like another body region ({otherness:.2f} times the limit)"
        max_flat_share = max(self.max_flat_share, float(self.fitted.get("flat_share", 0)) + FLAT_MARGIN)
        if max_flat_share < 1 and flat_share(brightest(mr)) > max_flat_share:
            problem = "its tissues are all of one brightness, as in a CT"
        if self.needs_whole_outline:
            problem = outline_problem(brightest(mr), Grid.of(prepared.image).spacing_mm) or problem
        if self.recogniser and self.recogniser.region in ELONGATED:
            problem = spacing_problem(prepared.exam.image, is_measured=bool(prepared.exam.sources)) or problem
        screened = self.screen(prepared.exam)
        return Verdict(round(ood_score, 3), screened.problem or problem, screened.is_other_region)

    def _coverage_problem(self, mr: MetaTensor) -> str | None:
        if Grid.of(mr).extent_mm.max() <= self.max_length_mm:
            return None
        cells = by_channel(lambda channel: coarsened(channel, [ENVELOPE_CELL_MM] * 3), mr)
        grid, relative = Grid.of(cells), relative_to_tissue(brightest(cells.as_tensor()).nan_to_num(0, 0, 0), 0.5)
        box = bounding_box(envelope(relative, grid.spacing_mm))
        if not box or (length_mm := grid.cropped(box).extent_mm.max()) <= self.max_length_mm:
            return None
        return f"it covers {length_mm:.0f} mm of body, over {self.max_length_mm:.0f} mm"

    def unseen(self, prepared: Prepared, ct: MetaTensor) -> Tensor:
        """The body below the reach of the training masks."""
        body = voxels_of(ct) > BODY_ABOVE_HU
        if not self.hangs_from_vertex or not (voxels_of(ct) > SKIN_HU).any():
            return torch.zeros_like(body)
        points_mm, reach_mm = (
            Grid.of(ct).points_mm(),
            self.fitted["height_voxels"] * Grid.of(prepared.image).spacing_mm[2],
        )
        return body & (points_mm[..., 2] < vertex_mm(voxels_of(ct) > SKIN_HU, points_mm) - reach_mm)

    def _spacing_problem(self, grid: Grid) -> str | None:
        spacing_mm = np.sort(grid.spacing_mm[np.array(grid.shape) > 1])
        if (spacing_mm / SPACING_TOLERANCE <= self.max_spacing_mm[: len(spacing_mm)]).all():
            return None
        found, limit = (" x ".join(f"{mm:.3g}" for mm in sides) for sides in (spacing_mm, self.max_spacing_mm))
        return f"its voxels of {found} mm are coarser than {limit} mm"

    def _describe(self, mr: Tensor, network: nn.Module) -> Tensor:
        samples = samples_of(mr, len(self.inferer.window))
        return torch.stack([describe(sample, network, self.inferer.diffusion) for sample in samples])

    def fit(self, network: nn.Module, dataset: Any, samples: int, root: Path, is_fine_tuned: bool) -> None:
        """Record in the bundle at `root` what a training set looks like to `network`.

        A network that learnt many contrasts finds little strange, so the data set may add patches of other body
        regions to refuse. Without them, one that is fine-tuned on the same kind of input keeps what its parent knew.
        """
        torch.manual_seed(0)
        network = tuned_copy(network, choose_dtype("auto", next(network.parameters()).device))
        indices = range(0, len(dataset), -(-len(dataset) // MAX_FITTED_CASES))
        # Real scans set the limits, if there are any.
        typical = [index for index in indices if not dataset.is_simulated(index)] or indices
        plain, varied, heights, flat_shares = {}, {}, [], []
        for index in indices:
            if index in typical:
                array, is_simulated = dataset.array(index), dataset.is_simulated(index)
                mr = whole_patch(dataset, index) if is_simulated else torch.from_numpy(array[:-2].astype(np.float32))
                plain[index] = self._describe(mr, network)
                flat_shares.append(flat_share(brightest(mr)))
                heights += [int((array[-1] > 0.5).any((0, 1)).sum())] * (array.shape[3] > 1)
            # Augmented and cropped too, so that other scanners and partial coverage are not strange.
            patches = (partly(dataset.sample(index)["image"]) for _ in range(-(-samples // len(indices))))
            varied[index] = torch.stack([describe(patch, network, self.inferer.diffusion) for patch in patches])

        patients = [patient_of(dataset.data[index].name) for index in indices]
        folds = dict(zip(indices, np.unique(patients, return_inverse=True)[1] % FOLDS, strict=True))
        usual_distance = FEW_PATIENTS_DISTANCE
        if len({patient_of(dataset.data[index].name) for index in typical}) >= FOLDS:
            distances = []
            for fold in range(FOLDS):
                others = Gaussian.of(torch.cat([f[i] for f in (plain, varied) for i in f if folds[i] != fold]))
                distances += [others.distance(plain[i]) for i in plain if folds[i] == fold]
            usual_distance = np.quantile(distances, 0.95)
        own = Gaussian.of(torch.cat([*plain.values(), *varied.values()]))
        fitted = own._asdict()
        if unlike := [describe(p, network, self.inferer.diffusion) for p in dataset.other_regions(samples // 3)]:
            fitted["to_others"] = own.direction_to(Gaussian.of(torch.stack(unlike)))
        elif is_fine_tuned and (Path(self.bundle_root) / FITTED).is_file() and "to_others" in self.fitted:
            inherited = self.fitted["to_others"]
            # Not if the new data itself lies near them.
            if max(otherness_of(case, own.mean, inherited) for case in plain.values()) < 0.75:
                fitted["to_others"] = inherited
        usual = {"usual_distance": usual_distance, "height_voxels": np.median(heights) if heights else math.inf}
        usual["flat_share"] = np.nanmax(flat_shares)
        torch.save({**fitted, **{key: torch.tensor(float(value)) for key, value in usual.items()}}, root / FITTED)


def whole_patch(dataset: Any, index: int) -> Tensor:
    """In place of the scan that a CT alone lacks: (1, X, Y, Z), the fullest of a few patches."""
    patch = max((dataset.sample(index)["image"] for _ in range(4)), key=lambda image: (image > TISSUE_ABOVE).sum())
    return torch.atleast_3d(patch[0])[None]


def partly(patch: Tensor) -> Tensor:
    """Half of the time, a band of the patch."""
    size = list(patch.shape[1:])
    if (axis := one_of(2 * len(size))) < len(size):
        size[axis] = max(1, round(size[axis] * uniform(0.35, 1)))
    band = around(patch, tuple(size), (uniform(0, 1),) * len(size))
    return band if (brightest(band) > TISSUE_ABOVE).float().mean() > 0.1 else patch
