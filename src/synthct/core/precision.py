"""The tuned path: where a network runs, in which precision and in which memory layout."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import nn

from synthct.core.errors import Refusal

Precision = Literal["auto", "float32", "bfloat16"]
Quality = Literal["default", "best"]
Network = TypeVar("Network", bound=nn.Module)


def check_quality(quality: str) -> None:
    if quality not in get_args(Quality):
        raise Refusal(f"quality must be {' or '.join(get_args(Quality))}, not {quality!r}.")


def runs_a_kernel(device: str | torch.device) -> bool:
    """A GPU that is too old for the installed torch still allocates, and fails only when it computes."""
    try:
        return (torch.ones(1, device=device) + 1).item() == 2
    except (RuntimeError, AssertionError):
        return False


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, else a GPU if there is one that works."""
    if not name:
        return torch.device("cuda" if torch.cuda.is_available() and runs_a_kernel("cuda") else "cpu")
    if not runs_a_kernel(name):
        raise Refusal(
            f"The device {str(name)!r} is not available here, or this torch cannot run on it. Use --device cpu."
        )
    return torch.device(name)


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def batch_pixels(device: torch.device) -> int:
    """How many pixels of slices to run at once. On a CPU, this many keep the feature maps in its cache."""
    return 450_000 if device.type == "cpu" else 8_000_000


def channels_last(network: Network) -> Network:
    """Lay each convolution's weights out channels-last, in place. Its output then follows."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in formats:
            parameter.data = parameter.data.to(memory_format=formats[parameter.ndim])
    return network


@contextmanager
def without_tf32(dtype: torch.dtype) -> Iterator[None]:
    """On a recent GPU, float32 convolutions keep only ten bits unless told otherwise."""
    switches: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul] if dtype == torch.float32 else []
    allowed = [switch for switch in switches if switch.allow_tf32]
    for switch in allowed:
        switch.allow_tf32 = False
    try:
        yield
    finally:
        for switch in allowed:
            switch.allow_tf32 = True


def tuned_copy(network: Network, dtype: torch.dtype) -> Network:
    """A copy for inference, with batch norms folded in. Casting the weights once is faster than autocast."""
    if getattr(network, "tuned_to", None) == dtype:
        return network
    network = copy.deepcopy(network).eval()
    vars(network)["tuned_to"] = dtype
    for module in network.modules():
        if isinstance(module, nn.Sequential):
            for index, (conv, norm) in enumerate(pairwise(module)):
                if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                    module[index], module[index + 1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    return channels_last(network.to(dtype))
