"""Recognising what an MR shows, and judging its CT by what anatomy allows."""

import json
import shutil
from functools import cache

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import synthct
from helpers import BRIEFLY, cli, find_bundle, itk_series, overlay, status_of
from synthct.bundle.values import Findings
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import log_error
from synthct.core.resample import reorient, resize, shape_at_spacing
from synthct.mr.anatomy import rules
from synthct.mr.anatomy.recogniser import KINDS, verdict_of
from synthct.mr.anatomy.review import BLANKED, DARK, FOLDED, GAP, LOOSE, VOID, ReviewAnatomy
from synthct.phantoms.head import write_mr_series
from synthct.phantoms.lifelike import GRID, lifelike_head
from synthct.phantoms.shapes import paint, phantom_patient
from test_prepare import GRID as LIMB_GRID
from test_prepare import LIMB
from test_structure_set import read_mask

X, Y, Z = GRID.points_mm().unbind(-1)


@cache
def phantom():
    return tuple(map(voxels_of, lifelike_head()))


@cache
def head():
    return synthct.Bundle("mr_to_ct_head")


def ball(x, y, z, radius_mm):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 < radius_mm**2


@pytest.mark.parametrize(
    ("spoil", "seen"),
    [
        (lambda mr, ct: (1300 - mr).clamp_min(0) * (ct > -500), "(inverted contrast|no part of a body)"),
        (
            lambda mr, ct: mr * torch.from_numpy(ndimage.binary_erosion(ct > -500, iterations=14)),
            "(without its skull|no part of a body)",
        ),
        (lambda mr, ct: mr + mr.roll(60, 0), "wraps around"),
        (lambda mr, ct: ball(0, 0, 0, 45) * 500.0 + ball(0, 0, 0, 38) * 300, "no part of a body"),
    ],
)
def test_a_refusal_says_what_was_seen(spoil, seen):
    with pytest.raises(synthct.Refusal, match=f"this looks like .*{seen}"):
        head().predict(GRID.holding(spoil(*phantom())))


def test_the_main_plane_names_the_region_and_a_fault_needs_two():
    def planes(*kinds):
        return torch.eye(len(KINDS))[[KINDS.index(kind) for kind in kinds]] * 0.9

    assert verdict_of(planes("pelvis", "limb", "limb")) == "pelvis"
    assert verdict_of(planes("head", "wrapped", "head")) == "head"
    assert verdict_of(planes("limb", "distorted", "distorted")) == "distorted"
    assert verdict_of(0.4 * planes("head") + 0.6 * planes("neck")) == "head" != verdict_of(planes("neck"))


def reviewed(ct, mr=None):
    """What the review makes of a CT that was given to it as the result for the phantom's MR."""
    review = head().component("postprocessing").transforms[1]
    scan = GRID.holding(phantom()[0] if mr is None else mr)
    data = review({"input": scan, "pred": GRID.holding(ct), "findings": Findings()})
    marks = {mark.cause: mark for mark in data["findings"].marks if mark.cause != DARK}  # as its sinuses may be
    return voxels_of(data["pred"]), marks, data["findings"].problem


def test_a_sound_head_keeps_its_ct_and_its_sinuses():
    ct, marks, problem = reviewed(phantom()[1])
    assert torch.equal(ct, phantom()[1]) and marks == {} and problem is None


@pytest.mark.parametrize(
    ("cause", "place_mm", "spoil"),
    [
        (GAP, (55, 0, 45), lambda ct: ct.where(~ball(55, 0, 45, 28), ct.clamp_max(40))),
        (VOID, (-20, 10, 45), lambda ct: ct.masked_fill(ball(-20, 10, 45, 9), -1000)),
        (LOOSE, (-70, -85, 60), lambda ct: ct.masked_fill(ball(-70, -85, 60, 10), 0)),
    ],
)
def test_a_local_fault_is_marked_where_it_lies(cause, place_mm, spoil):
    ct, marks, problem = reviewed(spoil(phantom()[1]))
    assert problem is None and list(marks) == [cause]
    assert marks[cause].points_mm().mean(0) == pytest.approx(place_mm, abs=10)
    assert ct[ball(-20, 10, 45, 12)].min() > -200


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda ct: ct.where((Z < 20) | (X < 0), ct.clamp_max(40)), "of the skull's vault is missing"),
        (lambda ct: ct.where(ct < -500, 900), "100% bone"),
        (lambda ct: ct.where(X.abs() < 40, -1000), "mm wide, which no head is"),
    ],
)
def test_a_gross_fault_is_a_problem(spoil, problem):
    assert problem in reviewed(spoil(phantom()[1]))[2]


