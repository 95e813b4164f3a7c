"""The forward process, and the Gaussian of one reverse step (Ho et al. 2020; Nichol and Dhariwal 2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn


class Estimate(NamedTuple):
    """What a denoiser makes of a noisy image."""

    clean: Tensor
    # Where a step's log variance lies between its least (0) and its greatest (1) sensible value.
    variance_coefficient: Tensor


class Step(NamedTuple):
    """One reverse step, stated by the signal's share of the variance (alpha bar) at each end.

    Deriving beta from the two ends is what makes any respacing of the chain correct.
    """

    signal: Tensor
    next_signal: Tensor

    @property
    def beta(self) -> Tensor:
        return 1 - self.signal / self.next_signal

    def mean(self, clean: Tensor, noisy: Tensor) -> Tensor:
        of_clean = self.next_signal.sqrt() * self.beta / (1 - self.signal)
        of_noisy = (1 - self.beta).sqrt() * (1 - self.next_signal) / (1 - self.signal)
        return of_clean * clean + of_noisy * noisy

    def log_variance(self, coefficient: Tensor | float) -> Tensor:
        # The step to the clean image has no posterior variance; the floor keeps its logarithm finite.
        least = (self.beta * (1 - self.next_signal) / (1 - self.signal)).clamp_min(5e-5)
        return coefficient * self.beta.log() + (1 - coefficient) * least.log()


def add_noise(clean: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    return signal.sqrt() * clean + (1 - signal).sqrt() * noise


def implied_noise(clean: Tensor, noisy: Tensor, signal: Tensor) -> Tensor:
    return (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()


@dataclass
class GaussianDiffusion:
    """A linear noise schedule, and what the network's two output channels mean.

    Args:
        beta_range: for a chain of 1000 steps; scaled so that other lengths end as noisy.
        learned_variance: False fixes each step's variance at its beta.
        ends_in_pure_noise: leave no signal at the last timestep, and fade the network's noisy input with
            the signal. The first reverse step then depends on the MR alone, so one step is deterministic.
    """

    timesteps: int = 1000
    beta_range: tuple[float, float] = (1e-4, 0.02)
    target: Literal["clean", "noise"] = "clean"
    learned_variance: bool = True
    ends_in_pure_noise: bool = True

    def __post_init__(self) -> None:
        if self.target not in ("clean", "noise"):
            raise ValueError(f"target must be 'clean' or 'noise', not {self.target!r}.")
        if self.target == "noise" and self.ends_in_pure_noise:
            raise ValueError("target 'noise' needs ends_in_pure_noise=False: pure noise implies no image.")

    @cached_property
    def signals(self) -> Tensor:
        """Alpha bar by timestep. One more entry, 1, lets timestep -1 stand for the clean image."""
        betas = torch.linspace(*self.beta_range, self.timesteps, dtype=torch.float64) * 1000 / self.timesteps
        signals = (1 - betas).cumprod(0)
        if self.ends_in_pure_noise:
            signals[-1] = 0
        return torch.cat([signals, signals.new_ones(1)]).float()

    def signal(self, timestep: Tensor, like: Tensor) -> Tensor:
        """Alpha bar at each timestep, shaped to broadcast over the batch `like`."""
        return self.signals[timestep].to(like.device).view(-1, *[1] * (like.ndim - 1))

    def respaced(self, steps: int) -> list[int]:
        """`steps` evenly spaced timesteps from the noisiest down.

        From the paper's 50 steps on they reach 0. Fewer stop short, because the network at timestep 0 would pass on
        the noise of so long a step.
        """
        last = max(0, self.timesteps * (1 / steps - 1 / 50))
        return torch.linspace(self.timesteps - 1, last, steps).round().long().tolist()

    def estimate(self, network: nn.Module, mr: Tensor, noisy: Tensor, timestep: Tensor) -> Estimate:
        """Run the network in the precision of `mr`; the result is float32."""
        signal = self.signal(timestep, noisy)
        seen = noisy * signal.sqrt() if self.ends_in_pure_noise else noisy
        inputs = torch.stack([seen[:, 0].to(mr.dtype), mr[:, 0]], dim=-1).movedim(-1, 1)  # channels-last
        output = network(inputs, ((timestep + 1) / self.timesteps).to(mr.device))
        prediction, coefficient = (channel.float() for channel in output.split(1, dim=1))
        if self.target == "noise":
            prediction = (noisy - (1 - signal).sqrt() * prediction) / signal.sqrt()
        return Estimate(prediction, coefficient.sigmoid() if self.learned_variance else signal.new_ones(1))
