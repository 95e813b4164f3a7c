"""`synthct dose`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset

from synthct.atomic import staged_files
from synthct.cases import check_is_hu
from synthct.catalogue import write_json
from synthct.dicom.files import check_one_patient
from synthct.dose.comparison import SPHERE, Comparison, compare, dose_grid
from synthct.dose.density import read_density_table
from synthct.dose.plan import read_beams
from synthct.dose.structures import choose_target, mask_on, read_structures
from synthct.errors import Refusal
from synthct.evaluation.results import as_text
from synthct.folders import files_under
from synthct.jobs.exam import read_scan
from synthct.pictures.dose import dose_page
from synthct.volumes.files import is_volume_file, read_volume

RESULT, CURVES, PAGE = "dose.json", "dvh.csv", "dose.html"


def read_object(path: Path, modality: str) -> Dataset:
    """The file, or the only one of that modality in a folder."""
    found = []
    for file in files_under([path]):
        try:
            if (
                pydicom.dcmread(file, force=True, specific_tags=["Modality"], stop_before_pixels=True).get("Modality")
                == modality
            ):
                found.append(pydicom.dcmread(file, force=True))
        except Exception:  # pydicom has no one error for bytes that it cannot parse
            continue
    if len(found) != 1:
        raise Refusal(f"One readable {modality} file is needed, but its path holds {len(found)}. Give the file itself.")
    return found[0]


def check_belong_together(objects: dict[str, Dataset]) -> None:
    check_one_patient(objects.values())
    frames = {
        name: {roi.get("ReferencedFrameOfReferenceUID") for roi in item.get("StructureSetROISequence") or []}
        or {item.get("FrameOfReferenceUID")}
        for name, item in objects.items()
    }
    stated = {name: uids for name, uids in frames.items() if any(uids)}
    if len(set().union(*stated.values())) > 1:
        raise Refusal(f"The {' and '.join(stated)} do not share one frame of reference. Register them first.")


def write_curves(comparison: Comparison, path: Path) -> None:
    levels, curves = comparison.histograms()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["dose_percent", *(as_text(f"{name} ({ct})") for name, ct in curves)])
        writer.writerows(np.column_stack([levels, *curves.values()]).round(3).tolist())


def compare_dose(
    ct: str | Path,
    sct: str | Path,
    output_dir: str | Path,
    *,
    structures: str | Path | None = None,
    target: str | None = None,
    plan: str | Path | None = None,
    density_table: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compute the same beams on a real and a synthetic CT, and return the content of `dose.json`.

    Args:
        structures: an RT Structure Set, or a volume file whose voxels above zero are the target.
        plan: an RT Plan. Without one, five beams are shaped to the target.
        density_table: two columns, HU and density relative to water.
    """
    if target and not structures:
        raise Refusal("--target names one of --structures. Give those too.")
    table = read_density_table(density_table)
    objects = {"plan": read_object(Path(plan), "RTPLAN")} if plan else {}
    beams = read_beams(objects["plan"]) if plan else None
    with staged_files(Path(output_dir), (RESULT, CURVES, PAGE), overwrite) as drafts:
        volumes = []
        for name, path in (("real CT", ct), ("synthetic CT", sct)):
            volume, sources = read_scan([Path(path)], "CT")
            volumes.append(check_is_hu(volume))
            objects |= {name: sources[0]} if sources else {}
        is_mask = bool(structures and is_volume_file(Path(structures)))
        if structures and not is_mask:
            objects["structures"] = read_object(Path(structures), "RTSTRUCT")
        check_belong_together(objects)

        grid, masks = dose_grid(volumes[0]), {}
        kinds: dict[str, str] = {}
        if structures and is_mask:
            masks = {"Mask": mask_on(grid, read_volume(structures))}
        elif structures:
            masks, kinds = read_structures(objects["structures"], grid)
        target = choose_target(list(masks), kinds, target) if structures else SPHERE
        comparison = compare(volumes[0], volumes[1], table, masks, target, beams)
        result = {
            **comparison.scores("synthetic"),
            "water_only": comparison.scores("water"),
            "target": target,
            "beams": f"The plan's, as {len(beams)} static fields" if beams else "Five of 6 MV, shaped to the target",
            "left_out_percent": comparison.left_out_percent,
            "missing_from_synthetic_percent": comparison.missing_percent,
            "density_table": table.tolist(),
            "structures": comparison.by_structure(),
        }
        write_json(result, drafts / RESULT)
        write_curves(comparison, drafts / CURVES)
        (drafts / PAGE).write_text(dose_page(comparison, result), encoding="utf-8")
    return result
