"""The forward process, and the Gaussian of one reverse step (Ho et al. 2020; Nichol and Dhariwal 2021)."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Estimate(NamedTuple):
    """What a denoiser makes of a noisy image."""

    clean: Tensor
    # Where a step's log variance lies between its least (0) and its greatest (1) sensible value.
    variance_coefficient: Tensor
    # The same channel as it comes. At the last timestep it may have learnt the size of the error instead.
    log_error: Tensor | None = None


class Step(NamedTuple):
    """One reverse step, stated by the signal's share of the variance (alpha bar) at each end.

    Deriving beta from the two ends is what makes any respacing of the chain correct.
    """

    alpha_bar: Tensor
    next_alpha_bar: Tensor

    @property
    def beta(self) -> Tensor:
        return 1 - self.alpha_bar / self.next_alpha_bar

    def mean(self, clean: Tensor, noisy: Tensor) -> Tensor:
        of_clean = self.next_alpha_bar.sqrt() * self.beta / (1 - self.alpha_bar)
        of_noisy = (1 - self.beta).sqrt() * (1 - self.next_alpha_bar) / (1 - self.alpha_bar)
        return of_clean * clean + of_noisy * noisy

    def log_variance(self, coefficient: Tensor | float) -> Tensor:
        # The step to the clean image has no posterior variance; the floor keeps its logarithm finite.
        least = (self.beta * (1 - self.next_alpha_bar) / (1 - self.alpha_bar)).clamp_min(5e-5)
        return coefficient * self.beta.log() + (1 - coefficient) * least.log()


def add_noise(clean: Tensor, noise: Tensor, alpha_bar: Tensor) -> Tensor:
    return alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise


def implied_noise(clean: Tensor, noisy: Tensor, alpha_bar: Tensor) -> Tensor:
    return (noisy - alpha_bar.sqrt() * clean) / (1 - alpha_bar).sqrt()


@dataclass
class GaussianDiffusion:
    """A linear noise schedule, and what the network's two output channels mean.

    Args:
        beta_range: for a chain of 1000 steps; scaled so that other lengths end as noisy.
        learned_variance: False fixes each step's variance at its beta.
        ends_in_pure_noise: leave no signal at the last timestep, and fade the network's noisy input with
            the signal. The first reverse step then depends on the MR alone, so one step is deterministic.
        size_multiple: a stock network's input is padded until this divides every side.
    """

    timesteps: int = 1000
    beta_range: tuple[float, float] = (1e-4, 0.02)
    target: Literal["clean", "noise"] = "clean"
    learned_variance: bool = True
    ends_in_pure_noise: bool = True
    size_multiple: int = 32

    def __post_init__(self) -> None:
        if self.target not in ("clean", "noise"):
            raise ValueError(f"target must be 'clean' or 'noise', not {self.target!r}.")
        if self.target == "noise" and self.ends_in_pure_noise:
            raise ValueError("target 'noise' needs ends_in_pure_noise=False: pure noise implies no image.")

    @cached_property
    def alpha_bars(self) -> Tensor:
        """Alpha bar by timestep. One more entry, 1, lets timestep -1 stand for the clean image."""
        betas = torch.linspace(*self.beta_range, self.timesteps, dtype=torch.float64) * 1000 / self.timesteps
        alpha_bars = (1 - betas).cumprod(0)
        if self.ends_in_pure_noise:
            alpha_bars[-1] = 0
        return torch.cat([alpha_bars, alpha_bars.new_ones(1)]).float()

    def alpha_bar(self, timestep: Tensor, like: Tensor) -> Tensor:
        """Alpha bar at each timestep, shaped to broadcast over the batch `like`."""
        return self.alpha_bars[timestep].to(like.device).view(-1, *[1] * (like.ndim - 1))

    def respaced(self, steps: int) -> list[int]:
        """`steps` evenly spaced timesteps from the noisiest down.

        From the paper's 50 steps on they reach 0. Fewer stop short, because the network at timestep 0 would pass on
        the noise of so long a step.
        """
        last = max(0, self.timesteps * (1 / steps - 1 / 50))
        return torch.linspace(self.timesteps - 1, last, steps).round().long().tolist()

    def estimate(self, network: nn.Module, mr: Tensor, noisy: Tensor, timestep: Tensor) -> Estimate:
        """Run the network in the precision of `mr`; the result is float32."""
        alpha_bar = self.alpha_bar(timestep, noisy)
        seen = noisy * alpha_bar.sqrt() if self.ends_in_pure_noise else noisy
        inputs = torch.stack([seen[:, 0].to(mr.dtype), *mr.unbind(1)], dim=-1).movedim(-1, 1)  # channels-last
        output = self.run(network, inputs, timestep)
        prediction = output[:, :1].float()
        if self.target == "noise":
            prediction = (noisy - (1 - alpha_bar).sqrt() * prediction) / alpha_bar.sqrt()
        if not self.learned_variance or output.shape[1] == 1:
            return Estimate(prediction, alpha_bar.new_ones(1))
        second = output[:, 1:2].float()
        return Estimate(prediction, second.sigmoid(), second)

    def run(self, network: nn.Module, inputs: Tensor, timestep: Tensor) -> Tensor:
        """Call a network in the way that it takes: with a noise level, with MONAI's `timesteps`, or with neither."""
        parameters = inspect.signature(getattr(network, "module", network).forward).parameters
        if len(parameters) > 1 and "timesteps" not in parameters:
            return network(inputs, ((timestep + 1) / self.timesteps).to(inputs.device))
        size = inputs.shape[2:]
        padded = F.pad(inputs, [n for side in reversed(size) for n in (0, -side % self.size_multiple)])
        timesteps = {"timesteps": timestep.to(inputs.device).expand(len(inputs))} if len(parameters) > 1 else {}
        return network(padded, **timesteps)[:, :, *map(slice, size)]
