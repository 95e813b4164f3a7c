"""Tolerances, set-up, proton range, and the contours and plans that `prepare` carries."""

import hashlib
import json
import math
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from pypdf import PdfReader
from scipy.spatial.transform import Rotation

import synthct
from helpers import cli, dicom_errors, find_bundle, make_series, save
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.resample import resample
from synthct.dose.comparison import Comparison
from synthct.dose.protons import ranges_by_angle, read_stopping_powers
from synthct.dose.treatment import read_plan
from synthct.io.cases import Case
from synthct.phantoms.shapes import Ellipsoid, paint
from synthct.workflows.evaluate.set_up import set_up_scores
from synthct.workflows.evaluate.tolerances import Tolerance, verdict_of
from test_dose import item
from test_dose_inputs import gap, plan
from test_prepare import GRID, LIMB, as_dicom, moved

BONES = [
    *LIMB,
    Ellipsoid((-20, 12, -18), (7, 10, 9), hu=700, t1=40),
    Ellipsoid((-8, -22, 30), (9, 6, 7), hu=700, t1=40),
]
CT = paint(GRID, BONES, "hu", -1000.0)


def displaced(shift_mm, degrees=(0, 0, 0)):
    motion = np.eye(4)
    motion[:3] = np.column_stack([Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift_mm])
    return resample(Grid(GRID.shape, motion @ GRID.affine).holding(voxels_of(CT)), GRID, -1000)


def cohort(root, **predictions):
    for name, ct in predictions.items():
        (root / "data" / name).mkdir(parents=True)
        (root / "made").mkdir(exist_ok=True)
        for stem, volume in {"mr": CT + 1000, "ct": CT, "mask": torch.ones_like(CT)}.items():
            synthct.write_volume(volume, root / "data" / name / f"{stem}.nii")
        synthct.write_volume(ct, root / "made" / f"{name}.nii")
    return ["evaluate", "--data", root / "data", "--predictions", root / "made", "-o", root / "out"]


def test_a_planted_shift_and_density_error_each_fail_the_default_tolerances(tmp_path):
    cases = {"exact": CT, "shifted <b>": displaced((0, 0, 3)), "dense": (CT + 1000) * 1.05 - 1000}
    command = cohort(tmp_path, **cases)
    assert cli(*command, "--tolerances", "default") == 3
    result = json.loads((tmp_path / "out/metrics.json").read_text())
    verdict = result["verdict"]
    assert verdict["patients"] == {"dense": "fail", "exact": "pass", "shifted <b>": "fail"}
    assert verdict["broken"]["shifted <b>"][-1] == "setup_shift_mm"
    assert (
        "soft_tissue_bias_hu" in verdict["broken"]["dense"] and result["cases"]["dense"]["range_mean_difference_mm"] > 1
    )
    pages = PdfReader(tmp_path / "out/commissioning.pdf").pages
    text = " ".join(page.extract_text() for page in pages)
    assert all(
        part in text for part in ("FAILED: 1 of 3", "Failure: shifted <b>", "Signature", "1000 HU: 1.56", "Paganetti")
    )
    assert result["provenance"]["date"] in text and sum(len(page.images) for page in pages) == 4

    (tmp_path / "loose.json").write_text('{"mae_hu": {"max": 70}, "bone_dice": {"min": 0.7}}')
    assert cli(*command, "--tolerances", tmp_path / "loose.json", "--overwrite") == 0
    assert "PASSED: 3 of 3" in PdfReader(tmp_path / "out/commissioning.pdf").pages[0].extract_text()
    assert cli(*command, "--overwrite") == 0 and not (tmp_path / "out/commissioning.pdf").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{}", "has none"),
        ('{"mae_hu": 70}', "must be like"),
        ('{"mae_hu": {}}', "must be like"),
        ('{"mae_hu": {"maximum": 70}}', "must be like"),
        ('{"mae_hu": {"max": NaN}}', "must be like"),
        ('{"mae_hu": {"min": 9, "max": 1}}', "must be like"),
        ('{"mae": {"max": 70}}', "Choose among mae_hu"),
    ],
)
def test_a_tolerance_that_could_not_fail_is_refused(tmp_path, pairs, content, cause):
    (tmp_path / "limits.json").write_text(content)
    with pytest.raises(synthct.Refusal, match=cause):
        synthct.evaluate(pairs, tmp_path / "out", bundle="mr_to_ct_head", tolerances=tmp_path / "limits.json")
    assert not list(tmp_path.glob("out/*.*"))


