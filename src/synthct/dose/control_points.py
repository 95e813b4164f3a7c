"""From the control points of one beam to static fields."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydicom import Dataset
from torch import Tensor

from synthct.core.grid import swap_lps_and_ras
from synthct.dose.attributes import Lacking, numbers, stated
from synthct.dose.beams import FIELD_MM, STANDARD_SOURCE_MM, Beam, opening
from synthct.dose.wedges import through_wedges, wedge_states

# An arc becomes static beams this far apart.
ARC_STEP_DEGREES = 6
# Moving leaves and jaws are sampled once for each pixel of the fluence that they travel.
TRAVEL_STEP_MM = 1.0
LEAF_TRANSMISSION = 0.015
DEVICES = {"X": "X", "ASYMX": "X", "Y": "Y", "ASYMY": "Y", "MLCX": "leaves"}
# What a beam must state: the keyword, its name in a message, and how many numbers it holds.
SETTINGS = (
    ("GantryAngle", "gantry angle", 1),
    ("BeamLimitingDeviceAngle", "collimator angle", 1),
    ("NominalBeamEnergy", "energy", 1),
    ("IsocenterPosition", "isocentre", 3),
)
OPEN_JAWS_MM = (-FIELD_MM / 2, FIELD_MM / 2)


@dataclass(frozen=True)
class MachineState:
    """`edges_mm` has the positions of the X jaws, the Y jaws and any leaves."""

    gantry_degrees: float
    collimator_degrees: float
    megavolts: float
    isocentre_lps_mm: tuple[float, ...]
    edges_mm: dict[str, tuple[float, ...]]
    wedges: dict[int | None, bool]


def leaf_boundaries_mm(beam: Dataset) -> Tensor | None:
    devices = beam.get("BeamLimitingDeviceSequence") or []
    banks = [device for device in devices if device.get("RTBeamLimitingDeviceType") == "MLCX"]
    if len(banks) > 1:
        raise Lacking("two layers of leaves")
    if not banks:
        return None
    values = stated(banks[0], "LeafPositionBoundaries")
    boundaries_mm = torch.tensor(numbers(values, "leaf boundaries", max(np.size(values), 2)))
    if not (boundaries_mm.diff() > 0).all():
        raise Lacking("leaf boundaries that do not rise")
    return boundaries_mm


def checked_edges_mm(positions: dict[str, Any], leaf_pairs: int) -> dict[str, tuple[float, ...]]:
    if not positions:
        raise Lacking("no jaw or leaf positions")
    if "leaves" in positions and not leaf_pairs:
        raise Lacking("no leaf boundaries")
    edges_mm = {jaws: numbers(positions.get(jaws, OPEN_JAWS_MM), f"{jaws} jaw positions", 2) for jaws in "XY"}
    if leaf_pairs:
        edges_mm["leaves"] = numbers(positions.get("leaves"), "leaf positions", 2 * leaf_pairs)
    return edges_mm


def machine_states(points: list[Dataset], leaf_pairs: int) -> Iterator[MachineState]:
    """Each control point in full. The file states only what changes."""
    settings: dict[str, Any] = {}
    positions: dict[str, Any] = {}
    for point, wedges in zip(points, wedge_states(points), strict=True):
        settings |= {keyword: value for keyword, _, _ in SETTINGS if (value := stated(point, keyword)) is not None}
        for device in point.get("BeamLimitingDevicePositionSequence") or []:
            if (value := stated(device, "LeafJawPositions")) is not None:
                positions[DEVICES[device.RTBeamLimitingDeviceType]] = value
        (gantry,), (collimator,), (megavolts,), isocentre = (
            numbers(settings.get(keyword), name, count) for keyword, name, count in SETTINGS
        )
        yield MachineState(
            gantry % 360, collimator % 360, megavolts, isocentre, checked_edges_mm(positions, leaf_pairs), wedges
        )


def meterset_shares(beam: Dataset, states: list[MachineState]) -> tuple[np.ndarray, bool]:
    """Each segment's share of the beam. A weight may be empty wherever the shape does not depend on it.

    Also gives whether a wedge's share is thereby assumed: the segments with and without it count alike.
    """
    if len(states) == 2:
        return np.ones(1), False
    weights = [stated(point, "CumulativeMetersetWeight") for point in beam.ControlPointSequence]
    weights[0] = weights[0] or 0
    if weights[-1] is None:
        weights[-1] = stated(beam, "FinalCumulativeMetersetWeight") if any(weights) else 1
    known = {i: numbers(weight, "meterset weight", 1)[0] for i, weight in enumerate(weights) if weight is not None}
    spans = [states[start : end + 1] for start, end in pairwise(known) if end > start + 1]
    if weights[-1] is None or any(replace(state, wedges=span[0].wedges) != span[0] for span in spans for state in span):
        raise Lacking("empty meterset weights between control points that differ")
    steps = np.diff(np.interp(range(len(states)), list(known), list(known.values())))
    moves = [i for i, (a, b) in enumerate(pairwise(states)) if a.wedges != b.wedges and not {i, i + 1} <= known.keys()]
    steps[moves] = 0
    if steps.min() < 0 or not steps.any():
        raise Lacking("meterset weights that do not rise")
    return steps / steps.sum(), bool(moves)


def aperture(before: MachineState, after: MachineState, boundaries_mm: Tensor | None) -> Tensor:
    """(Y, X): the share of a segment for which each pixel is open, as leaves and jaws move at a steady speed."""
    start, end = ({k: torch.tensor(mm).view(2, 1, -1) for k, mm in s.edges_mm.items()} for s in (before, after))

    def samples(*devices: str) -> int:
        travel_mm = max(((end[key] - start[key]).abs().max().item() for key in devices if key in start), default=0)
        return max(1, math.ceil(min(travel_mm, FIELD_MM) / TRAVEL_STEP_MM))

    def open_share(device: str, times: Tensor) -> Tensor:
        return opening(*torch.lerp(start[device], end[device], times[:, None])).mean(0)

    # Leaves are averaged while the jaws count as still, so a whole field is formed only when the jaws have moved.
    jaw_samples = samples("X", "Y")
    count = jaw_samples * math.ceil(samples("leaves") / jaw_samples)
    total = torch.zeros(FIELD_MM, FIELD_MM)
    for times in ((torch.arange(count) + 0.5) / count).view(jaw_samples, -1):
        field = open_share("Y", times).T @ open_share("X", times)
        if boundaries_mm is not None:
            leaves = opening(boundaries_mm[:-1], boundaries_mm[1:]).T @ open_share("leaves", times)
            field *= LEAF_TRANSMISSION + (1 - LEAF_TRANSMISSION) * leaves
        total += field
    return total / jaw_samples


def shortest_turn_degrees(before: float, after: float) -> float:
    return (after - before + 180) % 360 - 180


def midway_degrees(before: float, after: float) -> float:
    """Where the angle moves, rounded, so that nearby segments share one calculation."""
    turn = shortest_turn_degrees(before, after)
    return ARC_STEP_DEGREES * round((before + turn / 2) / ARC_STEP_DEGREES) % 360 if turn else before


def check_segment(before: MachineState, after: MachineState, direction: str | None, is_only_one: bool) -> None:
    sense, turn = {"CW": 1, "CC": -1}.get(direction or "", 0), after.gantry_degrees - before.gantry_degrees
    swept = (sense * turn % 360 or 360 * is_only_one) if sense else abs(shortest_turn_degrees(0, turn))
    if swept > 2 * ARC_STEP_DEGREES:
        raise Lacking(f"an arc with too few control points, over {2 * ARC_STEP_DEGREES}° apart")
    if abs(shortest_turn_degrees(before.collimator_degrees, after.collimator_degrees)) > 2 * ARC_STEP_DEGREES:
        raise Lacking(f"a collimator that turns by over {2 * ARC_STEP_DEGREES}° between two control points")
    if math.dist(before.isocentre_lps_mm, after.isocentre_lps_mm) > TRAVEL_STEP_MM:
        raise Lacking("an isocentre that moves while the beam is on")


def static_beams(beam: Dataset, monitor_units: float, position: str) -> list[Beam]:
    points, boundaries_mm = list(beam.get("ControlPointSequence") or []), leaf_boundaries_mm(beam)
    if len(points) < 2:
        raise Lacking("fewer than two control points")
    states = list(machine_states(points, 0 if boundaries_mm is None else len(boundaries_mm) - 1))
    (source_mm,) = numbers(beam.get("SourceAxisDistance") or STANDARD_SOURCE_MM, "source distance", 1)
    fluences: dict[tuple[Any, ...], Tensor] = defaultdict(lambda: torch.zeros(FIELD_MM, FIELD_MM))
    direction, (shares, is_assumed) = None, meterset_shares(beam, states)
    for point, (before, after), share in zip(points, pairwise(states), shares, strict=False):
        direction = point.get("GantryRotationDirection") or direction
        if share > 0:
            check_segment(before, after, direction, len(states) == 2)
            gantry = midway_degrees(before.gantry_degrees, after.gantry_degrees)
            collimator = midway_degrees(before.collimator_degrees, after.collimator_degrees)
            fluence = aperture(before, after, boundaries_mm) * share * monitor_units
            fluence *= through_wedges(beam, before.wedges, before.megavolts)
            fluences[gantry, collimator, before.isocentre_lps_mm, before.megavolts] += fluence
    return [
        Beam(
            gantry, fluence, swap_lps_and_ras(isocentre_lps_mm), collimator, position, megavolts, source_mm, is_assumed
        )
        for (gantry, collimator, isocentre_lps_mm, megavolts), fluence in fluences.items()
    ]
