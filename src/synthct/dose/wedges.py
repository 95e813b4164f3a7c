"""A wedge as a gradient of the fluence. That is enough to compare two CTs; beam hardening is left out."""

import math

import numpy as np
import torch
from pydicom import Dataset
from torch import Tensor

from synthct.dose.attributes import Lacking, numbers, stated
from synthct.dose.beams import FIELD_MM
from synthct.dose.rt_files import number_of

# How fast the dose falls along the beam at 100 mm, by energy in MV. A wedge's angle is the isodose's tilt there.
FALL_PER_MM = {4: 0.0060, 6: 0.0053, 10: 0.0046, 18: 0.0040, 25: 0.0038}
# Without a stated factor: how far from the axis a metal wedge's thin edge lies, and a dynamic one's jaw stops.
THIN_EDGE_MM, LAST_JAW_MM = 165.0, 50.0
MAX_DEGREES = 65


def wedge_states(points: list[Dataset]) -> list[dict[int | None, bool]]:
    """At each control point, which wedges are in the beam, as far as that is stated."""
    states: list[dict[int | None, bool]] = [{}]
    for point in points:
        changes = (item for item in point.get("WedgePositionSequence") or [] if item.get("WedgePosition"))
        states.append(states[-1] | {number_of(i, "ReferencedWedgeNumber"): i.WedgePosition == "IN" for i in changes})
    return states[1:]


def transmission(wedge: Dataset, megavolts: float) -> Tensor:
    """(Y, X) of the collimator."""
    degrees = stated(wedge, "WedgeAngle")
    (degrees,) = numbers(stated(wedge, "EffectiveWedgeAngle") if degrees is None else degrees, "wedge angle", 1)
    if not 0 <= degrees <= MAX_DEGREES:
        raise Lacking(f"a wedge of {degrees:g}°")
    turn = math.radians(numbers(stated(wedge, "WedgeOrientation"), "wedge orientation", 1)[0])
    fall_per_mm = float(np.interp(megavolts, list(FALL_PER_MM), list(FALL_PER_MM.values())))
    gradient_per_mm = math.tan(math.radians(degrees)) * fall_per_mm
    places_mm = torch.arange(FIELD_MM) - (FIELD_MM - 1) / 2
    # At 0° the thin edge points along the collimator's Y, and it turns anticlockwise as seen from the source.
    towards_edge_mm = places_mm[:, None] * math.cos(turn) - places_mm * math.sin(turn)
    edge_mm = LAST_JAW_MM if wedge.get("WedgeType") == "DYNAMIC" else THIN_EDGE_MM
    (factor,) = numbers(wedge.get("WedgeFactor") or math.exp(-gradient_per_mm * edge_mm), "wedge factor", 1)
    return factor * (gradient_per_mm * towards_edge_mm).exp()


def through_wedges(beam: Dataset, state: dict[int | None, bool], megavolts: float) -> Tensor | float:
    wedges, passed = beam.get("WedgeSequence") or [], torch.ones(())
    if len(wedges) < (number_of(beam, "NumberOfWedges") or 0):
        raise Lacking("a wedge that it does not describe")
    for wedge in wedges:
        number = number_of(wedge, "WedgeNumber")
        if wedge.get("WedgeType") == "MOTORIZED" and number not in state:
            raise Lacking("a motorised wedge without its position")
        if state.get(number, True):
            passed = passed * transmission(wedge, megavolts)
    return passed
