import math

import pytest
import torch
from monai.data import MetaTensor
from monai.networks.schedulers import DDPMScheduler
from torch.distributions import Normal, kl_divergence

from synthct.core.hounsfield import CtScale
from synthct.mr.diffusion.inferer import DiffusionInferer
from synthct.mr.diffusion.objective import DiffusionObjective, variational_bits
from synthct.mr.diffusion.planes import median_and_range, through_planes
from synthct.mr.diffusion.process import Estimate, GaussianDiffusion, Step, add_noise
from synthct.mr.diffusion.sampling import ddim, ddpm, sample

MEAN, SD = 0.3, 0.2


def exact_clean(noisy, alpha_bar):
    """The posterior mean when images are N(MEAN, SD²)."""
    return MEAN + alpha_bar.sqrt() * SD**2 / (alpha_bar * SD**2 + 1 - alpha_bar) * (noisy - alpha_bar.sqrt() * MEAN)


class ExactNetwork(torch.nn.Module):
    def __init__(self, diffusion):
        super().__init__()
        self.diffusion = diffusion

    def forward(self, inputs, noise_level):
        noisy = inputs[:, :1]
        alpha_bar = self.diffusion.alpha_bar((noise_level * self.diffusion.timesteps).round().long() - 1, noisy)
        if self.diffusion.ends_in_pure_noise:
            noisy = noisy / alpha_bar.sqrt().clamp_min(1e-9)
        prediction = exact_clean(noisy, alpha_bar)
        if self.diffusion.target == "noise":
            prediction = (noisy - alpha_bar.sqrt() * prediction) / (1 - alpha_bar).sqrt()
        return torch.cat([prediction, self.variance_logit(alpha_bar).expand_as(noisy)], dim=1)

    def variance_logit(self, alpha_bar):
        """For the exact variance of the step that follows in a chain of 50."""
        chain = self.diffusion.alpha_bars[[*self.diffusion.respaced(50), -1]]
        step = Step(alpha_bar, chain[chain > alpha_bar.item()].min())
        unknown = SD**2 * (1 - alpha_bar) / (alpha_bar * SD**2 + 1 - alpha_bar)
        least, greatest = step.log_variance(0.0), step.log_variance(1.0)
        exact = (least.exp() + step.mean(torch.ones(1), torch.zeros(1)) ** 2 * unknown).log()
        return ((exact - least) / (greatest - least + 1e-9)).logit(1e-6)


def drawn(diffusion, steps, update):
    like, network = torch.zeros(1, 1, 150, 200), ExactNetwork(diffusion)
    generator = torch.Generator().manual_seed(0)
    return sample(
        lambda x, t: diffusion.estimate(network, like, x, t),
        diffusion,
        like,
        steps=steps,
        update=update,
        generator=generator,
    )


@pytest.mark.parametrize(
    "options", [{}, {"ends_in_pure_noise": False}, {"ends_in_pure_noise": False, "target": "noise"}, {"timesteps": 250}]
)
def test_fifty_respaced_steps_draw_the_gaussian(options):
    images = drawn(GaussianDiffusion(**options), 50, ddpm)
    assert images.mean() == pytest.approx(MEAN, abs=0.005)
    assert images.std() == pytest.approx(SD, abs=0.003)


@pytest.mark.parametrize("update", [ddpm, ddim])
def test_a_long_chain_with_fixed_variance_draws_the_gaussian(update):
    images = drawn(GaussianDiffusion(learned_variance=False), 500, update)
    assert (images.mean().item(), images.std().item()) == pytest.approx((MEAN, SD), abs=0.007)


def test_one_step_is_the_conditional_mean_with_no_noise():
    assert torch.allclose(drawn(GaussianDiffusion(), 1, ddpm), torch.tensor(MEAN))


