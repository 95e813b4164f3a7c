"""From a stack of slices to a volume."""

import numpy as np
import torch
from highdicom.spatial import create_affine_matrix_from_attributes
from monai.data import MetaTensor
from scipy import ndimage

from synthct.dicom.frames import Frame, pixels_of
from synthct.dicom.stacks import SAME_POSITION_MM, Stack
from synthct.errors import Refusal
from synthct.volumes.grid import Grid, swap_lps_and_ras
from synthct.volumes.limits import check_voxel_count

# Rounded positions may miss their place by this share of the slice distance.
JITTER_SHARE = 0.1
GAP_RATIO = 1.5


def ordered_frames(stack: Stack) -> list[Frame]:
    """Sorted along the normal, with a slice that was sent twice taken once."""
    depths_mm = stack.depths_mm()
    order = np.argsort(depths_mm, kind="stable")
    frames = [stack.frames[order[0]]]
    for index, step_mm in zip(order[1:], np.diff(depths_mm[order]), strict=True):
        if step_mm >= SAME_POSITION_MM:
            frames.append(stack.frames[index])
        elif not np.array_equal(next(pixels_of(frames[-1:])), next(pixels_of([stack.frames[index]]))):
            raise Refusal(
                f"Series {stack.label} has different images at one position, and no tag tells them apart. "
                "Export one image a position."
            )
    return frames


def check_no_gap(stack: Stack, steps_mm: np.ndarray) -> None:
    """A gap is a step well over the usual one. A CT may change its step, if the new one holds for three slices."""
    usual_mm = np.sort(steps_mm)[(len(steps_mm) - 1) // 2]
    if stack.header.Modality == "CT" and len(steps_mm) > 2:
        usual_mm = ndimage.grey_opening(np.pad(steps_mm, 1), 3)[1:-1]
    for index in np.flatnonzero(steps_mm > GAP_RATIO * usual_mm):
        raise Refusal(
            f"Series {stack.label} has a missing slice: a gap of {steps_mm[index]:.3g} mm follows slice "
            f"{index + 1}, where slices are {np.median(steps_mm):.3g} mm apart. Export the whole series."
        )


def evenly_spaced(slices: np.ndarray, along_mm: np.ndarray) -> np.ndarray:
    """Linear interpolation at about the finest step, from the first slice to the last."""
    steps_mm = np.diff(along_mm)
    count = round(along_mm[-1] / max(steps_mm.min(), np.median(steps_mm) / 4)) + 1
    check_voxel_count((count, *slices.shape[1:]), "Evenly spaced, the series")
    places = np.interp(np.linspace(0, along_mm[-1], count), along_mm, np.arange(len(slices)))
    lower = np.minimum(places.astype(int), len(slices) - 2)
    shares = (places - lower).astype(np.float32)
    return np.stack([slices[i] + (slices[i + 1] - slices[i]) * s for i, s in zip(lower, shares, strict=True)])


def read_stack(stack: Stack) -> MetaTensor:
    """The volume (1, columns, rows, slices). A tilted gantry gives a sheared affine."""
    if stack.problem:
        raise stack.problem
    rows, columns, *pixel_spacing = stack.frames[0].plane[:4]
    check_voxel_count((int(columns), int(rows), len(stack.frames)), f"Series {stack.label}")
    if len({frame.get("FrameOfReferenceUID") for frame in stack.frames}) > 1:
        raise Refusal(f"The slices of series {stack.label} lie in different frames of reference. Export it again.")
    frames = ordered_frames(stack)
    row_cosines, column_cosines = orientation = frames[0].plane[4:].reshape(2, 3)
    if min(pixel_spacing) <= 0 or not np.allclose(orientation @ orientation.T, np.eye(2), atol=0.01):
        raise Refusal(f"Series {stack.label} has an invalid pixel spacing or orientation. Export it again.")
    lps = create_affine_matrix_from_attributes(
        image_position=frames[0].position_lps_mm.tolist(),
        image_orientation=[*row_cosines, *column_cosines],
        pixel_spacing=pixel_spacing,
        spacing_between_slices=abs(float(frames[0].get("SliceThickness") or 1)),
    )

    offsets_mm = np.array([frame.position_lps_mm for frame in frames]) - lps[:3, 3]
    along_mm = np.linalg.norm(offsets_mm, axis=1)
    is_even = True
    if len(frames) > 1:
        check_no_gap(stack, np.diff(along_mm))
        tolerance_mm = JITTER_SHARE * np.diff(along_mm).mean()
        is_even = np.abs(along_mm - np.linspace(0, along_mm[-1], len(frames))).max() < tolerance_mm
        in_line = np.abs(offsets_mm - np.outer(along_mm / along_mm[-1], offsets_mm[-1])).max() < tolerance_mm
        if not in_line or not (is_even or stack.header.Modality == "CT"):
            raise Refusal(f"The slices of series {stack.label} are not evenly spaced along one line. Export one slab.")

    slices = np.empty((len(frames), int(rows), int(columns)), np.float32)
    for index, pixels in enumerate(pixels_of(frames)):
        slices[index] = -pixels if frames[index].get("PhotometricInterpretation") == "MONOCHROME1" else pixels
    if not is_even:
        slices = evenly_spaced(slices, along_mm)
    if len(slices) > 1:
        lps[:3, 2] = offsets_mm[-1] / (len(slices) - 1)
    return Grid(slices.T.shape, swap_lps_and_ras(lps)).holding(torch.from_numpy(slices.T))
