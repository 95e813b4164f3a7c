"""The beams of an RT Plan. What the engine cannot model is refused by name."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydicom import Dataset
from torch import Tensor

from synthct.dose.beams import FIELD_MM, ROOM_AXES, Beam, opening
from synthct.errors import Refusal
from synthct.volumes.grid import swap_lps_and_ras

# An arc becomes static beams this far apart.
ARC_STEP_DEGREES = 6
LEAF_TRANSMISSION = 0.015
MEGAVOLTS = (4.0, 25.0)
ACCESSORIES = {
    "NumberOfWedges": "a wedge",
    "NumberOfCompensators": "a compensator",
    "NumberOfBoli": "a bolus",
    "NumberOfBlocks": "a block",
}
TURNS = {
    "PatientSupportAngle": "a couch rotation",
    "TableTopEccentricAngle": "a couch rotation",
    "TableTopPitchAngle": "a couch pitch",
    "TableTopRollAngle": "a couch roll",
    "GantryPitchAngle": "a gantry pitch",
}
DEVICES = {"X": "X", "ASYMX": "X", "Y": "Y", "ASYMY": "Y", "MLCX": "leaves"}


def unmodelled(beam: Dataset, position: str) -> Iterator[str]:
    if beam.RadiationType != "PHOTON":
        yield f"{str(beam.RadiationType).lower()} radiation"
    yield from (name for keyword, name in ACCESSORIES.items() if beam.get(keyword))
    if beam.get("ApplicatorSequence"):
        yield "an applicator"
    if any(mode.get("FluenceMode") == "NON_STANDARD" for mode in beam.get("PrimaryFluenceModeSequence") or []):
        yield "a flattening-filter-free or other non-standard fluence"
    if position not in ROOM_AXES:
        yield f"the patient position {position}"
    for device in beam.BeamLimitingDeviceSequence:
        if device.RTBeamLimitingDeviceType not in DEVICES:
            yield f"the collimator {device.RTBeamLimitingDeviceType}"
    for point in beam.ControlPointSequence:
        yield from (name for keyword, name in TURNS.items() if 0.05 < float(point.get(keyword) or 0) % 360 < 359.95)
        if (energy := point.get("NominalBeamEnergy")) and not MEGAVOLTS[0] <= energy <= MEGAVOLTS[1]:
            yield f"an energy of {energy:g} MV"


def machine_states(beam: Dataset) -> list[dict[str, Any]]:
    """Each control point in full. The file states only what changes."""
    state: dict[str, Any] = {"X": [-FIELD_MM / 2, FIELD_MM / 2], "Y": [-FIELD_MM / 2, FIELD_MM / 2]}
    states = []
    for point in beam.ControlPointSequence:
        state = state | {element.keyword: element.value for element in point if not element.is_empty}
        for device in point.get("BeamLimitingDevicePositionSequence") or []:
            state[DEVICES[device.RTBeamLimitingDeviceType]] = list(map(float, device.LeafJawPositions))
        states.append(state)
    return states


def aperture(before: dict[str, Any], after: dict[str, Any], boundaries_mm: Tensor | None) -> Tensor:
    """(Y, X) midway between two control points."""

    def edges(device: str) -> Tensor:
        return ((torch.tensor(before[device]) + torch.tensor(after[device])) / 2).view(2, -1)

    jaws = opening(*edges("Y")).T @ opening(*edges("X"))
    if boundaries_mm is None:
        return jaws
    leaves = opening(boundaries_mm[:-1], boundaries_mm[1:]).T @ opening(*edges("leaves"))
    return jaws * leaves.clamp_min(LEAF_TRANSMISSION)


def midway_degrees(before: float, after: float) -> float:
    """Where the angle moves, rounded, so that nearby segments share one calculation."""
    turn = (after - before + 180) % 360 - 180
    return ARC_STEP_DEGREES * round((before + turn / 2) / ARC_STEP_DEGREES) % 360 if turn else float(before)


def static_beams(beam: Dataset, monitor_units: float, position: str) -> Iterator[Beam]:
    states = machine_states(beam)
    weights = [0, 1] if len(states) == 2 else [float(state["CumulativeMetersetWeight"]) for state in states]
    banks = [device for device in beam.BeamLimitingDeviceSequence if device.RTBeamLimitingDeviceType == "MLCX"]
    boundaries_mm = torch.tensor(list(map(float, banks[0].LeafPositionBoundaries))) if banks else None
    fluences: dict[tuple[Any, ...], Tensor] = defaultdict(lambda: torch.zeros(FIELD_MM, FIELD_MM))
    for (before, after), share in zip(pairwise(states), np.diff(weights) / weights[-1], strict=True):
        sense = {"CW": 1, "CC": -1}.get(before.get("GantryRotationDirection", ""), 0)
        turn = after["GantryAngle"] - before["GantryAngle"]
        swept = sense * turn % 360 or 360 * (len(states) == 2) if sense else abs((turn + 180) % 360 - 180)
        if share > 0 and swept > 2 * ARC_STEP_DEGREES:
            raise Refusal(f"Beam {beam.BeamNumber} is an arc with too few control points to model. Give a finer plan.")
        if share > 0:
            angles = (midway_degrees(before[key], after[key]) for key in ("GantryAngle", "BeamLimitingDeviceAngle"))
            key = (*angles, tuple(before["IsocenterPosition"]), float(before["NominalBeamEnergy"]))
            fluences[key] += aperture(before, after, boundaries_mm) * share * monitor_units
    for (gantry, collimator, isocentre_lps_mm, megavolts), fluence in fluences.items():
        isocentre_mm, source_mm = swap_lps_and_ras(isocentre_lps_mm), float(beam.get("SourceAxisDistance") or 1000)
        yield Beam(gantry, fluence, isocentre_mm, collimator, position, megavolts, source_mm)


def treatment_beams(plan: Dataset) -> list[Beam]:
    if not plan.get("BeamSequence"):
        raise Refusal("The plan has no photon beams; ion and brachytherapy plans cannot be modelled. Leave it out.")
    positions = {setup.PatientSetupNumber: setup.PatientPosition for setup in plan.PatientSetupSequence}
    monitor_units: dict[int, float] = defaultdict(float)
    for group in plan.FractionGroupSequence:
        for used in group.ReferencedBeamSequence:
            fractions = group.get("NumberOfFractionsPlanned") or 1
            monitor_units[used.ReferencedBeamNumber] += float(used.get("BeamMeterset") or 0) * fractions
    treating = [
        (beam, positions[beam.get("ReferencedPatientSetupNumber") or next(iter(positions))])
        for beam in plan.BeamSequence
        if (beam.get("TreatmentDeliveryType") or "TREATMENT") == "TREATMENT" and beam.BeamNumber in monitor_units
    ]
    problems = defaultdict(list)
    for beam, position in treating:
        for feature in dict.fromkeys(
            [*unmodelled(beam, position), *["no meterset"] * (not monitor_units[beam.BeamNumber])]
        ):
            problems[feature].append(str(beam.BeamNumber))
    if problems or not treating:
        listed = "; ".join(f"{feature} (beam {', '.join(numbers)})" for feature, numbers in problems.items())
        raise Refusal(
            f"The dose engine cannot model this plan, which has {listed or 'no treatment beam'}. "
            "Give another plan, or leave it out for the standard beams."
        )
    return [
        part for beam, position in treating for part in static_beams(beam, monitor_units[beam.BeamNumber], position)
    ]


def read_beams(plan: Dataset) -> list[Beam]:
    try:
        return treatment_beams(plan)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise Refusal(f"The plan is incomplete or inconsistent ({error}). Export it again.") from error
