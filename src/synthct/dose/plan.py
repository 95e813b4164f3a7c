"""The beams of an RT Plan, read one at a time. What the engine cannot model is refused by name."""

from collections import defaultdict
from collections.abc import Iterator

from pydicom import Dataset

from synthct.core.errors import Refusal
from synthct.core.room import ROOM_AXES
from synthct.dose.attributes import Lacking, numbers, stated
from synthct.dose.beams import Beam
from synthct.dose.control_points import DEVICES, static_beams
from synthct.dose.rt_files import number_of

MEGAVOLTS = (4.0, 25.0)
ACCESSORIES = {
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
REMEDY = "Give another plan, or leave it out for the standard beams."


def unmodelled(beam: Dataset, position: str) -> Iterator[str]:
    if (radiation := beam.get("RadiationType")) != "PHOTON":
        yield f"{str(radiation).lower()} radiation" if radiation else "no radiation type"
    yield from (name for keyword, name in ACCESSORIES.items() if beam.get(keyword))
    if beam.get("ApplicatorSequence"):
        yield "an applicator"
    if any(mode.get("FluenceMode") == "NON_STANDARD" for mode in beam.get("PrimaryFluenceModeSequence") or []):
        yield "a flattening-filter-free or other non-standard fluence"
    if position not in ROOM_AXES:
        yield f"the patient position {position}"
    devices = list(beam.get("BeamLimitingDeviceSequence") or [])
    for point in beam.get("ControlPointSequence") or []:
        devices += point.get("BeamLimitingDevicePositionSequence") or []
        for keyword, name in TURNS.items():
            if 0.05 < numbers(point.get(keyword) or 0, "couch or pitch angle", 1)[0] % 360 < 359.95:
                yield name
        if (energy := stated(point, "NominalBeamEnergy")) is not None:
            (megavolts,) = numbers(energy, "energy", 1)
            if not MEGAVOLTS[0] <= megavolts <= MEGAVOLTS[1]:
                yield f"an energy of {megavolts:g} MV"
    for device in devices:
        if (kind := str(device.get("RTBeamLimitingDeviceType") or "of no type")) not in DEVICES:
            yield f"the collimator {kind}"


def stated_positions(plan: Dataset, beam: Dataset) -> set[str]:
    """Those of the beam's patient set-up, or of all set-ups if it refers to none that exists."""
    setups, wanted = plan.get("PatientSetupSequence") or [], number_of(beam, "ReferencedPatientSetupNumber")
    own = [setup for setup in setups if wanted is not None and number_of(setup, "PatientSetupNumber") == wanted]
    return {
        str(setup.get("PatientPosition") or "that is given in words")
        for setup in own or setups
        if setup.get("PatientPosition") or setup.get("PatientAdditionalPosition")
    }


def patient_position(plan: Dataset, beam: Dataset, given: str | None, scanned: str | None) -> str:
    """The plan's; else the user's; else the CT's. Head first and supine is never assumed."""
    positions = stated_positions(plan, beam)
    if given and positions and given not in positions:
        raise Refusal(
            f"--patient-position is {given}, but the plan's position is {' or '.join(sorted(positions))}. Leave it out."
        )
    if len(positions) == 1:
        return positions.pop()
    if position := given or (None if positions else scanned):
        return position
    cause = (
        "The plan has several patient positions, and a beam that does not state its own"
        if positions
        else "Neither the plan nor the real CT states how the patient lies"
    )
    raise Refusal(f"{cause}. Give --patient-position: {', '.join(sorted(positions) or ROOM_AXES)}.")


def fraction_uses(plan: Dataset) -> dict[int | None, list[tuple[Dataset, Dataset]]]:
    """For each beam number, the fraction groups that use it, each with its item for that beam."""
    uses = defaultdict(list)
    for group in plan.get("FractionGroupSequence") or []:
        for used in group.get("ReferencedBeamSequence") or []:
            uses[number_of(used, "ReferencedBeamNumber")].append((group, used))
    return uses


def monitor_units(uses: list[tuple[Dataset, Dataset]], is_only_beam: bool) -> float:
    """Over the whole course. Doses are relative, so a plan's only beam needs no meterset."""
    metersets = [stated(used, "BeamMeterset") for _, used in uses]
    if not metersets or None in metersets:
        if is_only_beam:
            return 1.0
        raise Lacking("no meterset")
    total = sum(
        numbers(meterset, "meterset", 1)[0] * (number_of(group, "NumberOfFractionsPlanned") or 1)
        for meterset, (group, _) in zip(metersets, uses, strict=True)
    )
    if total < 0:
        raise Lacking("a negative meterset")
    return total


def treatment_beams(plan: Dataset) -> list[Dataset]:
    if not plan.get("BeamSequence"):
        raise Refusal("The plan has no photon beams; ion and brachytherapy plans cannot be modelled. Leave it out.")
    beams = [beam for beam in plan.BeamSequence if (beam.get("TreatmentDeliveryType") or "TREATMENT") == "TREATMENT"]
    distinct = {number_of(beam, "BeamNumber") for beam in beams} - {None}
    if len(distinct) < len(beams):
        raise Refusal(f"The plan has a beam without a number of its own, so its meterset is unknown. {REMEDY}")
    uses = fraction_uses(plan)
    return [beam for beam in beams if not uses or number_of(beam, "BeamNumber") in uses]


def read_beams(plan: Dataset, *, given_position: str | None = None, ct_position: str | None = None) -> list[Beam]:
    """The static fields of the treatment beams. The two positions serve where the plan states none."""
    treating, uses = treatment_beams(plan), fraction_uses(plan)
    fields: list[Beam] = []
    problems: dict[str, list[str]] = defaultdict(list)
    for beam in treating:
        number = number_of(beam, "BeamNumber")
        try:
            if not (units := monitor_units(uses[number], len(treating) == 1)):
                continue
            position = patient_position(plan, beam, given_position, ct_position)
            if not (features := list(dict.fromkeys(unmodelled(beam, position)))):
                fields += static_beams(beam, units, position)
        except Lacking as lacking:
            features = [str(lacking)]
        for feature in features:
            problems[feature].append(str(number))
    if problems or not fields:
        listed = "; ".join(f"{feature} (beam {', '.join(beams)})" for feature, beams in problems.items())
        raise Refusal(
            f"The dose engine cannot model this plan, which has {listed or 'no treatment beam with monitor units'}. "
            f"{REMEDY}"
        )
    return fields
