"""From a prepared MR or CBCT to a CT in HU."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor, nn
from torch.nn import functional as F

from synthct.core.errors import Refusal
from synthct.core.grid import bounding_box, brightest
from synthct.core.hounsfield import AIR_HU, CtScale, log_error
from synthct.core.precision import Precision, Quality, check_quality, choose_dtype, tuned_copy
from synthct.core.progress import share_done
from synthct.mr.diffusion.planes import MIN_SLICE_PIXELS, filled, slice_axes, through_planes
from synthct.mr.diffusion.process import Estimate, GaussianDiffusion
from synthct.mr.diffusion.sampling import UPDATES, sample

# In voxels. Every second one is mirrored.
BEST_SHIFTS = (0, 0, 1, 3, 6, 5, 3, 2)
# From the range of three planes to the spread that passes over one slice have, so that one calibration serves both.
PLANE_SPREAD_SHARE = 0.3

# The network's channels, and the spread in HU of the CTs that were combined, if there were several.
Synthesis = tuple[Tensor, Tensor | None]


def fitted(window: int, size: int, overlap: float) -> int:
    """The smallest side, in steps of 16, with which as many windows as before still cover `size`."""
    count = math.ceil(max(0, size - window) / (window * (1 - overlap))) + 1
    return min(window, size, 16 * math.ceil(size / (count - (count - 1) * overlap) / 16))


@dataclass
class DiffusionInferer(Inferer):
    """Samples CTs for a batch (batch, channels, X, Y, Z) of scans in which air is zero and tissue above it.

    Args:
        window: the largest piece that the network sees at once, which bounds memory. With two sides the
            network is 2D and runs along three planes.
        steps, samples: the length of the reverse chain, and how many runs of it are averaged.
        slice_step: a 2D network runs on every nth slice of each plane.
        axial_only: a 2D network runs on every axial slice, and on no other plane.
        averages_slabs: a lone slice or thin slab has no other planes, and gets some of the passes below instead.
        quality: "best" averages eight CTs, of the MR mirrored and shifted against the network's strides.
        mirrors: average the CTs of the MR and of its mirror image.
        predicts_error: the network has learnt the size of its own error. One step gives that as a second channel.
        shows_disagreement: a last channel gives how far the planes or passes lie apart. A slab gets at least two.
    """

    diffusion: GaussianDiffusion
    ct_scale: CtScale
    window: list[int]
    overlap: float = 0.25
    steps: int = 1
    samples: int = 1
    sampler: str = "ddpm"
    seed: int = 0
    slice_step: int = 1
    precision: Precision = "auto"
    quality: Quality = "default"
    axial_only: bool = False
    averages_slabs: bool = False
    mirrors: bool = False
    predicts_error: bool = False
    shows_disagreement: bool = False

    def __post_init__(self) -> None:
        check_quality(self.quality)
        if not 1 <= self.steps <= self.diffusion.timesteps:
            raise Refusal(f"steps must be from 1 to {self.diffusion.timesteps}, not {self.steps}.")
        if self.samples < 1:
            raise Refusal(f"samples must be at least 1, not {self.samples}.")

    @property
    def sampling(self) -> dict[str, Any]:
        """The settings that change how large the errors are."""
        return {"steps": self.steps, "samples": self.samples, "sampler": self.sampler}

    @property
    def background(self) -> Tensor:
        """What each channel of the network's result holds where nothing is computed."""
        has_cue = self.predicts_error and self.steps == 1
        return torch.tensor([AIR_HU, *[float(log_error(torch.zeros(())))] * has_cue])

    def samples_like(self, **sampling: Any) -> bool:
        is_deterministic = self.steps == sampling["steps"] == 1 and self.diffusion.ends_in_pure_noise
        return is_deterministic or sampling == self.sampling

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
        dtype = choose_dtype(self.precision, inputs.device)
        network = tuned_copy(network, dtype)
        generator = torch.Generator(inputs.device).manual_seed(self.seed % 2**63)
        cts = filled(torch.cat([self.background, log_error(torch.zeros(int(self.shows_disagreement)))]), inputs)
        for mr, ct in zip(inputs.as_subclass(Tensor).to(dtype), cts, strict=True):
            body = bounding_box(brightest(mr) > 0)
            passes = self._passes(ct[0][body].shape)
            synthesise = partial(self._averaged, passes) if passes > 1 else self._volume
            ct[: len(self.background), *body], spread_hu = synthesise(mr[:, *body], network, generator)
            if self.shows_disagreement and spread_hu is not None:
                ct[-1, *body] = log_error(spread_hu)
        return cts

    def _passes(self, shape: torch.Size) -> int:
        if self.quality == "best":
            return len(BEST_SHIFTS)
        has_planes = len(self.window) == 2 and not self.axial_only and len(slice_axes(shape)) > 1
        least = 1 + (self.mirrors or (self.shows_disagreement and not has_planes))
        if not self.averages_slabs or self.steps > 1:
            return least
        # As many as cost no more than the thickest slab's one.
        return max(least, min(len(BEST_SHIFTS), MIN_SLICE_PIXELS // min(shape)))

    def _averaged(self, passes: int, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Synthesis:
        """The planes' spread says more than the passes', so that is given if there is one."""
        mean = torch.zeros(len(self.background), *mr.shape[1:], device=mr.device)
        squares, plane_spread_hu = torch.zeros_like(mean[0]), None
        for number, shift in enumerate(BEST_SHIFTS[:passes]):
            flips, margins = [-3] * (number % 2), [shift * (size >= MIN_SLICE_PIXELS) for size in mr.shape[1:]]
            moved = F.pad(mr.flip(flips), [n for margin in reversed(margins) for n in (margin, 0)])
            made, spread_hu = self._volume(moved, network, generator)
            plane_spread_hu = plane_spread_hu if number else spread_hu
            step = made[:, *(slice(n, None) for n in margins)].flip(flips).sub_(mean)
            mean.add_(step, alpha=1 / (number + 1))
            squares.addcmul_(step[0], step[0], value=number / (number + 1))  # Welford's method
        return mean, squares.div_(passes - 1).sqrt_() if plane_spread_hu is None else plane_spread_hu

    def _volume(self, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Synthesis:
        if len(self.window) == 3:
            return self._windows(mr[None], network, generator)[0], None
        with share_done("Synthesising") as advance:
            model = partial(self._windows, network=network, generator=generator)
            made, range_hu = through_planes(model, mr, self.slice_step, advance, self.background, self.axial_only)
        return made, None if range_hu is None else range_hu.mul_(PLANE_SPREAD_SHARE)

    def _windows(self, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Tensor:
        window = [fitted(*sides, self.overlap) for sides in zip(self.window, mr.shape[2:], strict=True)]
        if window == list(mr.shape[2:]):
            return self._monte_carlo(mr, network, generator)
        return sliding_window_inference(
            mr.float(),  # MONAI blends in the precision of its input
            window,
            1,
            lambda piece: self._monte_carlo(piece.to(mr.dtype), network, generator),
            overlap=self.overlap,
            mode="gaussian",
        )

    def _monte_carlo(self, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Tensor:
        estimates = deque[Estimate](maxlen=1)

        def denoise(noisy: Tensor, timestep: Tensor) -> Estimate:
            estimates.append(estimate := self.diffusion.estimate(network, mr, noisy, timestep))
            return estimate._replace(clean=self.ct_scale.clip(estimate.clean))

        if not mr.any():
            return filled(self.background, mr)
        total, update = torch.zeros(mr[:, :1].shape, device=mr.device), UPDATES[self.sampler]
        for _ in range(self.samples):
            total += sample(denoise, self.diffusion, mr[:, :1], steps=self.steps, update=update, generator=generator)
        hu, cue = self.ct_scale.to_hu(total / self.samples), estimates[0].log_error
        return hu if len(self.background) == 1 else torch.cat([hu, torch.zeros_like(hu) if cue is None else cue], dim=1)
