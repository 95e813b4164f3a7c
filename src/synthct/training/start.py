"""The weights that a run starts from."""

import torch
from torch import nn

from synthct.bundle import Bundle
from synthct.networks.published import published_weights


def starting_network(bundle: Bundle, from_scratch: bool, seed: int, imagenet_encoder: str | None = None) -> nn.Module:
    """`imagenet_encoder` is a ResNet for PerX2CT's encoder: a safetensors file, or a name on huggingface.co."""
    if not from_scratch:
        return bundle.component("network")
    torch.manual_seed(seed % 2**63)
    network = bundle.component("network_def")
    if imagenet_encoder:
        network.encoder.load_imagenet(published_weights(imagenet_encoder))
    return network.to(bundle.device)
