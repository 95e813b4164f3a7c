import errno
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

from helpers import cli, itk_series, make_series, marked_body, save, status_of, voxels
from synthct.bundle.catalogue import find_bundle


def assert_refused(capsys, out, cause, *arguments):
    assert cli("run", *arguments, "-o", out) == 2
    message = capsys.readouterr().err
    assert cause in message and len(message.splitlines()) == 1
    assert "4711" not in message and "Quixote" not in message
    assert status_of(out)["status"] == "refused" and cause in status_of(out)["reason"]
    assert [path.name for path in out.iterdir()] == ["status.json"]


def as_ct(points):
    return np.where(marked_body(points) > 200, 40, -1000)


def test_an_empty_folder_is_refused(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    assert_refused(capsys, tmp_path / "out", "no DICOM image", tmp_path / "in")
    assert_refused(capsys, tmp_path / "out", "does not exist", tmp_path / "typo")


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        (lambda: make_series(values=as_ct, Modality="CT"), "no MR volume, only CT"),
        (lambda: make_series(values=as_ct), "this is a CT"),
        (lambda: make_series(values=lambda points: points[..., 0] * 0 + 7), "blank"),
        (lambda: [image for image in make_series() if image.InstanceNumber != 9], "missing slice"),
        (lambda: make_series(), "fails the input check"),
    ],
)
def test_unusable_dicom_is_refused(tmp_path, capsys, series, cause):
    assert_refused(capsys, tmp_path / "out", cause, save(series(), tmp_path / "in"))


def test_a_truncated_file_is_refused_without_naming_its_patient(tmp_path, capsys, mr_dir):
    file = shutil.copytree(mr_dir, tmp_path / "in") / "007.dcm"
    file.with_name("Quixote_007.dcm").write_bytes(file.read_bytes()[:3000])
    file.unlink()
    assert_refused(capsys, tmp_path / "out", "truncated", tmp_path / "in")


def test_missing_or_damaged_weights_are_refused(tmp_path, capsys, mr_dir):
    weights = shutil.copytree(find_bundle("mr_to_ct_head"), tmp_path / "bundle") / "models/model.pt"
    weights.write_bytes(weights.read_bytes()[:999])
    assert_refused(capsys, tmp_path / "out", "damaged", mr_dir, "--bundle", tmp_path / "bundle")
    weights.unlink()
    assert_refused(capsys, tmp_path / "out", "no weights", mr_dir, "--bundle", tmp_path / "bundle")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", 0], "steps must be"),
        (["--device", "cuda:99"], "not available"),
        (["--bundle", "nope"], "neither a folder"),
        (["--bundle", "xray_to_ct_chest"], "takes MR"),
        (["--region", 0, 0, 0, 99], "no setting region"),
    ],
)
def test_wrong_options_are_refused(tmp_path, capsys, mr_dir, options, cause):
    assert_refused(capsys, tmp_path / "out", cause, mr_dir, *options)


def test_force_is_recorded_in_the_dicom_and_the_status(tmp_path, mr_dir):
    assert cli("run", mr_dir, "-o", tmp_path, "--force") == 0
    assert pydicom.dcmread(tmp_path / "ct/0001.dcm").SeriesDescription.endswith("FAILED INPUT CHECK")
    assert status_of(tmp_path)["check"]["overridden"] is True


def test_an_earlier_result_stays_until_a_new_one_is_whole(tmp_path, mr_dir, echo):
    out, arguments = tmp_path / "out", ["-o", tmp_path / "out", "--bundle", echo]
    assert cli("run", mr_dir, *arguments) == 0
    first, status = (out / "ct/0001.dcm").read_bytes(), status_of(out)
    assert status["status"] == "ok" and all(status["seconds"][stage] > 0 for stage in ("read", "infer", "write"))
    assert Image.open(out / "preview.png").size == (960, 1308)
    assert cli("run", mr_dir, *arguments) == cli("run", tmp_path / "typo", *arguments, "--overwrite") == 2
    assert (out / "ct/0001.dcm").read_bytes() == first
    assert status_of(out)["status"] == "refused" and status_of(out)["earlier_result"] == status
    sitk.WriteImage(itk_series(mr_dir), tmp_path / "mr.mha")
    assert cli("run", tmp_path / "mr.mha", *arguments, "--overwrite") == 0
    assert not (out / "ct").exists() and (out / "ct.nii.gz").exists()


def test_a_real_ct_is_never_overwritten(tmp_path, pairs, echo):
    data = shutil.copytree(pairs, tmp_path / "data")
    assert cli("run", data, "-o", data, "--bundle", echo, "--overwrite") == 2
    assert (data / "p0_axial/ct.nii.gz").read_bytes() == (pairs / "p0_axial/ct.nii.gz").read_bytes()


def test_another_programs_status_is_never_overwritten(tmp_path, mr_dir, echo):
    (tmp_path / "status.json").write_text('{"mine": 1}')
    assert cli("run", mr_dir, "-o", tmp_path, "--bundle", echo, "--overwrite") == 2
    assert status_of(tmp_path) == {"mine": 1}


