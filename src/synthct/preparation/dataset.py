"""`synthct prepare`."""

import csv
import logging
import random
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from synthct.atomic import check_is_new, staged
from synthct.cases import check_is_hu
from synthct.catalogue import shipped_bundles, write_json
from synthct.chest.anatomy import find_chest
from synthct.dicom.selection import SeriesRules
from synthct.errors import Refusal
from synthct.evaluation.results import as_text
from synthct.jobs.models import Models
from synthct.pictures.alignment import draw_alignment
from synthct.pictures.page import image_tag, page
from synthct.preparation.export import Patient, find_patients
from synthct.preparation.pair import make_pair
from synthct.progress import each
from synthct.site_settings import read_site
from synthct.volumes.files import write_volume
from synthct.volumes.grid import Grid, voxels_of

LOG = logging.getLogger(__name__)
SET_ASIDE = "set_aside"
# The MR is stored as integers with typical tissue at this value.
MR_TISSUE_LEVEL = 1000


def prepare_case(patient: Patient, folder: Path, ct_only: bool, deformable: bool) -> tuple[dict[str, Any], str]:
    """Write one case. Gives its record, and its picture as HTML."""
    ct = check_is_hu(patient.read("CT"))
    record: dict[str, Any]
    if ct_only:
        chest = find_chest(ct)
        mr, ct, mask, record = None, chest.ct, chest.body, {"reason": None}
    else:
        pair = make_pair(patient.read("MR"), ct, deformable)
        mr, ct, mask = pair[:3]
        record = {
            "reason": pair.problem(),
            "outline_dice": round(pair.outline_dice, 3),
            "alignment": round(pair.alignment, 3),
        }
    folder.mkdir(parents=True)
    write_volume(ct, folder / "ct.nii.gz")
    write_volume(mask, folder / "mask.nii.gz", np.uint8)
    if mr is not None:
        write_volume(Grid.of(mr).holding(voxels_of(mr) * MR_TISSUE_LEVEL), folder / "mr.nii.gz")
    return record, image_tag(draw_alignment(ct, mr), "Three planes")


def write_key(patients: dict[str, Patient], path: Path) -> None:
    path.touch(0o600, exist_ok=False)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("case", "patient"), *((name, as_text(p.identity)) for name, p in patients.items())]
        )


def prepare(
    raw: str | Path,
    output_dir: str | Path,
    *,
    val_share: float = 0.2,
    deformable: bool = False,
    ct_only: bool = False,
    key: str | Path | None = None,
    site: str | Path | None = None,
) -> dict[str, dict[str, Any]]:
    """Write `train`, `val` and `set_aside` cases under new names, and return each case's record.

    Args:
        val_share: the share of the usable patients that go to `val`.
        key: a CSV file, outside the data set, that says which patient each case is.
        site: a file of site settings, whose rules choose among a patient's series.
    """
    output_dir = Path(output_dir)
    check_is_new(output_dir)
    if not 0 <= val_share < 1:
        raise Refusal(f"The share for val must be from 0 to below 1, not {val_share}.")
    if key and (
        Path(key).exists() or Path(key).resolve().is_relative_to(output_dir.resolve()) or not Path(key).parent.is_dir()
    ):
        raise Refusal("The key names patients, so it must be a new file in a folder outside the data set.")
    rules = SeriesRules(**read_site(site)["series"], wanted_description=Models(shipped_bundles()).wanted_description)
    patients = {f"case_{number:04d}": patient for number, patient in enumerate(find_patients(Path(raw), rules), 1)}

    records, pictures = {}, {}
    with staged(output_dir) as root:
        for part in ("train", "val", SET_ASIDE):
            (root / part).mkdir(parents=True)
        for name, patient in each(patients.items(), "Preparing"):
            try:
                records[name], pictures[name] = prepare_case(patient, root / SET_ASIDE / name, ct_only, deformable)
            except Refusal as refusal:
                records[name] = {"reason": str(refusal)}
            records[name]["part"] = SET_ASIDE
            if records[name]["reason"]:
                LOG.warning("%s is set aside: %s", name, records[name]["reason"])

        usable = [name for name, record in records.items() if not record["reason"]]
        val = random.Random(0).sample(usable, max(0, min(int(np.ceil(val_share * len(usable))), len(usable) - 1)))
        for name in usable:
            records[name]["part"] = "val" if name in val else "train"
            (root / SET_ASIDE / name).rename(root / records[name]["part"] / name)
        write_json({"cases": records}, root / "cases.json")
        sections = []
        for name in sorted(records, key=lambda name: (name in usable, records[name].get("alignment", 0))):
            facts = ", ".join(
                f"{fact.replace('_', ' ')}: {value}" for fact, value in records[name].items() if value is not None
            )
            sections.append(f"<h2>{name}</h2><p>{escape(facts)}</p>{pictures.get(name, '')}")
        (root / "contact_sheet.html").write_text(page("Prepared cases, worst first", sections), encoding="utf-8")
        if key:
            write_key(patients, Path(key))
    if not usable:
        raise Refusal(f"All {len(records)} patients were set aside. contact_sheet.html gives the reasons.")
    return records
