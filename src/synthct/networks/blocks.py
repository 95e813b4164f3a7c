"""The Swin-Vnet's residual block and resampling layers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from synthct.networks.window_attention import join_windows

NORM_GROUPS = 32


def convolution(dims: int, in_width: int, out_width: int, kernel: Any = 3, **options: Any) -> Any:
    options.setdefault("padding", 1 if kernel == 3 else 0)
    return {2: nn.Conv2d, 3: nn.Conv3d}[dims](in_width, out_width, kernel, **options)


def norm_and_activation(width: int, lean: bool) -> nn.Module:
    return nn.ReLU() if lean else nn.Sequential(nn.GroupNorm(NORM_GROUPS, width), nn.SiLU())


class TimestepBlock(nn.Module):
    """A convolution, a scale and shift that depend on the timestep, then `mixer`, all as a residual.

    With `batch_norm`, only a batch that shares its timestep is normalised by its own statistics. Others use the
    running ones, as inference does, so that the noise levels do not blur them.
    """

    def __init__(
        self, dims: int, in_width: int, width: int, embedding_width: int, mixer: nn.Module, lean: bool, batch_norm: bool
    ) -> None:
        super().__init__()
        self.entry = norm_and_activation(in_width, lean)
        self.conv = convolution(dims, in_width, width)
        self.norm = None if lean else nn.GroupNorm(NORM_GROUPS, width)
        self.statistics: Any = nn.BatchNorm1d(width, momentum=0.03, affine=False) if lean and batch_norm else None
        self.scale_and_shift = nn.Linear(embedding_width, 2 * width)
        nn.init.zeros_(self.scale_and_shift.weight)
        self.activation = nn.ReLU(inplace=True) if lean else nn.SiLU()
        self.mixer = mixer
        self.shortcut = nn.Identity() if in_width == width else convolution(dims, in_width, width, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.scale_and_shift(embedding).chunk(2, dim=1)
        hidden = self._convolved(self.entry(features), scale + 1, shift)
        return self.mixer(self.activation(hidden)).add_(self.shortcut(features))

    def _convolved(self, hidden: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        is_one_timestep, over_space = len(scale) == 1, (1,) * (hidden.ndim - 2)
        if self.statistics is not None:
            mean, variance = self.statistics.running_mean, self.statistics.running_var
            if self.training and is_one_timestep:
                affine = scale[0].float(), shift[0].float()
                return F.batch_norm(self.conv(hidden), mean, variance, *affine, True, self.statistics.momentum)
            scale = scale * (variance + self.statistics.eps).rsqrt()
            shift = shift - mean * scale
        if self.norm is None and is_one_timestep:
            # Scaling the weights saves a pass over the features.
            weight = self.conv.weight * scale.view(-1, 1, *over_space)
            conv = F.conv2d if hidden.ndim == 4 else F.conv3d
            return conv(hidden, weight, self.conv.bias * scale[0] + shift[0], padding=1)
        hidden = self.conv(hidden) if self.norm is None else self.norm(self.conv(hidden))
        scale, shift = (part.view(*part.shape, *over_space) for part in (scale, shift))
        return torch.addcmul(shift, hidden, scale)


class PatchExpansion(nn.Module):
    """Upsample by predicting a patch of `stride` voxels from each voxel (a sub-pixel convolution)."""

    def __init__(self, in_width: int, width: int, stride: Sequence[int], kernel: int = 1) -> None:
        super().__init__()
        self.stride, self.width = tuple(stride), width
        self.conv = convolution(len(stride), in_width, width * math.prod(stride), kernel)

    def forward(self, features: Tensor) -> Tensor:
        grid = [size * step for size, step in zip(features.shape[2:], self.stride, strict=True)]
        patches = self.conv(features).movedim(1, -1).unflatten(-1, (-1, self.width))
        return join_windows(patches, self.stride, grid).movedim(-1, 1)


def nearest_resampling(width: int, factors: Sequence[float]) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=tuple(factors)), convolution(len(factors), width, width))
