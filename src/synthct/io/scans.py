"""One volume, from DICOM or a volume file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai.data import MetaTensor
from pydicom import Dataset

from synthct.core.errors import Refusal
from synthct.io.dicom.selection import NO_RULES, NOT_ANATOMY_TYPES, SeriesRules, choose_stack
from synthct.io.dicom.volume import read_stack
from synthct.io.source import Source
from synthct.io.volume_files import read_volume

CT_FILE_NAME_PATTERN = "p?ct"


def word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


def file_named(files: Sequence[Path], pattern: str, stem: str) -> Path:
    named = [path for path in files if word(pattern).search(path.name)]
    if len(named) != 1:
        raise Refusal(f"{len(named)} volume files are named as its {stem}. It needs one, as in {stem}.nii.gz.")
    return named[0]


def read_scan(source: Source, modality: str, rules: SeriesRules = NO_RULES) -> tuple[MetaTensor, list[Dataset]]:
    """An MR or a CT, with its DICOM headers."""
    if files := source.volume_files(modality.lower()):
        return read_volume(files[0]), []
    stack = choose_stack(source.required_images(), modality, source.series, rules, source.advice)
    return read_stack(stack), stack.images


def read_patients_ct(source: Source, forbid: Mapping[str, str] | None = None) -> tuple[MetaTensor, list[Dataset]]:
    """The real CT among one patient's files, which are all volume files or all DICOM. `forbid` marks a CBCT's tags."""
    if files := source.volume_files("ct"):
        return read_volume(file_named(files, CT_FILE_NAME_PATTERN, "ct")), []
    site = source.rules
    types = NOT_ANATOMY_TYPES if site.skip_image_types is None else site.skip_image_types
    return read_scan(source, "CT", SeriesRules(site.prefer_description, skip_image_types=types, forbid=forbid or {}))
