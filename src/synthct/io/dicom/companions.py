"""What may go to PACS beside the CT series: its uncertainty, its lungs, and its report."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from monai.data import MetaTensor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import EncapsulatedPDFStorage

from synthct import __version__
from synthct.core.grid import voxels_of
from synthct.core.hounsfield import UNRELIABLE_HU
from synthct.io.dicom.derived import RESEARCH_ONLY, new_instance, new_uids, set_character_set

LUNGS = (Code("44029006", "SCT", "Left lung"), Code("3341006", "SCT", "Right lung"))


def uids_after(ct_image: Dataset, name: str, root: str | None) -> list[str]:
    """A series and an instance UID that are as repeatable as the CT's own."""
    uids = new_uids(root, f"{name} {ct_image.SeriesInstanceUID}")
    return [next(uids), next(uids)]


def ct_headers(ct_dir: Path) -> list[Dataset]:
    images = (pydicom.dcmread(path, stop_before_pixels=True) for path in ct_dir.iterdir())
    return sorted(images, key=lambda image: image.InstanceNumber)


def write_on_series(build: Callable[..., Dataset], ct_dir: Path, path: Path, offset: int, uid_root: str | None) -> None:
    """`build` makes one of highdicom's derived images. Its series number is `offset` above the CT's."""
    images = ct_headers(ct_dir)
    series_uid, instance_uid = uids_after(images[0], path.stem, uid_root)
    name = images[0].PatientName
    for image in images:  # highdicom would warn of an unusual name by quoting it
        image.PatientName = "A^B"
    derived = build(
        images,
        series_instance_uid=series_uid,
        series_number=min(images[0].SeriesNumber + offset, 2**31 - 1),
        sop_instance_uid=instance_uid,
        instance_number=1,
        manufacturer="synthct",
        manufacturer_model_name=images[0].ManufacturerModelName,
        software_versions=f"synthct {__version__}",
        device_serial_number="0",
        series_description=f"{path.stem.capitalize()} of {images[0].SeriesDescription}"[:64],
    )
    derived.PatientName = name
    # A segment's own code says which side it is on.
    for keyword in ("ImageComments", "BodyPartExamined", *["Laterality"] * (derived.Modality != "SEG")):
        if keyword in images[0]:
            derived.add(images[0][keyword])
    derived.save_as(path, enforce_file_format=True)


def write_parametric_map(uncertainty: MetaTensor, ct_dir: Path, path: Path, uid_root: str | None) -> None:
    """`uncertainty` lies on the grid of the CT series in `ct_dir`."""
    meaning = highdicom.pm.RealWorldValueMapping(
        "90% half-width",
        f"Half-width of the 90% interval; {UNRELIABLE_HU:.0f} is unreliable",
        codes.UCUM.HounsfieldUnit,
        (0, 65535),
        1,
        0,
    )
    build = partial(
        highdicom.pm.ParametricMap,
        pixel_array=voxels_of(uncertainty).round().numpy().T.astype(np.uint16, order="C"),
        contains_recognizable_visual_features=True,
        real_world_value_mappings=[meaning],
        voi_lut_transformations=[highdicom.VOILUTTransformation(250, 500)],
    )
    write_on_series(build, ct_dir, path, 1, uid_root)


def write_segmentation(lungs: MetaTensor, ct_dir: Path, path: Path, uid_root: str | None) -> None:
    """`lungs` lies on the grid of the CT series in `ct_dir`, with 1 for the left and 2 for the right."""
    algorithm = highdicom.AlgorithmIdentificationSequence("synthct", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            number, code.meaning, codes.SCT.AnatomicalStructure, code, "AUTOMATIC", algorithm
        )
        for number, code in enumerate(LUNGS, 1)
    ]
    build = partial(
        highdicom.seg.Segmentation,
        pixel_array=np.ascontiguousarray(voxels_of(lungs).numpy().T),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        content_label="LUNGS",
    )
    write_on_series(build, ct_dir, path, 4, uid_root)


def encapsulated_pdf(pdf: bytes, patient: Dataset, number: int, title: str, uids: Iterator[str]) -> Dataset:
    document = new_instance(patient, EncapsulatedPDFStorage, "DOC", max(1, number), f"{title} RESEARCH ONLY")
    document.SeriesInstanceUID, document.SOPInstanceUID = next(uids), next(uids)
    for keyword in ("FrameOfReferenceUID", "PositionReferenceIndicator", "PatientPosition"):
        delattr(document, keyword)
    document.ConversionType, document.BurnedInAnnotation = "WSD", "YES"
    document.DocumentTitle, document.ConceptNameCodeSequence = f"{title}. {RESEARCH_ONLY}", []
    document.ContentDate, document.ContentTime = document.SeriesDate, document.SeriesTime
    document.AcquisitionDateTime = None
    document.MIMETypeOfEncapsulatedDocument, document.EncapsulatedDocumentLength = "application/pdf", len(pdf)
    document.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    set_character_set(document)
    return document


def write_encapsulated_pdf(pdf: bytes, ct_dir: Path, path: Path, uid_root: str | None) -> None:
    ct_image = pydicom.dcmread(min(ct_dir.iterdir()), stop_before_pixels=True)
    number, uids = min(ct_image.SeriesNumber + 2, 2**31 - 1), iter(uids_after(ct_image, "report", uid_root))
    pydicom.dcmwrite(
        path, encapsulated_pdf(pdf, ct_image, number, "Synthetic CT report", uids), enforce_file_format=True
    )
