"""Finding and opening an RT Plan, an RT Structure Set or an RT Dose."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from synthct.core.errors import Refusal
from synthct.core.folders import files_under
from synthct.io.dicom.archives import is_zip, unzipped
from synthct.io.dicom.quiet import quiet_pydicom

NAMES = {"RTPLAN": "RT Plan", "RTSTRUCT": "RT Structure Set", "RTDOSE": "RT Dose"}
TREATMENT = ("RTPLAN", "RTSTRUCT")
UNDEFINED_LENGTH = 0xFFFFFFFF


def number_of(item: Dataset, keyword: str) -> int | None:
    """The number by which items refer to each other; None if it is missing or is no number."""
    try:
        return int(item.get(keyword))
    except (TypeError, ValueError):
        return None


def header_of(stream: BinaryIO) -> Dataset:
    """Up to the patient. Stopping early still tells the kind of a file that is damaged further on."""
    try:
        return pydicom.filereader.read_partial(stream, lambda tag, *_: tag.group > 0x10, force=True)
    except Exception:  # pydicom has no one error for bytes that it cannot parse
        return Dataset()


def modality_of(file: Path) -> str | None:
    try:
        with file.open("rb") as stream:
            return header_of(stream).get("Modality")
    except OSError:
        return None


def rt_files_in(path: Path) -> Iterator[tuple[Dataset, BinaryIO]]:
    """The header and the content of a plan or a structure set, or of each in a zip archive."""
    own = [path.read_bytes()] if not is_zip(path) and modality_of(path) in TREATMENT else []
    for content in (content for _, content in unzipped(path)) if is_zip(path) else own:
        if (header := header_of(BytesIO(content))).get("Modality") in TREATMENT:
            yield header, BytesIO(content)


def is_whole(dataset: Dataset) -> bool:
    """pydicom reads what there is of a file that ends early, which would give part of a structure or of a beam."""
    for tag in list(dataset.keys()):
        raw = dataset.get_item(tag, keep_deferred=True)
        if isinstance(raw, RawDataElement) and raw.length not in (UNDEFINED_LENGTH, len(raw.value or b"")):
            return False
        is_sequence = pydicom.datadict.dictionary_has_tag(tag) and pydicom.datadict.dictionary_VR(tag) == "SQ"
        if is_sequence and not all(map(is_whole, dataset[tag].value)):
            return False
    return True


def read_whole(file: Path | BinaryIO, name: str) -> Dataset:
    damaged = Refusal(f"The {name} is cut short or damaged. Copy or export it again.")
    try:
        with quiet_pydicom():
            dataset = pydicom.dcmread(file, force=True)
            if is_whole(dataset):
                return dataset
    except Exception as error:  # as above
        raise damaged from error
    raise damaged


def read_object(path: Path, modality: str) -> Dataset:
    """The file, or the only one of that modality in a folder. Copies of one file count once."""
    name = NAMES[modality]
    if not path.exists():
        raise Refusal(f"The {name} does not exist. Check its path.")
    files = list({file.read_bytes(): file for file in files_under([path]) if modality_of(file) == modality}.values())
    if not files:
        place = "folder given for it holds none" if path.is_dir() else "file given for it is something else"
        raise Refusal(f"An {name} is needed, but the {place}. Give a DICOM file of the modality {modality}.")
    if len(files) > 1:
        raise Refusal(f"One {name} is needed, but the folder holds {len(files)}. Give the file itself.")
    return read_whole(files[0], name)
