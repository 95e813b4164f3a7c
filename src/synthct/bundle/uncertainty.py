"""How far each voxel of a synthetic CT may be from the truth."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor, nn

from synthct.bundle.values import Intervals, Mark, Prediction, marked
from synthct.bundle.weights import load_weights, read_tensors, save_weights
from synthct.core.grid import Grid, channels_of, voxels_of
from synthct.core.hounsfield import (
    BODY_ABOVE_HU,
    BONE_ABOVE_HU,
    ERROR_FLOOR_HU,
    ERROR_UNIT_HU,
    UNRELIABLE_HU,
    log_error,
)
from synthct.core.resample import coarsened, onto
from synthct.io.cases import Case

FITTED = Path("models/uncertainty.pt")
COVERAGE = 0.9
# The intervals are fitted to the median patient, and with fewer than this one bad pair would set them.
MIN_PATIENTS = 3
WIDEST_HU = 1500.0
SAMPLES_A_CASE, MAX_SAMPLES, STEPS, BATCH = 20_000, 2_000_000, 1500, 2048
FEATURES, HIDDEN, CHUNK = 6, 16, 32_768
# Bone is rare, and its errors matter most. So it makes up to this share of what is fitted.
BONE_SHARE, MAX_BONE_ODDS, BONE_COVERAGE = 0.88, 300, 0.85


def describe(ct: MetaTensor, cues: MetaTensor | None) -> list[Tensor]:
    """The HU and how fast they change, at three scales, then the cues. Errors gather at edges and in bone."""
    hu, spacing_mm = voxels_of(ct).contiguous(), Grid.of(ct).spacing_mm.tolist()
    axes = [axis for axis in range(3) if hu.shape[axis] > 1]
    # The mean over axes, not the sum, so that a lone slice and a volume have one scale.
    slopes = torch.gradient(hu, spacing=[spacing_mm[axis] for axis in axes], dim=axes)
    slope = reduce(Tensor.add_, (along.square_() for along in slopes)).div_(len(axes)).sqrt_()

    def around(values: Tensor, cells: int) -> Tensor:
        return torch.from_numpy(ndimage.uniform_filter(values.numpy(), cells, mode="nearest"))

    levels = [hu / 60, (hu - around(hu, 3)).div_(20), around(hu, 9).div_(60)]
    hints = [] if cues is None else [voxels_of(onto(cue, Grid.of(ct), 0)).exp() for cue in channels_of(cues)]
    return [*levels, slope, around(slope, 3), around(slope, 7), *hints]


def compressed(features: Sequence[Tensor]) -> Tensor:
    """(cells, features) on a signed logarithmic scale."""
    stacked = torch.stack(list(features))
    return stacked.abs().log1p_().copysign_(stacked).div_(2).T


class ErrorModel(nn.Module):
    """`typical` gives the mean logarithm of the error; a straight line leads from that to the interval's."""

    def __init__(self, cues: int) -> None:
        super().__init__()
        self.cues, first = cues, nn.Linear(FEATURES + cues, HIDDEN)
        layers = [first, nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)]
        self.typical, self.line = nn.Sequential(*layers), nn.Parameter(torch.tensor([1.0, 1.0]))

    def forward(self, features: Tensor) -> Tensor:
        return self.typical(features) * self.line[0] + self.line[1]

    def loss(self, features: Tensor, logarithms: Tensor) -> Tensor:
        """Least squares ranks voxels best. The line is a quantile regression (Koenker and Bassett 1978)."""
        typical = self.typical(features)
        excess = logarithms - typical.detach() * self.line[0] - self.line[1]
        return (typical - logarithms).square().mean() + torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).mean()

    @torch.no_grad()
    def cover(self, features: Tensor, logarithms: Tensor, is_bone: Tensor) -> None:
        """Shift the line to the median patient, whom one bad pair does not move. Steepen it until bone is covered."""
        typical = self.typical(features)[:, 0]
        for slope in self.line[0] * torch.linspace(1, 1.6, 13):
            excess = logarithms - slope * typical
            shift = excess.view(-1, SAMPLES_A_CASE).quantile(COVERAGE, dim=1).quantile(0.5)
            if (excess[is_bone] <= shift).sum() >= BONE_COVERAGE * is_bone.sum():
                break
        self.line[:] = torch.stack([slope, shift])


