"""Carrying a patient's structure sets and plan onto the registered case."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from pydicom import Dataset

from synthct.bundle.protocols import Origin
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import covering_grid
from synthct.dose.beams import Beam
from synthct.dose.plan import read_beams
from synthct.dose.rt_files import NAMES, read_whole, rt_files_in
from synthct.dose.structure_set import frames_of_reference, read_structures
from synthct.dose.structures import TARGET_KINDS, sphere
from synthct.dose.treatment import Treatment, file_name
from synthct.io.dicom.files import identity_of
from synthct.io.source import Source

FINEST_MM, MARKER_MM = 1.0, 8.0
MIN_KEPT_SHARE = 0.9


def origin_of(item: Dataset, origins: Sequence[Origin]) -> Origin | None:
    """The scan that it was drawn on: by the series that it names, else the first in its frame of reference."""
    series = {
        named.get("SeriesInstanceUID")
        for frame in item.get("ReferencedFrameOfReferenceSequence") or []
        for study in frame.get("RTReferencedStudySequence") or []
        for named in study.get("RTReferencedSeriesSequence") or []
    }
    frames = frames_of_reference(item) or {item.get("FrameOfReferenceUID")} - {None, ""}
    framed = [origin for origin in origins if not frames or origin.images[0].get("FrameOfReferenceUID") in frames]
    named = [origin for origin in framed if origin.images[0].get("SeriesInstanceUID") in series]
    return next(iter(named or framed), None)


def anonymous(name: str, patient: Dataset) -> str:
    words = [word for word in re.split(r"[\s^=]", " ".join(identity_of(patient))) if len(word) > 2]
    words = [word for word in words if word not in TARGET_KINDS]
    return file_name(re.sub("|".join(map(re.escape, words)), "_", name, flags=re.IGNORECASE) if words else name)


def carried(structure_set: Dataset, origin: Origin) -> Iterator[tuple[str, MetaTensor | str]]:
    """Each structure on the case's grid, or why it is not. Contours lie in their scan's slices, however oblique."""
    turn = np.eye(4)
    turn[:3, :3] = np.linalg.qr(origin.grid.affine[:3, :3])[0].T
    turned = Grid(origin.grid.shape, turn @ origin.grid.affine)
    grid = covering_grid(turned, np.maximum(np.abs(turned.affine.diagonal()[:3]), FINEST_MM))
    slices_mm = np.sort(turned.affine[2, 3] + turned.affine[2, 2] * np.arange(max(2, turned.shape[2])))
    found = read_structures(structure_set, grid, slices_mm, origin.images[0].get("FrameOfReferenceUID"), turn[:3, :3])
    for name in [*found.masks, *found.skipped]:
        kind, own = found.kinds.get(name, ""), anonymous(name, origin.images[0])
        own = f"{kind} {own}" if kind in TARGET_KINDS and not own.upper().startswith(TARGET_KINDS) else own
        if name in found.masks:
            drawn = found.masks.pop(name).float()
            moved = origin.to_case(Grid(grid.shape, turn.T @ grid.affine).holding(drawn))
            kept = voxels_of(moved).sum() * Grid.of(moved).spacing_mm.prod() / (drawn.sum() * grid.spacing_mm.prod())
            if kept < (MIN_KEPT_SHARE if own.upper().startswith(TARGET_KINDS) else 0.01):
                yield own, f"only {kept:.0%} of it lies in what both scans show"
            else:
                yield own, Grid.of(moved).holding((voxels_of(moved) >= 0.5).to(torch.uint8))
        elif name not in found.undrawn:
            yield own, found.skipped[name]


def carried_beams(plan: Dataset, origin: Origin) -> list[Beam]:
    """The isocentres move with the scan. The beams keep their directions in the room."""
    beams, moved_mm = read_beams(plan, ct_position=origin.images[0].get("PatientPosition")), {}
    for place_mm in {tuple(beam.isocentre_mm) for beam in beams}:
        around = Grid.centred([24] * 3, [1.0] * 3, place_mm)
        marker = origin.to_case(around.holding(sphere(around, np.array(place_mm), MARKER_MM).float()))
        weights, grid = voxels_of(marker), Grid.of(marker)
        if weights.sum() * grid.spacing_mm.prod() < MIN_KEPT_SHARE * 4 / 3 * np.pi * MARKER_MM**3:
            raise Refusal("Its isocentre lies outside what both scans show.")
        voxels = weights.nonzero()
        moved_mm[place_mm] = grid.affine[:3] @ [*np.average(voxels, 0, weights[*voxels.T]), 1]
    return [replace(beam, isocentre_mm=moved_mm[tuple(beam.isocentre_mm)]) for beam in beams]


def find_treatment(source: Source, origins: Sequence[Origin]) -> tuple[Treatment, dict[str, Any]]:
    """Also gives what to record of it. What cannot be carried is named there, and never costs the pair."""
    treatment, left_out = Treatment(), {}
    objects: dict[str, dict[str, Dataset]] = {modality: {} for modality in NAMES}
    for path in source.files:
        with suppress(Refusal):  # a damaged archive has been reported already
            for header, content in filter(lambda found: source.belongs(found[0]), rt_files_in(path)):
                try:
                    item = read_whole(content, NAMES[header.Modality])
                    objects[header.Modality][item.get("SOPInstanceUID") or str(id(item))] = item
                except Refusal as refusal:
                    left_out[NAMES[header.Modality]] = str(refusal)
    plans, sets = list(objects["RTPLAN"].values()), objects["RTSTRUCT"]
    used = {
        item.get("ReferencedSOPInstanceUID")
        for plan in plans
        for item in plan.get("ReferencedStructureSetSequence") or []
    }
    chosen = [item for uid, item in sets.items() if uid in used] or list(sets.values())
    for structure_set in chosen:
        if (origin := origin_of(structure_set, origins)) is None:
            left_out[NAMES["RTSTRUCT"]] = "It is drawn on another scan."
        for name, mask in carried(structure_set, origin) if origin else ():
            while name.casefold() in map(str.casefold, treatment.structures):
                name += "_"
            if isinstance(mask, str):
                left_out[name] = f"{mask[0].upper()}{mask[1:]}."
            else:
                treatment.structures[name] = mask
    try:
        if len(plans) > 1:
            raise Refusal(f"The export has {len(plans)}. Keep one.")
        for plan in plans:
            if (origin := origin_of(chosen[0] if used & sets.keys() else plan, origins)) is None:
                raise Refusal("It is planned on another scan.")
            treatment.beams.extend(carried_beams(plan, origin))
    except Refusal as refusal:
        left_out[NAMES["RTPLAN"]] = str(refusal)
    record = {"structures": list(treatment.structures), "plan_fields": len(treatment.beams), "left_out": left_out}
    return treatment, {key: value for key, value in record.items() if value}
