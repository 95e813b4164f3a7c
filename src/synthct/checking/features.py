"""A short description of a prepared MR, in the network's own terms."""

import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.diffusion.planes import slice_axes
from synthct.mr.preprocess import expand, sampled
from synthct.networks.swin_vnet import SwinVnet
from synthct.volumes.grid import bounding_box

# Where along the body the samples are taken, and how large they may be.
PLACES = (0.35, 0.5, 0.65)
SLICE_SIZE, SLAB_SIZE = (256, 256), (96, 96, 16)
TISSUE_ABOVE = 0.3
# The levels nearer the top mostly tell scanners apart, not anatomy or contrast.
DEEP_LEVELS = {2: 2, 3: 1}


def flat_share(mr: Tensor) -> float:
    """The share of the bright tissue that lies within 15% of its median."""
    values = sampled(mr)
    tissue = expand(values[values > 0.5])
    return ((tissue / tissue.median() - 1).abs() < 0.15).float().mean().item()


def around(voxels: Tensor, size: tuple[int, ...], shares: tuple[float, ...]) -> Tensor:
    """The box of at most `size` whose centre lies at these shares of the axes."""
    starts = (
        min(max(0, round(n * share - side / 2)), max(0, n - side))
        for n, side, share in zip(voxels.shape, size, shares, strict=True)
    )
    return voxels[tuple(slice(start, start + side) for start, side in zip(starts, size, strict=True))]


def samples_of(mr: Tensor, dims: int) -> list[Tensor]:
    """A few slices or slabs from the middle of the body in `mr` (X, Y, Z)."""
    mr = mr[bounding_box(mr > 0)]
    if dims == 3:
        # Follow the tissue, because the middle between two legs is air.
        slabs = [around(mr, SLAB_SIZE, (x, 0.5, z)) for z in PLACES for x in (0.25, 0.5, 0.75)]
        return [max(slabs[i : i + 3], key=lambda slab: int((slab > TISSUE_ABOVE).sum())) for i in (0, 3, 6)]
    numbers = {(axis, int(mr.shape[axis] * place)) for axis in slice_axes(mr.shape) for place in PLACES}
    return [around(mr.select(axis, number), SLICE_SIZE, (0.5, 0.5)) for axis, number in sorted(numbers)]


@torch.no_grad()
def describe(sample: Tensor, network: SwinVnet) -> Tensor:
    """Each channel's mean strength over the tissue, at the lowest levels of the network's way down."""
    sample = sample.to(next(network.parameters()))
    padded = network.padded(torch.stack([torch.zeros_like(sample), sample])[None])
    tissue, means = (padded[:, 1:] > TISSUE_ABOVE).float(), []
    for level in network.encode(padded, network.embedding(padded))[-DEEP_LEVELS[sample.ndim] :]:
        weight = F.interpolate(tissue, level[-1].shape[2:], mode="area").flatten()
        means.append(level[-1][0].flatten(1).float().abs() @ weight / weight.sum().clamp_min(1e-6))
    return torch.cat(means).clamp_min(1e-6).log().cpu()
