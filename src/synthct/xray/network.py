"""PerX2CT (Kyung et al., ICASSP 2023): CT slices decoded from features sampled along the X-ray beams."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from synthct.networks.blocks import PatchExpansion, convolution, nearest_resampling, norm_and_activation
from synthct.networks.tracing import traced
from synthct.networks.window_attention import attend
from synthct.xray.geometry import project, sample_detector
from synthct.xray.resnet import ResNetEncoder

HALF_CUBE_MM = 160.0


def positional_encoding(points_mm: Tensor, octaves: int) -> Tensor:
    """(..., 3) to (..., 3 + 6 octaves), as in NeRF."""
    unit = points_mm / HALF_CUBE_MM
    angles = (unit[..., None] * (math.pi / 2 * 2.0 ** torch.arange(octaves, device=unit.device))).flatten(-2)
    return torch.cat([unit, angles.sin(), angles.cos()], dim=-1)


def marked_as_real(radiographs: Tensor) -> Tensor:
    """A coverage of 2 tells the network that the thickness is only a typical one."""
    return radiographs * radiographs.new_tensor([1, 2, 1, 2]).view(4, 1, 1)


def with_local_contrast(images: Tensor) -> Tensor:
    """From (batch, view, 2, H, W) of thickness and coverage, three channels a view.

    Ribs and vessels are a hundredth of the thickness, too faint to learn from quickly or to survive bfloat16.
    """
    thickness, coverage = images.unbind(2)
    seen = coverage.clamp_max(1)
    local = F.avg_pool2d(thickness, 7, 1, 3) / F.avg_pool2d(seen, 7, 1, 3).clamp_min(0.01)
    return torch.stack([thickness - 1.5 * seen, (10 * (thickness - local) * seen).asinh(), 1 - coverage], dim=2)


class ResidualBlock(nn.Module):
    def __init__(self, in_width: int, width: int, lean: bool, dims: int = 2) -> None:
        super().__init__()
        last = convolution(dims, width, width)
        nn.init.zeros_(last.weight)
        first = convolution(dims, in_width, width)
        if lean:  # without the batch norm, nearly all of these ReLUs die
            self.branch = nn.Sequential(
                first, {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[dims](width), nn.ReLU(inplace=True), last
            )
        else:
            self.branch = nn.Sequential(
                norm_and_activation(in_width, lean), first, norm_and_activation(width, lean), last
            )
        self.shortcut = nn.Identity() if in_width == width else convolution(dims, in_width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features).add_(self.shortcut(features))


class SliceAttention(nn.Module):
    """Attention across a whole slice."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.movedim(1, -1)
        qkv = self.qkv(self.norm(tokens)).flatten(1, 2).unflatten(-1, (3, self.heads, -1))
        mixed = attend(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)
        return features + self.out(mixed.reshape(tokens.shape)).movedim(-1, 1)


class RaySums(nn.Module):
    """Adds to each pixel the means of its row and column. Rays run nearly along those, so the network can
    compare its own line integrals with the measured ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows, self.columns = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        active = features.relu()
        return features + self.rows(active.mean(2, keepdim=True)) + self.columns(active.mean(3, keepdim=True))


class Encoding(NamedTuple):
    """A batch of exams' features, computed once for all their slices."""

    images: Tensor  # by view
    local: list[list[list[Tensor]]]  # by decoder level, view and encoder stage
    whole_body: Tensor | None


