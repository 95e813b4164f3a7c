import itertools

import pytest
import torch
from monai.networks.nets.resnet import ResNet

from synthct.bundle.catalogue import read_shipped
from synthct.mr.network import SwinVnet
from synthct.networks.blocks import PatchExpansion
from synthct.networks.window_attention import WindowAttention
from synthct.xray.network import PerX2CT
from synthct.xray.resnet import ResNetEncoder


def paper_network(overlay):
    return read_shipped("overlay", overlay)["changes#network_def"]


def millions(module):
    return sum(parameter.numel() for parameter in module.parameters()) / 1e6


def small_vnet(dims, **options):
    network = SwinVnet(
        widths=[32, 64],
        strides=[[1] * dims, [2] * dims],
        heads=[0, 2],
        windows=[[], [3] * dims],
        blocks_down=[1, 1],
        blocks_up=[2, 1],
        blocks_middle=1,
        **options,
    )
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)  # or the layers that start at zero hide the rest
    return network


@pytest.mark.parametrize("size", [(13, 7), (1, 20), (9, 14, 5)])
@pytest.mark.parametrize("options", [{"lean": True}, {"lean": False}, {"lean": False, "token_mixer": "mlp"}])
def test_any_size_and_one_timestep_for_all_equals_one_each(size, options):
    network, inputs = small_vnet(len(size), **options), torch.randn(2, 2, *size)
    shared = network(inputs, torch.tensor([0.3]))
    assert shared.shape == inputs.shape
    assert torch.allclose(shared, network(inputs, torch.tensor([0.3, 0.3])), atol=1e-4)
    assert not torch.allclose(shared, network(inputs, torch.tensor([0.6])), atol=1e-4)


@pytest.mark.parametrize("size", [(13, 7), (9, 14, 5)])
def test_batch_norm_gives_in_inference_what_it_gave_in_training_once_its_statistics_settle(size):
    network, inputs = small_vnet(len(size), lean=True, batch_norm=True), torch.randn(40, 2, *size) * 2 + 1
    for block in network.modules():
        if isinstance(block, torch.nn.BatchNorm1d):
            block.momentum = 1.0
    with torch.no_grad():
        unsettled, trained = network.eval()(inputs), network.train()(inputs)
        # Other noise levels leave the statistics alone.
        network(inputs * 9, torch.rand(40))
        assert torch.allclose(network.eval()(inputs), trained, atol=0.02)
        assert torch.allclose(network(inputs, torch.ones(40)), network(inputs), atol=1e-4)
    assert not torch.allclose(unsettled, trained, atol=0.1)


@pytest.mark.parametrize("shifted", [False, True])
def test_window_attention_equals_masked_attention_over_the_whole_grid(shifted):
    grid, window = (5, 7, 3), (4, 3, 2)
    attention, tokens = WindowAttention(8, 2, window, shifted), torch.randn(2, *grid, 8)
    reference = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    reference.in_proj_weight, reference.in_proj_bias = attention.qkv.weight, attention.qkv.bias
    reference.out_proj = attention.out
    sides = torch.tensor(window)
    windows = (torch.tensor(list(itertools.product(*map(range, grid)))) + shifted * (sides // 2)) // sides
    flat = tokens.flatten(1, 3)
    expected, _ = reference(flat, flat, flat, attn_mask=(windows[:, None] != windows).any(-1))
    assert torch.allclose(attention(tokens).flatten(1, 3), expected, atol=1e-5)


def test_depth_first_is_the_same_network_with_its_axes_turned():
    options = {"widths": [8], "heads": [2], "blocks_down": [1], "blocks_up": [1], "blocks_middle": 0, "lean": True}
    turned = SwinVnet(strides=[[1, 2, 4]], windows=[[2, 3, 4]], **options)
    network = SwinVnet(strides=[[2, 4, 1]], windows=[[3, 4, 2]], depth_first=True, **options)
    network.load_state_dict({name: value.normal_(0, 0.1) for name, value in turned.state_dict().items()})
    inputs = torch.randn(1, 2, 9, 14, 3)
    assert torch.allclose(network(inputs), turned(inputs.movedim(-1, 2)).movedim(2, -1), atol=1e-5)


def test_patch_expansion_is_a_pixel_shuffle():
    expansion, features = PatchExpansion(4, 1, (2, 2)), torch.randn(2, 4, 3, 5)
    assert torch.equal(expansion(features), torch.pixel_shuffle(expansion.conv(features), 2))


def test_the_papers_sizes():
    with torch.device("meta"):
        assert millions(SwinVnet(**paper_network("mc_iddpm_brain"))) == pytest.approx(54.4, rel=0.05)
        perx2ct = PerX2CT(**paper_network("perx2ct"), parallel=False)
    assert millions(perx2ct.encoder) == pytest.approx(27.53, abs=0.01)  # ResNet-101 without layer4 and its head
    assert 30 < millions(perx2ct) - millions(perx2ct.encoder) < 45


def test_the_encoder_takes_a_whole_resnets_weights_and_gives_its_features():
    whole = ResNet("basic", [2, 2, 2, 2], [64, 128, 256, 512], 2, 3, conv1_t_stride=2, bias_downsample=False).eval()
    encoder = ResNetEncoder([64, 64, 128, 256], [2, 2, 2], bottleneck=False).eval()
    encoder.load_imagenet(whole.state_dict())
    images = torch.randn(1, 3, 48, 64)
    stem = whole.maxpool(whole.bn1(whole.conv1(images)).relu())
    assert torch.allclose(encoder(images)[-1], whole.layer3(whole.layer2(whole.layer1(stem))), atol=1e-4)
