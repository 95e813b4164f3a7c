"""Finding the set-up in which two radiographs show one chest at one height and scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.xray.geometry import LEFT_LATERAL_DEGREES, PA_DEGREES, Projection, View
from synthct.xray.radiographs.frame import unframed
from synthct.xray.radiographs.locator import (
    FACES_LEFT,
    FACES_RIGHT,
    RECOGNISED_ABOVE,
    SURE_ABOVE,
    Detection,
    detect,
    settled,
)
from synthct.xray.radiographs.radiograph import STANDARD_SOURCE_MM, Radiograph
from synthct.xray.radiographs.sides import DOUBTS_CUSTOM_ABOVE, check_heart_side

# The SD, from left to right, of where an adult's lungs lie.
USUAL_SPREAD_MM = 74.0
SIZE_RANGE, MAX_HEIGHT_RATIO = (0.65, 1.4), 1.35
MIN_SHOWN_SPREADS = 1.1
NAMES = ("frontal", "lateral")
Locator = Callable[[Tensor], Tensor]


@dataclass
class Review:
    """What looking at a pair found: `notes` say what was assumed or put right, `problems` fail the check."""

    certainties: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    scale_is_assumed: bool = False

    def examine(self, view: int, grey: Tensor, seen: Detection, locator: Locator) -> None:
        name, certainty = NAMES[view], (seen.frontal, seen.lateral)[view]
        self.certainties.append(certainty)
        if grey.min() == grey.max():
            raise Refusal(f"The {name} view is blank: all its pixels have one value. Check the export.")
        if certainty > RECOGNISED_ABOVE:
            if (np.abs(seen.centre) + MIN_SHOWN_SPREADS * seen.spread > np.array(grey.shape) / 2).any():
                self.problems.append(f"the {name} view cuts off much of the lungs")
        elif seen.certainty > RECOGNISED_ABOVE:
            self.problems.append(f"the {name} view looks like a {NAMES[1 - view]} one")
        elif any(detect(grey.rot90(turns), locator).certainty > RECOGNISED_ABOVE for turns in (1, 2, 3)):
            self.problems.append(f"the {name} view is on its side or upside down")
        else:
            self.problems.append(f"the {name} view does not look like a chest radiograph")

    def with_bone_bright(self, grey: Tensor, locator: Locator) -> tuple[Tensor, Detection]:
        seen = detect(grey, locator)
        if seen.certainty < 1 - SURE_ABOVE and (inverse := detect(-grey, locator)).certainty > SURE_ABOVE:
            self.notes.append("A view showed bone dark, and was inverted.")
            return -grey, inverse
        return grey, seen


def faces_left(seen: Detection) -> bool:
    return bool(seen.chances[FACES_LEFT] > seen.chances[FACES_RIGHT])


def frontal_first(radiographs: Sequence[Radiograph], detections: Sequence[Detection]) -> list[int]:
    """By what is stated, else by the pixels."""
    stated = [
        radiograph.view and ("lateral" if "lateral" in radiograph.view else "frontal") for radiograph in radiographs
    ]
    if stated[0] and stated[0] == stated[1]:
        raise Refusal(
            f"One frontal and one lateral radiograph are needed, but the input has 2 {stated[0]}. See --views."
        )
    if any(stated):
        return [0, 1] if stated[0] == "frontal" or stated[1] == "lateral" else [1, 0]
    leaning = [seen.frontal - seen.lateral for seen in detections]
    return [0, 1] if leaning[0] > leaning[1] else [1, 0]


def pixel_sizes_mm(radiographs: Sequence[Radiograph], detections: Sequence[Detection], review: Review) -> list[float]:
    """From the tags; else so that the lungs are as tall in both views, and of the usual width."""
    frontal_mm, lateral_mm = (radiograph.pixel_mm for radiograph in radiographs)
    ratio = float(detections[0].spread[1] / detections[1].spread[1])
    if not frontal_mm and not lateral_mm:
        review.scale_is_assumed = True
        review.notes.append("The scale is assumed: no pixel size is stated, so the lungs were given the usual width.")
    usual_mm = USUAL_SPREAD_MM / float(detections[0].spread[0])
    frontal_mm = frontal_mm or (lateral_mm / ratio if lateral_mm else usual_mm)
    lateral_mm = lateral_mm or frontal_mm * ratio
    if not review.problems and not SIZE_RANGE[0] < frontal_mm / usual_mm < SIZE_RANGE[1]:
        review.problems.append(f"by the stated pixel size, the lungs are {frontal_mm / usual_mm:.2f} times an adult's")
    if not review.problems and not 1 / MAX_HEIGHT_RATIO < frontal_mm * ratio / lateral_mm < MAX_HEIGHT_RATIO:
        review.problems.append("by the stated pixel sizes, the lungs' height differs between the views")
    return [frontal_mm, lateral_mm]


def placed(radiograph: Radiograph, seen: Detection, degrees: float, pixel_mm: float, mirror: bool) -> Projection:
    """With the lungs' centre on the isocentre. `mirror` turns the radiograph to how the source sees it."""
    source_mm = radiograph.source_mm or STANDARD_SOURCE_MM
    view = View.of_gantry(
        degrees,
        source_to_isocentre_mm=source_mm,
        source_to_detector_mm=source_mm,
        shape=(radiograph.grey.shape[0], radiograph.grey.shape[1]),
        pixel_mm=(pixel_mm, pixel_mm),
        offset_mm=tuple(seen.centre * (1 if mirror else -1, 1) * pixel_mm),
    )
    return Projection(radiograph.grey.flip(0) if mirror else radiograph.grey, view, np.zeros(3), is_calibrated=False)


def place(radiographs: Sequence[Radiograph], locator: Locator) -> tuple[list[Projection], Review]:
    """The frontal view, then the lateral."""
    if len(radiographs) != 2:
        raise Refusal(
            f"One frontal and one lateral radiograph are needed, but the input has {len(radiographs)} in all."
        )
    review = Review()
    greys, found = zip(*(review.with_bone_bright(unframed(view.grey)[0], locator) for view in radiographs), strict=True)
    order = frontal_first(radiographs, found)
    (frontal, lateral), detections = (replace(radiographs[i], grey=greys[i]) for i in order), [found[i] for i in order]
    if frontal.sides == "mirrored":
        frontal = replace(frontal, grey=frontal.grey.flip(0))
        detections[0] = detect(frontal.grey, locator)
    for view, radiograph in enumerate((frontal, lateral)):
        review.examine(view, radiograph.grey, detections[view], locator)
    check_heart_side(detections[0], frontal.sides, DOUBTS_CUSTOM_ABOVE)
    detections = [settled(view.grey, seen, locator) for view, seen in zip((frontal, lateral), detections, strict=True)]
    frontal_mm, lateral_mm = pixel_sizes_mm((frontal, lateral), detections, review)
    if (
        any(radiograph.scale_is_assumed or not radiograph.source_mm for radiograph in radiographs)
        and not review.scale_is_assumed
    ):
        review.scale_is_assumed = True
        review.notes.append("The scale is assumed: not all distances are stated, so standard ones were used.")
    if frontal.view not in ("PA", "AP"):
        review.notes.append("The frontal view is taken to be PA.")
    is_ap, is_right = frontal.view == "AP", lateral.view == "right lateral"
    return [
        placed(frontal, detections[0], PA_DEGREES + 180 * is_ap, frontal_mm, not is_ap),
        placed(
            lateral,
            detections[1],
            LEFT_LATERAL_DEGREES + 180 * is_right,
            lateral_mm,
            faces_left(detections[1]) != is_right,
        ),
    ], review
