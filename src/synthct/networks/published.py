"""Other people's weights, for training and scoring. Inference never needs them."""

import os
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor


def published_weights(file_or_model: str) -> dict[str, Tensor]:
    """A safetensors file, or a model that is downloaded from huggingface.co on first use and then cached."""
    if Path(file_or_model).is_file():
        return load_file(file_or_model)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # the library reads it on import
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(file_or_model, "model.safetensors"))