@dataclass
class Uncertainty:
    """Gives the half-width in HU of each voxel's 90% interval, on cells of `cell_mm`.

    Args:
        calibrated_for: the inferer's settings when the intervals were fitted. With others the errors differ.
    """

    bundle_root: Path | str
    cell_mm: float
    calibrated_for: Mapping[str, Any] | None = None

    def holds_for(self, inferer: Any) -> bool:
        if not self.calibrated_for:
            return True
        return hasattr(inferer, "samples_like") and inferer.samples_like(**self.calibrated_for)

    @cached_property
    def model(self) -> ErrorModel | None:
        """None for a bundle that had no patient to calibrate on."""
        if not (Path(self.bundle_root) / FITTED).is_file():
            return None
        model = ErrorModel(read_tensors(Path(self.bundle_root), FITTED)["typical.0.weight"].shape[1] - FEATURES)
        load_weights(model, self.bundle_root, "cpu", FITTED)
        return model

    @torch.no_grad()
    def __call__(self, ct: MetaTensor, cues: MetaTensor | None = None, marks: Sequence[Mark] = ()) -> Intervals | None:
        if self.model is None or self.model.cues > (0 if cues is None else len(cues)):
            return None
        cells = coarsened(ct, [self.cell_mm] * 3)
        features = describe(cells, cues if self.model.cues else None)[: FEATURES + self.model.cues]
        chunks = zip(*(feature.flatten().split(CHUNK) for feature in features), strict=True)  # each fits the cache
        logarithms = torch.cat([self.model(compressed(chunk)) for chunk in chunks])
        width_hu = logarithms.exp_().mul_(ERROR_UNIT_HU).sub_(ERROR_FLOOR_HU).clamp_(1, WIDEST_HU).view(cells.shape[1:])
        # A tight calibration mask holds no open air, so the model cannot know it.
        is_open_air = (features[FEATURES - 1] < 2e-3) & (voxels_of(cells) < BODY_ABOVE_HU)
        width_hu.masked_fill_(is_open_air & (width_hu > ERROR_UNIT_HU), ERROR_UNIT_HU)
        width_hu.masked_fill_(marked(marks, Grid.of(cells)), UNRELIABLE_HU)
        in_body = width_hu[::2, ::2, ::2][voxels_of(cells)[::2, ::2, ::2] > BODY_ABOVE_HU]
        return Intervals(
            Grid.of(cells).holding(width_hu),
            median_hu=round(in_body[in_body < UNRELIABLE_HU].median().nan_to_num().item(), 1),
            unreliable_percent=round(100 * (in_body == UNRELIABLE_HU).float().mean().nan_to_num().item(), 1),
        )

    def fit(self, results: Iterable[tuple[Prediction, Case]], root: Path) -> None:
        """Calibrate the bundle at `root` on synthetic CTs of patients that were not trained on."""
        torch.manual_seed(0)
        samples, is_bone = [], []
        for made, case in results:
            ct = made.ct
            cells, inside = coarsened(ct, [self.cell_mm] * 3), (voxels_of(case.mask) > 0).nonzero()
            voxels = inside[torch.randint(len(inside), (SAMPLES_A_CASE,))].T
            in_cells = (voxels + 0.5) * torch.tensor(np.divide(cells.shape[1:], ct.shape[1:]))[:, None]
            real_hu = voxels_of(case.ct)[*voxels]
            features = compressed([feature[*in_cells.long()] for feature in describe(cells, made.cues)])
            samples.append(torch.cat([features, log_error(voxels_of(ct)[*voxels] - real_hu)[:, None]], dim=1))
            is_bone.append(real_hu > BONE_ABOVE_HU)
            if len(samples) * SAMPLES_A_CASE >= MAX_SAMPLES:
                break
        table, bone = torch.cat(samples), torch.cat(is_bone)
        model = ErrorModel(table.shape[1] - 1 - FEATURES)
        odds = BONE_SHARE / (1 - BONE_SHARE) * (~bone).sum() / bone.sum().clamp_min(1)
        drawn = torch.where(bone, odds.clamp(1, MAX_BONE_ODDS), 1).multinomial(STEPS * BATCH, replacement=True)
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, STEPS)
        for rows in drawn.split(BATCH):
            batch = table[rows]
            optimizer.zero_grad()
            model.loss(batch[:, :-1], batch[:, -1:]).backward()
            optimizer.step()
            schedule.step()
        model.cover(table[:, :-1], table[:, -1], bone)
        save_weights(model, root / FITTED)
