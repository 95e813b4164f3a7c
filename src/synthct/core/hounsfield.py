"""Hounsfield units, and the scale on which networks see them."""

from dataclasses import dataclass

from torch import Tensor

AIR_HU = -1000.0
# Lungs count as body.
BODY_ABOVE_HU = -950.0
SKIN_HU = -500.0
BONE_ABOVE_HU = 200.0
# The whole scale: the uncertainty of a region that a bundle has never seen.
UNRELIABLE_HU = 4000.0
ERROR_UNIT_HU, ERROR_FLOOR_HU = 30.0, 2.0


@dataclass(frozen=True)
class CtScale:
    """A linear map of `range_hu`. Keep `zero_hu` near water: bfloat16 is finest near zero."""

    range_hu: tuple[float, float] = (-1024.0, 3071.0)
    zero_hu: float = 0.0
    unit_hu: float = 1000.0

    def from_hu(self, ct_hu: Tensor) -> Tensor:
        return (ct_hu.clamp(*self.range_hu) - self.zero_hu) / self.unit_hu

    def to_hu(self, scaled: Tensor) -> Tensor:
        return (scaled.float() * self.unit_hu).add_(self.zero_hu).clamp_(*self.range_hu)

    def clip(self, scaled: Tensor) -> Tensor:
        low, high = ((hu - self.zero_hu) / self.unit_hu for hu in self.range_hu)
        return scaled.clamp(low, high)


def log_error(error_hu: Tensor) -> Tensor:
    """The scale on which errors are predicted."""
    return ((error_hu.abs() + ERROR_FLOOR_HU) / ERROR_UNIT_HU).log()


def looks_like_hu(voxels: Tensor) -> bool:
    """Whether air or fat lies well below zero while most tissue lies near water, as in no MR."""
    tissue = voxels[voxels > SKIN_HU]
    near_water = ((tissue > -200) & (tissue < 200)).float().mean()
    return bool((voxels < -40).float().mean() > 0.01 and near_water > 0.4)
