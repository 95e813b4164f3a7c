"""Splitting a data set by patient, and caching it for training."""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from torch import Tensor

from synthct.bundle.bundle import Bundle
from synthct.bundle.fingerprints import trained_on
from synthct.bundle.protocols import Input
from synthct.core.errors import Refusal
from synthct.core.progress import each
from synthct.core.randomness import chance, one_of
from synthct.io.cases import count_patients, find_cases, has_scans, naming, patient_of

LOG = logging.getLogger(__name__)


class Split:
    """Training and validation cases that share no patient.

    Patients are dealt into `folds` groups in an order that depends on their names alone, and group `fold`
    validates. With `folds` 0, or a single patient, every case trains.

    Args:
        seen_by: the folder of the bundle whose weights are used. Patients that it was trained on never validate.
        ct_dir: CTs alone. They become `unpaired`, less those named like a patient who is held out.
    """

    def __init__(
        self,
        dataset_dir: Path | str,
        folds: int,
        fold: int,
        input: Input,
        seen_by: Path | None = None,
        ct_dir: Path | str | None = None,
    ) -> None:
        has_pairs = not ct_dir or has_scans(Path(dataset_dir), "train", input.scan_names)
        cases = find_cases(dataset_dir, "train", input.scan_names) if has_pairs else []
        patients = sorted({patient_of(case.name) for case in cases}, key=lambda p: hashlib.sha256(p.encode()).digest())
        held_out = set(patients[fold::folds]) if folds and len(patients) > 1 else set()
        if cases and folds and (folds < 2 or not 0 <= fold < min(folds, len(patients))):
            raise Refusal(f"There is no fold {fold} of {folds} for {len(patients)} patients. Folds count from 0.")
        self.training = [case for case in cases if patient_of(case.name) not in held_out]
        validation = [case for case in cases if patient_of(case.name) in held_out]
        if seen := {patient_of(case.name) for case in (trained_on(seen_by, validation) if seen_by else ())}:
            LOG.warning(
                "%d of the %d held-out patients trained these weights, and are left out.", len(seen), len(held_out)
            )
        self.validation = [case for case in validation if patient_of(case.name) not in seen]
        cts = find_cases(ct_dir, "train", ()) if ct_dir else []
        self.unpaired = [case for case in cts if patient_of(case.name) not in held_out]

    def summary(self) -> dict[str, int]:
        return {
            "training_cases": len(self.training),
            "training_patients": count_patients(self.training),
            "validation_cases": len(self.validation),
            "validation_patients": count_patients(self.validation),
        }


def cases_to_score(dataset_dir: Path | str, bundle: Bundle | None, held_out: bool) -> list[Path]:
    """The data set's `val` part, or with `held_out` the cases that the bundle's training left out of it."""
    if not held_out:
        return find_cases(dataset_dir, "val", bundle.input.scan_names if bundle else ())
    settings = bundle.metadata.get("training", {}).get("settings") if bundle else None
    if not bundle or not settings or not settings["folds"]:
        raise Refusal("--held-out needs a --bundle that was trained with --folds.")
    split = Split(dataset_dir, settings["folds"], settings["fold"], bundle.input, bundle.root)
    if not split.summary().items() <= bundle.metadata["training"]["data"].items():
        raise Refusal("--held-out needs the data set that the bundle was trained on, unchanged.")
    return split.validation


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

    def fill_cache(self, workers: int = 0) -> None:
        self.cache_dir.mkdir(parents=True, exist_ok=True)
        self._cache(0)  # alone, because it builds the bundle's components
        pool = ThreadPoolExecutor(max(1, workers))
        try:
            for done in each([pool.submit(self._cache, n) for n in range(1, len(self.data))], "Preparing cases"):
                done.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _cache(self, index: int) -> None:
        with naming(self.data[index]):
            np.save(self.cache_dir / f"{index}.npy", self._prepared(index).to(torch.float16).numpy())

    def _prepared(self, index: int) -> Tensor:
        return self.prepare(self.data[index])

    def is_simulated(self, index: int) -> bool:
        return False

    def other_regions(self, count: int) -> Iterator[Tensor]:
        """About `count` patches that the input check should refuse."""
        return iter(())

    def sample(self, index: int) -> dict[str, Any]:
        return {"case": index, **self.augment(self.array(index))}

    def array(self, index: int) -> np.ndarray:
        return np.load(self.cache_dir / f"{index}.npy", mmap_mode="r")

    def _transform(self, index: int) -> Any:
        return self.sample(index)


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
