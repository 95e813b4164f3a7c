"""Training samples for PerX2CT: a new patient, X-rayed in a random set-up, and some of its slices."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.nn import functional as F

from synthct.core.grid import Grid, bounding_box
from synthct.core.randomness import chance, one_of, uniform
from synthct.xray.anatomy import VOXEL_MM
from synthct.xray.drr import SetUp
from synthct.xray.geometry import LEFT_LATERAL_DEGREES, PA_DEGREES, View
from synthct.xray.network import marked_as_real
from synthct.xray.preprocess import WATER_UNIT_MM, RebinToIsocentre, histogram_matched, network_input
from synthct.xray.render import render
from synthct.xray.training.look import like_a_radiograph, moved
from synthct.xray.training.new_patients import DEFORMED, RandomChest


class Exam(NamedTuple):
    density: Tensor
    image: Tensor
    views: list[View]


@dataclass
class RandomExam:
    """From a patient's `chest_training_array` to a new chest and its two prepared radiographs."""

    preprocessing: Compose
    chests: RandomChest = field(default_factory=RandomChest)
    source_to_isocentre_mm: tuple[float, float] = (550.0, 2000.0)

    def __call__(self, array: np.ndarray) -> Exam:
        density = self.chests(array)
        rebin = next(step for step in self.preprocessing.transforms if isinstance(step, RebinToIsocentre))
        images, views = [], []
        for degrees in (PA_DEGREES, LEFT_LATERAL_DEGREES):
            source_mm = 1 / uniform(*(1 / mm for mm in self.source_to_isocentre_mm))  # even in divergence
            gantry_degrees = degrees + 180 * chance(0.25) + uniform(-5, 5) * chance(0.2)
            view = SetUp(source_mm, source_mm + 250).view(gantry_degrees)
            view = view.through_isocentre(rebin.pixels, rebin.pixel_mm)
            off_centre_mm = view.detector.points_mm()[:, :, 0].abs().amax(-1)
            images.append(network_input(render(density, DEFORMED, view), off_centre_mm < uniform(160, 215)))
            views.append(view)
        return Exam(density.half(), torch.cat(images), views)


def as_real_radiographs(image: Tensor) -> Tensor:
    """A prepared pair of DRRs as a prepared pair of real radiographs."""
    views = []
    for view, (thickness, seen) in enumerate(image.unflatten(0, (2, 2))):
        box = [[side.start, side.stop] for side in bounding_box(seen > 0)]
        for ends, pixels in zip(box, seen.shape, strict=True):
            if chance(0.4):  # cropped close about the lungs
                ends[0] = max(ends[0], round(pixels * uniform(0.03, 0.2)))
                ends[1] = min(ends[1], round(pixels * uniform(0.82, 0.97)))
        shown = tuple(slice(*ends) for ends in box)
        water_mm = thickness[shown] * WATER_UNIT_MM
        grey, seen = torch.zeros_like(thickness), torch.zeros_like(seen, dtype=torch.bool)
        grey[shown], seen[shown] = like_a_radiograph(moved(water_mm) if view and chance(0.2) else water_mm), True
        views.append(network_input(grey, seen))
    return marked_as_real(histogram_matched(torch.cat(views)))


@dataclass
class RandomSlices:
    """From an exam to `count` slices of `size` pixels in any of three planes: their `points` and `label`.

    Args:
        zoom_share: how often a slice is a crop, down to a quarter of the width, on a finer grid.
        film_share: how often the radiographs are made to look real, and then histogram-matched as real ones are.
    """

    count: int
    size: list[int]
    zoom_share: float
    film_share: float = 0.0

    def __call__(self, exam: Exam) -> dict[str, Tensor]:
        points, labels = zip(*(self._slice(exam.density) for _ in range(self.count)), strict=True)
        return {
            "image": as_real_radiographs(exam.image) if chance(self.film_share) else exam.image,
            "matrices": torch.stack([view.matrix() for view in exam.views]),
            "points": torch.stack(points),
            "label": torch.stack(labels),
        }

    def _slice(self, density: Tensor) -> tuple[Tensor, Tensor]:
        normal = (2, 2, 1, 0)[one_of(4)]  # axial slices hold both views' constraints, and teach most
        in_plane = [axis for axis in range(3) if axis != normal]
        for _ in range(2):  # a second draw makes empty slices rare
            index = DEFORMED.shape[normal] // 2 + round(uniform(-1, 1) * (76, 70, 74)[normal])
            if density.select(normal, index).any():
                break
        scale = uniform(0.25, 1) if chance(self.zoom_share) else 1.0
        shape, centre_mm = np.ones(3, int), np.zeros(3)
        shape[in_plane] = self.size
        # A whole number of voxels, so that a slice that is not zoomed needs no interpolation.
        centre_mm[in_plane] = [VOXEL_MM * round(uniform(-1, 1) * (3 + 56 * (1 - scale))) for _ in in_plane]
        centre_mm[normal] = DEFORMED.affine[normal, 3] + index * VOXEL_MM
        points_mm = Grid.centred(shape.tolist(), [VOXEL_MM * scale] * 3, centre_mm).points_mm().select(normal, 0)
        unit = (points_mm / torch.tensor(DEFORMED.extent_mm / 2, dtype=torch.float32))[..., in_plane[::-1]]
        label = F.grid_sample(density.select(normal, index).float()[None, None], unit[None], align_corners=False)
        return points_mm, label[0, 0]
