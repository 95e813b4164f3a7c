"""Tumours, cysts and blood: bright in an MR, and often with a dark rim as a bone has, but soft tissue in the CT."""

import torch
from torch import Tensor

from synthct.core.filters import ramp
from synthct.core.randomness import chance, log_uniform, uniform
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.tissues import Tissues


def with_mass(image: Tensor, tissues: Tissues, canvas: Canvas) -> Tensor:
    """It lies anywhere in the watery tissue, against a bone too."""
    watery = tissues.water > 0.9
    if watery.sum() < 100:
        return image
    radius_mm = log_uniform(9, 45)
    offsets_mm = canvas.offsets_mm(canvas.some_place(watery))
    distance_mm = torch.stack([along / log_uniform(0.7, 1.5) for along in offsets_mm]).square_().sum(0).sqrt_()
    depth_mm = radius_mm * (1 + uniform(0.03, 0.25) * canvas.field(1.2 * radius_mm)) - distance_mm
    muscle = float(image[watery][::7].median())
    texture = uniform(0, 0.35) * canvas.field(log_uniform(12, 40)) + uniform(0, 0.15) * canvas.field(6)
    content = texture.exp_() * (muscle * log_uniform(0.9, 2.8))
    if chance(0.6):
        content *= 1 - ramp(depth_mm, (rim_mm := uniform(1.5, 4)) + 1.5, rim_mm) * uniform(0.3, 0.85)
    return image.lerp(content, ramp(depth_mm, 0, uniform(1, 3)) * ramp(tissues.water, 0.5, 0.9))
