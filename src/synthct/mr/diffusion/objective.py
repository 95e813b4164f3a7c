"""The training loss of MC-IDDPM."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from synthct.core.hounsfield import BONE_ABOVE_HU, CtScale, log_error
from synthct.core.randomness import chance
from synthct.mr.diffusion.process import Estimate, GaussianDiffusion, Step, add_noise, implied_noise
from synthct.networks.losses import BONE_EDGE_HU, FAT_EDGE_HU, tissue_cross_entropy


def variational_bits(step: Step, estimate: Estimate, clean: Tensor, noisy: Tensor) -> Tensor:
    """KL divergence from the true reverse step to the model's, for each voxel. It trains the variance only."""
    true_log_variance = step.log_variance(0.0)
    log_variance = step.log_variance(estimate.variance_coefficient)
    mean_error = step.mean(clean, noisy) - step.mean(estimate.clean.detach(), noisy)
    ratio = (true_log_variance.exp() + mean_error**2) / log_variance.exp()
    return (log_variance - true_log_variance + ratio - 1) / (2 * math.log(2))


@dataclass
class DiffusionObjective:
    """L1 on the diffusion's target plus the variational term, for a batch of `image`, `label` and `weight`.

    Args:
        noisiest_share: the share of batches drawn at the last timestep, the only one that one-step
            inference uses. The rest are uniform over the chain. The paper has 0.
        bone_term_weight, fat_term_weight: of `tissue_cross_entropy`. Under L1 alone, a voxel of the wrong tissue
            pulls on the network no harder than one that is off by noise.
        error_weight: of teaching the second channel the size of the first one's error. That is done at the last
            timestep only, where a reverse step's two possible variances are equal and the channel is free.
    """

    diffusion: GaussianDiffusion
    ct_scale: CtScale
    noisiest_share: float = 0.0
    variance_weight: float = 0.05
    bone_term_weight: float = 0.0
    fat_term_weight: float = 0.0
    error_weight: float = 0.0

    def __call__(self, network: nn.Module, batch: dict[str, Tensor]) -> Tensor:
        diffusion, clean = self.diffusion, self.ct_scale.from_hu(batch["label"])
        # A batch that shares its timestep trains a fifth faster.
        noisiest = torch.tensor([diffusion.timesteps - 1])
        timestep = noisiest if chance(self.noisiest_share) else torch.randint(diffusion.timesteps, (len(clean),))
        step = Step(diffusion.alpha_bar(timestep, clean), diffusion.alpha_bar(timestep - 1, clean))
        noise = torch.randn_like(clean)
        noisy = add_noise(clean, noise, step.alpha_bar)

        estimate = diffusion.estimate(network, batch["image"], noisy, timestep)
        if diffusion.target == "noise":
            loss = (implied_noise(estimate.clean, noisy, step.alpha_bar) - noise).abs()
        else:
            loss = (estimate.clean - clean).abs()
        if self.error_weight and timestep is noisiest and estimate.log_error is not None:
            made = log_error(self.ct_scale.to_hu(estimate.clean.detach()) - batch["label"])
            # Bone is rare, and a missed one is the error that matters.
            counts = self.error_weight * torch.where(batch["label"] > BONE_ABOVE_HU, 3.0, 1.0)
            loss = loss + counts * (estimate.log_error - made).square()
        elif diffusion.learned_variance:
            loss = loss + self.variance_weight * variational_bits(step, estimate, clean, noisy)
        for weight, edge_hu in ((self.bone_term_weight, BONE_EDGE_HU), (self.fat_term_weight, FAT_EDGE_HU)):
            if weight:
                loss = loss + weight * tissue_cross_entropy(
                    self.ct_scale.to_hu(estimate.clean), batch["label"], edge_hu
                )
        return (loss * batch["weight"]).mean()
