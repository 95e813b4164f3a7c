"""From a prepared MR or CBCT to a CT in HU."""

import math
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
from synthct.core.hounsfield import AIR_HU, CtScale
from synthct.core.precision import Precision, Quality, check_quality, choose_dtype, tuned_copy
from synthct.core.progress import share_done
from synthct.mr.diffusion.planes import MIN_SLICE_PIXELS, through_planes
from synthct.mr.diffusion.process import Estimate, GaussianDiffusion
from synthct.mr.diffusion.sampling import UPDATES, sample

# In voxels. Every second one is mirrored.
BEST_SHIFTS = (0, 0, 1, 3, 6, 5, 3, 2)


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

    def samples_like(self, **sampling: Any) -> bool:
        is_deterministic = self.steps == sampling["steps"] == 1 and self.diffusion.ends_in_pure_noise
        return is_deterministic or sampling == self.sampling

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
        dtype = choose_dtype(self.precision, inputs.device)
        network = tuned_copy(network, dtype)
        generator = torch.Generator(inputs.device).manual_seed(self.seed % 2**63)
        cts = torch.full((len(inputs), 1, *inputs.shape[2:]), AIR_HU, device=inputs.device)
        for mr, ct in zip(inputs.as_subclass(Tensor).to(dtype), cts[:, 0], strict=True):
            body = bounding_box(brightest(mr) > 0)
            passes = self._passes(ct[body].shape)
            synthesise = partial(self._averaged, passes) if passes > 1 else self._volume
            ct[body] = synthesise(mr[:, *body], network, generator)
        return cts

    def _passes(self, shape: torch.Size) -> int:
        if self.quality == "best":
            return len(BEST_SHIFTS)
        if not self.averages_slabs or self.steps > 1:
            return 1
        # As many as cost no more than the thickest slab's one.
        return max(1, min(len(BEST_SHIFTS), MIN_SLICE_PIXELS // min(shape)))

    def _averaged(self, passes: int, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Tensor:
        total = torch.zeros(mr.shape[1:], device=mr.device)
        for number, shift in enumerate(BEST_SHIFTS[:passes]):
            flips, margins = [-3] * (number % 2), [shift * (size >= MIN_SLICE_PIXELS) for size in total.shape]
            moved = F.pad(mr.flip(flips), [n for margin in reversed(margins) for n in (margin, 0)])
            total += self._volume(moved, network, generator)[*(slice(margin, None) for margin in margins)].flip(flips)
        return total / passes

    def _volume(self, mr: Tensor, network: nn.Module, generator: torch.Generator) -> Tensor:
        if len(self.window) == 3:
            return self._windows(mr[None], network, generator)[0, 0]
        with share_done("Synthesising") as advance:
            return through_planes(
                lambda slices: self._windows(slices, network, generator), mr, self.slice_step, advance, self.axial_only
            )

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
        def denoise(noisy: Tensor, timestep: Tensor) -> Estimate:
            estimate = self.diffusion.estimate(network, mr, noisy, timestep)
            return estimate._replace(clean=self.ct_scale.clip(estimate.clean))

        total = torch.zeros(mr[:, :1].shape, device=mr.device)
        if not mr.any():
            return total + AIR_HU
        for _ in range(self.samples):
            total += sample(
                denoise,
                self.diffusion,
                mr[:, :1],
                steps=self.steps,
                update=UPDATES[self.sampler],
                generator=generator,
            )
        return self.ct_scale.to_hu(total / self.samples)
