"""Masks on a CT series as an RT Structure Set, which is how a planning system takes them."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import ItemTag, Tag
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from synthct.core.grid import Grid, swap_lps_and_ras
from synthct.core.outlines import traced
from synthct.io.dicom.companions import ct_headers, uids_after
from synthct.io.dicom.derived import RESEARCH_ONLY, new_instance, reference_to, set_character_set

# What the standard's RT Referenced Study Sequence calls a study, and planning systems expect.
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


class Region(NamedTuple):
    """`mask` lies on the series' grid. `kind` is an RT ROI Interpreted Type."""

    name: str
    mask: np.ndarray
    kind: str
    colour: tuple[int, int, int]
    description: str


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    dataset.update(values)
    return dataset


def encoded(tag: Any, value: bytes, padding: bytes = b" ") -> bytes:
    """In implicit little endian. A head has thousands of contours, on which pydicom would spend seconds."""
    tag, value = Tag(tag), value + padding * (len(value) % 2)
    return struct.pack("<HHI", tag.group, tag.element, len(value)) + value


def contour_items(mask: np.ndarray, grid: Grid, images: Sequence[Dataset]) -> Iterator[bytes]:
    lps = swap_lps_and_ras(grid.affine)
    # Every point lies on a lattice of half pixels, so each coordinate is formatted once.
    x_texts, y_texts = (
        np.array([b"%.3f\\" % (lps[a, 3] + lps[a, a] * half / 2) for half in range(-1, 2 * grid.shape[a])], object)
        for a in (0, 1)
    )
    for plane, image in zip(np.moveaxis(mask, 2, 0), images, strict=True):
        uids = (
            encoded(f"Referenced{key}", image[key].value.encode(), b"\0") for key in ("SOPClassUID", "SOPInstanceUID")
        )
        start = encoded("ContourImageSequence", encoded(ItemTag, b"".join(uids)))
        start += encoded("ContourGeometricType", b"CLOSED_PLANAR")
        z_text = str(image.ImagePositionPatient[2]).encode()
        for ring in traced(plane):
            x, y = np.rint(2 * ring + 1).astype(int).T
            points = (z_text + b"\\").join(x_texts[x] + y_texts[y]) + z_text
            count = encoded("NumberOfContourPoints", b"%d" % len(ring))
            yield encoded(ItemTag, start + count + encoded("ContourData", points))


def drawing_of(number: int, region: Region, grid: Grid, images: Sequence[Dataset]) -> Dataset:
    drawing = item(ReferencedROINumber=number, ROIDisplayColor=list(region.colour))
    if contours := b"".join(contour_items(region.mask, grid, images)):
        tag = Tag("ContourSequence")
        drawing[tag] = RawDataElement(tag, "SQ", len(contours), contours, 0, True, True)
        # So that the bytes are written as they are.
        drawing.set_original_encoding(True, True, drawing._character_set)
    return drawing


def write_structure_set(regions: Sequence[Region], grid: Grid, ct_dir: Path, path: Path, uid_root: str | None) -> None:
    """`grid` is that of the axial series in `ct_dir`."""
    images = ct_headers(ct_dir)
    ct, frame = images[0], images[0].FrameOfReferenceUID
    number = min(ct.SeriesNumber + 3, 2**31 - 1)
    rt = new_instance(ct, RTStructureSetStorage, "RTSTRUCT", number, f"On {ct.SeriesDescription}"[-64:])
    rt.SeriesInstanceUID, rt.SOPInstanceUID = uids_after(ct, "structures", uid_root)
    for keyword in ("PatientPosition", "ContentDate", "ContentTime"):
        rt.pop(keyword, None)
    rt.OperatorsName, rt.ApprovalStatus = None, "UNAPPROVED"
    rt.StructureSetLabel, rt.StructureSetDescription = "Synthetic CT", RESEARCH_ONLY
    rt.StructureSetDate, rt.StructureSetTime = rt.SeriesDate, rt.SeriesTime
    series = item(SeriesInstanceUID=ct.SeriesInstanceUID, ContourImageSequence=list(map(reference_to, images)))
    study = item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=ct.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    rt.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])]
    numbered = list(enumerate(regions, 1))
    rt.StructureSetROISequence = [
        item(
            ROINumber=n,
            ReferencedFrameOfReferenceUID=frame,
            ROIName=region.name,
            ROIDescription=region.description,
            ROIGenerationAlgorithm="AUTOMATIC",
        )
        for n, region in numbered
    ]
    rt.RTROIObservationsSequence = [
        item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType=region.kind, ROIInterpreter=None)
        for n, region in numbered
    ]
    rt.ROIContourSequence = [drawing_of(n, region, grid, images) for n, region in numbered]
    set_character_set(rt)
    # Explicit VR cannot hold a contour of over 64 kB.
    rt.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    pydicom.dcmwrite(path, rt, enforce_file_format=True)
