"""From two radiographs to what the network sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import bounding_box
from synthct.xray.geometry import Projection, View, project, sample_detector
from synthct.xray.radiographs.frame import unframed
from synthct.xray.radiographs.histogram import usual_thickness
from synthct.xray.radiographs.locator import Detection
from synthct.xray.radiographs.placing import Locator, Review, place
from synthct.xray.radiographs.radiograph import Radiograph, shrunk
from synthct.xray.radiographs.sides import DOUBTS_GEOMETRY_ABOVE, STATEMENT_NOTES, check_facing, check_heart_side

# The network sees thickness in this unit.
WATER_UNIT_MM = 100.0
MAX_ISOCENTRE_OFFSET_MM = 0.5
MAX_OFF_AXIS_DEGREES = 5.0
# The thickest ray through any chest lies between these.
THICKEST_RANGE_MM = (50.0, 900.0)
# The network expects the lungs this near the middle.
MAX_LUNG_OFFSET_MM = 30.0
VIEW_NAMES = {1: "frontal", 0: "lateral"}
# From a virtual detector to how a viewer shows each view.
DISPLAY_FLIPS = ((0, 1), (1,))


def network_input(water_mm: Tensor, seen: Tensor) -> Tensor:
    return torch.stack([water_mm * seen / WATER_UNIT_MM, seen.float()])


def frontal_and_lateral(radiographs: Sequence[Projection]) -> list[Projection]:
    """In that order, told apart by their geometry. A frontal view that is stated to be mirrored is turned back."""
    names = [VIEW_NAMES.get(radiograph.view.depth_axis, "axial") for radiograph in radiographs]
    if sorted(names) != ["frontal", "lateral"]:
        found = " and ".join(f"{names.count(name)} {name}" for name in sorted(set(names)))
        raise Refusal(f"One frontal and one lateral radiograph are needed, but the input has {found}.")
    pair = [radiographs[names.index(name)] for name in ("frontal", "lateral")]
    for name, radiograph in zip(sorted(names), pair, strict=True):
        source_mm = radiograph.view.source_mm
        degrees = np.degrees(np.arccos(np.abs(source_mm).max() / np.linalg.norm(source_mm)))
        if degrees > MAX_OFF_AXIS_DEGREES:
            raise Refusal(f"The {name} view is {degrees:.0f}° oblique; at most {MAX_OFF_AXIS_DEGREES:.0f}° is allowed.")
        if radiograph.water_mm.min() == radiograph.water_mm.max():
            raise Refusal(f"The {name} view shows no chest: it is blank. Check the export.")
    if (apart_mm := np.linalg.norm(pair[0].isocentre_mm - pair[1].isocentre_mm)) > MAX_ISOCENTRE_OFFSET_MM:
        raise Refusal(f"The two views' isocentres are {apart_mm:.1f} mm apart. Give two views of one set-up.")
    if pair[0].sides == "mirrored":
        pair[0] = pair[0]._replace(water_mm=pair[0].water_mm.flip(0))
    return pair


def can_be_thickness(radiograph: Projection) -> bool:
    return radiograph.is_calibrated and bool(THICKEST_RANGE_MM[0] < radiograph.water_mm.max() < THICKEST_RANGE_MM[1])


def within_field(radiograph: Projection) -> Projection:
    """Without a collimator's shadow. A DRR has none."""
    if can_be_thickness(radiograph):
        return radiograph
    grey, box = unframed(radiograph.water_mm)
    detector = radiograph.view.detector.cropped([*box, slice(0, 1)])
    return radiograph._replace(water_mm=grey, view=replace(radiograph.view, detector=detector))


def histogram_matched(image: Tensor) -> Tensor:
    """A prepared pair (4, columns, rows) whose grey levels are not thickness, with the usual thickness instead."""
    views = enumerate(image.cpu().unflatten(0, (2, 2)))
    return torch.cat([network_input(usual_thickness(grey, seen > 0, view), seen) for view, (grey, seen) in views]).to(
        image
    )


def only_drrs() -> Refusal:
    return Refusal(
        "The radiographs' pixels are not calibrated in mm of water, and this bundle has only learnt from DRRs. "
        "Use xray_to_ct_chest, or fine-tune that with a film_share above 0."
    )


