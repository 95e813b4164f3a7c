"""A simulator that is learnt from the real pairs: a small U-Net from CT to MR."""

import torch
from monai.data import Dataset
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, RandomSampler

from synthct.core.precision import channels_last
from synthct.core.progress import each
from synthct.mr.diffusion.planes import slice_axes

BATCH, STRIDE = 6, 8


def windows(hu: Tensor) -> Tensor:
    """From (batch, 1, ...), one channel for bone and air, and one for soft tissue."""
    return torch.cat([hu / 1000, (hu / 120).tanh()], dim=1)


def learn_simulator(pairs: Dataset, dims: int, steps: int, device: torch.device, workers: int = 0) -> nn.Module:
    """Each of `pairs` is a patch's `image`, `label` and `weight`."""
    network = UNet(dims, 2, 1, (16, 32, 64, 96), (2, 2, 2), num_res_units=1, act="relu", norm=None)
    optimizer = torch.optim.AdamW(channels_last(network.to(device)).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps + 1)
    sampler = RandomSampler(pairs, replacement=True, num_samples=BATCH * steps)
    for batch in each(DataLoader(pairs, BATCH, sampler=sampler, num_workers=workers), "Learning the simulator"):
        errors = (run_padded(network, batch["label"].to(device)) - batch["image"].to(device)).abs()
        optimizer.zero_grad()
        (errors * batch["weight"].to(device)).mean().backward()
        optimizer.step()
        schedule.step()
    return network


def run_padded(network: nn.Module, hu: Tensor) -> Tensor:
    size = hu.shape[2:]
    padded = F.pad(hu, [n for side in reversed(size) for n in (0, -side % STRIDE)], mode="replicate")
    return network(windows(padded))[:, :, *map(slice, size)]


@torch.no_grad()
def learnt_mr(network: nn.Module, hu: Tensor, dims: int) -> Tensor:
    """A prepared MR (X, Y, Z). A 2D network gives the mean of its planes."""
    hu = hu.to(next(network.parameters()).device)
    if dims == 3:
        return run_padded(network, hu[None, None])[0, 0].clamp_min_(0).cpu()
    total, axes = torch.zeros_like(hu), slice_axes(hu.shape)
    for axis in axes:
        for slices, part in zip(hu.movedim(axis, 0).split(8), total.movedim(axis, 0).split(8), strict=True):
            part += run_padded(network, slices[:, None])[:, 0]
    return total.div_(len(axes)).clamp_min_(0).cpu()
