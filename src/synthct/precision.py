"""The tuned path: where a network runs, in which precision and in which memory layout."""

import copy
import ctypes
import platform
from itertools import pairwise
from typing import Literal, TypeVar, get_args

import torch
from torch import nn

from synthct.errors import Refusal

Precision = Literal["auto", "float32", "bfloat16"]
Quality = Literal["default", "best"]
Network = TypeVar("Network", bound=nn.Module)


def check_quality(quality: str) -> None:
    if quality not in get_args(Quality):
        raise Refusal(f"quality must be {' or '.join(get_args(Quality))}, not {quality!r}.")


def choose_device(name: str | None = None) -> torch.device:
    """The named device, else a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise Refusal(f"The device {name!r} is not available here. Use --device cpu.") from error
    return device


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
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


def keep_freed_memory() -> None:
    """Stop glibc from handing feature maps back to the kernel, which costs a page fault every 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold, m_arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 512 << 20)
        libc.mallopt(m_mmap_threshold, 64 << 20)
        libc.mallopt(m_arena_max, 1)  # another thread's own arena would ignore the two settings above


def tuned_copy(network: Network, dtype: torch.dtype) -> Network:
    """A copy for inference, with batch norms folded in. Casting the weights once is faster than autocast."""
    keep_freed_memory()
    if getattr(network, "tuned_to", None) == dtype:
        return network
    network = copy.deepcopy(network).eval()
    vars(network)["tuned_to"] = dtype
    for module in network.modules():
        if isinstance(module, nn.Sequential):
            for index, (conv, norm) in enumerate(pairwise(module)):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    module[index], module[index + 1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    return channels_last(network.to(dtype))
