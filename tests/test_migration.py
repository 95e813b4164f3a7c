"""What users stored in bundle format 1 opens whole."""

import json
import shutil

import numpy as np
import pytest
import torch
from monai.bundle import run

import synthct
from helpers import REPOSITORY, cli, overlay, stored_bundle, voxels
from synthct.bundle.migration import current_checkpoint
from synthct.core.grid import Grid
from synthct.phantoms.chest import chest_ct
from synthct.phantoms.head import head_ct, head_mr
from synthct.xray.drr import SetUp, render_pair

STORED = REPOSITORY / "tests/stored"
each_name = pytest.mark.parametrize("name", sorted(root.name for root in (STORED / "configs_0.2.0").iterdir()))


def phantom_ct(bundle, **settings):
    """Means over 60 boxes."""
    bundle = synthct.Bundle(bundle, settings={"precision": "float32", **settings})
    if bundle.input.modality == "MR":  # as format 1 always did
        bundle.component("postprocessing").transforms[-1].averages = True
    image = head_mr(Grid.centred((84, 104, 28), (2, 2, 2), (0, 0, 40)))
    if bundle.input.modality == "radiographs":
        image = render_pair(chest_ct(Grid.centred((70, 56, 60), (5, 5, 5))), np.zeros(3), SetUp(pixels=128))
    return torch.nn.functional.adaptive_avg_pool3d(bundle.predict(image, force=True).as_tensor(), (5, 4, 3)).flatten()


@each_name
def test_the_shipped_weights_give_their_stored_cts_of_phantoms_in_either_format(name, tmp_path):
    expected = json.loads((STORED / "phantom_cts.json").read_text())[name]
    assert phantom_ct(name).tolist() == pytest.approx(expected, abs=0.5)
    old = stored_bundle(name, tmp_path / "old")
    if name == "xray_to_ct_chest":  # format 1 had no refiner
        expected = phantom_ct(name, skips_slices=False, refiner=None).tolist()
    assert phantom_ct(old).tolist() == pytest.approx(expected, abs=0.5)
    assert synthct.Bundle(old).config == json.loads((STORED / f"inference_0.3.0/{name}.json").read_text())


@each_name
def test_a_migrated_bundle_names_only_the_public_namespace_and_the_old_one_is_untouched(name, tmp_path):
    old = stored_bundle(name, tmp_path / "old")
    before = {path: path.read_bytes() for path in old.rglob("*.json")}
    assert cli("migrate", old, "-o", tmp_path / "new") == 0 and cli("migrate", old, "-o", tmp_path / "new") == 2
    assert {path: path.read_bytes() for path in old.rglob("*.json")} == before
    for config in ("inference", "train", "evaluate"):
        text = (tmp_path / f"new/configs/{config}.json").read_text()
        assert text.count("synthct.") == text.count("synthct.components.") > 0
    assert synthct.Bundle(tmp_path / "new").config == synthct.Bundle(old).config
    assert {path.name for path in (tmp_path / "new/models").iterdir()} == {p.name for p in (old / "models").iterdir()}


def test_monai_runs_a_migrated_bundle(pairs, tmp_path):
    synthct.migrate(STORED / "format_1", new := tmp_path / "new")
    case = pairs / "p0_axial"
    run(
        config_file=str(new / "configs/inference.json"),
        bundle_root=str(new),
        dataset_dir=str(case),
        output_dir=str(tmp_path / "a"),
    )
    synthct.run(case, tmp_path / "b", bundle=STORED / "format_1")
    assert np.array_equal(voxels(tmp_path / "a/ct.nii.gz"), voxels(tmp_path / "b/ct.nii.gz"))


def test_a_run_that_release_0_2_0_left_is_resumed(tmp_path, capsys):
    grid, case = Grid.centred((84, 104, 1), (2, 2, 2)), tmp_path / "data/p"
    case.mkdir(parents=True)
    for stem, volume in {"mr": head_mr(grid), "ct": head_ct(grid), "mask": (head_ct(grid) > -999).float()}.items():
        synthct.write_volume(volume, case / f"{stem}.nii")
    (tmp_path / "new.training").mkdir()
    shutil.copy(STORED / "format_1_checkpoint.pt", tmp_path / "new.training/checkpoint.pt")
    released = {"train#trainer#identity": "$@export.identity()"}  # as every released bundle has it
    brief = overlay(
        tmp_path / "o.json",
        {"settings#epoch_length": 2, "settings#batch_size": 2, "export#check_samples": 4} | released,
    )
    options = ["--data", case.parent, "-o", tmp_path / "new", "--overlay", brief, "--epochs", 2, "--folds", 0]
    assert cli("train", "--bundle", STORED / "format_1", *options) == 0
    assert "Resuming after step 2" in capsys.readouterr().err
    assert synthct.Bundle(tmp_path / "new").metadata["training"]["steps"] == 4


def test_a_real2sim_checkpoint_gets_its_discriminators_new_names():
    stored = {key: {"to_sim.weight": 1, "judge_of_sim.weight": 2} for key in ("network", "averaged", "best")}
    assert current_checkpoint(stored)["best"] == {"to_sim.weight": 1, "discriminator_of_sim.weight": 2}
