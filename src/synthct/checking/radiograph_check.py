"""The input check of a radiograph bundle."""

from typing import Any

import torch
from monai.data import MetaTensor
from torch import Tensor, nn

from synthct.checking.verdict import Verdict
from synthct.films.locator import RECOGNISED_ABOVE
from synthct.projection.geometry import project, sample_detector
from synthct.volumes.grid import Grid


class RadiographCheck:
    """The locator has looked at both views in order to place them. This makes a verdict of what it saw."""

    def __call__(self, prepared: dict[str, Any], network: nn.Module) -> Verdict:
        review = prepared["review"]
        strangeness = (1 - min(review.certainties, default=1)) / (1 - RECOGNISED_ABOVE)
        return Verdict(round(strangeness, 3), ", and ".join(review.problems) or None)

    def unseen(self, prepared: dict[str, Any], ct: MetaTensor) -> Tensor:
        """The voxels that either view misses."""
        geometry = prepared["geometry"]
        points_mm = Grid.of(ct).shifted(-geometry["isocentre_mm"]).points_mm()
        views = zip(prepared["image"][1::2], geometry["views"], strict=True)
        seen = [sample_detector(coverage[None], project(points_mm, view.matrix()))[:, 0] for coverage, view in views]
        return torch.minimum(*seen) < 0.5

    def fit(self, *training: Any) -> None:
        """The locator is a network of its own, which the overlay `locator` trains."""
