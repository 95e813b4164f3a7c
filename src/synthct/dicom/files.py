"""Finding the DICOM images in a folder as it was exported."""

import re
from collections.abc import Iterable
from pathlib import Path

import pydicom
from pydicom import Dataset

from synthct.errors import Refusal
from synthct.films.pictures import is_picture
from synthct.folders import files_under
from synthct.progress import each

# Files written without the preamble start with a tag of one of these groups.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
DICOM_NAMES = re.compile(r".*\.(dcm|ima)|[a-z_.-]{0,4}[\d._-]{3,}", re.IGNORECASE)
IMAGE_CLASSES = re.compile(
    r"(Legacy Converted )?(Enhanced )?(MR|CT|RT|Computed Radiography|Digital X-Ray) Image Storage"
)

# pydicom would warn of each invalid value by quoting it, and that may be a patient's name or ID.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE


class OnlyPictures(Refusal):
    """Where radiographs will do, this is no reason to stop."""


def damaged(path: Path | str) -> Refusal:
    """Exports often name files after the patient, so the message gives the file's place and size instead."""
    path = Path(path)
    place = sorted(path.parent.iterdir()).index(path) + 1
    return Refusal(
        f"A DICOM file is truncated or damaged: number {place} by name in its folder, of {path.stat().st_size} bytes. "
        "Export it again."
    )


def read_image_header(path: Path) -> Dataset | None:
    """The data set with its pixels left on disk, or None for anything but an MR, a CT or a radiograph."""
    with path.open("rb") as file:
        start = file.read(132)
    certain = start[128:] == b"DICM"
    if not certain and start[:2] not in BARE_STARTS:
        if len(start) < 132 and DICOM_NAMES.fullmatch(path.name):
            raise damaged(path)
        return None
    try:
        dataset = pydicom.dcmread(path, defer_size=4096, force=True)
        classes = [uid for uid in (dataset.file_meta.get("MediaStorageSOPClassUID"), dataset.get("SOPClassUID")) if uid]
        is_image = any(IMAGE_CLASSES.match(uid.name) for uid in classes)
    except Exception as error:  # pydicom has no one error for bytes that it cannot parse
        if certain:
            raise damaged(path) from error
        return None
    if (is_image and "PixelData" not in dataset) or (certain and not dataset):
        raise damaged(path)
    if not is_image:
        return None
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntaxes = (pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian)
        dataset.file_meta.TransferSyntaxUID = syntaxes[implicit]
    return dataset


def find_images(paths: Iterable[Path]) -> list[Dataset]:
    files = files_under(paths)
    images = [image for path in each(files, "Reading") if (image := read_image_header(path)) is not None]
    if not images and any(map(is_picture, files)):
        raise OnlyPictures("The input holds only PNG or JPEG pictures. Give DICOM, or a NIfTI, MHA or NRRD file.")
    if not images:
        raise Refusal("The input holds no DICOM image. Give a folder of DICOM files, or a NIfTI, MHA or NRRD file.")
    return images


def identity_of(image: Dataset) -> tuple[str, str]:
    return str(image.get("PatientID") or "").strip(), str(image.get("PatientName") or "").strip("^ ").upper()


def check_one_patient(images: Iterable[Dataset]) -> None:
    if (count := len(set(map(identity_of, images)))) > 1:
        raise Refusal(f"The images are of {count} patients: their IDs or names differ. Give one patient's.")


def without_identity(text: str, image: Dataset) -> str:
    """Free text, such as a series description, made fit for a log."""
    patient_id, name = identity_of(image)
    for secret in sorted({patient_id, *re.split(r"[\W_]+", name)} - {""}, key=len, reverse=True):
        text = re.sub(re.escape(secret), "*", text, flags=re.IGNORECASE) if len(secret) > 1 else text
    return "".join(character for character in text if character.isprintable())
