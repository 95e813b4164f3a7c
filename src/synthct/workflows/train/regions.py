"""The recogniser's training set: pairs and CTs alone, in one folder for each body region."""

from functools import partial
from logging import getLogger
from pathlib import Path
from typing import Any

import torch

from synthct.bundle.bundle import Bundle
from synthct.core.errors import Refusal
from synthct.core.grid import Grid
from synthct.core.randomness import chance, one_of
from synthct.io.cases import check_is_hu, read_part
from synthct.io.volume_files import find_volume
from synthct.mr.anatomy.recogniser import REGIONS
from synthct.mr.anatomy.training import RecogniserSample
from synthct.mr.intensity import expand
from synthct.mr.pairs import ct_training_array, pair_training_array
from synthct.mr.preprocess import ResizeToSpacing
from synthct.workflows.train.data import MappedCases

LOG = getLogger(__name__)
SHARES = {"head": 0.31, "neck": 0.06, "chest": 0.13, "pelvis": 0.27, "limb": 0.23}
# Only some regions have real MR, so they get simulated MR too. Else being real would tell the region.
REAL_SHARE = 0.5
ASKED, MIN_AGREEMENT = 40, 0.8


class RegionCases(MappedCases):
    def __init__(self, bundle: Bundle, cases: list[Path], transform: RecogniserSample, cache_dir: Path | str) -> None:
        if {case.parent.name for case in cases} != SHARES.keys():
            raise Refusal(f"The recogniser needs its cases in one folder for each of {', '.join(SHARES)}.")
        super().__init__(cases, partial(pair_training_array, bundle=bundle), lambda _: {}, cache_dir)
        self.bundle, self.draw, self.is_pair = bundle, transform, [bool(find_volume(case, "mr")) for case in cases]

    def _prepared(self, index: int) -> torch.Tensor:
        if self.is_pair[index]:
            return super()._prepared(index)
        return ct_training_array(check_is_hu(read_part(self.data[index], "ct")), self.bundle)

    def _transform(self, index: int) -> Any:
        region, is_real = list(SHARES)[int(torch.tensor(list(SHARES.values())).multinomial(1))], chance(REAL_SHARE)
        of_region = [number for number, case in enumerate(self.data) if case.parent.name == region]
        wanted = [number for number in of_region if self.is_pair[number] == is_real] or of_region
        index = wanted[one_of(len(wanted))]
        return {"case": index, **self.draw(self.array(index), region, not (is_real and self.is_pair[index]))}


def recognised_region(bundle: Bundle, dataset: MappedCases) -> str | None:
    """A new bundle's body region, if the recogniser finds that in the scans that it was trained on.

    Where CTs alone taught the anatomy, the pairs may be of any region.
    """
    region, cases = bundle.input.body_region, range(0, len(dataset), -(-len(dataset) // ASKED))
    if region in REGIONS and bundle.input.modality == "MR" and len(bundle.input.scan_names) == 1:
        steps = bundle.component("preprocessing").transforms
        spacing_mm = next((step.spacing_mm for step in steps if isinstance(step, ResizeToSpacing)), [1.0] * 3)
        scans = (torch.tensor(dataset.array(index)[0]).float() for index in cases if not dataset.is_simulated(index))
        recognise = bundle.component("recogniser").recognise
        kinds = [recognise(Grid.centred(scan.shape, spacing_mm).holding(expand(scan))).kind for scan in scans]
        wanted = REGIONS if dataset.is_simulated(len(dataset) - 1) else [region]
        if sum(kind in wanted for kind in kinds) >= MIN_AGREEMENT * len(kinds):
            return region
    LOG.info("The recogniser does not know this kind of scan, so the new bundle's check does without it.")
    return None
