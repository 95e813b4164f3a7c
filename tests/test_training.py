import json
import shutil
import subprocess
import sys

import pytest
import torch
from monai.bundle import ConfigParser, run, verify_net_in_out
from safetensors.torch import save_file

from helpers import BRIEFLY, REPOSITORY, cli, free_port, overlay, tiny_overlay
from synthct import Bundle, read_volume, write_volume
from synthct.bundle.catalogue import find_bundle
from synthct.core.grid import Grid, voxels_of
from synthct.mr.diffusion.objective import DiffusionObjective
from synthct.networks.lpips import Lpips
from synthct.phantoms.head import head_ct, head_mr
from synthct.workflows.train import echo
from synthct.workflows.train.data import Split
from synthct.xray.resnet import ResNetEncoder

T1 = Bundle("mr_to_ct_head").input


def train(data, out, *options, bundle="mr_to_ct_head"):
    return cli("train", "--bundle", bundle, "--data", data, "-o", out, *options)


def weights(root):
    return torch.cat([value.flatten() for value in torch.load(root / "models/model.pt", weights_only=True).values()])


def record(root):
    return json.loads((root / "configs/metadata.json").read_text())


def test_training_learns_and_its_bundle_can_be_run_scored_and_fine_tuned(tmp_path, pairs):
    settings = tiny_overlay(tmp_path / "o.json", settings__epoch_length=150, settings__learning_rate=0.01)
    assert train(pairs, tmp_path / "a", "--overlay", settings, "--folds", 2, "--fold", 1) == 0
    metadata = record(tmp_path / "a")
    held_out = [T1.read_case(case) for case in Split(pairs, 2, 1, T1).validation]
    water_mae_hu = sum(voxels_of(case.ct)[voxels_of(case.mask) > 0].abs().mean() for case in held_out) / 4
    assert metadata["eval_metrics"]["validation_mae_hu"] < 0.9 * water_mae_hu
    assert metadata["training"]["data"]["training_patients"] == 2 and metadata["training"]["steps"] == 150
    assert "4 cases of 2 patients" in (tmp_path / "a/docs/README.md").read_text()
    assert list(tmp_path.glob("a.training/tensorboard/events*")) and not (tmp_path / "a.training/cache").exists()
    assert cli("run", pairs / "p0_axial", "-o", tmp_path / "out", "--bundle", tmp_path / "a") == 0
    assert cli("evaluate", "--bundle", tmp_path / "a", "--data", pairs, "--held-out", "-o", tmp_path / "scores") == 0
    scores = json.loads((tmp_path / "scores/metrics.json").read_text())["summary"]["mae_hu"]
    assert (scores["mean"], scores["count"]) == pytest.approx(
        (metadata["eval_metrics"]["validation_mae_hu"], 4), abs=0.1
    )

    assert (
        train(
            pairs,
            tmp_path / "b",
            "--overlay",
            overlay(tmp_path / "p.json", BRIEFLY),
            "--folds",
            0,
            bundle=tmp_path / "a",
        )
        == 0
    )
    assert record(tmp_path / "b")["training"]["started_from"] == "a 1.0.0"
    assert 0 < (weights(tmp_path / "b") - weights(tmp_path / "a")).abs().max() < 1e-3
    assert train(pairs, tmp_path / "b", bundle=tmp_path / "a") == 2  # it exists


def test_monai_bundle_run_trains_and_evaluates(tmp_path, pairs):
    root = find_bundle("mr_to_ct_head")
    configs = [str(root / "configs/train.json"), str(tiny_overlay(tmp_path / "o.json"))]
    run(config_file=configs, bundle_root=str(root), dataset_dir=str(pairs), output_dir=str(tmp_path / "a"))
    new = tmp_path / "a"
    run(
        config_file=str(new / "configs/evaluate.json"),
        bundle_root=str(new),
        dataset_dir=str(pairs),
        output_dir=str(tmp_path / "e"),
    )
    assert len((tmp_path / "e/metrics.csv").read_text().splitlines()) == 9
    verify_net_in_out("network_def", str(new / "configs/metadata.json"), str(new / "configs/inference.json"), "cpu")


def fail_at_call(monkeypatch, number, failure):
    calls, loss = iter(range(1, 999)), DiffusionObjective.__call__
    monkeypatch.setattr(
        DiffusionObjective, "__call__", lambda *a: failure(loss(*a)) if next(calls) == number else loss(*a)
    )


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_stopped_mid_epoch_resumes_to_the_same_weights(tmp_path, pairs, monkeypatch, capsys):
    options = [
        "--overlay",
        tiny_overlay(tmp_path / "o.json", settings__epochs=3, settings__epoch_length=4),
        "--folds",
        0,
    ]
    assert train(pairs, tmp_path / "whole", *options) == 0
    fail_at_call(monkeypatch, 7, interrupt)
    assert train(pairs, tmp_path / "cut", *options) == 1 and not (tmp_path / "cut").exists()
    assert train(pairs, tmp_path / "cut", *options, "--seed", 5) == 2
    assert train(pairs, tmp_path / "cut", *options) == 0
    assert "Resuming after step 4" in capsys.readouterr().err
    assert torch.allclose(weights(tmp_path / "cut"), weights(tmp_path / "whole"), atol=1e-7)


