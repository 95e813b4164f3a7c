"""Reading DX, CR and RT Image files."""

import copy
import struct

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_voi, pixel_array

from synthct.dicom import rt_image
from synthct.dicom.files import damaged
from synthct.dicom.frames import Frame, pixels_of
from synthct.errors import Refusal
from synthct.films.film import Film, check_size, square_pixels, view_named
from synthct.projection.geometry import Radiograph
from synthct.projection.preprocess import MAX_OFF_AXIS_DEGREES

MODALITIES = ("RTIMAGE", "DX", "CR")
STANDARD_DETECTOR_MM = 1800.0
# From the middle of a chest to the detector. Less than the second is the distance to the stand, not the patient.
USUAL_GAP_MM, MIN_GAP_MM = 150.0, 100.0
MIN_DETECTOR_MM = 600.0
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def shown_pixels(image: Dataset) -> np.ndarray:
    """(rows, columns) through the lookup tables, bone bright. A linear window could only lose detail."""
    check_size(image.get("Columns") or 0, image.get("Rows") or 0)
    if (image.get("NumberOfFrames") or 1) > 1:
        raise Refusal("A radiograph has several frames. Export one.")
    try:
        if image.get("SamplesPerPixel") == 3:
            return pixel_array(image) @ LUMINANCE
        (pixels,) = pixels_of([Frame(image)])
        if image.get("VOILUTSequence"):
            table = copy.deepcopy(image.VOILUTSequence[0])
            table.LUTDescriptor = [*table.LUTDescriptor[:2], 16]  # with 8, pydicom's indices wrap at 256
            holder = Dataset()
            holder.VOILUTSequence, holder.file_meta = [table], image.file_meta
            pixels = apply_voi(pixels.round().astype(np.int32), holder).astype(np.float32)
    except (ValueError, AttributeError, RuntimeError, struct.error) as error:
        raise damaged(image.filename) from error
    is_inverse = image.PhotometricInterpretation == "MONOCHROME1" or image.get("PresentationLUTShape") == "INVERSE"
    return pixels.max() - pixels if is_inverse else pixels


def positive(image: Dataset, count: int, *keywords: str) -> np.ndarray | None:
    """The first of these attributes that is there and above zero. Exports write 0 for what they do not know."""
    for keyword in keywords:
        try:
            if ((numbers := Frame(image).numbers(keyword, count)) > 0).all():
                return numbers
        except Refusal:
            continue
    return None


def gantry_view(image: Dataset) -> str | None:
    """What an RT Image shows, by its gantry angle."""
    if image.Modality != "RTIMAGE" or image.get("GantryAngle") is None:
        return None
    position = image.get("PatientPosition") or "HFS"
    quarters = (Frame(image).numbers("GantryAngle", 1)[0] + 180 * (position == "HFP")) / 90
    if position not in ("HFS", "HFP") or abs(quarters - round(quarters)) * 90 > MAX_OFF_AXIS_DEGREES:
        raise Refusal("An RT Image is oblique, or not of a patient head first. Give a frontal and a lateral view.")
    return ("AP", "right lateral", "PA", "lateral")[round(quarters) % 4]


def stated_view(image: Dataset) -> str | None:
    codes = [str(item.get("CodeMeaning")) for item in image.get("ViewCodeSequence") or []]
    texts = [str(image.get("ViewPosition") or ""), *codes, str(image.get("RTImageLabel") or "")]
    if texts[0] in ("RLD", "LLD", "RLO", "LLO"):
        raise Refusal(f"A radiograph's ViewPosition is {texts[0]}. One frontal and one lateral view are needed.")
    return gantry_view(image) or next(filter(None, map(view_named, texts)), None)


def read_film(image: Dataset) -> Film:
    pixels = shown_pixels(image)
    spacing_mm = positive(image, 2, "ImagerPixelSpacing", "ImagePlanePixelSpacing", "PixelSpacing")
    spacing = spacing_mm if spacing_mm is not None else positive(image, 2, "PixelAspectRatio")
    grey, side = square_pixels(pixels, (1, 1) if spacing is None else tuple(spacing))
    right, down = (str(letters)[:1] for letters in [*np.atleast_1d(image.get("PatientOrientation") or []), "", ""][:2])
    if not right and gantry_view(image) == "PA":  # an RT Image is as seen from the source
        right = "R"
    if right in ("F", "H"):
        grey, right, down = grey.T, down, right
    grey = grey.flip([axis for axis, is_turned in enumerate((right == "R", down == "H")) if is_turned])

    detector, patient = (
        positive(image, 1, *keywords)
        for keywords in (("DistanceSourceToDetector", "RTImageSID"), ("DistanceSourceToPatient", "RadiationMachineSAD"))
    )
    is_known = detector is not None and detector[0] >= MIN_DETECTOR_MM
    detector_mm = float(detector[0]) if detector is not None and is_known else STANDARD_DETECTOR_MM
    source_mm = detector_mm - USUAL_GAP_MM
    if is_known and patient is not None and detector_mm / 2 <= patient[0] <= detector_mm - MIN_GAP_MM:
        source_mm = float(patient[0])
    is_at_patient = "ImagerPixelSpacing" not in image and image.get("PixelSpacingCalibrationType")
    pixel_mm = None if spacing_mm is None else side * (1 if is_at_patient else source_mm / detector_mm)
    return Film(grey, stated_view(image), pixel_mm, source_mm if is_known else None)


def read_radiographs(images: list[Dataset]) -> list[Radiograph] | list[Film]:
    """With their set-up if all of them state it, as `synthct drr` and treatment rooms do; else as films."""
    if len(images) > 2:  # a raw twin is often exported beside each processed image
        images = [image for image in images if image.get("PresentationIntentType") != "FOR PROCESSING"] or images
    if len(images) > 2:
        raise Refusal(
            f"One frontal and one lateral radiograph are needed, but the input has {len(images)}. Give those."
        )
    if not all(map(rt_image.states_set_up, images)):
        if len({image.get("StudyDate") for image in images} - {None, ""}) > 1:
            raise Refusal("The radiographs were taken on different days. Give two views of one exam.")
        return [read_film(image) for image in images]
    if len({image.get("FrameOfReferenceUID") for image in images}) > 1:
        raise Refusal("The radiographs lie in different frames of reference. Give two views of one set-up.")
    return [rt_image.read_radiograph(image, shown_pixels(image)) for image in images]