def test_confidence_limits_follow_their_closed_forms_and_count_patients():
    cases = {f"p{n}_{plane}": {"x": float(n % 2)} for n in range(20) for plane in ("axial", "coronal")}
    verdict = verdict_of(cases, {"x": Tolerance(max=1)})
    assert verdict["failure_rate_upper_limit_percent"] == pytest.approx(100 * (1 - 0.05 ** (1 / 20)), abs=0.05)
    reach = 2.093 * 0.5 / math.sqrt(19)
    assert verdict["tolerances"]["x"]["confidence_limits"] == pytest.approx([0.5 - reach, 0.5 + reach], abs=1e-4)
    unmeasured = verdict_of(cases | {"p3_axial": {"x": None}}, {"x": Tolerance(max=1)})
    assert unmeasured["broken"] == {"p3_axial": ["x"]} and unmeasured["tolerances"]["x"]["worst_case"] == "p3_axial"


def test_the_checksum_is_what_sha256sum_gives():
    root = find_bundle("mr_to_ct_limb")
    printed = subprocess.check_output("LC_ALL=C sh -c 'sha256sum configs/* models/*'", shell=True, cwd=root)
    assert synthct.Bundle(root).checksum == hashlib.sha256(printed).hexdigest()


def test_a_known_move_of_fainter_bones_is_found():
    faint = displaced((2, -1, 1.5), (1, 0, -1.5)).clamp_max(600)
    found = set_up_scores(faint, Case(None, CT, torch.ones_like(CT)), np.zeros(3))
    assert [found[f"setup_shift_{axis}_mm"] for axis in "xyz"] == pytest.approx([-2, 1, 1.5], abs=0.3)
    assert found["setup_rotation_degrees"] == pytest.approx(math.hypot(1, 1.5), abs=0.3)
    assert math.isnan(set_up_scores(CT.clamp_max(50), Case(None, CT, torch.ones_like(CT)), None)["setup_shift_mm"])


@pytest.mark.parametrize(("position", "through_slab"), [("HFS", 90), ("FFS", 270)])
def test_a_slab_of_known_thickness_lengthens_only_the_paths_through_it(tmp_path, position, through_slab):
    """The slab lies on the patient's left, and is 10 mm of a stopping power of 1.4."""
    grid = Grid.centred((80, 60, 5), (2, 2, 2))
    x, y, _ = grid.points_mm().unbind(-1)
    real, target = torch.where((x.abs() < 70) & (y.abs() < 50), 0.0, -1000.0), (x.abs() < 4) & (y.abs() < 4)
    hu = {"real": real, "synthetic": real.masked_fill((x > -60) & (x < -50) & (y.abs() < 45), 800)}
    (tmp_path / "table.csv").write_text("HU;Electron density;SPR\n-1000;0;0\n0;1;1\n800;1,9;1,4")
    found = Comparison(grid, hu, real == 0, {}, {"T": target}, "T", "", position)
    rows = {row["gantry_degrees"]: row for row in ranges_by_angle(found, read_stopping_powers(tmp_path / "table.csv"))}
    assert [rows[0]["real_mm"], rows[90]["real_mm"]] == pytest.approx([50, 70], abs=0.1)
    differences_mm = [rows[(through_slab + turn) % 360]["difference_mm"] for turn in (0, 30, 90, 180)]
    assert differences_mm == pytest.approx([4, 4 / math.cos(math.pi / 6), 0, 0], abs=0.05)


def test_an_unregistered_ct_is_registered_when_asked_and_its_transform_kept(tmp_path):
    away, motion = moved(CT)
    for name, volume in (("ct", CT), ("away", away)):
        synthct.write_volume(volume, tmp_path / f"{name}.nii")
    result = synthct.compare_dose(tmp_path / "ct.nii", tmp_path / "away.nii", tmp_path / "out", register=True)
    assert result["gamma_1_1_pass_percent"] > 99 and result["registration"]["shift_mm"] == pytest.approx(10, abs=0.5)
    point_mm = np.array([20.0, -15, 30])
    found_mm = sitk.ReadTransform(str(tmp_path / "out/registration.tfm")).TransformPoint(swap_lps_and_ras(point_mm))
    assert swap_lps_and_ras(found_mm) == pytest.approx(motion[:3] @ [*point_mm, 1], abs=0.5)
    back = np.array(result["registration"]["synthetic_to_real"])[:3] @ [*found_mm, 1]
    assert back == pytest.approx(swap_lps_and_ras(point_mm), abs=0.01)


def rt_file(dataset, modality, frame, path):
    sop_class = {"RTPLAN": pydicom.uid.RTPlanStorage, "RTSTRUCT": pydicom.uid.RTStructureSetStorage}[modality]
    own = make_series(shape=(2, 2, 2))[0]
    dataset.update({"Modality": modality, "SOPClassUID": sop_class, "SOPInstanceUID": pydicom.uid.generate_uid()})
    dataset.update({"PatientID": own.PatientID, "PatientName": own.PatientName, "FrameOfReferenceUID": frame})
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)