def test_a_gross_fault_refuses_the_run_unless_it_is_forced(tmp_path, monkeypatch):
    monkeypatch.setitem(rules.ALLOWED, "head", rules.Allowed((0.9, 1), (100, 205)))
    synthct.write_volume(resize(GRID.holding(phantom()[0]), (96, 126, 99)), tmp_path / "mr.nii")
    assert cli("run", tmp_path / "mr.nii", "-o", tmp_path) == 2 and not (tmp_path / "ct.nii.gz").exists()
    assert "bone, where a head has 90% to 100%" in status_of(tmp_path)["reason"]
    assert cli("run", tmp_path / "mr.nii", "-o", tmp_path, "--force") == 0
    assert status_of(tmp_path)["check"]["overridden"]


def test_a_defaced_head_is_marked_there():
    kept = Y - Z < 110
    _, marks, _ = reviewed(phantom()[1].where(kept, -1000), phantom()[0] * kept)
    x, y, z = marks[BLANKED].points_mm().mean(0)
    assert abs(x) < 5 and y > 50 and z < -30


def test_a_void_is_tissue_and_marked_and_the_series_ends_above_the_neck(tmp_path):
    mr = phantom()[0] * ~ball(25, -20, 25, 25)
    longer = torch.cat([mr[..., :1].expand(-1, -1, 30), mr], dim=2)
    grid = GRID.cropped([slice(0, 128), slice(0, 168), slice(-30, 132)])
    write_mr_series(grid.holding(longer), phantom_patient("HEAD"), tmp_path / "mr")
    status = synthct.run(tmp_path / "mr", tmp_path / "out")
    ct = itk_series(tmp_path / "out/ct")
    x, y, z = ct.TransformPhysicalPointToIndex((-25, 20, 25))
    around = np.s_[z - 10 : z + 10, y - 10 : y + 10, x - 10 : x + 10]
    assert np.abs(sitk.GetArrayFromImage(ct)[around]).max() < 100 and VOID in status["unreliable"]
    assert read_mask("UNRELIABLE", tmp_path / "out")[around].all()
    assert (sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/uncertainty.nii.gz"))[around] == 4000).all()
    assert 82 - ct.GetOrigin()[2] == pytest.approx(181, abs=8)  # the vertex is at 82 mm
    assert "ends above the neck" in pydicom.dcmread(tmp_path / "out/ct/0001.dcm").ImageComments

    (tmp_path / "site.json").write_text(json.dumps({"output": {"whole_length": True}}))
    synthct.run(tmp_path / "mr", tmp_path / "whole", site=tmp_path / "site.json")
    assert itk_series(tmp_path / "whole/ct").GetDepth() == 162
    assert read_mask("UNRELIABLE", tmp_path / "whole")[0].sum() >= read_mask("BODY", tmp_path / "whole")[0].sum() > 0


@pytest.mark.parametrize(("is_head", "region"), [(True, "head"), (False, None)])
def test_a_fine_tuned_bundle_keeps_the_recogniser_only_for_scans_that_it_knows(tmp_path, is_head, region):
    mr, ct = (GRID.holding(volume) for volume in phantom())
    if not is_head:
        mr, ct = paint(LIMB_GRID, LIMB, "t1", 0.0), paint(LIMB_GRID, LIMB, "hu", -1000.0)
    (tmp_path / "data/one").mkdir(parents=True)
    for stem, volume in {"mr": mr, "ct": ct, "mask": Grid.of(ct).holding((voxels_of(ct) > -900).float())}.items():
        synthct.write_volume(volume, tmp_path / f"data/one/{stem}.nii")
    synthct.train(
        "mr_to_ct_head", tmp_path / "data", tmp_path / "new", overlays=[overlay(tmp_path / "o.json", BRIEFLY)]
    )
    assert synthct.Bundle(tmp_path / "new").component("recogniser").region == region


def test_the_recogniser_trains_and_leaves_the_model_alone(tmp_path):
    for region in ("head", "neck", "chest", "pelvis", "limb"):
        (case := tmp_path / "data" / region / f"a_{region}").mkdir(parents=True)
        synthct.write_volume(resize(GRID.holding(phantom()[1]), (64, 84, 66)), case / "ct.nii")
    brief = overlay(tmp_path / "o.json", BRIEFLY | {"settings#batch_size": 120, "settings#echoes": 1})
    options = ["--bundle", "mr_to_ct_head", "--data", tmp_path / "data", "--overlay", "recogniser", "--overlay", brief]
    assert cli("train", *options, "-o", tmp_path / "new", "--from-scratch") == 0
    for file, is_same in (("model.pt", True), ("recogniser.pt", False)):
        old, new = ((root / "models" / file).read_bytes() for root in (find_bundle("mr_to_ct_head"), tmp_path / "new"))
        assert (old == new) == is_same
    shutil.rmtree(tmp_path / "data/neck")
    assert cli("train", *options, "-o", tmp_path / "other") == 2


def test_the_heads_second_channel_is_how_far_its_passes_lie_apart():
    class Lopsided(torch.nn.Module):
        def forward(self, inputs, noise_level):
            return torch.linspace(0, 0.4, inputs.shape[2])[:, None].expand_as(inputs).to(inputs.dtype)

    inferer = synthct.Bundle("mr_to_ct_head", settings={"averages_slabs": False, "precision": "float32"}).component(
        "inferer"
    )
    hu, cue = inferer(torch.ones(1, 1, 65, 48, 1), Lopsided())[0, :, :, 5, 0]
    one = inferer.ct_scale.to_hu(torch.linspace(0, 0.4, 65))
    both = torch.stack([one, one.flip(0)])
    assert torch.allclose(hu, both.mean(0), atol=0.01) and torch.allclose(cue, log_error(both.std(0)), atol=0.01)


def folded(voxels, axis, rows):
    field = voxels.narrow(axis, rows, voxels.shape[axis] - 2 * rows).clone().movedim(axis, 0)
    field[:rows] += voxels.movedim(axis, 0)[-rows:]
    field[-rows:] += voxels.movedim(axis, 0)[:rows]
    return field.movedim(0, axis)


def test_a_real_limb_is_refused_if_it_wraps_or_has_lost_its_spacing_but_not_if_it_is_cut_or_resampled(shared):
    bundle, mr = synthct.Bundle("mr_to_ct_limb"), synthct.read_volume(shared / "limb/train/STS_017/mr.nii.gz")
    voxels, spacing_mm = voxels_of(mr), Grid.of(mr).spacing_mm.tolist()
    fine = voxels_of(resize(mr, shape_at_spacing(Grid.of(mr), [1, 1, 1])))

    def problem(voxels, spacing_mm):
        exam = bundle.input.exam_of(Grid.centred(voxels.shape, spacing_mm).holding(voxels))
        return bundle.check(bundle.prepare(exam)).problem

    assert all("wraps around" in problem(folded(voxels, axis, 20), spacing_mm) for axis in (0, 1))
    assert "check its spacing" in problem(voxels, [1, 1, 1])
    assert problem(voxels[20:-20], spacing_mm) is problem(fine, [1, 1, 1]) is None


def test_a_real_head_whose_ears_wrap_is_accepted_with_its_sides_marked(shared):
    mr = synthct.read_volume(shared / "head/mr/uih_t1/mr.nii.gz")
    seen = head().component("recogniser").recognise(mr)
    assert (seen.kind, seen.has_seam) == ("head", True)
    ct = Grid.of(mr).holding(torch.where(voxels_of(mr) > 20, 0.0, -1000.0))
    data = ReviewAnatomy(head().component("recogniser"))(
        {"input": mr, "pred": reorient(ct, np.eye(4)), "findings": Findings()}
    )
    (across_mm,) = (
        mark.points_mm()[:, 0] - Grid.of(mr).corners_mm()[:, 0].mean()
        for mark in data["findings"].marks
        if mark.cause == FOLDED
    )
    assert across_mm.min() < -75 and across_mm.max() > 75 and np.abs(across_mm).min() > 55