def test_a_series_that_stops_inside_the_body_says_where(tmp_path, echo):
    assert cli("run", save(make_series()[:18], tmp_path / "in"), "-o", tmp_path, "--bundle", echo) == 0
    assert status_of(tmp_path)["body_cut_off"] == ["head"]


def test_a_synthetic_ct_is_never_taken_for_a_real_one(tmp_path, pairs, echo, capsys):
    case = shutil.copytree(pairs / "p0_axial", tmp_path / "data/p0", ignore=shutil.ignore_patterns("ct.*"))
    assert cli("run", case, "-o", case, "--bundle", echo) == 0
    assert cli("evaluate", "--bundle", echo, "--data", case.parent, "-o", tmp_path / "scores") == 2
    assert "is a synthetic CT" in capsys.readouterr().err


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("accident", [disk_full, lambda: signal.raise_signal(signal.SIGTERM)])
def test_an_accident_while_writing_leaves_no_partial_series(tmp_path, mr_dir, echo, monkeypatch, accident):
    save_as = pydicom.Dataset.save_as
    monkeypatch.setattr(
        pydicom.Dataset, "save_as", lambda image, path: accident() if path.stem == "0009" else save_as(image, path)
    )
    assert cli("run", mr_dir, "-o", tmp_path, "--bundle", echo) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["status.json"]
    assert status_of(tmp_path)["status"] == "failed"


def test_in_a_data_set_one_bad_case_stops_no_other_and_only_the_mr_is_read(tmp_path, pairs, echo):
    data = shutil.copytree(pairs, tmp_path / "data")
    for broken in (data / "p0_axial/mr.nii.gz", *data.glob("*/ct.nii.gz"), *data.glob("*/mask.nii.gz")):
        broken.write_bytes(b"broken")
    assert cli("run", data, "-o", tmp_path / "out", "--bundle", echo) == 2
    assert list(status_of(tmp_path / "out")["cases"].values()) == ["refused"] + ["ok"] * 7
    assert voxels(tmp_path / "out/p3_coronal/ct.nii.gz").shape == (90, 1, 84)


def test_another_programs_status_in_one_cases_folder_stops_no_other(tmp_path, pairs, echo):
    (tmp_path / "p0_axial").mkdir()
    (tmp_path / "p0_axial/status.json").write_text('{"mine": 1}')
    assert cli("run", pairs, "-o", tmp_path, "--bundle", echo) == 2
    assert list(status_of(tmp_path)["cases"].values()) == ["refused"] + ["ok"] * 7
    assert status_of(tmp_path / "p0_axial") == {"mine": 1}


def test_the_best_quality_puts_every_variant_back_in_place(tmp_path, echo):
    series = save(make_series(), tmp_path / "in")
    for quality in ("default", "best"):
        assert cli("run", series, "-o", tmp_path / quality, "--bundle", echo, "--quality", quality) == 0
    assert 0 < np.abs(voxels(tmp_path / "best/ct") - voxels(tmp_path / "default/ct")).mean() < 3


def test_the_intensity_scale_does_not_matter(tmp_path, pairs):
    mr = sitk.ReadImage(pairs / "p0_axial/mr.nii.gz", sitk.sitkFloat32)
    for name, image in {"plain": mr, "scaled": mr * 0.002 - 1}.items():
        sitk.WriteImage(image, tmp_path / f"{name}.nii")
        assert (
            cli(
                "run",
                tmp_path / f"{name}.nii",
                "-o",
                tmp_path / name,
                "--bundle",
                "mr_to_ct_head",
                "--force",
                "--precision",
                "float32",
            )
            == 0
        )
    assert np.abs(voxels(tmp_path / "plain/ct.nii.gz") - voxels(tmp_path / "scaled/ct.nii.gz")).mean() < 0.1


def test_help_and_bundles_do_not_import_torch():
    code = "import sys; from synthct.cli.main import main; main(['bundles']); "
    code += "assert 'torch' not in sys.modules; main(['--help'])"
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "mr_to_ct_head 2." in printed and "usage: synthct" in printed


def test_the_demo_does_both_jobs_on_labelled_phantoms(tmp_path, capsys):
    assert cli("demo", "-o", tmp_path) == 0
    assert (printed := capsys.readouterr().out).count("PHANTOM") == 2
    for name in ("head_phantom", "chest_phantom"):
        assert "PHANTOM" in str(pydicom.dcmread(tmp_path / name / "ct/0001.dcm").PatientName)
        assert status_of(tmp_path / name)["check"]["problem"] is None and (tmp_path / name / "truth.png").exists()
    assert int(re.search(r"lies (\d+) HU", printed)[1]) < 100


def test_a_case_that_is_a_broken_link_is_not_dropped_silently(tmp_path, pairs, echo):
    data = shutil.copytree(pairs / "p0_axial", tmp_path / "data/p0").parent
    (data / "p1").symlink_to(tmp_path / "gone")
    assert cli("run", data, "-o", tmp_path / "out", "--bundle", echo) == 2
    assert status_of(tmp_path / "out")["cases"] == {"p0": "ok", "p1": "refused"}
    assert cli("evaluate", "--data", data, "-o", tmp_path / "scores", "--bundle", echo) == 2