def test_contours_and_a_plan_on_an_oblique_mr_follow_its_registration_and_are_used(tmp_path):
    raw, turn = tmp_path / "raw", Rotation.from_euler("xy", [9, -7], degrees=True)
    as_dicom(CT, raw / "ct", Modality="CT", FrameOfReferenceUID="1.2.3")
    as_dicom(paint(GRID, BONES, "t1", 0.0), raw / "mr", FrameOfReferenceUID="1.2.4")

    def in_mr(point_lps_mm):
        return (turn.apply(point_lps_mm) + np.array([30, 5, -20])).round(5)

    for path in (raw / "mr").iterdir():
        image = pydicom.dcmread(path)
        image.ImagePositionPatient = in_mr(np.array(image.ImagePositionPatient)).tolist()
        image.ImageOrientationPatient = turn.apply(np.eye(3)[:2]).round(8).ravel().tolist()
        image.save_as(path)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 10 + [25, -34]
    rings = [in_mr(np.column_stack([corners, [z] * 4])).ravel().tolist() for z in np.arange(10.5, 29, 3)]
    contours = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=ring) for ring in rings]
    name = f"Mass/{make_series(shape=(2, 2, 2))[0].PatientID}"
    structures = item(
        StructureSetROISequence=[item(ROINumber=1, ROIName=name, ReferencedFrameOfReferenceUID="1.2.4")],
        RTROIObservationsSequence=[item(ReferencedROINumber=1, RTROIInterpretedType="GTV")],
        ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=contours)],
    )
    planned = plan(gap(-20, 20), {})
    planned.BeamSequence[0].ControlPointSequence[0].IsocenterPosition = in_mr([25, -34, 19.5]).tolist()
    rt_file(structures, "RTSTRUCT", "1.2.4", raw / "rs.dcm")
    rt_file(planned, "RTPLAN", "1.2.4", raw / "rp.dcm")
    (record,) = synthct.prepare(raw, tmp_path / "data", val_share=0).values()
    assert record["structures"] == ["GTV Mass__"] and record["plan_fields"] == 1

    case = tmp_path / "data/train/case_0001"
    mask = synthct.read_volume(case / "structures/GTV Mass__.nii.gz")
    inside_mm = Grid.of(mask).points_mm()[voxels_of(mask) > 0].numpy()
    assert inside_mm.mean(0) == pytest.approx([-25, 34, 19.5], abs=1)
    assert len(inside_mm) * 12 == pytest.approx(20 * 20 * 21, rel=0.1)
    assert read_plan(case)[0].isocentre_mm == pytest.approx([-25, 34, 19.5], abs=1)
    (tmp_path / "made").mkdir()
    synthct.write_volume(synthct.read_volume(case / "ct.nii.gz"), tmp_path / "made/case_0001.nii")
    used = synthct.evaluate(case.parent, tmp_path / "out", predictions=tmp_path / "made", dose=True)["dose"][
        "case_0001"
    ]
    assert (used["target"], used["beams"]) == ("GTV Mass__", "The plan's, as 1 static fields")


@pytest.mark.parametrize(
    ("position", "degrees", "right", "up"), [("HFS", 90, 12, 9), ("FFS", 0, -16, -9), ("HFP", 0, -16, 9)]
)
def test_a_drr_of_any_site_shows_a_bead_where_the_room_puts_it(tmp_path, position, degrees, right, up):
    """The bead lies 16 mm to the patient's left of the isocentre, 12 mm behind it and 9 mm above."""

    def values(points_lps_mm):
        is_bead = np.linalg.norm(points_lps_mm - [31, -28, 24], axis=-1) < 5
        return np.where(is_bead, 3000, np.where(np.abs(points_lps_mm - [15, -40, 15]).max(-1) < 30, 0, -1000))

    save(
        make_series(shape=(40, 44, 48), spacing_mm=(2, 2, 2), values=values, Modality="CT", PatientPosition=position),
        tmp_path / "ct",
    )
    room = {"source_to_isocentre_mm": 4000, "source_to_detector_mm": 4200, "detector_mm": 105, "pixels": 100}
    names = synthct.drr(tmp_path / "ct", tmp_path / "out", isocentre=[15, -40, 15], angles=[degrees, 405.5], **room)
    assert names == [f"gantry_{degrees}.dcm", "gantry_45.5.dcm"] and dicom_errors(tmp_path / "out" / names[1]) == []
    image = pydicom.dcmread(tmp_path / "out" / names[0])
    row, column = np.argwhere(image.pixel_array > 0.9 * image.pixel_array.max()).mean(0)
    assert [column - 49.5, 49.5 - row] == pytest.approx([right, up], abs=1) and image.PatientPosition == position
    assert image.PatientOrientation == {"HFS": ["P", "F"], "FFS": ["R", "H"], "HFP": ["R", "F"]}[position]
    assert cli("drr", tmp_path / "ct", "--isocentre", 0, 0, 900, "-o", tmp_path / "far") == 2
