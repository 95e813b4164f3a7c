"""`synthct dose`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK
from monai.data import MetaTensor
from pydicom import Dataset
from pydicom.uid import generate_uid
from scipy.spatial.transform import Rotation

from synthct.core.atomic import staged_files
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.json_files import write_json
from synthct.core.process import keep_freed_memory
from synthct.core.room import ROOM_AXES
from synthct.dose.calculation import compare
from synthct.dose.comparison import CTS, SPHERE, Comparison, compare_given, dose_grid
from synthct.dose.density import read_density_table
from synthct.dose.plan import read_beams
from synthct.dose.protons import range_scores, ranges_by_angle, read_stopping_powers
from synthct.dose.rt_files import read_object
from synthct.dose.structure_set import frames_of_reference, read_structures, slice_heights_mm
from synthct.dose.structures import Structures, choose_target, mask_on
from synthct.io.cases import check_is_hu
from synthct.io.dicom.derived import inherited_uid
from synthct.io.dicom.files import check_one_patient
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.dicom.rt_dose import dose_of, write_rt_dose
from synthct.io.dicom.selection import BY_FILES
from synthct.io.scans import read_scan
from synthct.io.source import Source
from synthct.io.volume_files import is_volume_file, read_volume
from synthct.mr.pairing.registration import register_cts, rigid_transform
from synthct.report.pictures.dose import dose_page
from synthct.workflows.drr import unnamed_patient
from synthct.workflows.evaluate.results import as_text
from synthct.workflows.provenance import bundle_behind, provenance

PAGES = RESULT, CURVES, PAGE = "dose.json", "dvh.csv", "dose.html"
DOSES, TRANSFORM = {"real": "real_dose.dcm", "synthetic": "synthetic_dose.dcm"}, "registration.tfm"


def shared_frame(objects: dict[str, Dataset]) -> str | None:
    """The frame of reference of all the objects. A structure set may also hold structures of other frames."""
    check_one_patient(objects.values())
    frames = {
        name: frames_of_reference(item) or {item.get("FrameOfReferenceUID")} - {None, ""}
        for name, item in objects.items()
    }
    stated = {name: uids for name, uids in frames.items() if uids}
    common = set.intersection(*stated.values()) if stated else set()
    if stated and not common:
        raise Refusal(
            f"The {' and '.join(stated)} do not share one frame of reference. "
            "Register them first. For a synthetic CT, --register does that."
        )
    if len(common) > 1:
        raise Refusal("The structures lie in several frames of reference. Give the real CT as DICOM, to choose one.")
    return next(iter(common), None)


def write_curves(comparison: Comparison, path: Path) -> None:
    levels, curves = comparison.histograms()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["dose_percent", *(as_text(f"{name} ({ct})") for name, ct in curves)])
        writer.writerows(np.column_stack([levels, *curves.values()]).round(3).tolist())


def read_ct(path: str | Path, name: str, objects: dict[str, Dataset]) -> tuple[MetaTensor, list[Dataset]]:
    """Its first header goes into `objects`."""
    ct, images = read_scan(Source([Path(path)], advice=BY_FILES), "CT")
    objects |= {name: images[0]} if images else {}
    return check_is_hu(ct), images


def read_drawn(path: str | Path | None, objects: dict[str, Dataset], grid: Grid, slices_mm: np.ndarray) -> Structures:
    """Also checks that they and all the `objects` belong together."""
    if path and not is_volume_file(Path(path)):
        structure_set = read_object(Path(path), "RTSTRUCT")
        return read_structures(structure_set, grid, slices_mm, shared_frame(objects | {"structures": structure_set}))
    shared_frame(objects)
    return Structures({"Mask": mask_on(grid, read_volume(path))}) if path else Structures()


def write_results(comparison: Comparison, drawn: Structures, more: dict[str, Any], folder: Path) -> dict[str, Any]:
    uncovered = [name for name in drawn.masks if name not in comparison.structures]
    result = {
        **comparison.scores("synthetic"),
        "target": comparison.target,
        "beams": comparison.beams,
        "left_out_percent": comparison.left_out_percent,
        "structures": comparison.by_structure(),
        "skipped_structures": drawn.skipped | dict.fromkeys(uncovered, "it lies outside the synthetic CT"),
        "filled_between_slices": [name for name in drawn.sparse if name not in uncovered],
        **more,
    }
    write_json(result, folder / RESULT)
    write_curves(comparison, folder / CURVES)
    (folder / PAGE).write_text(dose_page(comparison, result), encoding="utf-8")
    return result


def registered(real: MetaTensor, synthetic: MetaTensor, path: Path) -> tuple[MetaTensor, dict[str, Any]]:
    """The synthetic CT moved onto the real one, and what to record of that. `path` gets the transform for ITK."""
    grid, to_real = Grid.of(synthetic), register_cts(real, synthetic)
    middle_mm, lps = grid.corners_mm().mean(0), swap_lps_and_ras(swap_lps_and_ras(to_real).T).T
    SimpleITK.WriteTransform(rigid_transform(to_real, middle_mm), str(path))
    record = {
        "shift_mm": round(float(np.linalg.norm(to_real[:3] @ [*middle_mm, 1] - middle_mm)), 2),
        "rotation_degrees": round(float(np.degrees(Rotation.from_matrix(to_real[:3, :3]).magnitude())), 2),
        "synthetic_to_real": lps.round(6).tolist(),
    }
    return Grid(grid.shape, to_real @ grid.affine).holding(voxels_of(synthetic)), record


def check_target(target: str | None, structures: str | Path | None) -> None:
    if target and not structures:
        raise Refusal("--target names one of --structures. Give those too.")


@quiet_pydicom()
def compare_dose(
    ct: str | Path,
    sct: str | Path,
    output_dir: str | Path,
    *,
    structures: str | Path | None = None,
    target: str | None = None,
    plan: str | Path | None = None,
    patient_position: str | None = None,
    density_table: str | Path | None = None,
    stopping_power_table: str | Path | None = None,
    register: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compute the same beams on a real and a synthetic CT, and return the content of `dose.json`.

    Args:
        structures: an RT Structure Set, or a volume file whose voxels above zero are the target.
        plan: an RT Plan. Without one, five beams are shaped to the target.
        patient_position: HFS, FFS, HFP or FFP, for a plan that states none. By default it is the real CT's.
        density_table, stopping_power_table: a column of HU, and one of that quantity relative to water.
        register: first move the synthetic CT rigidly onto the real one, on which the structures and the plan lie.
    """
    check_target(target, structures)
    if patient_position and not (plan and patient_position in ROOM_AXES):
        raise Refusal(f"--patient-position is for a plan's beams. Give --plan, and one of {', '.join(ROOM_AXES)}.")
    keep_freed_memory()
    table, powers = read_density_table(density_table), read_stopping_powers(stopping_power_table)
    objects = {"plan": read_object(Path(plan), "RTPLAN")} if plan else {}
    names = (*DOSES.values(), *[TRANSFORM] * register, *PAGES)
    with staged_files(Path(output_dir), names, overwrite, stale=[TRANSFORM]) as drafts:
        (real, images), (synthetic, _) = read_ct(ct, "real CT", objects), read_ct(sct, "synthetic CT", objects)
        if register:
            check_one_patient(objects.values())
            objects.pop("synthetic CT", None)
        drawn = read_drawn(structures, objects, dose_grid(real), slice_heights_mm(Grid.of(real), images))
        scanned = images[0].get("PatientPosition") if images else None
        beams = read_beams(objects["plan"], given_position=patient_position, ct_position=scanned) if plan else None
        target = choose_target(drawn, target) if structures else SPHERE
        synthetic, moved = registered(real, synthetic, drafts / TRANSFORM) if register else (synthetic, None)
        comparison = compare(real, synthetic, table, drawn.masks, target, beams)
        patient = next(iter(images or objects.values()), None) or unnamed_patient(real)
        plan_uid = inherited_uid(objects["plan"], "SOPInstanceUID") if plan else generate_uid(None)
        for name, file in DOSES.items():
            in_tissue = comparison.doses[name] * (comparison.body | (comparison.hu[name] > AIR_HU))
            write_rt_dose(comparison.grid.holding(in_tissue), patient, plan_uid, name, drafts / file)
        ranges = ranges_by_angle(comparison, powers)
        more = {
            "water_only": comparison.scores("water"),
            "missing_from_synthetic_percent": comparison.missing_percent,
            **range_scores(ranges),
            "range_by_angle": ranges,
            **({"registration": moved} if moved else {}),
            "density_table": table.tolist(),
            "provenance": provenance(bundle_behind(Path(sct)), density_table=table, stopping_power_table=powers),
        }
        return write_results(comparison, drawn, more, drafts)