class TracedPerX2CT(nn.Module):
    """What TorchScript gets in place of a PerX2CT. Its trace holds one exam at a time."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, radiographs: Tensor, matrices: Tensor, points_mm: Tensor) -> Tensor:
        exams = range(radiographs.shape[0])
        return torch.cat(
            [self.network(radiographs[i : i + 1], matrices[i : i + 1], points_mm[i : i + 1]) for i in exams]
        )


class PerX2CT(nn.Module):
    """From a frontal and a lateral radiograph to any slices, as attenuation relative to water.

    Args:
        encoder_widths, encoder_blocks, bottleneck: the ResNet.
        widths, blocks: the decoder's levels, from the coarsest. Each is twice as fine as the one before.
        local_maps: for each level, which of the encoder's maps it samples (0 is the stem's, 2 the paper's).
        attention_blocks: how many of the coarsest level's blocks are followed by attention.
        global_width: the size of each view's global feature vector; 0 for none.
        octaves: of the positional encoding; None for no encoding.
        parallel: sample as if the rays were parallel.
        lean: False is the paper's decoder. True has batch norm, which folds away for inference, ends at half
            resolution with a sub-pixel convolution, and gives each level the back-projected pixels, the product of
            the two views' features, and `RaySums`.
    """

    def __init__(
        self,
        *,
        encoder_widths: Sequence[int],
        encoder_blocks: Sequence[int],
        bottleneck: bool,
        widths: Sequence[int],
        blocks: Sequence[int],
        local_maps: Sequence[Sequence[int]],
        attention_blocks: int,
        heads: int,
        global_width: int,
        octaves: int | None,
        parallel: bool,
        lean: bool,
    ) -> None:
        super().__init__()
        self.octaves, self.parallel, self.lean = octaves, parallel, lean
        self.factors = [2 ** (level + lean) for level in reversed(range(len(widths)))]
        self.encoder = ResNetEncoder(encoder_widths, encoder_blocks, bottleneck)
        # The decoder's first layer is linear, so it can act on the small 2D maps before they are sampled.
        self.local: Any = nn.ModuleList(
            nn.ModuleList(
                nn.ModuleDict({str(i): nn.Conv2d(encoder_widths[i], width, 1) for i in maps}) for _ in range(2)
            )
            for maps, width in zip(local_maps, widths, strict=True)
        )
        self.whole_body = None
        if global_width:
            self.whole_body = nn.Sequential(
                nn.Linear(encoder_widths[-1], global_width),
                nn.Flatten(),
                nn.Linear(2 * global_width, widths[0]),
            )
        self.position = None if octaves is None else nn.Linear(3 + 6 * octaves, widths[0])
        sides = zip(widths, self.factors, strict=True) if lean else ()
        self.pixels = nn.ModuleList(nn.Conv2d(6, width, factor, factor) for width, factor in sides)

        self.levels = nn.ModuleList()
        width = widths[0]
        for level, count in enumerate(blocks):
            layers: list[nn.Module] = []
            for number in range(count):
                layers.append(ResidualBlock(width, widths[level], lean))
                width = widths[level]
                if lean and level < len(widths) - 1:
                    layers.append(RaySums(width))
                if level == 0 and number < attention_blocks:
                    layers.append(SliceAttention(width, heads))
            if level == len(widths) - 1:
                head = PatchExpansion(width, 1, [1 + lean] * 2, kernel=3)
                nn.init.zeros_(head.conv.weight)
                layers += [norm_and_activation(width, lean), head]
            elif lean:
                layers.append(PatchExpansion(width, widths[level + 1], (2, 2)))
                width = widths[level + 1]
            else:
                layers.append(nearest_resampling(width, (2, 2)))
            self.levels.append(nn.Sequential(*layers))

    def encode(self, radiographs: Tensor) -> Encoding:
        """`radiographs` is (batch, 4, columns, rows): thickness and coverage of the frontal, then lateral."""
        images = with_local_contrast(radiographs.float().unflatten(1, (2, 2))).transpose(0, 1)
        dtype = self.encoder.conv1.weight.dtype
        maps = self.encoder(images.flatten(0, 1).to(dtype, memory_format=torch.channels_last))
        views = list(zip(*(features.chunk(2) for features in maps), strict=True))
        local = [
            [
                [conv(view[int(i)]).float().contiguous() for i, conv in convs.items()]
                for convs, view in zip(level, views, strict=True)
            ]
            for level in self.local
        ]
        pooled = maps[-1].mean((2, 3)).unflatten(0, (2, -1)).transpose(0, 1)
        return Encoding(images, local, None if self.whole_body is None else self.whole_body(pooled))

    def sample(self, maps: Sequence[Tensor], matrices: Tensor, points_mm: Tensor) -> Tensor:
        """Perspective resampling: the sum of one view's maps where the ray through each point meets them."""
        places = torch.stack([project(*exam, self.parallel) for exam in zip(points_mm, matrices, strict=True)])
        if len(places) == 1:  # slices then make the batch, which is what grid_sample shares among threads
            total = reduce(torch.add, (sample_detector(features[0], places[0]) for features in maps))
        else:
            stacked = reduce(torch.add, (F.grid_sample(f, places.flatten(1, 2), align_corners=False) for f in maps))
            total = stacked.unflatten(2, places.shape[1:3]).transpose(1, 2).flatten(0, 1)
        device = points_mm.device.type
        dtype = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.encoder.conv1.weight.dtype
        )
        return total.to(dtype, memory_format=torch.channels_last)

    def decode(self, encoding: Encoding, matrices: Tensor, points_mm: Tensor) -> Tensor:
        """The slices through (batch, slices, H, W, 3). H and W are multiples of `factors[0]`."""
        by_view = matrices.unbind(1)
        if self.lean:
            pixels = torch.cat(
                [self.sample([i], m, points_mm) for i, m in zip(encoding.images, by_view, strict=True)], dim=1
            )
        terms: list[Tensor] = []
        for level, (side, layers) in enumerate(zip(self.factors, self.levels, strict=True)):
            # A slice is flat, so a cell's centre lies midway between two opposite corners.
            first, last = (points_mm[:, :, corner::side, corner::side] for corner in (0, side - 1))
            centres_mm = (first + last) / 2
            if encoding.local[level][0]:
                frontal, lateral = (
                    self.sample(*view, centres_mm) for view in zip(encoding.local[level], by_view, strict=True)
                )
                terms += [torch.addcmul(frontal, frontal, lateral) if self.lean else frontal, lateral]
            if self.lean:
                terms.append(self.pixels[level](pixels))
            if level == 0 and self.position is not None:
                code = positional_encoding(centres_mm.flatten(0, 1), self.octaves or 0).to(terms[0].dtype)
                terms.append(self.position(code).movedim(-1, 1))
            if level == 0 and encoding.whole_body is not None:
                terms.append(encoding.whole_body.repeat_interleave(points_mm.shape[1], 0)[..., None, None])
            terms = [layers(reduce(torch.add, terms))]
        return terms[0].float().view(points_mm.shape[:-1]) + 1

    def __prepare_scriptable__(self) -> nn.Module:
        side = 3 * self.factors[0]
        matrices = torch.eye(3, 4).expand(1, 2, 3, 4) + torch.tensor([0, 0, 0, 1.0])
        return TracedPerX2CT(traced(self, torch.zeros(1, 4, 64, 80), matrices, torch.zeros(1, 2, side, 2 * side, 3)))

    def forward(self, radiographs: Tensor, matrices: Tensor | None = None, points_mm: Tensor | None = None) -> Tensor:
        """(batch, slices, H, W). Without a geometry, as MONAI's checks call it: one axial slice, parallel rays."""
        if matrices is None or points_mm is None:
            matrices = torch.eye(4)[torch.tensor([[2, 0, 3], [2, 1, 3]])].expand(len(radiographs), 2, 3, 4)
            points_mm = F.affine_grid(torch.eye(3, 4)[None], [1, 1, 1, *radiographs.shape[2:]], False)
            matrices, points_mm = matrices.to(radiographs.device), points_mm.to(radiographs.device)
            points_mm = points_mm.expand(len(radiographs), -1, -1, -1, -1)
        return self.decode(self.encode(radiographs), matrices, points_mm)
