"""An RT Structure Set, read one structure at a time: one that cannot be used is skipped, with the reason."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydicom import Dataset

from synthct.core.grid import Grid, swap_lps_and_ras
from synthct.dose.contours import SAME_PLANE_MM, Contour, Unusable, fill_contours
from synthct.dose.rt_files import number_of
from synthct.dose.structures import Structures

XOR = "CLOSEDPLANAR_XOR"
CLOSED, NOT_CLOSED = ("CLOSED_PLANAR", XOR), ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
# No scanner's coordinates come near this.
MAX_COORDINATE_MM = 1e6


class Undrawn(Unusable):
    """The structure was never given a volume."""


def slice_heights_mm(ct: Grid, images: Sequence[Dataset] = ()) -> np.ndarray:
    """Where the CT's slices lie, rising. Its `images` know best, as uneven slices are resampled on reading."""
    axis = int((np.abs(ct.affine[2, :3]) / ct.spacing_mm).argmax())
    stated_mm = np.sort([float(image.ImagePositionPatient[2]) for image in images if image.get("ImagePositionPatient")])
    stated_mm = stated_mm[np.diff(stated_mm, prepend=-np.inf) > SAME_PLANE_MM]
    if axis == 2 and len(stated_mm) > 1:
        return stated_mm
    return np.sort(ct.affine[2, 3] + ct.affine[2, axis] * np.arange(max(ct.shape[axis], 2)))


def points_of(contour: Dataset) -> np.ndarray:
    """(N, 3) in RAS."""
    try:
        # Unparsed if it can be, because pydicom takes seconds over a chest's decimal strings.
        values: Any = getattr(contour.get_item("ContourData"), "value", None) or []
        if isinstance(values, bytes):
            values = values.decode().strip("\0 ").split("\\") if values.strip(b"\0 ") else []
        points_mm = np.array(values, float).reshape(-1, 3)
    except (TypeError, ValueError) as error:
        raise Unusable("it has a contour whose points are not three numbers each") from error
    if not (np.abs(points_mm) < MAX_COORDINATE_MM).all():
        raise Unusable("it has a contour whose points are not finite")
    return swap_lps_and_ras(points_mm.T).T


def closed_contours(items: list[Dataset]) -> list[Contour]:
    """Points, lines and empty items enclose nothing, and take nothing from the rest."""
    contours = []
    for item in items:
        kind = item.get("ContourGeometricType")
        if kind not in NOT_CLOSED and len(points_mm := points_of(item)) >= 3:
            if kind not in CLOSED:
                raise Unusable("it has a contour that does not state whether it is closed")
            contours.append(Contour(points_mm, kind == XOR))
    if not contours:
        has_marks = any(item.get("ContourGeometricType") in NOT_CLOSED for item in items)
        raise Undrawn("it has only points or lines" if has_marks else "it is empty")
    return contours


def distinct_names(rois: list[Dataset]) -> list[str]:
    """Namesakes get their number."""
    numbers = [number_of(roi, "ROINumber") for roi in rois]
    numbers = numbers if len(set(numbers)) == len(numbers) else list(range(1, len(rois) + 1))
    names = [str(roi.get("ROIName") or number) for roi, number in zip(rois, numbers, strict=True)]
    return [name if names.count(name) == 1 else f"{name} ({n})" for name, n in zip(names, numbers, strict=True)]


def frames_of_reference(structure_set: Dataset) -> set[str]:
    rois = structure_set.get("StructureSetROISequence") or []
    return {uid for roi in rois if (uid := roi.get("ReferencedFrameOfReferenceUID"))}


def read_structures(
    structure_set: Dataset, grid: Grid, slices_mm: np.ndarray, frame: str | None = None, turn: np.ndarray | None = None
) -> Structures:
    """The structures on `grid`, which runs along the RAS axes.

    Args:
        slices_mm: the CT's `slice_heights_mm`.
        frame: the UID of the CT's frame of reference, if it is known.
        turn: a rotation of the contours that makes them axial.
    """
    rois = list(structure_set.get("StructureSetROISequence") or [])
    uses = Counter(number_of(roi, "ROINumber") for roi in rois)
    items: dict[int | None, list[Dataset]] = defaultdict(list)
    for drawing in structure_set.get("ROIContourSequence") or []:
        items[number_of(drawing, "ReferencedROINumber")] += drawing.get("ContourSequence") or []
    kinds = {
        number_of(observation, "ReferencedROINumber"): str(kind)
        for observation in structure_set.get("RTROIObservationsSequence") or []
        if (kind := observation.get("RTROIInterpretedType"))
    }
    found = Structures()
    for roi, name in zip(rois, distinct_names(rois), strict=True):
        number = number_of(roi, "ROINumber")
        found.kinds[name] = kinds.get(number, "")
        try:
            if number is None or uses[number] > 1:
                raise Unusable("it has no number of its own, so its contours cannot be told from another's")
            contours = closed_contours(items[number])
            if frame and (roi.get("ReferencedFrameOfReferenceUID") or frame) != frame:
                raise Unusable("it is drawn in another frame of reference")
            if turn is not None:
                contours = [contour._replace(points_mm=contour.points_mm @ turn.T) for contour in contours]
            mask, is_sparse = fill_contours(contours, grid, slices_mm)
        except Unusable as reason:
            found.skipped[name] = str(reason)
            found.undrawn.extend([name] if isinstance(reason, Undrawn) else [])
        else:
            found.masks[name] = torch.from_numpy(mask)
            found.sparse.extend([name] if is_sparse else [])
    for number in [number for number in items if items[number] and number not in uses]:
        name = "Contours without a number" if number is None else f"Contours of number {number}"
        found.skipped[name] = "it is not among the structure set's structures"
        found.undrawn.append(name)
    return found
