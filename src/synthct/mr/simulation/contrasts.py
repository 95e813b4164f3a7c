"""How bright each tissue is in a sequence: drawn from a CT, or repainted in a T1."""

from typing import NamedTuple

import torch
from torch import Tensor

from synthct.core.filters import ramp, through_curve
from synthct.core.randomness import chance, log_uniform, one_of, uniform
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.tissues import Tissues

# The ranges of fluid, white matter, grey matter, muscle and fat. Brain is near 1.
LEVELS = {
    "t1": ((0.12, 0.55), (0.95, 1.2), (0.7, 0.95), (0.5, 0.95), (1.4, 3.2)),
    "t2": ((1.9, 3.6), (0.7, 0.95), (1.0, 1.3), (0.2, 0.65), (0.9, 2.6)),
    "flair": ((0.05, 0.4), (0.8, 1.0), (1.0, 1.2), (0.3, 0.8), (0.7, 2.2)),
    "t1_fat_suppressed": ((0.2, 0.7), (0.95, 1.2), (0.8, 1.0), (0.7, 1.1), (0.1, 0.6)),
    "t2_fat_suppressed": ((2.0, 4.0), (0.7, 0.95), (1.0, 1.3), (0.4, 0.9), (0.08, 0.55)),
}
SOFT_HU = (8, 24, 38, 55)


class Contrast(NamedTuple):
    fluid: float
    white_matter: float
    grey_matter: float
    muscle: float
    fat: float

    @classmethod
    def random(cls, name: str) -> "Contrast":
        return cls(*(log_uniform(*bounds) for bounds in LEVELS[name]))


def marrow_level(contrast: Contrast, canvas: Canvas) -> Tensor:
    """Anything from red to yellow, and different from bone to bone."""
    yellow = (uniform(0.1, 0.9) + 0.2 * canvas.field(40) + 0.08 * canvas.field(5)).clamp_(0, 1)
    return (contrast.muscle + yellow * (contrast.fat - contrast.muscle)) * uniform(0.5, 1)


def with_organs(water: Tensor, contrast: Contrast, canvas: Canvas) -> Tensor:
    """What CT does not show: folds of fluid as in the brain, organs and tumours with a dark wall, tendons, texture."""
    if chance(0.45):
        folds, width = canvas.field(uniform(8, 16)).abs_(), uniform(0.05, 0.3)
        region = ramp(canvas.field(70), -0.8, 0)
        water = water * (1 + region * ramp(folds, 0.8, 0.5) * (contrast.grey_matter / contrast.white_matter - 1))
        water = water.lerp(torch.tensor(contrast.fluid), region * ramp(folds, width, width / 3))
    for _ in range(one_of(3)):
        field, edge = canvas.field(log_uniform(15, 70)), uniform(0.8, 1.8)
        content = log_uniform(0.25, 1.2) * max(contrast.fluid, contrast.muscle * 2) * (0.2 * canvas.field(6)).exp()
        water = water.lerp(content, ramp(field, edge, edge + 0.1))
        water = water * (1 - ramp((field - edge).abs_(), uniform(0.05, 0.2), 0.03) * uniform(0, 0.9))
    if chance(0.35):
        lines = ramp(canvas.field(uniform(25, 60)).abs_(), uniform(0.03, 0.12), 0.01) * ramp(canvas.field(30), 0.2, 0.8)
        water = water * (1 - lines * uniform(0.4, 0.95))
    return water * (canvas.field(log_uniform(2, 8)) * uniform(0.02, 0.13)).exp_()


def shifted(image: Tensor, canvas: Canvas) -> Tensor:
    """Chemical shift: often, fat lies up to 2 mm aside along the readout."""
    if not chance(0.4):
        return image
    axis = one_of(2)
    return image.lerp(image.roll(1 if chance(0.5) else -1, axis), min(1.0, uniform(0, 2) / canvas.spacing_mm[axis]))


def drawn(tissues: Tissues, contrast: Contrast, canvas: Canvas, has_organs: bool = True) -> Tensor:
    """An MR by rules alone."""
    offset_hu = uniform(-8, 8)
    water = through_curve(tissues.soft_hu + offset_hu, SOFT_HU, contrast[:4])
    water = with_organs(water, contrast, canvas) if has_organs else water
    if chance(0.7):  # fluid lines the skull, and fills joints
        rim = ramp(tissues.near_bone + 0.08 * canvas.field(15), *(low := uniform(0.03, 0.25), low + 0.1))
        water = water.lerp(
            torch.tensor(contrast.fluid), rim * ramp(canvas.blurred(tissues.fat, 4.0), 0.1, 0.02) * tissues.deep
        )
    fat = tissues.fat * contrast.fat * (0.08 * canvas.field(8)).exp_() + tissues.marrow * marrow_level(contrast, canvas)
    image = tissues.water * water + shifted(fat, canvas)
    if chance(0.15):  # out of phase, fat and water cancel where they meet
        image = image * (1 - 4 * tissues.water * tissues.fat * uniform(0.2, 0.9))
    return image


def repainted(t1: Tensor, tissues: Tissues, contrast: Contrast | None, canvas: Canvas) -> Tensor:
    """A T1 with its own anatomy in another contrast, or with None in its own, and often with brighter marrow."""
    watery = t1[(tissues.water > 0.8) & (t1 > 0.05)]
    if len(watery) < 100:
        return t1
    image = t1 = t1 / watery.median()
    if contrast:
        # Only the CT can say whether a dark voxel is fluid, or bone or air. Fat is what is bright in the T1.
        muscle = uniform(0.4, 1) if contrast.fluid > 1 else 1
        bright = uniform(1.3, 1.6), uniform(1.9, 2.6)
        levels = 0, muscle, (muscle + contrast.fat) / 2, contrast.fat, 3 * contrast.fat
        image = through_curve(t1, (0, 1, *bright, 4 * bright[1]), levels)
        knots = (uniform(0.3, 0.5), uniform(0.6, 0.75), 0.88, 1.12)
        inner = through_curve(t1, knots, (contrast.fluid, (contrast.fluid + 3) / 4, *contrast[2:0:-1]))
        image = image.lerp(
            inner, tissues.water * tissues.deep * ramp(t1, *bright[::-1]) * ramp(tissues.soft_hu, -10, 5)
        )
    if chance(0.4):
        image = torch.maximum(image, tissues.marrow * marrow_level(contrast or Contrast.random("t1"), canvas))
    return image


def poorly_suppressed(image: Tensor, t1: Tensor, tissues: Tissues, canvas: Canvas) -> Tensor:
    """Where the field is uneven, fat stays as bright as in the T1."""
    water = tissues.water > 0.8
    scale = (image[water].median() / t1[water].median().clamp_min(0.05)).nan_to_num(1)
    failing = ramp(canvas.field(log_uniform(20, 150)), *(edge := uniform(0, 1.2), edge + uniform(0.2, 1)))
    return image.lerp(torch.maximum(image, t1 * scale), failing)


def darkened_by_ct(t1: Tensor, tissues: Tissues) -> Tensor:
    """Fat suppression where the CT has fat. Unlike `repainted`, it spares what is bright for another reason."""
    fat = ramp(tissues.fat, 0, uniform(0.3, 0.9)) + tissues.marrow * uniform(0, 1) ** 2
    return t1 * (1 - fat.clamp_max_(1) * uniform(0.65, 0.95))
