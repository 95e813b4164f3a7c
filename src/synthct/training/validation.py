"""Scoring a network during training, through the bundle's own inference path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from monai.data import MetaTensor
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from synthct.bundle import Bundle
from synthct.cases import Case, naming
from synthct.volumes.grid import voxels_of


@dataclass
class Validation:
    bundle: Bundle
    cases: list[Path]
    read_case: Callable[[Path], Case]

    def check(self) -> None:
        """Meet a bad case now, not after the first epoch."""
        for case in self.cases:
            with naming(case):
                self.bundle.preprocess(self.read_case(case).image)

    def results(self, network: nn.Module | None = None) -> Iterator[tuple[MetaTensor, Case]]:
        """Each case with its synthetic CT."""
        for path in self.cases:
            with naming(path):
                case = self.read_case(path)
                ct = self.bundle.infer(self.bundle.preprocess(case.image), network)
            yield ct, case

    def __call__(self, network: nn.Module, board: SummaryWriter, step: int) -> float | None:
        """Mean MAE in HU, or None without cases. The first case is drawn beside its real CT."""
        errors_hu: list[float] = []
        for ct, case in self.results(network):
            synthetic, real = voxels_of(ct), voxels_of(case.ct)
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
