"""MR simulated from CT, and training on CTs that have no MR."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import synthct
from helpers import BRIEFLY, cli, overlay, prepare_image, tiny_overlay
from synthct.components import MixedCases, Split
from synthct.core.filters import blurred, through_curve
from synthct.core.grid import Grid
from synthct.io.volume_files import write_volume
from synthct.mr.check import Gaussian
from synthct.mr.simulation.artefacts import scanned, with_ghosts
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.contrasts import Contrast, drawn, repainted
from synthct.mr.simulation.masses import with_mass
from synthct.mr.simulation.patches import SimulatedPatch, tilted_slices
from synthct.mr.simulation.tissues import tissues_of
from synthct.mr.simulation.trunk import drawn_trunk, with_more_fat
from synthct.networks.losses import BONE_EDGE_HU, tissue_cross_entropy
from synthct.phantoms.shapes import paint
from test_prepare import GRID, LIMB, as_dicom

CANVAS = Canvas((140, 40), (1.0, 1.5))
BANDS_HU = {"air": -1000, "fat": -105, "muscle": 55, "fluid": 0, "cortex": 1800, "marrow": 220, "tooth": 2800}


def band_levels(contrast, from_t1=False):
    """The median signal in the middle of each tissue's band, over many draws."""
    hu, images = torch.tensor(list(BANDS_HU.values())).repeat_interleave(20)[:, None].expand(-1, 40).float(), []
    torch.manual_seed(0)
    for _ in range(25):
        tissues, wanted = tissues_of(hu[None], CANVAS), Contrast.random(contrast)
        image = drawn(tissues, Contrast.random("t1") if from_t1 else wanted, CANVAS)
        images.append(repainted(image, tissues, wanted, CANVAS) if from_t1 else image)
    return dict(zip(BANDS_HU, torch.stack(images, 1)[10::20].flatten(1).median(1).values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("contrast", "brightest_first"),
    [
        ("t1", ["fat", "marrow", "fluid"]),
        ("t2", ["fluid", "fat", "muscle"]),
        ("flair", ["fat", "muscle", "fluid"]),
        ("t1_fat_suppressed", ["muscle", "fat"]),
        ("t2_fat_suppressed", ["fluid", "muscle", "fat"]),
    ],
)
def test_tissues_rank_as_the_textbook_says(contrast, brightest_first):
    levels = band_levels(contrast)
    assert sorted(brightest_first, key=levels.get, reverse=True) == brightest_first
    assert max(levels["air"], levels["cortex"], levels["tooth"]) < 0.02 and levels["marrow"] > 0.2


def test_a_repainted_t1_changes_its_soft_tissues_and_keeps_its_cortex_dark():
    t2, suppressed = band_levels("t2", from_t1=True), band_levels("t1_fat_suppressed", from_t1=True)
    assert t2["fluid"] > t2["muscle"] and suppressed["fat"] < suppressed["muscle"]
    assert max(t2["cortex"], t2["air"], suppressed["cortex"]) < 0.02


def test_the_filters_agree_with_scipy_and_numpy():
    image = torch.zeros(41, 31, 21)
    image[22, 14, 9] = 1
    assert blurred(image, [2.5, 1.5, 1.0]).numpy() == pytest.approx(
        ndimage.gaussian_filter(image.numpy(), [2.5, 1.5, 1.0]), abs=1e-4
    )
    values, curve = torch.linspace(-2, 9, 50), ((0, 1, 5), (3, -1, 2))
    assert through_curve(values, *curve).numpy() == pytest.approx(np.interp(values, *curve), abs=1e-5)


def test_ghosts_put_faint_copies_into_the_air():
    torch.manual_seed(0)
    image = torch.zeros(60, 50)
    image[28:32, 23:27] = 1
    assert 0 < with_ghosts(image)[image == 0].max() <= 0.3


@pytest.mark.parametrize(("name", "size"), [("mr_to_ct_head", [64, 48]), ("mr_to_ct_limb", [48, 40, 8])])
def test_a_simulated_patch_lies_on_its_ct_and_follows_the_seed(name, size):
    above_air = paint(GRID, LIMB, "hu", -1000.0).as_tensor()[0].numpy() + 1000
    array = np.stack([np.zeros_like(above_air), above_air, np.ones_like(above_air)])
    simulate = SimulatedPatch(size, preprocessing=synthct.Bundle(name).component("preprocessing"))
    torch.manual_seed(0)
    patches = [simulate(array, is_simulated=True) for _ in range(30)]
    image, hu = (torch.stack([patch[key] for patch in patches]) for key in ("image", "label"))
    assert image.shape == (30, 1, *size) and image.isfinite().all()
    assert image[hu < -990].median() < 0.1 and image[hu.abs() < 120].quantile(0.1) > 0.15
    torch.manual_seed(0)
    assert torch.equal(simulate(array, is_simulated=True)["image"], image[0])


def test_thick_slices_blur_the_ct_too_and_keep_its_mass():
    torch.manual_seed(0)
    hu = torch.zeros(CANVAS.shape)
    hu[70, 20] = 1000
    labels = torch.stack([scanned(hu, hu, hu < 0, CANVAS, 1.0)[1] for _ in range(40)]).flatten(1)
    assert labels.sum(1).tolist() == pytest.approx([1000] * 40, rel=0.02)
    assert labels.amax(1).min() < 400 and labels.amax(1).median() == 1000


def test_a_trunks_marrow_ranges_from_muscle_to_fat_and_its_gas_stays_dark():
    hu = torch.tensor(list(BANDS_HU.values())).repeat_interleave(20)[:, None].expand(-1, 40).float()
    torch.manual_seed(0)
    draws = [drawn_trunk(tissues_of(hu[None], CANVAS), hu, Contrast.random("t1"), CANVAS) for _ in range(40)]
    levels = dict(zip(BANDS_HU, torch.stack(draws, 1)[10::20].median(2).values, strict=True))
    marrow = levels["marrow"] / levels["fat"]
    assert marrow.min() < 0.6 < 0.9 < marrow.max() and max(levels["air"].max(), levels["cortex"].max()) < 0.15


def test_a_mass_changes_watery_tissue_and_no_other():
    hu = torch.tensor(list(BANDS_HU.values())).repeat_interleave(20)[:, None].expand(-1, 40).float()
    torch.manual_seed(0)
    tissues, image = tissues_of(hu[None], CANVAS), torch.ones(CANVAS.shape)
    changed = torch.stack([with_mass(image, tissues, CANVAS) for _ in range(20)]).ne(1).any(0)
    assert [name for name, row in zip(BANDS_HU, changed[10::20], strict=True) if row.any()] == ["muscle", "fluid"]


def test_more_fat_grows_the_outline_and_leaves_the_inside_alone():
    canvas = Canvas((120, 90), (2.0, 2.0))
    radius_mm = torch.stack(canvas.offsets_mm([0.5, 0.5])).norm(dim=0)
    hu = torch.where((radius_mm < 60) & (radius_mm > 10), 50.0, -1000.0)  # with gas in the middle
    torch.manual_seed(0)
    heavier = with_more_fat(hu[None], canvas)[0]
    gained = heavier[(hu < -500) & (heavier > -500)]
    assert len(gained) > 200 and gained.median() == pytest.approx(-105, abs=5)
    assert torch.equal(heavier[radius_mm < 50], hu[radius_mm < 50])


def test_a_tilted_slice_shows_the_ct_where_the_plane_cuts_it():
    depth = np.broadcast_to(np.arange(40, dtype=np.float16)[None, :, None, None], (1, 40, 21, 9))
    torch.manual_seed(0)
    cuts = tilted_slices(depth, np.array([18.0, 20.5]))
    assert cuts[:, 10, 0].tolist() == [18, 20.5] and np.ptp(cuts[0]) > 0
    assert np.diff(cuts, 2, axis=1) == pytest.approx(0, abs=1e-4)


def record_of(root):
    return json.loads((root / "configs/metadata.json").read_text())


def test_cts_without_an_mr_go_from_an_export_to_a_bundle_that_says_so(tmp_path, capsys):
    raw, data, new = tmp_path / "raw", tmp_path / "data", tmp_path / "new"
    as_dicom(paint(GRID, LIMB, "hu", -1000.0), raw / "a", Modality="CT")
    write_volume(paint(GRID, LIMB, "t1", 0.0), raw / "only_mr.nii.gz")
    assert cli("prepare", raw, "-o", tmp_path / "unasked") == 2
    assert cli("prepare", raw, "-o", tmp_path / "dixon", "--unpaired", "--input", "dixon") == 2
    assert cli("prepare", raw, "-o", data, "--unpaired") == 0
    assert "0 in train, 0 in val, 1 unpaired, 1 set aside" in capsys.readouterr().out

    brief = overlay(tmp_path / "o.json", BRIEFLY | {"export#check_samples": 40})
    assert cli("train", "--bundle", "mr_to_ct_limb", "--data", data, "-o", new, "--overlay", brief) == 0
    assert "only samples were 1 CTs whose MR was SIMULATED" in (new / "docs/README.md").read_text()
    assert record_of(new)["eval_metrics"] == {} and not (new / "models/uncertainty.pt").exists()
    assert cli("run", raw / "only_mr.nii.gz", "-o", tmp_path / "out", "--bundle", new, "--force") == 0
    with pytest.raises(synthct.Refusal, match=r"no mr\.nii\.gz"):
        synthct.evaluate(data / "unpaired", tmp_path / "scores", bundle=new)


def test_cts_train_beside_pairs_in_the_stated_share_and_never_for_a_held_out_patient(pairs, tmp_path, monkeypatch):
    cts = shutil.copytree(pairs, tmp_path / "cts", ignore=shutil.ignore_patterns("mr.*", "mask.*", "*_coronal"))
    kinds, draw = [], SimulatedPatch.__call__
    monkeypatch.setattr(SimulatedPatch, "__call__", lambda *given: kinds.append(given[2]) or draw(*given))
    brief = tiny_overlay(tmp_path / "o.json", train__dataset__simulator_steps=2, settings__batch_size=200)
    synthct.train("mr_to_ct_head", pairs, tmp_path / "new", overlays=[brief], ct_dir=cts, simulated_share=0.8, folds=4)
    assert np.mean(kinds[12:212]) == pytest.approx(0.8, abs=0.1)
    data = record_of(tmp_path / "new")["training"]["data"]
    assert (data["validation_patients"], data["cts_with_simulated_mr"]) == (1, 3)
    assert "chose the checkpoint" not in (tmp_path / "new/docs/README.md").read_text()
    assert np.ptp(np.asarray(Image.open(tmp_path / "new.training/samples.png"))) > 200
    assert len(synthct.evaluate(pairs, tmp_path / "scores", bundle=tmp_path / "new", held_out=True)["cases"]) == 2


def test_the_pelvis_overlay_gives_an_axial_bundle_that_refuses_a_cut_outline(tmp_path):
    grid, case = Grid.centred((130, 90, 30), (2.5, 2.5, 3)), tmp_path / "data/one"
    inside = (grid.points_mm()[..., :2] / torch.tensor([150, 100])).norm(dim=-1) < 1
    mr = inside * (500 + 300 * torch.rand(grid.shape, generator=torch.Generator().manual_seed(0)))
    case.mkdir(parents=True)
    for stem, voxels in {"mr": mr, "ct": inside * 1040.0 - 1000, "mask": inside.float()}.items():
        write_volume(grid.holding(voxels), case / f"{stem}.nii.gz")
    brief = tiny_overlay(tmp_path / "o.json", settings__batch_size=8, settings__fold=0)
    synthct.train("mr_to_ct_head", case.parent, tmp_path / "new", overlays=["pelvis", brief], ct_dir=case.parent)
    pelvis, shapes = synthct.Bundle(tmp_path / "new"), set()
    pelvis.network.register_forward_pre_hook(lambda _, given: shapes.add(given[0].shape[2:]))

    def problem(voxels):
        return pelvis.check(prepare_image(pelvis, grid.holding(voxels))).problem or ""

    assert pelvis.input.body_region == "pelvis" and "outline" not in problem(mr)
    padded = mr * (grid.points_mm()[..., 0] < 100)
    assert "cuts the body's outline (right)" in problem(padded)
    assert "(front)" in problem(torch.nn.functional.pad(mr, (0, 0, 20, -20)))
    pelvis.predict(grid.holding(mr), force=True)
    assert min(map(min, shapes)) > 90  # no other plane is so wide


def test_the_pelvis_is_fine_tuned_on_axial_slices_and_its_pairs_keep_their_contrast(tmp_path, monkeypatch):
    hu, case = paint(GRID, LIMB, "hu", -1000.0), tmp_path / "data/one"
    case.mkdir(parents=True)
    for stem, volume in {"mr": paint(GRID, LIMB, "t1", 0.0), "ct": hu, "mask": (hu > -900).float()}.items():
        write_volume(volume, case / f"{stem}.nii.gz")
    axes, choose = set(), SimulatedPatch._axis
    monkeypatch.setattr(SimulatedPatch, "_axis", lambda *given: axes.add(axis := choose(*given)) or axis)
    monkeypatch.setattr("synthct.mr.simulation.patches.repainted", None)
    brief = overlay(tmp_path / "o.json", BRIEFLY | {"settings#batch_size": 4, "settings#patch_size": [64, 64]})
    synthct.train("mr_to_ct_pelvis", case.parent, tmp_path / "new", overlays=["pelvis_fine_tune", brief], ct_dir=case)
    assert axes == {2} and synthct.Bundle(tmp_path / "new").input.body_region == "pelvis"


def test_other_regions_cts_teach_the_check_what_to_refuse_and_fine_tuning_keeps_that(pairs, tmp_path):
    (tmp_path / "others/leg").mkdir(parents=True)
    write_volume(paint(GRID, LIMB, "hu", -1000.0), tmp_path / "others/leg/ct.nii.gz")
    with pytest.raises(synthct.Refusal, match="needs the simulator"):
        synthct.train("mr_to_ct_head", pairs, tmp_path / "new", other_ct_dir=tmp_path / "others")
    brief = tiny_overlay(tmp_path / "o.json", export__check_samples=150, changes__check={"margin": 1000})
    options = {"simulated_share": 0, "folds": 0, "other_ct_dir": tmp_path / "others"}
    synthct.train("mr_to_ct_head", pairs, tmp_path / "new", overlays=["simulated_mr", brief], **options)
    again = overlay(tmp_path / "again.json", BRIEFLY | {"export#check_samples": 100, "settings#patch_size": [48, 48]})
    synthct.train(tmp_path / "new", pairs, tmp_path / "child", overlays=[again], folds=0)
    for bundle in map(synthct.Bundle, (tmp_path / "new", tmp_path / "child")):
        assert "to_others" in bundle.input_check.fitted


def test_the_discriminant_follows_the_closed_form():
    torch.manual_seed(0)
    mixing = torch.tensor([[1.0, 0.6], [0, 0.8]])
    own, other = (Gaussian.of(torch.randn(20_000, 2) @ mixing + torch.tensor([x, 0])) for x in (1.0, 3.0))
    assert own.direction_to(other).tolist() == pytest.approx([0.5, -0.3], abs=0.02)


def test_the_bone_term_pulls_missed_bone_up_and_leaves_a_right_answer_alone():
    real_hu = torch.tensor([40.0, 700, 700, 40])
    made_hu = torch.tensor([40.0, 700, 40, 700], requires_grad=True)
    tissue_cross_entropy(made_hu, real_hu, BONE_EDGE_HU).sum().backward()
    assert made_hu.grad.tolist() == pytest.approx([0, 0, -0.013, 0.013], abs=2e-4)


def test_a_coarse_ct_is_drawn_less_often(tmp_path):
    for name, mm in {"coarse": 4.5, "fine": 1.5}.items():
        (tmp_path / "cts" / name).mkdir(parents=True)
        grid = Grid.centred(np.round(GRID.extent_mm / mm).astype(int), (mm, mm, mm))
        write_volume(paint(grid, LIMB, "hu", -1000.0), tmp_path / "cts" / name / "ct.nii.gz")
    limb = synthct.Bundle("mr_to_ct_limb")
    split = Split(tmp_path / "cts", 0, 0, limb.input, ct_dir=tmp_path / "cts")
    patches = SimulatedPatch([16, 16, 4], preprocessing=limb.component("preprocessing"))
    cases = MixedCases(limb, split, patches, tmp_path / "cache", simulated_share=1, simulator_steps=0)
    cases.fill_cache()
    torch.manual_seed(0)
    assert np.mean([cases[0]["case"] for _ in range(200)]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    ("bundle", "settings", "cause"),
    [
        ("mr_to_ct_head", {"simulated_share": 1.5}, "from 0 to 1"),
        ("mr_to_ct_head", {"contrasts": {"dwi": 1}}, "must be among t1"),
        ("mr_to_ct_head", {"input": "cbct"}, "Only an MR of one channel"),
        ("xray_to_ct_chest", {}, "Only an MR of one channel"),
    ],
)
def test_what_cannot_be_simulated_is_refused(pairs, tmp_path, bundle, settings, cause):
    with pytest.raises(synthct.Refusal, match=cause):
        synthct.train(bundle, pairs, tmp_path / "new", ct_dir=pairs, **settings)
