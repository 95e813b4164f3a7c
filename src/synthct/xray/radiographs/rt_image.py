"""Radiographs as RT Images, the one projection object that carries distances and an isocentre."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pydicom import Dataset, dcmwrite
from pydicom.uid import RTImageStorage, generate_uid
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import swap_lps_and_ras
from synthct.core.room import beam_axes
from synthct.io.dicom.derived import RESEARCH_ONLY, decimals, new_image, set_character_set
from synthct.io.dicom.frames import Frame
from synthct.xray.drr import SetUp
from synthct.xray.geometry import Projection, View
from synthct.xray.preprocess import MAX_OFF_AXIS_DEGREES
from synthct.xray.radiographs.rt_orientation import beams_eye, centre_mm, stated_turn

SET_UP = (
    "GantryAngle",
    "RadiationMachineSAD",
    "RTImageSID",
    "ImagePlanePixelSpacing",
    "RTImagePosition",
    "IsocenterPosition",
)
# Each of these turns the patient or the receptor out of the plane that the gantry angle gives.
OTHER_ANGLES = (
    "PatientSupportAngle",
    "TableTopEccentricAngle",
    "TableTopPitchAngle",
    "TableTopRollAngle",
    "GantryPitchAngle",
    "XRayImageReceptorAngle",
)
RESCALE_TYPE = "MM OF WATER"
MM_PER_LEVEL = 0.02
SERIES_NUMBER = 9101


class Exposure(NamedTuple):
    """A DRR (columns, rows) in mm of water, as seen from the source with the gantry's side up."""

    name: str
    gantry_degrees: float
    water_mm: Tensor


def letters(direction: np.ndarray) -> str:
    """A direction in RAS as PatientOrientation states it, with the main part first."""
    order = np.argsort(-np.abs(direction).round(6), kind="stable")
    return "".join(("LR", "PA", "FH")[axis][int(direction[axis] > 0)] for axis in order if abs(direction[axis]) > 0.01)


def write_radiographs(
    exposures: Iterable[Exposure],
    set_up: SetUp,
    isocentre_mm: np.ndarray,
    position: str,
    patient: Dataset,
    sources: list[Dataset],
    folder: Path,
) -> None:
    """One file for each, by its name, in one new series."""
    image = new_image(
        patient,
        sop_class=RTImageStorage,
        modality="RTIMAGE",
        number=SERIES_NUMBER,
        description="DRR",
        sources=sources,
    )
    image.ImageType, image.ConversionType, image.RTImagePlane = (
        ["DERIVED", "SECONDARY", "DRR"],
        "WSD",
        "NORMAL",
    )
    image.DerivationDescription = f"Rendered from a CT without its couch. {RESEARCH_ONLY}"
    image.OperatorsName = image.RadiationMachineName = image.PrimaryDosimeterUnit = None
    image.PatientPosition, image.PatientSupportAngle, image.XRayImageReceptorAngle = position, 0, 0
    image.RescaleIntercept, image.RescaleSlope, image.RescaleType = 0, MM_PER_LEVEL, RESCALE_TYPE
    image.PixelIntensityRelationship, image.PixelIntensityRelationshipSign = "LOG", -1
    for keyword in ("BodyPartExamined", "Laterality"):  # the RT Series module has neither
        image.pop(keyword, None)
    set_character_set(image)
    for number, (name, degrees, water_mm) in enumerate(exposures, 1):
        view, (up, _, right) = set_up.view(degrees), beam_axes(degrees, position)
        (image.GantryAngle,), image.PatientOrientation = decimals([degrees]), [letters(right), letters(-up)]
        image.SOPInstanceUID, image.InstanceNumber, image.RTImageLabel = (
            generate_uid(None),
            number,
            name.upper(),
        )
        image.Columns, image.Rows = water_mm.shape
        pixel_mm = view.detector.spacing_mm[:2]
        image.ImagePlanePixelSpacing = decimals(pixel_mm[::-1])
        image.RTImagePosition = decimals((np.array(water_mm.shape) - 1) / 2 * pixel_mm * (-1, 1))
        centres_mm = (np.zeros(3), view.detector.corners_mm().mean(0))
        image.RadiationMachineSAD, image.RTImageSID = decimals(np.linalg.norm(view.source_mm - centres_mm, axis=1))
        image.IsocenterPosition = decimals(swap_lps_and_ras(isocentre_mm))
        image.WindowCenter, image.WindowWidth = decimals([water_mm.max().item() / 2, max(water_mm.max().item(), 1)])
        levels = (water_mm / MM_PER_LEVEL).round().clamp(0, 65535).numpy().astype("<u2")
        image.add_new("PixelData", "OW", levels.T.tobytes())
        dcmwrite(folder / f"{name}.dcm", image, enforce_file_format=True)


