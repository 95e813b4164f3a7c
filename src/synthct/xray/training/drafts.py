"""Training samples for the refiner: what the bundle's own slices make of a new patient, and the truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from synthct.bundle.bundle import Bundle
from synthct.core.grid import voxels_of
from synthct.core.randomness import chance, one_of
from synthct.core.resample import resample
from synthct.xray.passes import Decoder
from synthct.xray.refiner import Draft
from synthct.xray.training.augment import RandomExam, as_real_radiographs
from synthct.xray.training.new_patients import DEFORMED


@dataclass
class RandomDraft:
    """From a patient's `chest_training_array` to a `Draft` and the true densities on its grid."""

    exams: RandomExam
    bundle: Bundle
    film_share: float

    @torch.no_grad()
    def __call__(self, array: np.ndarray) -> tuple[Draft, Tensor]:
        exam, inferer = self.exams(array), self.bundle.component("inferer")
        shown = (as_real_radiographs(exam.image) if chance(self.film_share) else exam.image).to(self.bundle.device)
        decoder = Decoder(shown[None], self.bundle.tuned_network(), exam.views)
        density = decoder(inferer.working, inferer.passes, inferer.skips_slices).mean(0)
        draft = Draft.of(density.cpu(), inferer.working, exam.views, shown.cpu())
        truth = voxels_of(resample(DEFORMED.holding(exam.density.float()), inferer.working, 0))
        return draft._replace(density=draft.density.half()), truth.half()


@dataclass
class RandomBox:
    """From a `RandomDraft` to the `image` and `label` of a box of `size` voxels about some tissue."""

    size: list[int]

    def __call__(self, pair: tuple[Draft, Tensor]) -> dict[str, Tensor]:
        draft, truth = pair
        for _ in range(10):
            if truth[*(centre := [one_of(size) for size in truth.shape])] > 0.5:
                break
        starts = np.clip(np.subtract(centre, np.array(self.size) // 2), 0, np.subtract(truth.shape, self.size)).tolist()
        box = [slice(start, start + side) for start, side in zip(starts, self.size, strict=True)]
        return {"image": draft.features(box), "label": truth[*box].float()}
