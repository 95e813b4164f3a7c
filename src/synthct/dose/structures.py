"""Structures as masks on the dose grid: from an RT Structure Set, a mask file, or a sphere."""

from collections import defaultdict

import numpy as np
import torch
from monai.data import MetaTensor
from pydicom import Dataset
from scipy import ndimage
from skimage.draw import polygon
from torch import Tensor

from synthct.errors import Refusal
from synthct.volumes.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.volumes.resample import resample

SPHERE_RADIUS_MM = 20.0
FLAT_MM = 0.1
# Planes further apart than this belong to separate parts.
MAX_SLICE_MM = 10.1
TARGET_KINDS = ("PTV", "CTV", "GTV")


def filled_contours(contours_mm: list[np.ndarray], grid: Grid, slice_mm: float) -> Tensor:
    """Each slice takes the nearest drawn plane within half a step. A contour inside another is a hole.

    `slice_mm` is the step of a plane that has no neighbour.
    """
    planes: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(grid.shape[:2], bool))
    for points_mm in contours_mm:
        if np.ptp(points_mm[:, 2]) > FLAT_MM:
            raise Refusal("A structure's contours are not axial. Export them on the axial CT.")
        indices = (points_mm - grid.affine[:3, 3]) / grid.spacing_mm
        planes[round(points_mm[0, 2], 1)][polygon(indices[:, 0], indices[:, 1], grid.shape[:2])] ^= True
    heights_mm, mask = np.array(sorted(planes)), np.zeros(grid.shape, bool)
    steps_mm = np.pad(np.diff(heights_mm) * (np.diff(heights_mm) <= MAX_SLICE_MM), 1)
    steps_mm = np.maximum(steps_mm[:-1], steps_mm[1:])
    for index in range(grid.shape[2]):
        apart_mm = np.abs(heights_mm - grid.affine[2, 3] - index * grid.spacing_mm[2])
        if apart_mm.min() <= (steps_mm[apart_mm.argmin()] or slice_mm) / 2 + FLAT_MM:
            mask[:, :, index] = planes[heights_mm[apart_mm.argmin()]]
    return torch.from_numpy(mask)


def points_of(contour: Dataset) -> np.ndarray:
    """Over 64 kB, explicit VR cannot hold decimal strings, and pydicom leaves them as bytes."""
    values = contour.ContourData
    return np.array(values.decode().strip("\0").split("\\") if isinstance(values, bytes) else values, float).reshape(
        -1, 3
    )


def read_structures(structure_set: Dataset, grid: Grid) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Each structure that encloses a volume, and what kind each is. `grid` runs along the RAS axes."""
    try:
        names = {
            roi.ROINumber: str(roi.get("ROIName") or roi.ROINumber) for roi in structure_set.StructureSetROISequence
        }
        names = {n: name if list(names.values()).count(name) == 1 else f"{name} ({n})" for n, name in names.items()}
        drawn = {
            names[roi.ReferencedROINumber]: [
                swap_lps_and_ras(points_of(contour).T).T
                for contour in roi.get("ContourSequence") or []
                if contour.ContourGeometricType.startswith("CLOSED")
            ]
            for roi in structure_set.ROIContourSequence
        }
        observed = structure_set.get("RTROIObservationsSequence") or []
        kinds = {names[seen.ReferencedROINumber]: str(seen.get("RTROIInterpretedType")) for seen in observed}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refusal("The structure set is incomplete or damaged. Export it again.") from error
    steps_mm = [np.diff(np.unique([c[0, 2].round(1) for c in contours])) for contours in drawn.values() if contours]
    everywhere_mm = np.concatenate([[], *steps_mm])
    slice_mm = min(float(np.median(everywhere_mm)), MAX_SLICE_MM) if len(everywhere_mm) else grid.spacing_mm[2]
    masks = {name: filled_contours(contours, grid, slice_mm) for name, contours in drawn.items() if contours}
    return {name: mask for name, mask in masks.items() if mask.any()}, kinds


def choose_target(names: list[str], kinds: dict[str, str], wanted: str | None) -> str:
    """The one named; else the only PTV, CTV or GTV, in that order; else the only structure."""
    if wanted:
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if name.casefold().split() == wanted.casefold().split()]
    else:
        groups = ([n for n in names if kinds.get(n) == kind or n.upper().startswith(kind)] for kind in TARGET_KINDS)
        found = next(filter(None, groups), names)
    if len(found) != 1:
        listed = ", ".join(map(repr, names)) or "none that lies in the CT"
        raise Refusal(f"Name the target with --target. The structures are: {listed}.")
    return found[0]


def mask_on(grid: Grid, mask: MetaTensor) -> Tensor:
    return voxels_of(resample(Grid.of(mask).holding((voxels_of(mask) > 0).float()), grid, 0)) >= 0.5


def central_point_mm(body: Tensor, grid: Grid) -> np.ndarray:
    """The body's centroid, or the nearest point with room for the sphere: between two legs there is only air."""
    depth_mm = ndimage.distance_transform_edt(np.pad(body[::2, ::2, ::2].numpy(), 1), 2 * grid.spacing_mm)[
        1:-1, 1:-1, 1:-1
    ]
    roomy = np.argwhere(depth_mm >= min(1.5 * SPHERE_RADIUS_MM, 0.9 * depth_mm.max()))
    nearest = roomy[np.linalg.norm(roomy - np.argwhere(depth_mm > 0).mean(0), axis=1).argmin()]
    return grid.affine[:3] @ [*2 * nearest, 1]


def sphere(grid: Grid, centre_mm: np.ndarray) -> Tensor:
    return (grid.points_mm() - torch.from_numpy(centre_mm).float()).norm(dim=-1) <= SPHERE_RADIUS_MM
