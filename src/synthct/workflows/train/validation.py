"""Scoring a network during training, through the bundle's own inference path."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from synthct.bundle.bundle import Bundle
from synthct.bundle.values import Prediction, Prepared
from synthct.core.grid import voxels_of
from synthct.io.cases import Case, naming


@dataclass
class Validation:
    bundle: Bundle
    cases: list[Path]
    inferer: Inferer | None = None

    def check(self) -> None:
        """Meet a bad case now, not after the first epoch."""
        for case in self.cases:
            with naming(case):
                self._prepared(self.bundle.input.read_case(case))

    def _prepared(self, case: Case) -> Prepared:
        return self.bundle.prepare(self.bundle.input.exam_of(case.image))

    def calibrate(self, root: Path, network: nn.Module | None = None) -> dict[str, Any]:
        """Fit the uncertainty of the bundle at `root` to these cases, and give its config."""
        self.bundle.component("uncertainty").fit(self.results(network), root)
        sampling = getattr(self.inferer or self.bundle.component("inferer"), "sampling", None)
        return self.bundle.config["uncertainty"] | ({"calibrated_for": sampling} if sampling else {})

    def results(self, network: nn.Module | None = None) -> Iterator[tuple[Prediction, Case]]:
        """Each case with its synthetic CT."""
        for path in self.cases:
            with naming(path):
                case = self.bundle.input.read_case(path)
                made = self.bundle.synthesise(self._prepared(case), network, self.inferer)
            yield made, case

    def __call__(self, network: nn.Module, board: SummaryWriter, step: int) -> float | None:
        """Mean MAE in HU, or None without cases. The first case is drawn beside its real CT."""
        errors_hu: list[float] = []
        for made, case in self.results(network):
            synthetic, real = voxels_of(made.ct), voxels_of(case.ct)
            errors_hu.append((synthetic - real)[voxels_of(case.mask) > 0].abs().mean().item())
            if len(errors_hu) == 1:
                axis = real.shape.index(min(real.shape))
                pair = torch.cat([v.select(axis, real.shape[axis] // 2).T for v in (synthetic, real)], dim=1)
                board.add_image("validation/synthetic_and_real", (pair / 2000 + 0.5).clamp(0, 1), step, None, "HW")
        if not errors_hu:
            return None
        mae_hu = sum(errors_hu) / len(errors_hu)
        board.add_scalar("validation/mae_hu", mae_hu, step)
        return mae_hu
