"""Random training patches from a pair, as other heads, scanners and protocols might have shown it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import brightest
from synthct.core.hounsfield import AIR_HU
from synthct.core.randomness import chance, log_uniform, one_of, rotation, smooth_field, uniform
from synthct.mr.diffusion.planes import slice_axes
from synthct.mr.intensity import compress, expand

# Outside the mask the CT is taken as air, which is sure only where the MR is dark.
OUTSIDE_WEIGHT = 0.3
DARK = 0.15


@dataclass
class RandomPatch(Transform):
    """From `pair_training_array` to a warped patch: `image`, `label` in HU, and the loss's `weight`.

    With two sides in `size`, the patch comes from a random slice of a random plane.

    Args:
        any_angle_share: how often the patch turns by any angle, not by at most `turn_degrees`.
        stretch_share: how often it is stretched one way, as a slice that meets the skull at a slant is.
        intensity_strength: scales the changes of gain, gamma and bias field.
        axial_share: how often a 2D patch is axial. The rest are of any plane.
        is_degraded: False leaves the intensities as they are.
    """

    size: list[int]
    turn_degrees: float = 20.0
    any_angle_share: float = 0.1
    stretch_share: float = 0.15
    intensity_strength: float = 1.0
    is_degraded: bool = True
    axial_share: float = 0.0

    def __call__(self, pair: np.ndarray) -> dict[str, Tensor]:
        if len(self.size) == 2:
            slices = np.moveaxis(pair, 1 + self._axis(pair), 0)
            pair = slices[one_of(len(slices))]
        patch = self._cut_off(self._warp(pair))
        mr, (above_air, inside) = patch[:-2], patch[-2:]
        relative = expand(mr.clamp_min(0))
        weight = torch.where(inside > 0.5, 1.0, OUTSIDE_WEIGHT * (brightest(relative) < DARK))
        image = compress(torch.stack([self._degrade(channel) for channel in relative])) * (mr > 1e-4)
        return {
            "image": image if self.is_degraded else mr,
            "label": above_air.clamp_min(0)[None] + AIR_HU,
            "weight": weight[None],
        }

    def _axis(self, pair: np.ndarray) -> int:
        axes = slice_axes(torch.Size(pair.shape[1:]))
        return 2 if self.axial_share and chance(self.axial_share) and pair.shape[3] > 1 else axes[one_of(len(axes))]

    def _matrix(self) -> Tensor:
        dims = len(self.size)
        turn = math.pi if chance(self.any_angle_share) else math.radians(self.turn_degrees)
        scales = torch.tensor([log_uniform(0.93, 1.07) for _ in self.size]) * log_uniform(0.88, 1.14)
        scales[0] *= -1 if chance(0.5) else 1
        matrix = rotation(dims, uniform(-turn, turn)) * scales
        if chance(self.stretch_share):
            slant = rotation(dims, uniform(0, math.pi))
            stretch = torch.diag(torch.tensor([uniform(0.55, 0.9), uniform(1.0, 1.3), 1.0][:dims]))
            matrix = matrix @ slant @ stretch @ slant.T
        return matrix

    def _warp(self, pair: np.ndarray, towards: Tensor | None = None) -> Tensor:
        """`towards` is a voxel that the patch should show."""
        shape, size = torch.tensor(pair.shape[1:]), torch.tensor(self.size)
        play = ((shape - size) / 2).clamp_min(0) + size / 10
        centre = (shape - 1) / 2 + play * (2 * torch.rand(len(size)) - 1)
        if towards is not None:
            centre = centre.clamp(towards - size / 4, towards + size / 4)
        offsets = torch.stack(torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in self.size), indexing="ij"))
        offsets += smooth_field(len(size), self.size, knots=5) * uniform(0, 0.02) * size.min()
        points = offsets.movedim(0, -1) @ self._matrix().T + centre

        # Read only the part of the file that the patch needs.
        flat = points.flatten(0, -2).T.contiguous()
        low = (flat.amin(1).long() - 2).clamp(torch.zeros_like(shape), shape - 1)
        high = (flat.amax(1).long() + 3).clamp(low + 1, shape)
        part = torch.from_numpy(np.array(pair[:, *map(slice, low.tolist(), high.tolist())])).float()
        unit_points = ((2 * (points - low) + 1) / (high - low) - 1).flip(-1)
        # Bicubic keeps slices as sharp as those seen in use; torch has it in 2D only.
        mode = "bicubic" if len(size) == 2 else "bilinear"
        return F.grid_sample(part[None], unit_points[None], mode=mode, align_corners=False)[0]

    def _cut_off(self, patch: Tensor) -> Tensor:
        """End the field of view inside the body, as partial coverage does."""
        if chance(0.15):
            rows = patch.movedim(1 + one_of(len(self.size)), 0)
            depth = 1 + one_of(max(1, len(rows) // 3))
            rows[slice(depth) if chance(0.5) else slice(-depth, None)] = 0
        return patch

    def _degrade(self, relative: Tensor) -> Tensor:
        strength = self.intensity_strength
        bias = smooth_field(1, self.size, knots=3 + one_of(3))[0] * uniform(0, 0.25 * strength)
        gain = log_uniform(0.75, 1.33) ** strength
        relative = relative.clamp_min(1e-6) ** (log_uniform(0.8, 1.25) ** strength) * bias.exp() * gain
        if chance(0.2):
            mode = "bilinear" if len(self.size) == 2 else "trilinear"
            thick, axis = list(self.size), one_of(len(self.size))
            thick[axis] = max(1, round(thick[axis] / log_uniform(1.3, 5)))
            coarse = F.interpolate(relative[None, None], thick, mode="area")
            relative = F.interpolate(coarse, self.size, mode=mode)[0, 0]
        if chance(0.4):
            real, imaginary = torch.randn(2, *self.size) * log_uniform(0.005, 0.08)
            relative = torch.hypot(relative + real, imaginary)  # Rician, as in a magnitude image
        return relative
