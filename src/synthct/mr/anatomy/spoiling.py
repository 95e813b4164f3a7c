"""Faults planted in a simulated or real slice, for the recogniser to learn. Tissue is near 1, and air near 0."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.core.filters import ramp
from synthct.core.grid import bounding_box
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.randomness import chance, log_uniform, one_of, rotation, uniform
from synthct.mr.simulation.artefacts import with_rician_noise
from synthct.mr.simulation.canvas import Canvas


def with_void(image: Tensor, hu: Tensor, canvas: Canvas) -> tuple[Tensor, Tensor]:
    """Metal takes the signal from a ball, and often piles it up at one side. Also gives where tissue went dark."""
    body = hu > SKIN_HU
    offsets_mm, radius_mm = canvas.offsets_mm(canvas.some_place(body)), log_uniform(9, 40)
    distance_mm = torch.stack([along * log_uniform(0.8, 1.25) for along in offsets_mm]).norm(dim=0)
    beyond_mm = distance_mm - radius_mm * (1 + uniform(0, 0.3) * chance(0.6) * canvas.field(1.3 * radius_mm))
    kept = ramp(beyond_mm, -log_uniform(0.5, 7), 1)
    piled = ramp(beyond_mm.abs(), 6, 0) * ramp(canvas.field(50), 0.2, 1) * uniform(0, 2) * chance(0.4)
    floor = torch.randn(2, *canvas.shape).norm(dim=0) * uniform(0, 0.06) * chance(0.6)
    return floor.lerp(image * (1 + piled), kept), body & (kept < 0.5)


def stripped(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    """Only what lies well inside the bone is left. The neck may stay."""
    soft = canvas.blurred(((hu > -20) & (hu < 90)).float(), 5.0) > 0.9
    deep = canvas.blurred((hu > SKIN_HU).float(), 10.0) > 0.93
    kept = ramp(canvas.blurred((soft & deep).float(), 5.0), low := uniform(0.1, 0.4), low + 0.1) * (hu < 200)
    if chance(0.3):
        kept[:, : bounding_box(hu > SKIN_HU)[1].start + one_of(25)] = 1
    return image * kept


def inverted(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    body = hu > SKIN_HU
    turned = (image[body].quantile(uniform(0.9, 1)) - image).clamp_min(0)
    near_mm = log_uniform(1, 6)
    within = (canvas.blurred(body.float(), near_mm) > uniform(0.2, 0.5), image > uniform(0.03, 0.2), True)
    return turned * within[one_of(3)]


def wrapped(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    """What lies beyond a field that is too small comes in at its other side."""
    axis = one_of(2)
    side = bounding_box(hu > SKIN_HU)[axis]
    length, rows = side.stop - side.start, image.movedim(axis, 0)
    if chance(0.6):
        field = max(2, round(length * uniform(0.55, 0.85)))
        start = side.start + one_of(max(1, length - field))
        numbers = (torch.arange(len(rows)) - start) % field + min(start, len(rows) - field)
        return torch.zeros_like(rows).index_add_(0, numbers, rows).movedim(0, axis)
    margin = one_of(20)
    field_rows = rows[max(0, side.start - margin) : side.stop + margin]
    moved = field_rows.roll(round(len(field_rows) * uniform(0.25, 0.75)), 0)
    return placed((moved if chance(0.3) else field_rows + uniform(0.5, 1) * moved).movedim(0, axis), canvas)


def distorted(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    """As with a wrong spacing: squashed or stretched along one axis, or several times too large."""
    factors = [log_uniform(0.6, 1.1)] * 2
    draw = uniform(0, 1)
    if draw < 0.7:
        factors[1 if chance(0.8) else 0] = log_uniform(0.17, 0.42) * factors[0] / 0.8
    elif draw < 0.8:
        factors[one_of(2)] *= log_uniform(2.6, 4)
    else:
        factors = [log_uniform(2.2, 3.5)] * 2
    body = image[bounding_box(hu > SKIN_HU)]
    shape = [math.ceil(size * factor) for size, factor in zip(body.shape, factors, strict=True)]
    return placed(F.interpolate(body[None, None], shape, mode="bilinear", antialias=True)[0, 0], canvas)


def fatless(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    """Fat and bone give no signal to an echo-planar image. In a map made of those, they are noise or nothing."""
    watery = canvas.blurred(((hu > -15) & (hu < 110)).float(), uniform(1, 3))
    water = (canvas.field(log_uniform(15, 60)) * uniform(0.2, 0.6)).exp() * image.clamp_min(0.2) ** uniform(0, 1)
    specks = (canvas.field(4) > uniform(0, 2.5)) * (hu > SKIN_HU) * canvas.field(4).abs() * uniform(0, 0.8)
    return specks.lerp(water * (1 + canvas.field(4) * uniform(0, 0.3)).clamp_min(0), watery)


def other(image: Tensor, hu: Tensor, canvas: Canvas) -> Tensor:
    """A CT that has lost its rescale, noise, or a thing of shells, segments and seeds, as a fruit is."""
    if chance(0.12):
        return (hu - AIR_HU) / 1000
    if chance(0.1):
        return (canvas.field(log_uniform(3, 80)) + uniform(0, 3)).abs()
    result = torch.zeros(canvas.shape)
    for _ in range(1 + one_of(3) * chance(0.25)):
        points_mm = torch.stack(canvas.offsets_mm([uniform(0.3, 0.7), uniform(0.3, 0.7)]), -1)
        points = (
            points_mm @ rotation(2, uniform(0, 3)) / torch.tensor([1, log_uniform(0.6, 1.6)]) / log_uniform(25, 120)
        )
        radius = points.norm(2 if chance(0.85) else 8, -1) * (1 + uniform(0, 0.08) * canvas.field(60))
        flesh = (canvas.field(log_uniform(4, 60)) * uniform(0, 0.3) + radius * uniform(-1, 1)).exp()
        if chance(0.5):
            turns = torch.atan2(*points.unbind(-1)) * (2 + one_of(9)) + uniform(0, 0.5) * canvas.field(40)
            flesh *= 1 + ramp(turns.sin().abs() * radius, uniform(0.05, 0.3), 0) * uniform(-1, 0.7)
        for _ in range(one_of(4)):
            shell = ramp((radius - uniform(0, 1) ** 0.6).abs_(), (width := uniform(0.03, 0.25)) + 0.03, width)
            flesh *= 1 + shell * uniform(-1, 1) * (canvas.field(log_uniform(6, 30)) > uniform(-4, 1))
        result = result.lerp(flesh, ramp(radius, 1, 0.96))
    return with_rician_noise(result, canvas) if chance(0.6) else result


def field_of_view(hu: Tensor, is_centred: bool) -> Tensor:
    """A box with a part of the body. Its straight cuts are no fault. `is_centred` holds it from left to right."""
    box = torch.ones_like(hu, dtype=torch.bool)
    for axis, side in enumerate(bounding_box(hu > SKIN_HU)):
        if chance(0.65):
            spare = round((side.stop - side.start) * uniform(0.03, 0.55))
            before = spare // 2 if is_centred and axis == 0 else round(spare * min(1, max(0, uniform(-0.3, 1.3))))
            box.movedim(axis, 0)[: side.start + before] = box.movedim(axis, 0)[side.stop - spare + before :] = False
    return box


def placed(image: Tensor, canvas: Canvas) -> Tensor:
    """In the middle of the canvas, cut or padded to fit."""
    spare = [side - size for side, size in zip(canvas.shape, image.shape, strict=True)]
    return F.pad(image, [n for both in reversed(spare) for n in (both // 2, both - both // 2)])