def is_calibrated(image: Dataset) -> bool:
    return image.Modality == "RTIMAGE" and image.get("RescaleType") == RESCALE_TYPE


def states_set_up(image: Dataset) -> bool:
    """Whether its own geometry places it. A DRR must, so that a lost tag is refused and not guessed."""
    is_complete = all(image.get(keyword) not in (None, "") for keyword in SET_UP)
    return is_calibrated(image) or (
        image.Modality == "RTIMAGE" and is_complete and image.get("PatientPosition") == "HFS"
    )


def check_is_square_on(image: Dataset) -> None:
    """For any RT Image, with or without a whole geometry."""
    if (image.get("RTImagePlane") or "NORMAL") != "NORMAL":
        raise Refusal("An RT Image's RTImagePlane is not NORMAL. Give views whose receptor is square to the beam.")
    for keyword in filter(image.get, OTHER_ANGLES):
        (degrees,) = Frame(image).numbers(keyword, 1)
        if abs((degrees + 180) % 360 - 180) > MAX_OFF_AXIS_DEGREES:
            raise Refusal(f"An RT Image's {keyword} is {degrees:g}°. Give views taken with it at 0°.")


def read_projection(image: Dataset, pixels: np.ndarray) -> Projection:
    check_is_square_on(image)
    # The CT will lie in the patient's own frame, so not even a small turn about the beam or the vertical is let pass.
    expected = {"PatientPosition": "HFS", "PatientSupportAngle": 0, "XRayImageReceptorAngle": 0}
    for keyword, value in expected.items():
        if (image.get(keyword) or value) != value:
            raise Refusal(f"The radiograph's {keyword} is {image.get(keyword)}; only {value} is supported.")
    frame = Frame(image)
    (degrees,), (isocentre_distance_mm,), (detector_distance_mm,) = (
        frame.numbers(keyword, 1) for keyword in ("GantryAngle", "RadiationMachineSAD", "RTImageSID")
    )
    pixel_mm = frame.numbers("ImagePlanePixelSpacing", 2)[::-1]
    if min(isocentre_distance_mm, detector_distance_mm, *pixel_mm) <= 0:
        raise Refusal("A radiograph's distances or pixel spacing are not above zero. Export it again.")
    turn = stated_turn(image, round(degrees / 90) % 4)
    offset_mm = centre_mm(image, turn, (np.array(pixels.T.shape) - 1) / 2 * pixel_mm)
    pixels, pixel_mm = beams_eye(pixels, turn), np.abs(turn) @ pixel_mm
    if image.get("XRayImageReceptorTranslation"):
        offset_mm += frame.numbers("XRayImageReceptorTranslation", 3)[:2]
    view = View.of_gantry(
        degrees,
        source_to_isocentre_mm=isocentre_distance_mm,
        source_to_detector_mm=detector_distance_mm,
        shape=pixels.T.shape,
        pixel_mm=tuple(pixel_mm),
        offset_mm=tuple(offset_mm),
    )
    isocentre_mm = swap_lps_and_ras(frame.numbers("IsocenterPosition", 3))
    return Projection(torch.from_numpy(pixels).T, view, isocentre_mm, is_calibrated(image), "unstated")
