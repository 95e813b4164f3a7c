"""Splitting a data set by patient, and caching it for training."""

import hashlib
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from torch import Tensor

from synthct.cases import find_cases, naming, patient_of
from synthct.errors import Refusal
from synthct.progress import each
from synthct.training.randomness import chance, one_of


class Split:
    """Training and validation cases that share no patient.

    Patients are dealt into `folds` groups in an order that depends on their names alone, and group `fold`
    validates. With `folds` 0, or a single patient, every case trains.
    """

    def __init__(self, dataset_dir: Path | str, folds: int, fold: int) -> None:
        cases = find_cases(dataset_dir, "train")
        patients = sorted({patient_of(case.name) for case in cases}, key=lambda p: hashlib.sha256(p.encode()).digest())
        held_out = set(patients[fold::folds]) if folds and len(patients) > 1 else set()
        if folds and (folds < 2 or not 0 <= fold < min(folds, len(patients))):
            raise Refusal(f"There is no fold {fold} of {folds} for {len(patients)} patients. Folds count from 0.")
        self.training = [case for case in cases if patient_of(case.name) not in held_out]
        self.validation = [case for case in cases if patient_of(case.name) in held_out]

    def summary(self) -> dict[str, int]:
        return {
            "training_cases": len(self.training),
            "training_patients": len({patient_of(case.name) for case in self.training}),
            "validation_cases": len(self.validation),
            "validation_patients": len({patient_of(case.name) for case in self.validation}),
        }


class MappedCases(Dataset):
    """Cases prepared once into memory-mapped files, so that memory does not grow with their number.

    MONAI's PersistentDataset would read a whole volume for every patch.
    """

    def __init__(
        self,
        cases: list[Path],
        prepare: Callable[[Path], Tensor],
        transform: Callable[[Any], dict[str, Tensor]],
        cache_dir: Path | str,
    ) -> None:
        super().__init__(cases)
        self.prepare, self.augment, self.cache_dir = prepare, transform, Path(cache_dir)

    def fill_cache(self) -> None:
        self.cache_dir.mkdir(parents=True, exist_ok=True)
        for index, case in enumerate(each(self.data, "Preparing cases")):
            with naming(case):
                np.save(self.cache_dir / f"{index}.npy", self.prepare(case).to(torch.float16).numpy())

    def array(self, index: int) -> np.ndarray:
        return np.load(self.cache_dir / f"{index}.npy", mmap_mode="r")

    def _transform(self, index: int) -> Any:
        return {"case": index, **self.augment(self.array(index))}


class PooledCases(MappedCases):
    """For a costly first step, `vary`: its latest results are kept, and each serves `reuse` samples."""

    def __init__(self, *, vary: Callable[[np.ndarray], Any], reuse: int, pool_size: int, **cases: Any) -> None:
        super().__init__(**cases)
        self.vary, self.reuse = vary, reuse
        self.pool: deque[tuple[int, Any]] = deque(maxlen=pool_size)

    def _transform(self, index: int) -> Any:
        if len(self.pool) != self.pool.maxlen or chance(1 / self.reuse):
            self.pool.append((index, self.vary(self.array(index))))
        index, varied = self.pool[one_of(len(self.pool))]
        return {"case": index, **self.augment(varied)}
