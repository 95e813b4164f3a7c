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
    """A convolution, a scale and shift that depend on the timestep, then `mixer`, all as a residual."""

    def __init__(
        self, dims: int, in_width: int, width: int, embedding_width: int, mixer: nn.Module, lean: bool
    ) -> None:
        super().__init__()
        self.entry = norm_and_activation(in_width, lean)
        self.conv = convolution(dims, in_width, width)
        self.norm = None if lean else nn.GroupNorm(NORM_GROUPS, width)
        self.scale_and_shift = nn.Linear(embedding_width, 2 * width)
        nn.init.zeros_(self.scale_and_shift.weight)
        self.activation = nn.ReLU(inplace=True) if lean else nn.SiLU()
        self.mixer = mixer
        self.shortcut = nn.Identity() if in_width == width else convolution(dims, in_width, width, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.scale_and_shift(embedding).chunk(2, dim=1)
        scale = scale + 1
        over_space = (1,) * (features.ndim - 2)
        hidden = self.entry(features)
        if self.norm is None and len(embedding) == 1:
            # One timestep for the whole batch: scaling the weights saves a pass over the features.
            weight = self.conv.weight * scale.view(-1, 1, *over_space)
            conv = F.conv2d if features.ndim == 4 else F.conv3d
            hidden = conv(hidden, weight, self.conv.bias * scale[0] + shift[0], padding=1)
        else:
            hidden = self.conv(hidden) if self.norm is None else self.norm(self.conv(hidden))
            scale, shift = (part.view(*part.shape, *over_space) for part in (scale, shift))
            hidden = torch.addcmul(shift, hidden, scale)
        return self.mixer(self.activation(hidden)).add_(self.shortcut(features))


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
