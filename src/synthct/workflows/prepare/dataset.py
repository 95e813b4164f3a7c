"""`synthct prepare`."""

import csv
import logging
import random
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import find_bundle, read_configs, read_shipped
from synthct.bundle.protocols import Input
from synthct.core.atomic import check_is_new, staged_folder
from synthct.core.errors import Refusal
from synthct.core.json_files import write_json
from synthct.core.progress import each
from synthct.core.site_settings import SeriesSettings, read_site
from synthct.dose.treatment import Treatment
from synthct.io.cases import RECORD, UNPAIRED, check_is_hu
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.scans import read_patients_ct
from synthct.io.source import Source
from synthct.io.volume_files import write_volume
from synthct.mr.input import Channel
from synthct.mr.pairing.pair import without_couch
from synthct.mr.pairs import check_can_be_simulated
from synthct.report.pictures.alignment import draw_alignment
from synthct.report.pictures.page import image_tag, page
from synthct.workflows.evaluate.results import as_text
from synthct.workflows.prepare.export import BY_SITE, Patient, find_patients
from synthct.workflows.prepare.treatment import find_treatment

LOG = logging.getLogger(__name__)
SET_ASIDE = "set_aside"


def prepare_case(source: Source, taken: Input, folder: Path, deformable: bool) -> tuple[dict[str, Any], str]:
    """Write one case. Gives its record, and its picture as HTML."""
    case = taken.new_case(source, deformable)
    folder.mkdir(parents=True)
    for name, volume in {"ct": case.ct, **case.scans}.items():
        write_volume(volume, folder / f"{name}.nii.gz")
    write_volume(case.mask, folder / "mask.nii.gz", np.uint8)
    picture = draw_alignment(case.ct, next(iter(case.scans.values()), None), taken.modality)
    treatment, carried = find_treatment(source, case.origins) if case.origins else (Treatment(), {})
    treatment.write(folder)
    return {"reason": case.problem, **case.scores, **carried}, image_tag(picture, "Three planes")


def prepare_unpaired(source: Source, folder: Path) -> str:
    """Write a patient's CT alone. Gives its picture as HTML."""
    ct, _ = without_couch(check_is_hu(read_patients_ct(source)[0]))
    folder.mkdir(parents=True)
    write_volume(ct, folder / "ct.nii.gz")
    return image_tag(draw_alignment(ct, None, "CT"), "Three planes")


def bundle_to_follow(bundle: str | Path | None, declared: str | Path | None, ct_only: bool) -> Bundle:
    if ct_only and (bundle or declared):
        raise Refusal("--ct-only prepares for the radiograph model, so it takes no --bundle or --input.")
    name = bundle or ("xray_to_ct_chest" if ct_only else "mr_to_ct_head")
    changes = dict(read_shipped("input", declared or "t1")) if declared or not (bundle or ct_only) else {}
    channels = read_configs(find_bundle(name))["inference"]["input"].get("channels", ())
    if "channels" not in changes and any("contrasts" in channel for channel in channels):
        # A data set has one contrast, and a bundle that is trained on it can claim no other.
        changes["channels"] = [channel | {"contrasts": channel.get("contrasts", [])[:1]} for channel in channels]
    return Bundle(name, changes={"input": changes})


def input_record(followed: Bundle, site: SeriesSettings, with_region: bool) -> dict[str, Any]:
    """What the series were chosen by, which `train` passes on to its bundle."""
    record = {key: value for key, value in followed.config["input"].items() if key != "_target_"}
    if "channels" not in record:
        return {}
    record["channels"] = [Channel(**own).at_site(site).model_dump(exclude_defaults=True) for own in record["channels"]]
    return {key: value for key, value in record.items() if with_region or key != "body_region"}


def in_words(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name} ({reason})" for name, reason in value.items())
    return " and ".join(value) if isinstance(value, list) else str(value)


def write_key(patients: dict[str, Patient], path: Path) -> None:
    path.touch(0o600, exist_ok=False)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("case", "patient"), *((name, as_text(p.identity)) for name, p in patients.items())]
        )


@quiet_pydicom()
def prepare(
    raw: str | Path,
    output_dir: str | Path,
    *,
    bundle: str | Path | None = None,
    input: str | Path | None = None,
    val_share: float = 0.2,
    deformable: bool = False,
    ct_only: bool = False,
    unpaired: bool = False,
    key: str | Path | None = None,
    site: str | Path | None = None,
) -> dict[str, dict[str, Any]]:
    """Write `train`, `val` and `set_aside` cases under new names, and return each case's record.

    Args:
        bundle: prepare this bundle's input. By default, a T1-weighted MR.
        input: prepare another input, given as a shipped declaration's name or a JSON file.
        val_share: the share of the usable patients that go to `val`.
        unpaired: keep the CT of a patient who has no usable MR, for `train` to simulate one from.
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
    followed, rules = bundle_to_follow(bundle, input, ct_only), read_site(site).series
    if unpaired:
        check_can_be_simulated(followed.input)
    found = find_patients(Path(raw), followed.input.file_name_patterns)
    patients = {f"case_{number:04d}": patient for number, patient in enumerate(found, 1)}

    records, pictures = {}, {}
    with staged_folder(output_dir) as root:
        for part in ("train", "val", SET_ASIDE):
            (root / part).mkdir(parents=True)
        for name, patient in each(patients.items(), "Preparing"):
            source = Source(patient.files, rules=rules, advice=BY_SITE, belongs=patient.owns)
            try:
                records[name], pictures[name] = prepare_case(
                    source, followed.input, root / SET_ASIDE / name, deformable
                )
            except Refusal as refusal:
                records[name] = {"reason": str(refusal)}
            records[name]["part"] = SET_ASIDE
            if unpaired and name not in pictures:
                with suppress(Refusal):  # the first reason stands
                    pictures[name] = prepare_unpaired(source, root / UNPAIRED / name)
                    records[name]["part"] = UNPAIRED
            if records[name]["reason"]:
                fate = "goes in as a CT alone" if records[name]["part"] == UNPAIRED else "is set aside"
                LOG.warning("%s %s: %s", name, fate, records[name]["reason"])
            if left_out := records[name].get("left_out"):
                LOG.warning(
                    "%s: %d of its structures and plans are left out. %s says why.", name, len(left_out), RECORD
                )

        usable = [name for name, record in records.items() if not record["reason"]]
        val = random.Random(0).sample(usable, max(0, min(int(np.ceil(val_share * len(usable))), len(usable) - 1)))
        for name in usable:
            records[name]["part"] = "val" if name in val else "train"
            (root / SET_ASIDE / name).rename(root / records[name]["part"] / name)
        declared = input_record(followed, rules, bool(bundle) or "body_region" in followed.changes["input"])
        write_json({"cases": records, "input": declared}, root / RECORD)
        sections = []
        for name in sorted(records, key=lambda name: (name in usable, records[name].get("alignment", 0))):
            facts = ", ".join(
                f"{fact.replace('_', ' ')}: {in_words(value)}"
                for fact, value in records[name].items()
                if value is not None
            )
            sections.append(f"<h2>{name}</h2><p>{escape(facts)}</p>{pictures.get(name, '')}")
        (root / "contact_sheet.html").write_text(page("Prepared cases, worst first", sections), encoding="utf-8")
        if key:
            write_key(patients, Path(key))
    if all(record["part"] == SET_ASIDE for record in records.values()):
        raise Refusal(f"All {len(records)} patients were set aside. contact_sheet.html gives the reasons.")
    return records
