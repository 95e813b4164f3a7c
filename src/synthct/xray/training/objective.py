"""The training loss of PerX2CT and of its refiner."""

from dataclasses import dataclass

from torch import Tensor, nn

from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.networks.losses import BONE_EDGE_HU, tissue_cross_entropy
from synthct.networks.lpips import Lpips
from synthct.xray.render import to_hu

MAX_DENSITY = 2.5  # 1500 HU


@dataclass
class ProjectionObjective:
    """Pixel losses plus LPIPS, for a batch of `image` and `label`, with `matrices` and `points` for PerX2CT.

    A label below zero is `UNKNOWN`, and has no pixel loss.

    Args:
        bone_weight: how much more an error counts in bone.
        bone_term_weight: of `tissue_cross_entropy`, which draws a rib that the median would leave out.
    """

    l1_weight: float = 1.0
    l2_weight: float = 0.0
    lpips_weight: float = 0.0
    bone_weight: float = 0.0
    bone_term_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.lpips_weight:
            self.lpips = Lpips.pretrained()

    def __call__(self, network: nn.Module, batch: dict[str, Tensor]) -> Tensor:
        density = network(*(batch[key] for key in ("image", "matrices", "points") if key in batch))
        target = batch["label"].clamp_max(MAX_DENSITY)
        error = density - target
        losses = self.l1_weight * error.abs() + self.l2_weight * error.square()
        if self.bone_term_weight:
            losses = losses + self.bone_term_weight * tissue_cross_entropy(to_hu(density), to_hu(target), BONE_EDGE_HU)
        loss = (losses * (target >= 0) * (1 + self.bone_weight * (to_hu(target) > BONE_ABOVE_HU))).mean()
        if self.lpips_weight:
            slices = (volume.flatten(0, 1) / MAX_DENSITY for volume in (density, target))
            loss = loss + self.lpips_weight * self.lpips.to(density.device)(*slices).mean()
        return loss