def test_echoing_draws_whole_batches_from_the_latest_samples(monkeypatch):
    monkeypatch.setattr(echo, "KEPT_BATCHES", 3)
    torch.manual_seed(0)
    echoed, fresh = echo.Echo(8), torch.arange(2000).view(-1, 2)
    batches = [echoed({"case": numbers, "image": numbers[:, None] * 10.0}) for numbers in fresh]
    ages = fresh[:, -1:] - torch.stack([batch["case"] for batch in batches])
    assert (ages.min(), ages.max()) == (0, 23) and ages[12:].float().mean() == pytest.approx(11.5, abs=0.5)
    assert all(torch.equal(batch["image"][:, 0], batch["case"] * 10.0) for batch in batches)


def test_a_stopped_run_can_be_given_another_length(tmp_path, pairs, monkeypatch):
    options = ["--overlay", tiny_overlay(tmp_path / "o.json", settings__epoch_length=2), "--folds", 0]
    fail_at_call(monkeypatch, 4, interrupt)
    assert train(pairs, tmp_path / "a", *options, "--epochs", 50) == 1
    assert train(pairs, tmp_path / "a", *options, "--epochs", 3) == 0
    assert record(tmp_path / "a")["training"]["steps"] == 6


def test_a_nan_loss_stops_with_its_cases_and_keeps_the_checkpoint(tmp_path, pairs, monkeypatch, capsys):
    fail_at_call(monkeypatch, 2, lambda loss: loss * torch.nan)
    assert train(pairs, tmp_path / "a", "--overlay", tiny_overlay(tmp_path / "o.json", settings__epochs=3)) == 2
    assert "NaN at step 2, on p" in capsys.readouterr().err
    checkpoint = torch.load(tmp_path / "a.training/checkpoint.pt", weights_only=True)
    assert all(value.isfinite().all() for value in checkpoint["network"].values())


def test_max_minutes_ends_the_run_with_a_bundle(tmp_path, pairs):
    settings = tiny_overlay(tmp_path / "o.json", settings__epochs=1000, settings__epoch_length=1000)
    assert train(pairs, tmp_path / "a", "--overlay", settings, "--max-minutes", 1e-6) == 0
    assert record(tmp_path / "a")["training"]["steps"] == 1


def rewritten(path, change):
    write_volume(change(read_volume(path)), path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ct: ct.unlink(), "no ct.nii.gz"),
        (lambda ct: rewritten(ct, lambda v: Grid.of(v).shifted([0, 3, 0]).holding(voxels_of(v))), "grids differ"),
        (lambda ct: rewritten(ct, lambda v: v + 1024), "not in Hounsfield units"),
    ],
)
def test_a_bad_case_stops_training_by_name(tmp_path, pairs, capsys, spoil, cause):
    spoil(shutil.copytree(pairs, tmp_path / "data") / "p2_axial/ct.nii.gz")
    assert train(tmp_path / "data", tmp_path / "a", "--overlay", tiny_overlay(tmp_path / "o.json")) == 2
    message = capsys.readouterr().err
    assert "Case p2_axial" in message and cause in message


def test_folds_share_no_patient_and_val_is_never_trained_on(tmp_path, pairs):
    held_out = [{case.name[:2] for case in Split(pairs, 2, fold, T1).validation} for fold in (0, 1)]
    assert sorted([*held_out[0], *held_out[1]]) == ["p0", "p1", "p2", "p3"]
    shutil.copytree(pairs / "p0_axial", tmp_path / "train/p0")
    shutil.copytree(pairs / "p1_axial", tmp_path / "val/p1")
    assert [case.name for case in Split(tmp_path, 0, 0, T1).training] == ["p0"]


