"""Finding each patient's scans in an export."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from monai.data import MetaTensor

from synthct.dicom.files import check_one_patient, identity_of, read_image_header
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
    check_one_patient(images)
    if modality == "CT":  # the other rules describe MR protocols
        rules = SeriesRules(rules.prefer_description, skip_image_types=rules.skip_image_types)
    return read_stack(choose_stack(images, modality, None, rules))


def read_named(files: list[Path], modality: str) -> MetaTensor:
    named = [path for path in files if word(WORDS[modality]).search(path.name)]
    if len(named) != 1:
        raise Refusal(
            f"{len(named)} volume files are named as its {modality}. It needs one, as in {modality.lower()}.nii.gz."
        )
    return read_volume(named[0])


def dicom_patients(files: list[Path], rules: SeriesRules) -> list[Patient]:
    owners, unreadable = {}, []
    for path in each(files, "Sorting"):  # only names are kept, so that memory does not grow with the export
        try:
            if (image := read_image_header(path)) is not None:
                patient_id, name = identity_of(image)
                owners[path] = patient_id or name
        except Refusal:
            unreadable.append(path)
    patients = []
    for owner, paths in grouped(owners, owners.get).items():
        # A damaged file cannot say whose it is, so it counts against whoever shares its folder.
        folders = {path.parent for path in paths}
        paths += [path for path in unreadable if path.parent in folders]
        patients.append(Patient(str(owner), partial(read_dicom, paths, rules)))
    return patients


def volume_patients(files: list[Path], raw: Path) -> list[Patient]:
    any_scan = word("|".join(WORDS.values()))
    scans = [path for path in files if any_scan.search(path.name) and not word(NOT_A_SCAN).search(path.name)]
    scans_in = Counter(path.parent for path in scans)

    def owner(path: Path) -> str:
        rest = any_scan.sub("", path.name.split(".")[0]).strip("_- ")
        is_own_folder = path.parent != raw and scans_in[path.parent] == 2 and cts_in[path.parent] == 1
        return (path.parent.relative_to(raw) / ("" if is_own_folder else rest)).as_posix()

    cts_in = Counter(path.parent for path in scans if word(WORDS["CT"]).search(path.name))
    return [Patient(str(name), partial(read_named, paths)) for name, paths in grouped(scans, owner).items()]


def find_patients(raw: Path, rules: SeriesRules) -> list[Patient]:
    """DICOM belongs together by patient ID; volume files by folder and, if it has several, the rest of their name."""
    files = grouped(files_under([raw]) if raw.is_dir() else [], is_volume_file)
    patients = dicom_patients(files[False], rules) + volume_patients(files[True], raw)
    if not patients:
        raise Refusal("The export is not a folder with DICOM images, or with volume files named mr or ct.")
    return sorted(patients, key=lambda patient: patient.identity)
