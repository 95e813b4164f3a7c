"""Training on real pairs and on CTs alone, whose MR is simulated."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from synthct.bundle.bundle import Bundle
from synthct.core.errors import Refusal
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, BODY_ABOVE_HU
from synthct.core.randomness import chance, one_of
from synthct.io.cases import check_is_hu, find_cases, naming, read_part
from synthct.mr.augment import RandomPatch
from synthct.mr.features import TISSUE_ABOVE
from synthct.mr.pairs import check_can_be_simulated, ct_training_array, pair_training_array
from synthct.mr.simulation.learnt import learn_simulator, learnt_mr
from synthct.mr.simulation.patches import SimulatedPatch
from synthct.report.pictures.samples import draw_samples
from synthct.workflows.train.data import MappedCases, Split

SHEET, SHOWN = "samples.png", 6
SHARES = "shares.npy"


class MixedCases(MappedCases):
    """Draws a CT alone for `simulated_share` of the samples, or for all if there is no pair.

    Args:
        simulator_steps: how long the learnt simulator is trained, if `transform` uses it.
        other_ct_dir: CTs of body regions that the input check should refuse. They train nothing else.
    """

    augment: SimulatedPatch

    def __init__(
        self,
        bundle: Bundle,
        split: Split,
        transform: SimulatedPatch,
        cache_dir: Path | str,
        simulated_share: float,
        simulator_steps: int,
        other_ct_dir: Path | str | None = None,
    ) -> None:
        check_can_be_simulated(bundle.input)
        if not 0 <= simulated_share <= 1:
            raise Refusal(f"The simulated share must be from 0 to 1, not {simulated_share}.")
        if simulated_share and not split.unpaired:
            raise Refusal("There are no CTs to simulate from. Give them with --cts, or set --simulated-share 0.")
        pairs = split.training if simulated_share < 1 or transform.learnt_share else []
        unpaired = split.unpaired if simulated_share or not pairs else []
        super().__init__([*pairs, *unpaired], partial(pair_training_array, bundle=bundle), transform, cache_dir)
        self.bundle, self.others = bundle, find_cases(other_ct_dir, "train", ()) if other_ct_dir else []
        self.pair_count, self.simulator_steps = len(pairs), simulator_steps
        self.simulated_share = simulated_share if pairs else 1.0
        if not pairs:
            transform.learnt_share = 0.0

    def _prepared(self, index: int) -> torch.Tensor:
        """The pairs come first. `--cts` may name the same folders again, to simulate from their CTs too."""
        if not self.is_simulated(index):
            return super()._prepared(index)
        ct = check_is_hu(read_part(self.data[index], "ct"))
        array = ct_training_array(ct, self.bundle)
        # By its size. One that is coarser than the model teaches it blur, and so is drawn less often.
        sharpness = min(1.0, self.augment.canvas.spacing_mm[0] / float(np.median(Grid.of(ct).spacing_mm)))
        self._shares[index] = sharpness**2 * float((array[1] > BODY_ABOVE_HU - AIR_HU).sum())
        return array

    @cached_property
    def _ct_shares(self) -> torch.Tensor:
        return torch.from_numpy(np.load(self.cache_dir / SHARES))[self.pair_count :]

    def fill_cache(self, workers: int = 0) -> None:
        self._shares = [math.nan] * len(self.data)
        super().fill_cache(workers)
        np.save(self.cache_dir / SHARES, self._shares)  # for the other processes
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            if self.augment.learnt_share and self.simulated_share:
                self._add_learnt_mrs(workers)
            shares = {"From real MR": 1 - self.simulated_share, "SIMULATED MR": self.simulated_share}
            rows = {
                name: [self._sample(name != "From real MR") for _ in range(SHOWN)] for name in shares if shares[name]
            }
        draw_samples(rows).save(self.cache_dir.parent / SHEET)

    def _add_learnt_mrs(self, workers: int) -> None:
        """Each CT gets its learnt MR once, and from then on is treated like a pair."""
        dims = len(self.augment.size)
        plain = RandomPatch([min(side, 96) for side in self.augment.size], is_degraded=False)
        pairs = MappedCases(self.data[: self.pair_count], self.prepare, plain, self.cache_dir)
        network = learn_simulator(pairs, dims, self.simulator_steps, self.bundle.device, workers)
        for index in range(self.pair_count, len(self.data)):
            array = np.load(self.cache_dir / f"{index}.npy", mmap_mode="r+")
            array[0] = learnt_mr(network, torch.from_numpy(array[1].astype(np.float32)) + AIR_HU, dims).numpy()
            array.flush()

    def other_regions(self, count: int) -> Iterator[torch.Tensor]:
        rules = [replace(self.augment, learnt_share=0.0, is_trunk=is_trunk) for is_trunk in (False, True)]
        for case in self.others:
            with naming(case):
                array = ct_training_array(check_is_hu(read_part(case, "ct")), self.bundle).numpy()
            patches = (rules[n % 2](array, True)["image"] for n in range(max(4, count // len(self.others))))
            yield from (patch for patch in patches if (patch > TISSUE_ABOVE).any())

    def sample(self, index: int) -> dict[str, Any]:
        return {"case": index, **self.augment(self.array(index), self.is_simulated(index))}

    def _sample(self, is_simulated: bool) -> dict[str, Any]:
        return self.sample(
            self.pair_count + int(self._ct_shares.multinomial(1)) if is_simulated else one_of(self.pair_count)
        )

    def _transform(self, index: int) -> Any:
        return self._sample(chance(self.simulated_share))

    def is_simulated(self, index: int) -> bool:
        return index >= self.pair_count
