import json
import shutil

import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, verify_metadata, verify_net_in_out
from torch.nn.attention import SDPBackend, sdpa_kernel

from helpers import REPOSITORY, EchoNetwork, prepare_image
from synthct import Bundle, Refusal
from synthct.bundle.catalogue import read_shipped, shipped_bundles
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.json_files import read_json
from synthct.phantoms.head import head_mr

LAST_RUNS = {
    "mr_to_ct_head": ["fine_tune", "simulated_mr", "head_recipe"],
    "mr_to_ct_limb": ["fine_tune", "simulated_mr", "limb_recipe_2", "limb_recipe_3"],
    "mr_to_ct_pelvis": ["simulated_mr", "pelvis"],
    "xray_to_ct_chest": ["chest_recipe"],
}
each_bundle = pytest.mark.parametrize("root", shipped_bundles(), ids=lambda root: root.name)


@each_bundle
def test_metadata_follows_monais_schema(root, shared):
    verify_metadata(str(root / "configs/metadata.json"), str(shared / "bundle_meta_schema_20240725.json"))


@each_bundle
def test_the_network_takes_and_gives_what_the_metadata_says(root):
    configs = root / "configs"
    verify_net_in_out(
        "network_def", str(configs / "metadata.json"), str(configs / "inference.json"), "cpu", n=2, any=21
    )


@each_bundle
@pytest.mark.parametrize(("config", "kind"), [("inference", "infer"), ("train", "train")])
def test_the_configs_have_monais_standard_keys(root, config, kind, pairs):
    workflow = ConfigWorkflow(
        str(root / f"configs/{config}.json"), workflow_type=kind, bundle_root=str(root), dataset_dir=str(pairs)
    )
    workflow.initialize()
    assert workflow.check_properties() == []


@each_bundle
def test_a_shipped_bundle_is_small_and_says_how_it_was_made(root):
    assert max(path.stat().st_size for path in root.glob("models/*")) <= 16e6
    assert "CC BY" in (root / "LICENSE").read_text() and "not a medical device" in (root / "docs/README.md").read_text()
    trained_with = json.loads((root / "configs/metadata.json").read_text())["training"]["settings"]
    recipe = ConfigParser(read_json(root / "configs/train.json"))
    for name in LAST_RUNS[root.name]:
        recipe.update(read_shipped("overlay", name))
    assert trained_with == recipe["settings"] | {"from_scratch": root.name in ("mr_to_ct_pelvis", "xray_to_ct_chest")}


@pytest.mark.parametrize(("name", "shape"), [("mr_to_ct_head", (120, 136, 1)), ("mr_to_ct_limb", (120, 136, 24))])
def test_the_tuned_path_is_within_3_hu_of_plain_float32(name, shape):
    bundle = Bundle(name, settings={"precision": "bfloat16", "averages_slabs": False, "shows_disagreement": False})
    prepared = prepare_image(bundle, head_mr(Grid.centred(shape, (1.5, 1.5, 1.5))))
    body = bounding_box(voxels_of(prepared.image) > 0)
    mr = voxels_of(prepared.image)[body]
    tuned = bundle.component("inferer")(prepared.image[None], bundle.component("network"))[0, 0][body]
    # The bare network on the body's box: float32, the default layout, attention by matrix products.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        inputs = torch.stack([torch.zeros_like(mr), mr])[None].squeeze(-1)
        plain = bundle.component("ct_scale").to_hu(bundle.component("network")(inputs)[0, 0]).view_as(mr)
    assert 0 < (tuned - plain)[mr > 0].abs().mean() < 3


def test_the_tuned_path_through_three_planes_is_within_3_hu_of_whole_slices_in_float32():
    bundle = Bundle("mr_to_ct_head", settings={"precision": "bfloat16"})
    prepared, network = (
        prepare_image(bundle, head_mr(Grid.centred((84, 104, 50), (2, 2, 2), (0, 0, 40)))),
        bundle.component("network"),
    )
    body = bounding_box(voxels_of(prepared.image) > 0)
    mr, tuned = (
        voxels_of(prepared.image)[body],
        bundle.component("inferer")(prepared.image[None], network)[0, 0][body],
    )
    planes = []
    for axis in range(3):
        slices = mr.movedim(axis, 0)[:-1:2]
        with torch.no_grad():
            ct = torch.cat([network(torch.stack([0 * some, some], dim=1))[:, 0] for some in slices.split(8)])
        planes.append(
            ct.movedim(0, axis)[tuple(slice(None) if other == axis else slice(0, -1, 2) for other in range(3))]
        )
    plain = bundle.component("ct_scale").to_hu(torch.stack(planes).median(0).values)
    computed = (slice(0, -1, 2),) * 3  # the voxels that lie on a computed slice of every plane
    assert 0 < (tuned[computed] - plain)[mr[computed] > 0].abs().mean() < 3


def test_a_bundle_of_format_1_still_gives_its_result():
    stored = REPOSITORY / "tests/stored/format_1"
    bundle = Bundle(stored, settings={"precision": "float32"})
    ct = bundle.predict(head_mr(Grid.centred((84, 104, 1), (2, 2, 2))), force=True)
    assert voxels_of(ct)[::4, 52, 0].tolist() == pytest.approx(
        json.loads((stored / "expected.json").read_text()), abs=0.5
    )
    assert bundle.check(prepare_image(bundle, head_mr(Grid.centred((84, 104, 1), (2, 2, 2))))).problem is None


def test_a_bundle_of_a_later_format_is_refused(tmp_path):
    metadata = shutil.copytree(REPOSITORY / "tests/stored/format_1", tmp_path / "b") / "configs/metadata.json"
    metadata.write_text(metadata.read_text().replace('"synthct_bundle_format": 1', '"synthct_bundle_format": 3'))
    with pytest.raises(Refusal, match="upgrade synthct"):
        Bundle(tmp_path / "b")


@pytest.mark.parametrize(("slices", "passes"), [(1, 8), (12, 4), (30, 2)])
def test_a_thin_slab_gets_more_passes_and_any_gets_two_for_its_uncertainty(slices, passes):
    inferer, seen = Bundle("mr_to_ct_head").component("inferer"), []
    network = EchoNetwork()
    network.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    inferer(torch.ones(1, 1, 60, 50, slices), network)
    assert sum(seen) == slices * passes
