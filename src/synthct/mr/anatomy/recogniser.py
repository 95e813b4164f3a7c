"""What an MR shows, by a small 2D network on coarse cells: a body region or a fault, and any signal void."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

from synthct.bundle.weights import Part
from synthct.core.grid import Grid, brightest, voxels_of
from synthct.core.precision import choose_dtype, tuned_copy
from synthct.core.resample import coarsened, reorient, resize, shape_at_spacing
from synthct.mr.anatomy.sampling import seams_of
from synthct.mr.features import PLACES, TISSUE_ABOVE
from synthct.mr.intensity import check_is_not_blank, compress, envelope, relative_to_tissue

CELL_MM, TISSUE_QUANTILE, STRIDE = 4.0, 0.9, 16
REGIONS = {"head": "a head", "neck": "a neck", "chest": "a chest", "pelvis": "a pelvis", "limb": "a limb"}
FAULTS = {
    "other": "no part of a body",
    "stripped": "a head without its skull",
    "inverted": "an image with inverted contrast",
    "wrapped": "a body that wraps around the field of view",
    "distorted": "a body of the wrong size, as if its spacing were wrong",
    "fatless": "a diffusion image, or a trunk without the signal of its fat",
}
# The network's channels are these, and then the void.
KINDS = (*REGIONS, *FAULTS)
HEAD, NECK = KINDS.index("head"), KINDS.index("neck")
TRUNK = [KINDS.index("chest"), KINDS.index("pelvis")]
# A narrower scan is a crop of a limb, and too little of it shows for the network to be sure.
MIN_TRUNK_MM = 130.0
# Cells of air around a slice, as there were in training.
MARGIN = 8
# A plane needs this many cells each way to be judged.
MIN_CELLS = 10
# Of a head and its neck, the share that must be head.
MIN_HEAD_SHARE = 0.25
# By image and network. Several bundles' checks, and then the review, ask about the same image.
RECOGNISED = WeakTensorKeyDictionary()
NETWORKS: WeakValueDictionary[bytes | None, nn.Module] = WeakValueDictionary()


class Recognition(NamedTuple):
    """`kind` is one of `KINDS`.

    Args:
        by_slice: (axial slices, KINDS), the shares of each slice's tissue, from the feet.
        void: each cell's probability of being tissue that gives no signal, as around metal.
        has_seam: whether the body wraps around. For a sound `kind`, that is from ear to ear.
    """

    kind: str
    by_slice: Tensor
    void: MetaTensor
    has_seam: bool = False

    @property
    def in_words(self) -> str:
        return (REGIONS | FAULTS)[self.kind]


def as_seen(cells: Tensor) -> Tensor:
    """(X, Y, Z) of any scale, as the network takes it."""
    relative = relative_to_tissue(cells, TISSUE_QUANTILE)
    return compress(relative) * envelope(relative, np.full(3, CELL_MM))


def cells_of(mr: MetaTensor) -> MetaTensor:
    cells = coarsened(Grid.of(mr).holding(brightest(mr.as_tensor())), [CELL_MM] * 3)
    cells = reorient(Grid.of(cells).holding(voxels_of(cells).nan_to_num(0, 0, 0)), np.eye(4))
    return resize(cells, shape_at_spacing(Grid.of(cells), [CELL_MM] * 3))


def some_slices(seen: Tensor, axis: int) -> Tensor:
    """From about the middle of the tissue."""
    slices = seen.movedim(axis, 0)
    tissue = (slices > TISSUE_ABOVE).sum((1, 2)).cumsum(0)
    return slices[torch.searchsorted(tissue, tissue[-1] * torch.tensor(PLACES))]


@dataclass
class Recogniser(Part):
    """`region` is the bundle's own. Without one, the bundle's input is not of a kind that the recogniser knows."""

    region: str | None = None

    @cached_property
    def tuned(self) -> nn.Module:
        """Bundles with the same weights share one network."""
        path = Path(self.bundle_root) / self.file
        digest = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
        return NETWORKS.get(digest) or NETWORKS.setdefault(
            digest, tuned_copy(self.trained, choose_dtype("auto", torch.device("cpu")))
        )

    def recognise(self, mr: MetaTensor) -> Recognition:
        known = RECOGNISED.setdefault(mr, {})
        if self.tuned not in known:
            known[self.tuned] = self._recognise(mr)
        return known[self.tuned]

    def problem(self, mr: MetaTensor) -> str | None:
        if not self.region or (seen := self.recognise(mr)).kind == self.region:
            return None
        return f"this looks like {seen.in_words}"

    @torch.no_grad()
    def _recognise(self, mr: MetaTensor) -> Recognition:
        cells = cells_of(mr)
        check_is_not_blank(voxels_of(cells))
        seen = as_seen(voxels_of(cells).contiguous())
        thinnest = int(np.argmin(seen.shape))
        main = 2 if min(seen.shape[:2]) >= MIN_CELLS else thinnest
        votes, void = self._look(seen.movedim(main, 0))
        planes = [votes.sum(0)]
        if seen.shape[thinnest] >= MIN_CELLS:
            first, second = (some_slices(seen, axis) for axis in sorted({0, 1, 2} - {main}))
            # In one batch, because each new shape costs a CPU more than these few slices do.
            sides = np.maximum(first.shape[1:], second.shape[1:])
            both = [F.pad(some, [0, sides[1] - some.shape[2], 0, sides[0] - some.shape[1]]) for some in (first, second)]
            planes += self._look(torch.cat(both))[0].unflatten(0, (2, -1)).sum(1)
        by_slice = F.normalize(votes if main == 2 else planes[0].expand(seen.shape[2], -1), p=1)
        kind = verdict_of(F.normalize(torch.stack(planes), p=1), max(seen.shape[:2]) * CELL_MM < MIN_TRUNK_MM)
        # A sagittal slab often folds the ears over, and the rest of the head is sound.
        if (seams := set(seams_of(mr))) - ({0} if kind == "head" else set()) and kind != "other":
            kind = "wrapped"
        return Recognition(kind, by_slice, Grid.of(cells).holding(void.movedim(0, main)), bool(seams))

    def _look(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        """For each slice, how many cells of tissue speak for each kind; and the void."""
        ends = [n for side in slices.shape[:0:-1] for n in (MARGIN, MARGIN + -(side + 2 * MARGIN) % STRIDE)]
        padded = F.pad(slices, ends)[:, None].to(next(self.tuned.parameters()).dtype)
        logits = self.tuned(padded)[..., *(slice(MARGIN, MARGIN + side) for side in slices.shape[1:])].float()
        return (logits[:, :-1].softmax(1) * (slices > TISSUE_ABOVE)[:, None]).sum((2, 3)), logits[:, -1].sigmoid()


def verdict_of(planes: Tensor, is_narrow: bool = False) -> str:
    """From (planes, KINDS) of shares, the main plane first. It names the region, and a fault may show in any two."""
    faults = planes[:, len(REGIONS) :].topk(min(2, len(planes)), dim=0).values.mean(0)
    if faults.max() > 0.5 or planes[:, len(REGIONS) :].sum(1).mean() > 0.65:
        return KINDS[len(REGIONS) + int(faults.argmax())]
    regions = (planes[0] + planes.mean(0))[: len(REGIONS)]
    regions[TRUNK] *= not is_narrow
    both = regions[HEAD] + regions[NECK]
    regions[HEAD if regions[HEAD] >= MIN_HEAD_SHARE * both else NECK] = both
    return KINDS[int(regions.argmax())]