def test_forward_process_and_posterior_match_monai():
    scheduler, diffusion, timestep = DDPMScheduler(1000), GaussianDiffusion(), torch.tensor([417])
    clean, noise = torch.randn(2, 1, 1, 5, 7)
    step = Step(diffusion.alpha_bar(timestep, clean), diffusion.alpha_bar(timestep - 1, clean))
    noisy = add_noise(clean, noise, step.alpha_bar)
    assert torch.allclose(noisy, scheduler.add_noise(clean, noise, timestep), atol=1e-5)
    assert torch.allclose(step.mean(clean, noisy), scheduler._get_mean(417, clean, noisy), atol=1e-4)
    assert step.log_variance(0.0).exp().item() == pytest.approx(scheduler._get_variance(417).item(), rel=1e-3)


def test_variational_term_is_the_kl_divergence_and_trains_only_the_variance():
    step, (clean, noisy) = Step(torch.tensor(0.5), torch.tensor(0.8)), torch.randn(2, 9)
    estimate = Estimate(torch.randn(9, requires_grad=True), torch.rand(9, requires_grad=True))
    true = Normal(step.mean(clean, noisy), (step.log_variance(0.0) / 2).exp())
    model = Normal(step.mean(estimate.clean, noisy), (step.log_variance(estimate.variance_coefficient) / 2).exp())
    bits = variational_bits(step, estimate, clean, noisy)
    assert torch.allclose(bits, kl_divergence(true, model) / torch.tensor(2.0).log(), atol=1e-5)
    bits.sum().backward()
    assert estimate.clean.grad is None and estimate.variance_coefficient.grad.abs().min() > 0


def test_averaging_four_runs_halves_the_spread_and_the_seed_repeats_them():
    diffusion, mr = GaussianDiffusion(), MetaTensor(torch.ones(1, 1, 60, 70, 1))

    def infer(**options):
        inferer = DiffusionInferer(diffusion, CtScale(), [96, 96], steps=20, precision="float32", **options)
        return inferer(mr, ExactNetwork(diffusion))

    assert infer(samples=4).std() / infer().std() == pytest.approx(0.5, abs=0.03)
    assert torch.equal(infer(seed=1), infer(seed=1)) and not torch.equal(infer(seed=1), infer(seed=2))


@pytest.mark.parametrize("window", [[24, 20], [24, 20, 16]])
def test_windows_leave_no_seam_and_bound_what_the_network_sees(window):
    class Echo(torch.nn.Module):
        def forward(self, inputs, noise_level):
            assert all(side <= limit for side, limit in zip(inputs.shape[2:], window, strict=True))
            return inputs.flip(1)

    mr = torch.rand(1, 1, 50, 53, 49) + 0.1
    inferer = DiffusionInferer(GaussianDiffusion(), CtScale(), window, precision="float32")
    assert torch.allclose(inferer(MetaTensor(mr), Echo()), 1000 * mr, atol=0.01)


def test_skipped_slices_are_interpolated_in_place():
    ramp = 1 + torch.stack(torch.meshgrid(*map(torch.arange, (50, 53, 48)), indexing="ij"), -1) @ torch.tensor(
        [1, 7, 3]
    )
    made, _ = through_planes(
        lambda s: torch.cat([s, -s], 1), ramp[None].float(), 3, lambda _: None, torch.zeros(2), False
    )
    assert torch.allclose(made, torch.stack([ramp, -ramp]).float())


def test_the_second_channel_is_taught_the_size_of_the_error():
    second = torch.zeros(1, 1, 1, 2, requires_grad=True)
    batch = {"image": torch.ones(1, 1, 1, 2), "label": torch.tensor([[[[28.0, 118.0]]]]), "weight": torch.ones(())}

    class Water(torch.nn.Module):
        def forward(self, inputs, noise_level):
            return torch.cat([torch.zeros_like(second), second], dim=1)

    DiffusionObjective(GaussianDiffusion(), CtScale(), noisiest_share=1, error_weight=1)(Water(), batch).backward()
    assert second.grad.flatten().tolist() == pytest.approx([0, -math.log(4)], abs=1e-6)


def test_the_median_and_range_of_three():
    planes = torch.randn(3, 2, 200)
    median, spread = median_and_range(*planes)
    assert torch.equal(median, planes.median(0).values) and torch.equal(spread, (planes.amax(0) - planes.amin(0))[0])
