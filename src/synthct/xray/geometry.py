"""Where a radiograph's rays run. The renderer and the network's sampling both take it from here."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import Grid
from synthct.xray.radiographs.radiograph import Sides

PA_DEGREES, LEFT_LATERAL_DEGREES = 180.0, 270.0


@dataclass(frozen=True, eq=False)
class View:
    """A point source and a flat detector, in RAS mm about the isocentre.

    The detector is a grid of (columns, rows, 1) pixels.
    """

    source_mm: np.ndarray
    detector: Grid

    @classmethod
    def of_gantry(
        cls,
        degrees: float,
        *,
        source_to_isocentre_mm: float,
        source_to_detector_mm: float,
        shape: tuple[int, int],
        pixel_mm: tuple[float, float],
        offset_mm: tuple[float, float] = (0.0, 0.0),
    ) -> "View":
        """IEC 61217 for a patient head first and supine: the source is in front at 0° and on the left at 90°.

        The image is as seen from the source, head up. `offset_mm` moves its centre to the right and up.
        """
        sin, cos = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
        to_source, right, up = np.array([[-sin, cos, 0], [-cos, -sin, 0], [0, 0, 1]])
        affine = np.eye(4)
        affine[:3, :3] = np.transpose([right * pixel_mm[0], -up * pixel_mm[1], to_source])
        centre_mm = to_source * (source_to_isocentre_mm - source_to_detector_mm) + np.dot(offset_mm, [right, up])
        affine[:3, 3] = centre_mm - affine[:3, :2] @ (np.array(shape) - 1) / 2
        return cls(to_source * source_to_isocentre_mm, Grid((*shape, 1), affine))

    @property
    def depth_axis(self) -> int:
        """The patient axis that the rays most nearly follow: 1 for a frontal view, 0 for a lateral."""
        return int(np.abs(self.source_mm).argmax())

    def matrix(self) -> Tensor:
        """(3, 4), from a point to homogeneous detector coordinates: see `project`."""
        whole = self.detector.resized((1, 1, 1)).affine[:3]
        inverse = np.linalg.inv(np.transpose([whole[:, 1] / 2, whole[:, 0] / 2, whole[:, 3] - self.source_mm]))
        matrix = np.column_stack([inverse, -inverse @ self.source_mm])
        return torch.tensor(matrix / matrix[2, 3], dtype=torch.float32)

    def through_isocentre(self, pixels: int, pixel_mm: float) -> "View":
        """The same source with a virtual detector at the isocentre, whose axes ascend as the patient's do."""
        affine = Grid.centred((pixels, pixels, 1), [pixel_mm] * 3).affine
        order = [0, 2, 1, 3] if self.depth_axis == 1 else [2, 0, 1, 3]
        return replace(self, detector=Grid((pixels, pixels, 1), affine[order]))


class Projection(NamedTuple):
    """`water_mm` (columns, rows) is the thickness of water that would absorb as much as each ray's path.

    Unless it `is_calibrated`, it only rises with that thickness. A view that was read from a file does not have
    known `sides`, so its pixels are checked against its geometry.
    """

    water_mm: Tensor
    view: View
    isocentre_mm: np.ndarray
    is_calibrated: bool = True
    sides: Sides = "known"

    def about(self, offset_mm: np.ndarray) -> "Projection":
        """The same rays, with the origin moved by `offset_mm`."""
        view = View(self.view.source_mm - offset_mm, self.view.detector.shifted(-offset_mm))
        return self._replace(view=view, isocentre_mm=self.isocentre_mm + offset_mm)


def project(points_mm: Tensor, matrix: Tensor, parallel: bool = False) -> Tensor:
    """Where (..., 3) points fall on the detector, as (..., 2) for `grid_sample` on (columns, rows).

    `parallel` gives every depth the isocentre's magnification.
    """
    with torch.autocast(points_mm.device.type, enabled=False):  # bfloat16 would miss by a pixel
        # Coordinates first, because an axis of three is too short to vectorise.
        homogeneous = torch.addmm(matrix[:, 3:], matrix[:, :3], points_mm.reshape(-1, 3).T)
    places = homogeneous[:2] if parallel else homogeneous[:2] / homogeneous[2]
    return places.T.view(*points_mm.shape[:-1], 2)


def sample_detector(images: Tensor, places: Tensor) -> Tensor:
    """(channels, columns, rows) at (N, H, W, 2) from `project`, as (N, channels, H, W); zero off the edge."""
    return F.grid_sample(images.expand(places.shape[0], *images.shape), places, align_corners=False)
