"""A case's structures and plan, as a data set keeps them: without any DICOM, and so without the patient's identity."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from monai.data import MetaTensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import resample
from synthct.dose.beams import Beam
from synthct.dose.structures import TARGET_KINDS, Structures, target_candidates
from synthct.io.volume_files import is_volume_file, read_volume, write_volume

STRUCTURES, PLAN = "structures", "plan.npz"
OUTLINE = re.compile(r"body|external|skin|patient|outline", re.IGNORECASE)


@dataclass(frozen=True)
class Treatment:
    """`structures` are volumes that are above zero inside. `beams` is empty without a plan."""

    structures: dict[str, MetaTensor] = field(default_factory=dict)
    beams: list[Beam] = field(default_factory=list)

    def write(self, case: Path) -> None:
        for name, mask in self.structures.items():
            (case / STRUCTURES).mkdir(exist_ok=True)
            write_volume(mask, case / STRUCTURES / f"{name}.nii.gz", np.uint8)
        if self.beams:
            columns = {
                key.name: np.array([np.asarray(getattr(b, key.name)) for b in self.beams]) for key in fields(Beam)
            }
            np.savez_compressed(case / PLAN, **columns)  # type: ignore[arg-type]


def read_plan(case: Path) -> list[Beam]:
    if not (case / PLAN).is_file():
        return []
    try:
        with np.load(case / PLAN) as stored:
            columns = {key: list(stored[key]) if stored[key].ndim > 1 else stored[key].tolist() for key in stored}
        columns["fluence"] = list(map(torch.from_numpy, columns["fluence"]))
        return [Beam(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise Refusal(f"Its {PLAN} is damaged. Prepare the case again.") from error


def read_target(case: Path, grid: Grid, wanted: str | None) -> dict[str, torch.Tensor]:
    """The case's target on `grid` by its name, or nothing. Several of the best kind, such as two PTVs, make one."""
    paths = filter(is_volume_file, sorted((case / STRUCTURES).glob("*")))
    files = {path.name.split(".")[0]: path for path in paths}
    names = target_candidates(Structures(skipped=dict.fromkeys(files, "")), wanted and file_name(wanted))
    if wanted and not names:
        raise Refusal(f"It has no structure named as --target. It has {', '.join(map(repr, files)) or 'none'}.")
    is_of_kind = all(name.upper().startswith(TARGET_KINDS) for name in names)
    if not names or not (wanted or is_of_kind or (len(names) == 1 and not OUTLINE.search(names[0]))):
        return {}
    masks = (read_volume(files[name]) for name in names)
    on_grid = [voxels_of(resample(Grid.of(m).holding((voxels_of(m) > 0).float()), grid, 0)) >= 0.5 for m in masks]
    if not (target := torch.stack(on_grid).any(0)).any():
        raise Refusal(f"Its target {names[0]!r} is empty, or lies outside its CT.")
    return {" + ".join(names): target}


def file_name(name: str) -> str:
    return re.sub(r"[^\w -]", "_", " ".join(name.split()))[:60] or "_"
