"""Synthetic CT from an MR or from two radiographs. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from synthct.cuda_runtime import preload_cuda_runtime
from synthct.errors import Refusal

if TYPE_CHECKING:
    from synthct.bundle import Bundle
    from synthct.evaluation.cohort import evaluate
    from synthct.jobs.batch import run
    from synthct.jobs.dose import compare_dose
    from synthct.jobs.drr import drr
    from synthct.preparation.dataset import prepare
    from synthct.training.calibration import calibrate
    from synthct.training.launch import train
    from synthct.volumes.files import read_volume, write_volume

__version__ = "0.2.0"
__all__ = [
    "Bundle",
    "Refusal",
    "calibrate",
    "compare_dose",
    "drr",
    "evaluate",
    "prepare",
    "read_volume",
    "run",
    "train",
    "write_volume",
]

# Imported on first use, because torch takes seconds.
_MODULES = {
    "Bundle": "bundle",
    "calibrate": "training.calibration",
    "compare_dose": "jobs.dose",
    "drr": "jobs.drr",
    "evaluate": "evaluation.cohort",
    "prepare": "preparation.dataset",
    "read_volume": "volumes.files",
    "run": "jobs.batch",
    "train": "training.launch",
    "write_volume": "volumes.files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'synthct' has no attribute {name!r}")
    return getattr(import_module(f"synthct.{_MODULES[name]}"), name)


preload_cuda_runtime()
