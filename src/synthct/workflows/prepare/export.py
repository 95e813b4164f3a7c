"""Finding each patient's scans in an export."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from synthct.core.errors import Refusal
from synthct.core.folders import check_readable, files_under
from synthct.core.progress import each
from synthct.dose.rt_files import rt_files_in
from synthct.io.dicom.archives import is_zip
from synthct.io.dicom.files import identity_of, images_in, read_images
from synthct.io.dicom.selection import Advice
from synthct.io.dicom.stacks import grouped
from synthct.io.scans import CT_FILE_NAME_PATTERN, word
from synthct.io.volume_files import is_volume_file

NOT_A_SCAN = r"mask|seg|label|dose|contour"
BY_SITE = Advice(
    "Take all but one out of the export, or give --site a file that sets series.prefer_description",
    "To insist, give --site a file that clears series.skip_image_types or sets series.prefer_description",
)


@dataclass(frozen=True)
class Patient:
    """`identity` is for the site's own key file only."""

    identity: str
    files: list[Path]

    def owns(self, image: Dataset) -> bool:
        """A zip archive may hold other patients too."""
        return owner_of(image) == self.identity


def owner_of(image: Dataset) -> str:
    patient_id, name = identity_of(image)
    return patient_id or name


def sort_by_owner(files: list[Path]) -> tuple[dict[str, list[Path]], list[Path]]:
    """Each patient's files, and those that cannot be read. Only names are kept, so memory stays small."""
    owned, treatments, unreadable = defaultdict(list), defaultdict(list), []
    for path in each(files, "Sorting"):
        try:
            check_readable([path])
            for owner in (owners := {owner_of(image) for image in images_in(path)}):
                owned[owner].append(path)
            for header, _ in () if owners else rt_files_in(path):
                treatments[owner_of(header)].append(path)
        except Refusal:
            unreadable.append(path)
    return {owner: paths + treatments[owner] for owner, paths in owned.items()}, unreadable


def dicom_patients(files: list[Path], raw: Path) -> tuple[list[Patient], list[Patient]]:
    """The patients, and a stand-in for each folder of unreadable files that are nobody's, so that they are reported."""
    owned, unreadable = sort_by_owner(files)
    owners_in = defaultdict(set)
    for owner, paths in owned.items():
        for path in paths:
            owners_in[path if is_zip(path) else path.parent].add(owner)
    strays = []
    for path in unreadable:
        # It cannot say whose it is, so it counts against whoever has images in its folder, or in the nearest above.
        owners = next((owners_in[folder] for folder in path.parents if folder in owners_in), set())
        for owner in owners:
            owned[owner].append(path)
        if not owners:
            strays.append(path)
    stray_folders = grouped(strays, lambda path: (path if raw in (path, path.parent) else path.parent).relative_to(raw))
    return (
        [Patient(owner, paths) for owner, paths in owned.items()],
        [Patient(str(place), paths) for place, paths in stray_folders.items()],
    )


def volume_patients(files: list[Path], raw: Path, patterns: Sequence[str]) -> list[Patient]:
    any_scan = word("|".join([*patterns, CT_FILE_NAME_PATTERN]))
    scans = [path for path in files if any_scan.search(path.name) and not word(NOT_A_SCAN).search(path.name)]
    scans_in = Counter(path.parent for path in scans)

    def owner(path: Path) -> str:
        rest = any_scan.sub("", path.name.split(".")[0]).strip("_- ")
        is_own_folder = path.parent != raw and scans_in[path.parent] == len(patterns) + 1 and cts_in[path.parent] == 1
        return (path.parent.relative_to(raw) / ("" if is_own_folder else rest)).as_posix()

    cts_in = Counter(path.parent for path in scans if word(CT_FILE_NAME_PATTERN).search(path.name))
    return [Patient(str(name), paths) for name, paths in grouped(scans, owner).items()]


def find_patients(raw: Path, patterns: Sequence[str]) -> list[Patient]:
    """DICOM belongs together by patient ID; volume files by folder and, if it has several, the rest of their name."""
    files = grouped(files_under([raw]) if raw.is_dir() or is_zip(raw) else [], is_volume_file)
    patients, strays = dicom_patients(files[False], raw)
    patients += volume_patients(files[True], raw, patterns)
    if not patients:
        read_images(files[False])  # to refuse with the cause, if some could not be read
        raise Refusal("The export is not a folder with DICOM images, or with volume files named as a scan or ct.")
    return sorted(patients, key=lambda patient: patient.identity) + strays
