"""A small 3D network that draws the ribs. A slice alone cannot tell which of its shadows run on into the next."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from synthct.core.filters import blurred
from synthct.core.grid import Grid
from synthct.networks.blocks import PatchExpansion
from synthct.xray.geometry import View, project, sample_detector
from synthct.xray.network import HALF_CUBE_MM, ResidualBlock, with_local_contrast
from synthct.xray.preprocess import WATER_UNIT_MM
from synthct.xray.render import render

CHANNELS, SLAB = 12, 4
DETAIL_PIXELS = 4.0


class Draft(NamedTuple):
    """The slices' densities on `grid`, and for each view (3, columns, rows) of what they leave unexplained."""

    density: Tensor
    grid: Grid
    views: Sequence[View]
    shadows: Tensor
    is_calibrated: bool

    @classmethod
    def of(cls, density: Tensor, grid: Grid, views: Sequence[View], shown: Tensor) -> "Draft":
        """`shown` is the prepared pair, (4, columns, rows), as PerX2CT got it."""
        images = shown.unflatten(0, (2, 2))
        seen = images[:, 1].clamp_max(1)
        missing = (images[:, 0] - torch.stack([render(density, grid, view) for view in views]) / WATER_UNIT_MM) * seen
        broad = blurred(missing.cpu(), [DETAIL_PIXELS] * 2).to(missing)
        contrast = with_local_contrast(images[None])[0, :, 1]
        shadows = torch.stack([contrast, (20 * (missing - broad) * seen).asinh(), (5 * broad).asinh()], dim=1)
        return cls(density, grid, views, shadows, bool(images[:, 1].max() <= 1))

    def features(self, box: Sequence[slice]) -> Tensor:
        """(CHANNELS, X, Y, Z) within `box`: the density, the shadows along their rays, and where the voxel is."""
        density = self.density[*box].float()
        points_mm = self.grid.cropped(box).points_mm().to(density.device)
        tissue = torch.stack(
            [density, (6 * (density - 1)).clamp_(-1, 3), torch.full_like(density, self.is_calibrated)], 1
        )
        along_rays = [
            sample_detector(shadows, project(points_mm, view.matrix().to(density.device)))
            for shadows, view in zip(self.shadows, self.views, strict=True)
        ]
        return torch.cat([tissue, *along_rays, points_mm.div_(HALF_CUBE_MM).movedim(-1, 1)], dim=1).transpose(0, 1)

    def refined(self, network: nn.Module) -> Tensor:
        size, *sides = self.grid.shape
        features = next(network.parameters()).new_empty(1, size, *sides, CHANNELS).movedim(-1, 1)
        for start in range(0, size, SLAB):  # each fits the cache
            box = [slice(start, min(size, start + SLAB)), *(slice(0, side) for side in sides)]
            features[0, :, box[0]] = self.features(box)
        return network(features, self.density)[0].clamp_min_(0)


class Refiner(nn.Module):
    """A residual U-Net from `Draft.features` to densities (batch, X, Y, Z). Each level halves the resolution."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv3d(above, width, 2, 2), ResidualBlock(width, width, lean=True, dims=3))
            for above, width in pairwise([CHANNELS, *widths])
        )
        head = PatchExpansion(widths[0], 1, (2, 2, 2), kernel=3)
        nn.init.zeros_(head.conv.weight)
        nn.init.zeros_(head.conv.bias)
        # No ReLU before the head: all of them die while its weights are still near zero.
        leaves = [head, *(PatchExpansion(b, a, (2, 2, 2)) for a, b in pairwise(widths))]
        self.up = nn.ModuleList(
            nn.Sequential(ResidualBlock(width, width, lean=True, dims=3), leave)
            for width, leave in zip(widths, leaves, strict=True)
        )

    def forward(self, features: Tensor, density: Tensor | None = None) -> Tensor:
        """`density` is the first channel in full precision, if `features` are not."""
        levels = [features.to(next(self.parameters()).dtype, memory_format=torch.channels_last_3d)]
        for down in self.down:
            levels.append(down(levels[-1]))
        change = self.up[-1](levels.pop())
        for up in reversed(self.up[:-1]):
            change = up(change + levels.pop())
        return torch.add(features[:, 0] if density is None else density, change[:, 0], alpha=0.1)
