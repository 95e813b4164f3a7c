"""Finding the DICOM images in a folder as it was exported."""

import re
from collections.abc import Iterable
from pathlib import Path

import pydicom
from pydicom import Dataset

from synthct.errors import Refusal
from synthct.folders import files_under
from synthct.progress import each

# Files written without the preamble start with a tag of one of these groups.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
IMAGE_CLASSES = re.compile(r"(Enhanced )?(MR|CT|RT|Computed Radiography|Digital X-Ray) Image Storage")

# pydicom would warn of each invalid value by quoting it, and that may be a patient's name or ID.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE


def damaged(path: Path | str) -> Refusal:
    # Exports often start file names with the patient's name, so only the end is shown.
    ending = re.sub(r"^.*[A-Za-z]{2}(?=.*\d.*\.)", "", Path(path).name)[-16:]
    return Refusal(f"The DICOM file whose name ends in {ending!r} is truncated or damaged. Export it again.")


def read_image_header(path: Path) -> Dataset | None:
    """The data set with its pixels left on disk, or None for anything but an MR, a CT or a radiograph."""
    with path.open("rb") as file:
        start = file.read(132)
    certain = start[128:] == b"DICM"
    if not certain and start[:2] not in BARE_STARTS:
        if len(start) < 132 and path.suffix.lower() in (".dcm", ".ima"):
            raise damaged(path)
        return None
    try:
        dataset = pydicom.dcmread(path, defer_size=4096, force=True)
        sop_class = dataset.get("SOPClassUID") or dataset.file_meta["MediaStorageSOPClassUID"].value
        is_image = IMAGE_CLASSES.match(sop_class.name)
    except Exception as error:  # pydicom has no one error for bytes that it cannot parse
        if certain:
            raise damaged(path) from error
        return None
    if not is_image:
        return None
    if "PixelData" not in dataset:
        raise damaged(path)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntaxes = (pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian)
        dataset.file_meta.TransferSyntaxUID = syntaxes[implicit]
    return dataset


def find_images(paths: Iterable[Path]) -> list[Dataset]:
    files = files_under(paths)
    images = [image for path in each(files, "Reading") if (image := read_image_header(path)) is not None]
    if not images:
        raise Refusal("The input holds no DICOM image. Give a folder of DICOM files, or a NIfTI, MHA or NRRD file.")
    return images


def patient_of(image: Dataset) -> tuple[str, str]:
    return str(image.get("PatientID") or "").strip(), str(image.get("PatientName") or "").strip("^ ").upper()


def check_one_patient(images: Iterable[Dataset]) -> None:
    if (count := len(set(map(patient_of, images)))) > 1:
        raise Refusal(f"The images are of {count} patients: their IDs or names differ. Give one patient's.")


def without_identity(text: str, image: Dataset) -> str:
    """Free text, such as a series description, made fit for a log."""
    patient_id, name = patient_of(image)
    for secret in sorted({patient_id, *re.split(r"[\^= ]", name)} - {""}, key=len, reverse=True):
        text = re.sub(re.escape(secret), "*", text, flags=re.IGNORECASE) if len(secret) > 1 else text
    return "".join(character for character in text if character.isprintable())
