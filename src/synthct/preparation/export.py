"""Finding each patient's scans in an export."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from monai.data import MetaTensor

from synthct.dicom.files import patient_of, read_image_header
from synthct.dicom.selection import SeriesRules, choose_stack
from synthct.dicom.stacks import grouped
from synthct.dicom.volume import read_stack
from synthct.errors import Refusal
from synthct.folders import files_under
from synthct.progress import each
from synthct.volumes.files import is_volume_file, read_volume

WORDS = {"MR": r"mri?|t1w?|mprage", "CT": r"p?ct"}
NOT_A_SCAN = r"mask|seg|label|dose|contour"


@dataclass
class Patient:
    """`identity` is for the site's own key file only."""

    identity: str
    read: Callable[[str], MetaTensor]


def word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


def read_dicom(files: list[Path], rules: SeriesRules, modality: str) -> MetaTensor:
    images = [image for path in files if (image := read_image_header(path)) is not None]
    return read_stack(choose_stack(images, modality, None, rules))


def read_named(files: list[Path], modality: str) -> MetaTensor:
    named = [path for path in files if word(WORDS[modality]).search(path.name)]
    if len(named) != 1:
        raise Refusal(
            f"{len(named)} volume files are named as its {modality}. It needs one, as in {modality.lower()}.nii.gz."
        )
    return read_volume(named[0])


def find_patients(raw: Path, rules: SeriesRules) -> list[Patient]:
    """DICOM files belong together by patient ID and name; volume files by folder, and by the rest of their name."""
    files = files_under([raw])
    any_scan = word("|".join(WORDS.values()))
    volumes = [
        p for p in files if is_volume_file(p) and any_scan.search(p.name) and not word(NOT_A_SCAN).search(p.name)
    ]

    def owner_of_volume(path: Path) -> str:
        rest = any_scan.sub("", path.name.split(".")[0]).strip("_- ")
        return (path.parent.relative_to(raw) / rest).as_posix()

    owners = {}
    for path in each(files, "Sorting"):  # only names are kept, so that memory does not grow with the export
        if not is_volume_file(path) and (image := read_image_header(path)) is not None:
            owners[path] = " ".join(patient_of(image))
    patients = [
        Patient(str(owner), partial(read_dicom, paths, rules)) for owner, paths in grouped(owners, owners.get).items()
    ]
    patients += [
        Patient(str(owner), partial(read_named, paths)) for owner, paths in grouped(volumes, owner_of_volume).items()
    ]
    if not patients:
        raise Refusal("The export has no DICOM images, and no volume files with mr or ct in their names.")
    return sorted(patients, key=lambda patient: patient.identity)
