"""Synthetic CT from an MR or from two radiographs. Research software, not a medical device."""

from typing import TYPE_CHECKING, Any

from synthct.core.errors import Refusal
from synthct.core.process import import_with_monai

if TYPE_CHECKING:
    from synthct.bundle.bundle import Bundle
    from synthct.io.volume_files import read_volume, write_volume
    from synthct.workflows.calibrate import calibrate
    from synthct.workflows.dose import compare_dose, compare_rt_doses
    from synthct.workflows.drr import drr
    from synthct.workflows.evaluate.cohort import evaluate
    from synthct.workflows.migrate import migrate
    from synthct.workflows.prepare.dataset import prepare
    from synthct.workflows.run.batch import run
    from synthct.workflows.train.launch import train

__version__ = "0.6.0"
__all__ = [
    "Bundle",
    "Refusal",
    "calibrate",
    "compare_dose",
    "compare_rt_doses",
    "drr",
    "evaluate",
    "migrate",
    "prepare",
    "read_volume",
    "run",
    "train",
    "write_volume",
]

# Imported on first use, because torch takes seconds.
_MODULES = {
    "Bundle": "bundle.bundle",
    "calibrate": "workflows.calibrate",
    "compare_dose": "workflows.dose",
    "compare_rt_doses": "workflows.dose",
    "drr": "workflows.drr",
    "evaluate": "workflows.evaluate.cohort",
    "migrate": "workflows.migrate",
    "prepare": "workflows.prepare.dataset",
    "read_volume": "io.volume_files",
    "run": "workflows.run.batch",
    "train": "workflows.train.launch",
    "write_volume": "io.volume_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'synthct' has no attribute {name!r}")
    return getattr(import_with_monai(f"synthct.{_MODULES[name]}"), name)