def test_two_processes_draw_other_patches_and_keep_equal_weights(tmp_path, pairs):
    keep = f"$torch.save((@network.state_dict(), @train#trainer.state.batch), f'{tmp_path}/{{idist.get_rank()}}.pt')"
    timeout = "torch.distributed.group.WORLD._get_backend(torch.device('cpu')).options._timeout.total_seconds()"
    wait = f"$pathlib.Path('{tmp_path}/timeout').write_text(str({timeout}))"
    settings = tiny_overlay(tmp_path / "o.json", settings__epoch_length=5, finalize=[keep, wait])
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        "-m",
        "synthct",
        "train",
    ]
    command += [
        "--bundle=mr_to_ct_head",
        f"--data={pairs}",
        f"-o{tmp_path / 'a'}",
        "--overlay=multi_process",
        f"--overlay={settings}",
    ]
    subprocess.run(command, check=True, timeout=300)
    (first, first_batch), (second, second_batch) = (
        torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in (0, 1)
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert not torch.equal(first_batch["image"], second_batch["image"])
    assert record(tmp_path / "a")["training"]["processes"] == 2
    assert float((tmp_path / "timeout").read_text()) >= 3600  # NCCL's own is ten minutes


@pytest.fixture(scope="module")
def slab(tmp_path_factory):
    case = tmp_path_factory.mktemp("slab") / "one"
    case.mkdir()
    grid = Grid.centred((40, 36, 16), (1, 1, 1), (60, 0, 0))
    for name, volume in {"mr": head_mr(grid), "ct": head_ct(grid), "mask": head_ct(grid) > -999}.items():
        write_volume(volume.float(), case / f"{name}.nii.gz")
    return case.parent


PAPER = "mc_iddpm_brain"
MR_OVERLAYS = [
    [PAPER],
    [PAPER, "mc_iddpm_prostate", "vnet", "timesteps_250"],
    [PAPER, "mlp_vnet", "depth_8", "ddpm", "timesteps_500"],
    [PAPER, "iddpm_2d", "ddim"],
    [PAPER, "depth_16", "noise_target", "timesteps_2000"],
]
XRAY_OVERLAYS = [
    ["perx2ct", "imagenet_encoder"],
    ["parallel_projection", "no_positional_encoding", "no_global_features", "lpips_loss"],
]


def train_one_step(data, folder, names, smaller, bundle):
    last = overlay(folder / "o.json", {**BRIEFLY, "settings#batch_size": 1, "settings#folds": 0, **smaller})
    assert (
        train(data, folder / "a", "--from-scratch", *(f"--overlay={name}" for name in (*names, last)), bundle=bundle)
        == 0
    )
    checkpoint = torch.load(folder / "a.training/checkpoint.pt", weights_only=True)
    assert checkpoint["optimizer"]["state"] and weights(folder / "a").isfinite().all()
    trained = Bundle(folder / "a").load()
    shutil.rmtree(folder)
    return trained


@pytest.mark.parametrize("names", MR_OVERLAYS, ids="+".join)
def test_each_mr_overlay_trains_a_step(tmp_path, slab, names, monkeypatch):
    dtypes, loss = set(), DiffusionObjective.__call__
    monkeypatch.setattr(
        DiffusionObjective, "__call__", lambda *a: dtypes.add((torch.ones(1, 1) @ torch.ones(1, 1)).dtype) or loss(*a)
    )
    narrow = {} if names == [PAPER] else {"changes#network_def#widths": [32] * 4}
    bundle = train_one_step(slab, tmp_path, names, {**narrow, "export#check_samples": 1}, "mr_to_ct_limb")
    assert dtypes == {torch.float32}  # in bfloat16 a CPU gets the gradients of such thin patches wrong
    assert bundle.component("network").lean is False and bundle.settings["samples"] == 5


def test_the_limbs_first_recipe_trains_a_step(tmp_path, slab):
    smaller = {"ct_dir": str(slab), "settings#patch_size": [32, 32, 8], "settings#batch_size": 4}
    assert train_one_step(slab, tmp_path, ["simulated_mr", "limb_recipe"], smaller, "mr_to_ct_limb").network.lean


@pytest.mark.parametrize("names", XRAY_OVERLAYS, ids="+".join)
def test_each_radiograph_overlay_trains_a_step(tmp_path, chests, names, monkeypatch):
    monkeypatch.setattr(Lpips, "pretrained", lambda: Lpips().requires_grad_(False))  # no download
    smaller = {"settings#pool_size": 1, "settings#patch_size": [32, 32]}
    if "imagenet_encoder" in names:
        published = ResNetEncoder([64, 256, 512, 1024], [3, 4, 23], True).state_dict()
        save_file(published, tmp_path / "resnet.safetensors")
        smaller["network#imagenet_encoder"] = str(tmp_path / "resnet.safetensors")
    network = train_one_step(chests, tmp_path, names, smaller, "xray_to_ct_chest").component("network")
    if "imagenet_encoder" in names:
        assert torch.allclose(network.encoder.conv1.weight, published["conv1.weight"], atol=1e-4)
    else:
        assert network.parallel and network.position is None and network.whole_body is None


@pytest.mark.parametrize("timesteps", [250, 500, 2000])
def test_the_variance_weight_is_sampling_steps_over_training_steps(timesteps):
    parser = ConfigParser(json.loads((find_bundle("mr_to_ct_limb") / "configs/train.json").read_text()))
    parser.update(json.loads((REPOSITORY / f"configs/overlays/timesteps_{timesteps}.json").read_text()))
    parser.update({"bundle_root": find_bundle("mr_to_ct_limb")})
    objective = parser.get_parsed_content("train#objective")
    assert objective.variance_weight == 50 / objective.diffusion.timesteps


def test_no_overlay_is_left_untested():
    tested = {name for names in MR_OVERLAYS + XRAY_OVERLAYS for name in names} | {"fine_tune", "multi_process"}
    tested |= {"limb_recipe"}
    tested |= {"locator", "real2sim", "refiner", "refiner_recipe"}  # in test_films.py
    tested |= {"simulated_mr", "pelvis", "pelvis_fine_tune"}  # in test_simulation.py
    tested |= {"chest_recipe", "head_recipe", "limb_recipe_2", "limb_recipe_3"}  # in test_bundles.py
    tested |= {"recogniser"}  # in test_anatomy.py
    assert {path.stem for path in (REPOSITORY / "configs/overlays").iterdir()} == tested
