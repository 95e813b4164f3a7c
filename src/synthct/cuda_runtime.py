"""Letting MONAI import beside the MONAI Deploy SDK on a machine without CUDA."""

import ctypes
import warnings
from importlib.util import find_spec
from pathlib import Path


def preload_cuda_runtime() -> None:
    """`import monai` imports the SDK if it is there, whose holoscan needs libcudart even on a CPU.

    The `deploy` extra installs that library, but not where the loader looks.
    """
    warnings.filterwarnings("ignore", "Current stack size", RuntimeWarning)  # our graph is shallow
    if find_spec("holoscan") and (nvidia := find_spec("nvidia")):
        for folder in nvidia.submodule_search_locations or []:
            for library in Path(folder).glob("cu13/lib/libcudart.so.13"):
                ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
