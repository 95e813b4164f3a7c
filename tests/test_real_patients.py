"""The shipped weights on real, public patients."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import synthct
from helpers import cli, dicom_errors, itk_series, read_dicom, status_of
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import upright
from synthct.io.dicom.files import find_images
from synthct.io.dicom.stacks import find_stacks
from synthct.io.dicom.volume import read_stack


@pytest.mark.parametrize(
    ("name", "data", "limit_hu", "least_correlation"),
    [("mr_to_ct_head", "brain", 75, 0.6), ("mr_to_ct_limb", "limb", 54, 0.35), ("xray_to_ct_chest", "chest", 94, 0.35)],
)
def test_accuracy_on_val(shared, tmp_path, name, data, limit_hu, least_correlation):
    summary = synthct.evaluate(shared / data / "val", tmp_path, bundle=name, dose=data == "limb")["summary"]
    assert summary["mae_hu"]["mean"] <= limit_hu
    assert summary["refused_by_check"]["mean"] <= 0.05
    assert 85 <= summary["coverage_90_percent"]["mean"] <= 95
    assert summary["uncertainty_rank_correlation"]["mean"] >= least_correlation
    assert summary["bone_coverage_90_percent"]["mean"] >= 75 and summary["bone_dice"]["mean"] >= 0.38
    if data == "limb":
        assert summary["target_absolute_difference_percent"]["mean"] <= 0.5
        assert summary["gamma_2_2_pass_percent"]["mean"] >= 98


def test_accuracy_on_the_3d_head(shared, tmp_path):
    summary = synthct.evaluate(shared / "head/val", tmp_path, bundle="mr_to_ct_head")["summary"]
    assert summary["mae_hu"]["mean"] <= 105 and summary["bone_dice"]["mean"] >= 0.78


def test_a_real_head_has_brain_inside_a_closed_skull(archive, tmp_path):
    assert cli("run", archive("head_t1_sagittal"), "-o", tmp_path) == 0
    assert status_of(tmp_path)["bundle"] == "mr_to_ct_head" and dicom_errors(tmp_path / "ct/0100.dcm") == []
    ct = itk_series(tmp_path / "ct")
    hu, mr = (
        sitk.GetArrayFromImage(image) for image in (ct, sitk.Resample(itk_series(archive("head_t1_sagittal")), ct))
    )
    assert (hu[mr > 300] > -500).mean() > 0.99
    top = np.flatnonzero((hu > 300).any((1, 2)))[-1]
    for axial in hu[top - 70 : top - 15]:
        brain = ndimage.binary_fill_holes(axial > 300) & (axial < 100)
        assert brain.sum() > 3000 and 20 < np.median(axial[brain]) < 45
    unreliable = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "uncertainty.nii.gz")) == 4000
    assert not unreliable[top - 90 :].any() and 165 < top < 190  # the neck is left out


def test_a_limb_as_scanned_picks_the_limb_bundle(archive, tmp_path):
    assert cli("run", archive("limb_unregistered"), "-o", tmp_path) == 0
    assert status_of(tmp_path)["bundle"] == "mr_to_ct_limb"
    hu = sitk.GetArrayFromImage(itk_series(tmp_path / "ct"))
    assert all((axial > 600).sum() > 500 for axial in hu[8:-8])  # the femur, in every slice


def test_a_real_pelvis_needs_its_bundle_named_and_has_as_much_bone_in_t1_as_in_t2(shared, tmp_path):
    person = "pelvis_1"
    assert cli("run", shared / f"pelvis/mr/{person}_t1", "-o", tmp_path / "unasked") == 2
    assert "mr_to_ct_pelvis is never picked unasked" in status_of(tmp_path / "unasked")["reason"]
    bone = []
    for contrast in ("t1", "t2"):
        synthct.run(shared / f"pelvis/mr/{person}_{contrast}", tmp_path / contrast, bundle="mr_to_ct_pelvis")
        bone.append(int((synthct.read_volume(tmp_path / contrast / "ct.nii.gz") > 200).sum()) * 1.2 * 1.2 * 8 / 1000)
    assert min(bone) > 500 and max(bone) < 1.2 * min(bone)


def test_the_pelvis_on_the_three_real_hips(shared, tmp_path):
    for name in ("STS_007", "STS_040", "STS_048"):
        shutil.copytree(shared / "limb/train" / name, tmp_path / "hips" / name, copy_function=shutil.copyfile)
    summary = synthct.evaluate(tmp_path / "hips", tmp_path / "scores", bundle="mr_to_ct_pelvis")["summary"]
    assert summary["mae_hu"]["mean"] <= 0.75 * 89.7 and summary["bone_dice"]["mean"] >= 0.5


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("pelvis/mr/prostate_small_field_t2", "cuts the body's outline"),
        ("pelvis/mr/pelvis_prosthesis_t1", "outline (right)"),
        ("other_mr/chest", "this looks like a chest"),
    ],
)
def test_what_no_bundle_is_for_is_refused_with_its_cause(shared, tmp_path, case, cause):
    assert cli("run", shared / case, "-o", tmp_path) == 2 and cause in status_of(tmp_path)["reason"]


def test_a_face_and_neck_is_not_given_to_the_limb_bundle_unasked(archive, tmp_path):
    head = upright(read_dicom(archive("head_t1_sagittal"), "MR")[0], [1, 1, 1], 0)
    synthct.write_volume(Grid.of(head).holding(voxels_of(head)[..., :130]), tmp_path / "neck.nii")
    assert cli("run", tmp_path / "neck.nii", "-o", tmp_path) == 2
    assert "this looks like a neck" in status_of(tmp_path)["reason"]


def test_each_bundle_refuses_what_is_not_its_own(archive, shared):
    def shifted_ct(path):  # as a CT looks once its rescale is lost
        ct = read_dicom(path, "CT")[0]
        return Grid.of(ct).holding(voxels_of(ct).clamp_min(-1000) + 1000)

    vendors = archive("vendor_formats")
    neither = [shifted_ct(vendors / "ct_ge_tilt_uneven"), shifted_ct(archive("limb_pair"))]
    neither += [shifted_ct(path) for path in (archive("limb_unregistered"), *shared.glob("limb/val/*/ct.nii.gz"))]
    neither += [
        read_stack(find_stacks(find_images([path]))[0])
        for pattern in ("*fieldmap", "*xa10*", "*mosaic*")
        for path in vendors.glob(pattern)
    ]
    neither += [Grid.centred((90, 100, 80), (1.5, 1.5, 1.5)).holding(torch.rand(90, 100, 80))]
    limbs = [synthct.read_volume(path) for path in shared.glob("limb/val/*/mr.nii.gz")]
    heads = [
        read_dicom(archive("head_t1_sagittal"), "MR")[0],
        synthct.read_volume(shared / "brain/val/1BA032_axial/mr.nii.gz"),
    ]
    for name, others in (("mr_to_ct_head", limbs), ("mr_to_ct_limb", heads)):
        bundle = synthct.Bundle(name)
        for image in neither + others:
            with pytest.raises(synthct.Refusal, match="input check"):
                bundle.predict(image)
