"""Choosing a bundle asks all of them, and a refusal by the right one is final."""

import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import synthct
from helpers import REPOSITORY, EchoNetwork, cli, find_bundle, make_series, save, status_of
from synthct.bundle.choice import read_exams
from synthct.io.source import Source
from synthct.workflows.run import steps

STORED = REPOSITORY / "tests/stored/format_1"


def saved(path, voxels, spacing_mm):
    nibabel.Nifti1Image(voxels, np.diag([*spacing_mm, 1])).to_filename(path)
    return path


def ellipsoid(shape):
    radii = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape * 2 - 1, axis=-1)
    return np.where(radii < 0.95, 500 - 300 * radii, 0).astype(np.int16)


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_a_head_in_thick_slices_never_goes_to_the_limb_bundle(shared, tmp_path, options):
    assert cli("run", shared / "head/mr/clinical_coronal_t1", "-o", tmp_path, *options) == (0 if options else 2)
    status = status_of(tmp_path)
    assert status["bundle"] == "mr_to_ct_head" and "7.5 mm are coarser" in status["check"]["problem"]


def test_nor_does_one_that_the_head_bundle_no_longer_recognises(shared, tmp_path):
    head = nibabel.as_closest_canonical(nibabel.load(shared / "head/mr/uih_t1/mr.nii.gz")).get_fdata(dtype=np.float32)
    thick = torch.nn.functional.avg_pool3d(torch.from_numpy(head.copy())[None], (1, 8, 1))[0].numpy()
    assert cli("run", saved(tmp_path / "mr.nii", thick, (1, 8, 1)), "-o", tmp_path) == 2
    assert status_of(tmp_path)["bundle"] == "mr_to_ct_head"


def app(*arguments):
    return subprocess.run([sys.executable, "-m", "synthct.app", *map(str, arguments)], capture_output=True, text=True)


def tolerant_bundle(root, has_check=True):
    config_file = shutil.copytree(STORED, root) / "configs/inference.json"
    config = json.loads(config_file.read_text())
    config["check"]["margin"] = 50
    config_file.write_text(json.dumps({key: value for key, value in config.items() if has_check or key != "check"}))


def test_two_bundles_that_both_pass_need_a_choice_and_one_without_a_check_is_never_picked(pairs, tmp_path):
    tolerant_bundle(tmp_path / "models/a", has_check=False)
    tolerant_bundle(tmp_path / "models/b")
    arguments = ["-i", pairs / "p0_axial", "-o", tmp_path / "out", "-m", tmp_path / "models", "--overwrite"]
    assert app(*arguments).returncode == 0 and status_of(tmp_path / "out")["check"]["strangeness"] < 0.5
    tolerant_bundle(tmp_path / "models/c")
    refused = app(*arguments)
    assert (
        refused.returncode == 2
        and refused.stderr
        == "synthct: refused: The input could be for b or c. Choose with --bundle (in the app, -m).\n"
    )


@pytest.mark.parametrize(("slice_mm", "is_too_coarse"), [(7.0005, False), (7.06, True)])
def test_rounding_does_not_make_slices_too_coarse(tmp_path, slice_mm, is_too_coarse):
    mr = saved(tmp_path / "mr.nii", ellipsoid((40, 44, 4)), (2, 2, slice_mm))
    cli("run", mr, "-o", tmp_path, "--bundle", "mr_to_ct_head", "--force")
    assert ("7.06 mm are coarser than 2 x 2 x 7 mm" if is_too_coarse else "this looks like") in status_of(tmp_path)[
        "check"
    ]["problem"]


@pytest.mark.parametrize(("spacing_mm", "cause"), [((3.55, 3.55, 3.55), "coarser"), ((2, 2, 6.9), "mm of body")])
def test_a_wrong_spacing_is_refused_before_anything_is_enlarged(tmp_path, monkeypatch, spacing_mm, cause):
    interpolate = torch.nn.functional.interpolate

    def only_shrinking(images, size, **options):
        assert np.prod(size) <= images[0, 0].numel()
        return interpolate(images, size, **options)

    monkeypatch.setattr(torch.nn.functional, "interpolate", only_shrinking)
    assert cli("run", saved(tmp_path / "mr.nii", ellipsoid((60, 70, 200)), spacing_mm), "-o", tmp_path) == 2
    assert cause in status_of(tmp_path)["reason"]


def test_running_out_of_memory_is_one_line(mr_dir, echo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        EchoNetwork, "forward", lambda network, inputs, noise_level=None: torch.empty(2**60, dtype=torch.uint8)
    )
    assert cli("run", mr_dir, "-o", tmp_path, "--bundle", echo) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "not enough memory" in line and "not enough memory" in status_of(tmp_path)["reason"]
    with pytest.raises(MemoryError):
        synthct.run(mr_dir, tmp_path, bundle=echo)


def redeclared(name, root, **channel):
    config = json.loads((shutil.copytree(find_bundle(name), root) / "configs/inference.json").read_text())
    config["input"]["channels"] = [{"name": name, **channel} for name in channel.pop("names", ["mr"])]
    (root / "configs/inference.json").write_text(json.dumps(config))
    return root


def thick_head(shared, folder, **tags):
    head = sitk.ReadImage(shared / "head/mr/uih_t1/mr.nii.gz", sitk.sitkFloat32)
    head = sitk.BinShrink(sitk.DICOMOrient(head, "LPS"), [1, 1, 8])
    slices = iter(sitk.GetArrayFromImage(sitk.RescaleIntensity(head, 0, 3000)))
    shape, spacing_mm = head.GetSize()[::-1], head.GetSpacing()[::-1]
    return save(make_series(shape=shape, spacing_mm=spacing_mm, values=lambda _: next(slices), **tags), folder)


def test_a_head_bundle_for_another_sequence_still_keeps_a_head_from_the_limb_bundle(shared, tmp_path):
    t2_head = redeclared("mr_to_ct_head", tmp_path / "t2_head", require={"SeriesDescription": "t2"})
    source = Source([thick_head(shared, tmp_path / "mr", SeriesDescription="T1")])
    bundles = [synthct.Bundle(t2_head), synthct.Bundle("mr_to_ct_limb")]
    bundles[1].input_check.recogniser.region = None
    del bundles[1].input_check.fitted["to_others"]  # as in a limb bundle that never learnt what a head is
    with pytest.raises(synthct.Refusal, match="more like the body region head; t2_head finds no single series"):
        steps.synthesise(source, bundles)
    forced = steps.check(steps.prepare(steps.read(source, bundles), bundles), force=True)
    assert forced.bundle.name == "mr_to_ct_limb" and "head" in forced.verdict.problem


def test_a_bundle_that_cannot_choose_a_series_does_not_stop_one_that_can(tmp_path):
    for number, description in enumerate(["T1 MPRAGE", "AX T2"], 1):
        series = make_series(SeriesNumber=number, SeriesDescription=description, FrameOfReferenceUID="1.2.3")
        save(series, tmp_path / "study" / str(number))
    head = synthct.Bundle("mr_to_ct_head")
    unsure = synthct.Bundle(redeclared("mr_to_ct_limb", tmp_path / "any"))
    dixon = synthct.Bundle(redeclared("mr_to_ct_limb", tmp_path / "dixon", names=["water", "fat"]))
    for series, others, taken in ((None, unsure, {1}), ("2", dixon, {2}), ("2,1", dixon, {1, 2})):
        (exam,) = read_exams(Source([tmp_path / "study"], series), [others, head])
        assert {image.SeriesNumber for image in exam.sources} == taken
