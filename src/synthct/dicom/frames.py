"""Single 2D images, whether a file holds one or many."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, pixel_array

from synthct.dicom.files import damaged
from synthct.errors import Refusal
from synthct.volumes.limits import check_voxel_count

# Where an Enhanced image keeps what a classic one has at the top level.
MACROS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "FrameType": "MRImageFrameTypeSequence",
}


@dataclass(eq=False)
class Frame:
    image: Dataset
    index: int = 0
    # For a tile of a mosaic, its own size and position.
    own: Dataset | None = None

    def holder(self, keyword: str) -> Dataset:
        """The data set that holds this frame's value of an attribute."""
        if self.own is not None and keyword in self.own:
            return self.own
        if keyword in MACROS and "PerFrameFunctionalGroupsSequence" in self.image:
            shared = self.image.get("SharedFunctionalGroupsSequence") or []
            for groups in (self.image.PerFrameFunctionalGroupsSequence[self.index], *shared):
                if groups.get(MACROS[keyword]):
                    return groups[MACROS[keyword]][0]
        return self.image

    def get(self, *keywords: str) -> Any:
        """The first of these attributes that has a value."""
        values = (self.holder(keyword).get(keyword) for keyword in keywords)
        return next((value for value in values if value not in (None, "")), None)

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        try:
            numbers = np.array(self.get(keyword), dtype=float).reshape(count)
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if not np.isfinite(numbers).all():
            raise Refusal(f"An image has no valid {keyword}, so it cannot be placed. Export the series again.")
        return numbers

    @cached_property
    def position_lps_mm(self) -> np.ndarray:
        return self.numbers("ImagePositionPatient", 3)

    @cached_property
    def plane(self) -> np.ndarray:
        """Rows, columns, pixel spacing and orientation: equal for the slices of one volume."""
        parts = (("Rows", 1), ("Columns", 1), ("PixelSpacing", 2), ("ImageOrientationPatient", 6))
        return np.concatenate([self.numbers(*part) for part in parts])

    @cached_property
    def image_type(self) -> tuple[str, ...]:
        return tuple(np.atleast_1d(self.get("FrameType", "ImageType") or []).tolist())


def mosaic_frames(image: Dataset) -> list[Frame]:
    """Siemens tiles the slices of a fast scan into one image."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that nibabel's DICOM support is experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data

    mosaic = wrapper_from_data(image)
    if not mosaic.is_mosaic:
        raise Refusal("A mosaic image lacks the Siemens header that places its slices. Export it with private tags.")
    tiles = [Dataset() for _ in range(mosaic.n_mosaic)]
    for index, tile in enumerate(tiles):
        tile.Rows, tile.Columns = mosaic.image_shape[:2]
        tile.ImagePositionPatient = (mosaic.affine[:3] @ [0, 0, index, 1]).round(6).tolist()
    return [Frame(image, index, tile) for index, tile in enumerate(tiles)]


def frames_of(image: Dataset) -> list[Frame]:
    if "MOSAIC" in Frame(image).image_type:
        return mosaic_frames(image)
    return [Frame(image, index) for index in range(len(image.get("PerFrameFunctionalGroupsSequence") or [0]))]


def stored_pixels(image: Dataset) -> np.ndarray:
    """(frames, rows, columns), decoded."""
    if image.get("SamplesPerPixel") != 1 or not str(image.get("PhotometricInterpretation")).startswith("MONO"):
        raise Refusal("The images are in colour, as screenshots are. Export the original grey images.")
    shape = (image.get("NumberOfFrames") or 1, image.get("Rows") or 0, image.get("Columns") or 0)
    check_voxel_count(shape, "An image")
    try:
        return pixel_array(image).reshape(shape)
    except NotImplementedError as error:
        raise Refusal(f"The encoding {image.file_meta.TransferSyntaxUID.name} cannot be read.") from error
    except Exception as error:  # each decoder has errors of its own
        raise damaged(image.filename) from error


def pixels_of(frames: Iterable[Frame]) -> Iterator[np.ndarray]:
    """Each frame (rows, columns) with its own rescale applied. A multi-frame file is decoded once."""
    image = None
    for frame in frames:
        if frame.image is not image:
            image, stored = frame.image, stored_pixels(frame.image)
            if frame.own is not None:
                rows, columns = frame.own.Rows, frame.own.Columns
                stored = (
                    stored.reshape(frame.image.Rows // rows, rows, -1, columns)
                    .swapaxes(1, 2)
                    .reshape(-1, rows, columns)
                )
        rescale = frame.holder("RescaleSlope")
        if "ModalityLUTSequence" in rescale:
            yield apply_modality_lut(stored[frame.index], rescale).astype(np.float32)
        else:
            slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
            yield stored[frame.index] * np.float32(slope) + np.float32(intercept)