@quiet_pydicom()
def compare_rt_doses(
    real: str | Path,
    synthetic: str | Path,
    output_dir: str | Path,
    *,
    ct: str | Path | None = None,
    structures: str | Path | None = None,
    target: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compare two RT Dose files, of one plan on the real and the synthetic CT. Returns the content of `dose.json`.

    Args:
        ct: the real CT, for the body's outline, the contours' slices and the pictures.
    """
    check_target(target, structures)
    objects = {
        f"{name} dose": read_object(Path(path), "RTDOSE") for name, path in zip(CTS, (real, synthetic), strict=False)
    }
    for keyword in ("DoseUnits", "DoseType", "DoseSummationType"):
        if len({str(dose.get(keyword)) for dose in objects.values()}) > 1:
            raise Refusal(f"The two RT Doses differ in {keyword}. Export both in the same way.")
    with staged_files(Path(output_dir), PAGES, overwrite, stale=[*DOSES.values(), TRANSFORM]) as drafts:
        first, second = map(dose_of, objects.values())
        anatomy, images = read_ct(ct, "real CT", objects) if ct else (None, [])
        slices_mm = slice_heights_mm(Grid.of(first if anatomy is None else anatomy), images)
        drawn = read_drawn(structures, objects, dose_grid(first), slices_mm)
        comparison = compare_given(
            first, second, anatomy, drawn.masks, choose_target(drawn, target) if structures else ""
        )
        return write_results(comparison, drawn, {"provenance": provenance(None)}, drafts)