@dataclass(frozen=True, eq=False)
class PlacedPair:
    """The frontal view and the lateral. They have a `review` if it was their lungs that placed them."""

    projections: list[Projection]
    review: Review | None
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the rays of a prepared pair run, and what placing it found.

    Args:
        is_calibrated: whether the pixels are thickness.
        in_own_frame: whether the isocentre is only where the lungs were found.
    """

    views: list[View]
    isocentre_mm: np.ndarray
    is_calibrated: bool
    in_own_frame: bool
    review: Review


@dataclass
class PlaceRadiographs(Transform):
    """From two radiographs in `image` to a `PlacedPair`: by their own geometry, or else by their lungs.

    Args:
        locator: finds the lungs and the view. Without one, only views with a whole geometry are taken.
    """

    locator: Locator | None = None

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        given = data["image"]
        notes = [note for view in given[:1] if (note := STATEMENT_NOTES.get(view.sides))]
        if not any(isinstance(view, Radiograph) for view in given):
            return {**data, "image": PlacedPair(list(map(within_field, frontal_and_lateral(given))), None, notes)}
        if self.locator is None:
            raise only_drrs()
        return {**data, "image": PlacedPair(*place(given, self.locator), notes)}


@dataclass
class RebinToIsocentre(Transform):
    """From a `PlacedPair` to (4, columns, rows) on virtual detectors at the isocentre, and its `placement`.

    The sources stay where they were, so each exam keeps its own geometry.

    Args:
        locator: reviews a pair that its own geometry placed, and moves the isocentre if the lungs are far from it.
    """

    pixels: int
    pixel_mm: float
    locator: Locator | None = None

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        placed: PlacedPair = data["image"]
        pair, review = placed.projections, placed.review or Review()
        views, values, seen = self._rebin(pair)
        is_calibrated = all(map(can_be_thickness, pair))
        if not placed.review and (self.locator or not is_calibrated):
            review, offset_mm, detections = self._look_at(values, seen)
            if np.abs(offset_mm).max() > MAX_LUNG_OFFSET_MM and not review.problems:
                pair = [radiograph.about(offset_mm) for radiograph in pair]
                views, values, seen = self._rebin(pair)
                review, _, detections = self._look_at(values, seen)
            check_heart_side(detections[0], pair[0].sides, DOUBTS_GEOMETRY_ABOVE)
            check_facing(detections[1], pair[1].sides)
        is_calibrated &= bool(values.min() >= 0)  # not if it had to be inverted
        review = replace(review, notes=[*review.notes, *placed.notes])
        placement = Placement(views, pair[0].isocentre_mm, is_calibrated, placed.review is not None, review)
        return {**data, "image": network_input(values, seen).transpose(0, 1).flatten(0, 1), "placement": placement}

    def _look_at(self, values: Tensor, seen: Tensor) -> tuple[Review, np.ndarray, list[Detection]]:
        """What the locator finds, the lungs' offset from the isocentre, and the detection of each view.

        A view with bone dark is inverted in place.
        """
        if (locator := self.locator) is None:
            raise only_drrs()
        review, centres_mm, detections = Review(), [], []
        for view, flips in enumerate(DISPLAY_FLIPS):
            if not (box := bounding_box(seen[view])):
                raise Refusal("A radiograph lies far from the isocentre. Check its RTImagePosition.")
            grey, found = review.with_bone_bright(values[view][box].flip(flips), locator)
            review.examine(view, grey, found, locator)
            detections.append(found)
            values[view][box] = grey.flip(flips)
            middle = np.array([(side.start + side.stop - self.pixels) / 2 for side in box])
            centres_mm.append((middle + found.centre * [-1 if axis in flips else 1 for axis in (0, 1)]) * self.pixel_mm)
        (x_mm, z_mm), (y_mm, other_z_mm) = centres_mm
        return review, np.array([x_mm, y_mm, (z_mm + other_z_mm) / 2]), detections

    def _rebin(self, pair: list[Projection]) -> tuple[list[View], Tensor, Tensor]:
        """The virtual detectors, and what each shows and where, (2, columns, rows)."""
        views = [radiograph.view.through_isocentre(self.pixels, self.pixel_mm) for radiograph in pair]
        sampled = []
        for radiograph, virtual in zip(pair, views, strict=True):
            places = project(virtual.detector.points_mm()[None, :, :, 0], radiograph.view.matrix())
            # Average pixels that are much finer than the virtual ones.
            step = (places[0, 1, 1] - places[0, 0, 0]).abs().flip(0) / 2
            sides = zip(radiograph.water_mm.shape, step.tolist(), strict=True)
            values = shrunk(radiograph.water_mm, [min(pixels, max(1, round(2 / share))) for pixels, share in sides])
            sampled.append(sample_detector(torch.stack([values, torch.ones_like(values)]), places)[0])
        values, coverage = torch.stack(sampled, dim=1)
        return views, values * (coverage > 0.999), coverage > 0.999


class MatchHistograms(Transform):
    """Gives a rebinned pair the usual thickness, unless its pixels are thickness already."""

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return data if data["placement"].is_calibrated else {**data, "image": histogram_matched(data["image"])}
