"""The denoising network of MC-IDDPM."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from synthct.networks.blocks import (
    PatchExpansion,
    TimestepBlock,
    convolution,
    nearest_resampling,
    norm_and_activation,
)
from synthct.networks.tracing import traced
from synthct.networks.window_attention import swin_pair


def sinusoids(noise_level: Tensor, width: int) -> Tensor:
    """(batch,) in [0, 1] to (batch, width), with the wavelengths of Ho et al. for 1000 steps."""
    frequencies = torch.logspace(3, -1, width // 2, device=noise_level.device)
    angles = noise_level.float()[:, None] * frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)


class TracedDenoiser(nn.Module):
    """What TorchScript gets in place of a SwinVnet. A trace alone would lose the optional argument."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, noisy_ct_and_mr: Tensor, noise_level: Tensor | None = None) -> Tensor:
        if noise_level is None:
            noise_level = noisy_ct_and_mr.new_ones(1)
        return self.network(noisy_ct_and_mr, noise_level)


class SwinVnet(nn.Module):
    """A V-net with Swin attention at its lower levels, for 2D or 3D input of any size.

    In: the noisy CT, then the MR's channels. Out: the prediction and the variance coefficient.

    Args:
        widths: channels at each level, from the top.
        strides: for each level, how much coarser it is than the one above. The first is relative to the
            input. Their length sets the number of spatial dimensions.
        heads: attention heads at each level; 0 puts a convolution in the attention's place.
        windows: attention window at each level, ignored where there are no heads.
        blocks_down, blocks_up: blocks at each level. A level has at most one more going up than down.
        lean: False is the paper's layout. True is made for speed: no group norm (so a voxel's value does
            not depend on far-off air), ReLU, added skips, and patch merging and expansion to resample.
        batch_norm: keeps a lean network's units alive in training, and costs nothing in inference.
        depth_first: compute with the last axis first. A CPU convolves thin patches twice as fast that way.
        token_mixer: "mlp" puts a token-mixing MLP in the attention's place (the paper's MLP-Vnet).
    """

    def __init__(
        self,
        *,
        widths: Sequence[int],
        strides: Sequence[Sequence[int]],
        heads: Sequence[int],
        windows: Sequence[Sequence[int]],
        blocks_down: Sequence[int],
        blocks_up: Sequence[int],
        blocks_middle: int,
        lean: bool,
        in_channels: int = 2,
        batch_norm: bool = False,
        depth_first: bool = False,
        token_mixer: str = "attention",
        mlp_ratio: int = 4,
        embedding_width: int = 256,
    ) -> None:
        super().__init__()
        self.depth_first, self.in_channels = depth_first, in_channels
        if depth_first:
            strides, windows = ([[*sides[-1:], *sides[:-1]] for sides in levels] for levels in (strides, windows))
        self.spatial_dims = dims = len(strides[0])
        self.size_multiple = [math.prod(along_axis) for along_axis in zip(*strides, strict=True)]
        self.lean, self.embedding_width = lean, embedding_width
        self.embed = nn.Sequential(
            nn.Linear(embedding_width, embedding_width),
            nn.SiLU(),
            nn.Linear(embedding_width, embedding_width),
            nn.SiLU(),
        )

        def block(level: int, in_width: int) -> TimestepBlock:
            width = widths[level]
            if heads[level]:
                mixer = swin_pair(width, heads[level], windows[level], mlp_ratio, token_mixer)
            else:
                mixer = convolution(dims, width, width)
                nn.init.zeros_(mixer.weight)
            return TimestepBlock(dims, in_width, width, embedding_width, mixer, lean, batch_norm)

        self.downsample, self.down = nn.ModuleList(), nn.ModuleList()
        skip_widths = []
        width = widths[0]
        for level, stride in enumerate(strides):
            if level == 0:
                entry = convolution(dims, in_channels, width, [step + 2 for step in stride], stride=stride, padding=1)
            elif lean:
                entry, width = convolution(dims, width, widths[level], stride, stride=stride), widths[level]
            else:
                entry = nearest_resampling(width, [1 / step for step in stride])
            self.downsample.append(entry)
            skip_widths.append([width] + [widths[level]] * blocks_down[level])
            self.down.append(nn.ModuleList(block(level, w) for w in skip_widths[level][:-1]))
            width = skip_widths[level][-1]
        self.middle = nn.ModuleList(block(-1, width) for _ in range(blocks_middle))

        self.up, self.upsample = nn.ModuleList(), nn.ModuleList()
        for level in reversed(range(len(widths))):
            blocks = nn.ModuleList()
            for _ in range(blocks_up[level]):
                blocks.append(block(level, width if lean else width + skip_widths[level].pop()))
                width = widths[level]
            self.up.append(blocks)
            leave: nn.Module
            if level == 0:
                head = PatchExpansion(width, 2, strides[0], kernel=3)
                nn.init.zeros_(head.conv.weight)
                nn.init.zeros_(head.conv.bias)
                leave = nn.Sequential(norm_and_activation(width, lean), head)
            elif lean:
                leave, width = PatchExpansion(width, widths[level - 1], strides[level]), widths[level - 1]
            else:
                leave = nearest_resampling(width, strides[level])
            self.upsample.append(leave)

    def padded(self, inputs: Tensor) -> Tensor:
        """In the order of axes that is computed in, with zeros at their far ends until the strides divide them."""
        inputs = inputs.movedim(-1, 2) if self.depth_first else inputs
        sides = zip(inputs.shape[:1:-1], self.size_multiple[::-1], strict=True)
        return F.pad(inputs, [n for size, multiple in sides for n in (0, -size % multiple)])

    def embedding(self, inputs: Tensor, noise_level: Tensor | None = None) -> Tensor:
        noise_level = inputs.new_ones(1) if noise_level is None else noise_level
        return self.embed(sinusoids(noise_level, self.embedding_width).to(inputs.dtype))

    def encode(self, features: Tensor, embedding: Tensor) -> list[list[Tensor]]:
        """The way down: for each level, its input and each block's output."""
        levels = []
        for downsample, blocks in zip(self.downsample, self.down, strict=True):
            level = [downsample(features)]
            for block in blocks.children():
                level.append(block(level[-1], embedding))
            levels.append(level)
            features = level[-1]
        return levels

    def deep_features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The inputs as they are computed with, and the output of each level on the way down."""
        padded = self.padded(inputs)
        return padded, [level[-1] for level in self.encode(padded, self.embedding(padded))]

    def __prepare_scriptable__(self) -> nn.Module:
        example = torch.zeros(2, self.in_channels, *[3 * max(self.size_multiple) + 1] * self.spatial_dims)
        return TracedDenoiser(traced(self, example, torch.ones(2)))

    def forward(self, noisy_ct_and_mr: Tensor, noise_level: Tensor | None = None) -> Tensor:
        """`noise_level` is the timestep as a share of the chain: one, or one a sample. Default: the end."""
        size = noisy_ct_and_mr.shape[2:]
        embedding = self.embedding(noisy_ct_and_mr, noise_level)
        skips = self.encode(self.padded(noisy_ct_and_mr), embedding)
        features = skips[-1][-1]
        for block in self.middle:
            features = block(features, embedding)
        for blocks, upsample in zip(self.up, self.upsample, strict=True):
            level = skips.pop()
            for block in blocks.children():
                joined = features.add_(level.pop()) if self.lean else torch.cat([features, level.pop()], dim=1)
                features = block(joined, embedding)
            features = upsample(features)
        features = features.movedim(2, -1) if self.depth_first else features
        return features[:, :, *(slice(s) for s in size)]
