"""What scanners and patients do to any MR, real or simulated. Tissue is near 1 in these images."""

import torch
from torch import Tensor

from synthct.core.filters import blurred, ramp
from synthct.core.randomness import chance, log_uniform, one_of, uniform
from synthct.mr.simulation.canvas import Canvas


def with_coil_profile(image: Tensor, canvas: Canvas, strength: float) -> Tensor:
    """A smooth bias, a steady fall across the body, or a signal that fades where the coil ends."""
    log_gain = canvas.field(120) * uniform(0, 0.22) + uniform(-0.25, 0.25)
    if chance(0.25 * strength):
        # The bright side sets a scan's scale, and may lie outside the patch.
        log_gain += (canvas.slope() + uniform(-80, 30) * strength) / log_uniform(110, 400) * strength**0.5
    if chance(0.15):
        half_mm = canvas.shape[0] * canvas.spacing_mm[0] / 2
        log_gain -= ramp(canvas.slope(), *(start := uniform(0, half_mm), start + uniform(30, 90))) * uniform(0.7, 2)
    return image * log_gain.exp_()


def with_markers(image: Tensor, near_skin: Tensor, canvas: Canvas) -> Tensor:
    """Bright beads in the air, as fiducials and the rods of a frame are."""
    for _ in range(1 + one_of(4) if near_skin.any() else 0):
        distance_mm = torch.stack(canvas.offsets_mm(canvas.some_place(near_skin))).square_().sum(0).sqrt_()
        image = image + near_skin * ramp(distance_mm, *(radius := uniform(2, 5), radius - 1.5)) * log_uniform(0.6, 3)
    return image


def thick_slices(canvas: Canvas) -> tuple[Canvas, list[float]]:
    """Slices up to 8 mm apart across one axis, often with gaps: their grid, and their profile's sigma in pixels."""
    dims = len(canvas.shape)
    axis = dims - 1 if chance(0.4) else one_of(dims)  # most scans are axial
    shape, sigmas = list(canvas.shape), [0.01] * dims
    shape[axis] = max(1, round(shape[axis] * min(1, canvas.spacing_mm[axis] / uniform(1.5, 8))))
    pixels = canvas.shape[axis] / shape[axis]
    sigmas[axis] += (max(0, (pixels * uniform(0.7, 1)) ** 2 - 1) / 12) ** 0.5
    return canvas.divided(tuple(shape)), sigmas


def with_ghosts(image: Tensor) -> Tensor:
    """Motion repeats the body faintly along the phase direction."""
    axis, strength = one_of(2), uniform(0.02, 0.15)
    shift = max(1, round(image.shape[axis] * uniform(0.1, 0.5)))
    signs = (1, 1) if chance(0.6) else (uniform(-1, 1), uniform(-1, 1))
    return (image + strength * (signs[0] * image.roll(shift, axis) + signs[1] * image.roll(-shift, axis))).abs_()


def with_rician_noise(image: Tensor, canvas: Canvas) -> Tensor:
    # Where fat sets the scale, most tissue lies far below 1.
    level = float(image[image > 0.1].median().nan_to_num(1).clamp(0.5, 1))
    noise = torch.randn(2, *canvas.shape)
    if chance(0.5):  # resampled noise has a grain
        noise = canvas.blurred(noise, uniform(0.4, 0.9) * min(canvas.spacing_mm))
    real, imaginary = noise * (log_uniform(0.01, 0.17) * level / noise.std())
    return torch.hypot(image + real, imaginary)


def scanned(image: Tensor, hu: Tensor, air: Tensor, canvas: Canvas, coil_strength: float) -> tuple[Tensor, Tensor]:
    """The MR with artefacts, and the CT that it should give, which is as thick as its slices."""
    image = with_coil_profile(image.clamp_min(1e-6) ** log_uniform(0.8, 1.25), canvas, coil_strength)
    if chance(0.1):
        image = with_markers(image, air & (canvas.blurred((~air).float(), 10.0) > 0.005), canvas)
    if chance(0.2):
        image = with_ghosts(image)
    slices = canvas
    if chance(0.35):
        slices, sigmas = thick_slices(canvas)
        image, hu = slices.resized(blurred(image, sigmas)), blurred(hu, sigmas)
    if chance(0.45):
        image = with_rician_noise(image, slices)
    return canvas.resized(image), hu
