"""Reading whatever a run is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai.data import MetaTensor
from pydicom import Dataset

from synthct.dicom import rt_image
from synthct.dicom.files import check_one_patient, find_images
from synthct.dicom.selection import SeriesRules, choose_stack, is_of_series
from synthct.dicom.volume import read_stack
from synthct.errors import Refusal
from synthct.volumes.files import find_volume, is_volume_file, read_volume

MR, RADIOGRAPHS = "MR", "radiographs"


@dataclass
class Exam:
    """One patient's input.

    Args:
        modality: what a bundle's metadata must name as its input.
        image: an MR volume, or a list of radiographs.
        sources: the DICOM headers; none for other formats.
    """

    modality: str
    image: Any
    sources: list[Dataset] = field(default_factory=list)

    @property
    def is_phantom(self) -> bool:
        return any(source.get("QualityControlSubject") == "YES" for source in self.sources)


def volume_file(paths: list[Path], modality: str) -> Path | None:
    """The volume file that `paths` stand for, or None if they must be DICOM."""
    if not all(path.exists() for path in paths):
        raise Refusal("The input does not exist. Check its path.")
    paths = [find_volume(path, modality.lower()) or path for path in paths]
    if not any(path.is_file() and is_volume_file(path) for path in paths):
        return None
    if len(paths) > 1:
        raise Refusal(f"A volume file must be the only input, but {len(paths)} were given.")
    return paths[0]


def one_patients_images(paths: list[Path]) -> list[Dataset]:
    images = find_images(paths)
    check_one_patient(images)
    return images


def read_scan(paths: list[Path], modality: str, series: str | None = None) -> tuple[MetaTensor, list[Dataset]]:
    """An MR or a CT from DICOM or a volume file, with its DICOM headers."""
    if path := volume_file(paths, modality):
        return read_volume(path), []
    stack = choose_stack(one_patients_images(paths), modality, series)
    return read_stack(stack), stack.images


def read_exam(paths: list[Path], modalities: set[str], series: str | None, rules: SeriesRules) -> Exam:
    """`modalities` are those that a bundle is at hand for; they settle input that has both."""
    if path := volume_file(paths, MR):
        return Exam(MR, read_volume(path))
    images = one_patients_images(paths)
    meant = [image for image in images if is_of_series(image, series)]
    # By UID, so that a file sent twice counts once.
    radiographs = list({i.get("SOPInstanceUID"): i for i in meant if i.get("Modality") in rt_image.MODALITIES}.values())
    has_mr = MR in modalities and any(image.get("Modality") == MR for image in meant)
    if radiographs and not has_mr:
        return Exam(RADIOGRAPHS, rt_image.read_radiographs(radiographs), radiographs)
    if RADIOGRAPHS in modalities and any(map(rt_image.is_calibrated, radiographs)):
        raise Refusal("The input has both an MR and radiographs. Choose with --bundle or --series.")
    stack = choose_stack(images, MR, series, rules)
    return Exam(MR, read_stack(stack), stack.images)
