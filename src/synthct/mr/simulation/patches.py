"""Training patches whose MR is simulated, or is a real one in another contrast, with artefacts on both."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.utils.data import default_collate

from synthct.core.errors import Refusal
from synthct.core.filters import ramp
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU
from synthct.core.randomness import chance, one_of, uniform
from synthct.mr.augment import DARK, OUTSIDE_WEIGHT, RandomPatch
from synthct.mr.intensity import compress, envelope, expand, relative_to_tissue
from synthct.mr.preprocess import NormaliseToTissue, ResizeToSpacing
from synthct.mr.simulation.artefacts import scanned
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.contrasts import (
    LEVELS,
    Contrast,
    darkened_by_ct,
    drawn,
    poorly_suppressed,
    repainted,
    with_organs,
)
from synthct.mr.simulation.masses import with_mass
from synthct.mr.simulation.tissues import Tissues, tissues_of
from synthct.mr.simulation.trunk import FAT_HU, drawn_trunk, with_more_fat

MAX_TILT = 0.35
# The plain rules draw the rest of a trunk's patches. Their cortex is sharper, as a spin echo's is.
TRUNK_RULES_SHARE = 0.65


def tilted_slices(slices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """From (channels, slices, A, B), parallel cuts through these slices' middles, as (channels * cuts, A, B)."""
    rows = np.arange(slices.shape[2])
    depth = (numbers[:, None] + uniform(-MAX_TILT, MAX_TILT) * (rows - rows.mean())).clip(0, slices.shape[1] - 1)
    before, after = (torch.tensor(slices[:, near(depth).astype(int), rows]).float() for near in (np.floor, np.ceil))
    return before.lerp_(after, torch.tensor(depth % 1).float()[..., None]).flatten(0, 1).numpy()


def some_bone(above_air: np.ndarray) -> Tensor | None:
    """A random voxel of bone, if a few hundred tries find one."""
    voxels = (torch.rand(300, 3) * torch.tensor(above_air.shape)).long()
    bone = voxels[above_air[*voxels.T.numpy()] > BONE_ABOVE_HU - AIR_HU]
    return bone[0] if len(bone) else None


@dataclass(kw_only=True)
class SimulatedPatch(RandomPatch):
    """A `RandomPatch` for a mix of pairs and CTs alone.

    Args:
        preprocessing: the bundle's, for its spacing and its scale of intensity.
        contrasts: how often each contrast is drawn.
        repaints_pairs: give the real pairs those contrasts too, for which they must be T1.
        learnt_share: how often a CT gets the MR that a network learnt from the pairs, and not one drawn by rules.
        bone_weight: how much more an error counts in bone.
        mass_share: how often a tumour is painted into the soft tissue, so that it is not taken for a bone.
        is_trunk: draw mostly by the rules for a trunk, and vary the patient's build.
        max_slice_mm: the thickest slice that a 2D patch of a CT is averaged over.
        tiles_crops: fill a 2D patch with four of half its size, where the pairs are crops much smaller than it.
    """

    preprocessing: Compose
    contrasts: dict[str, float] = field(default_factory=lambda: {"t1": 1.0})
    repaints_pairs: bool = True
    learnt_share: float = 0.0
    bone_weight: float = 0.0
    mass_share: float = 0.0
    is_trunk: bool = False
    max_slice_mm: float = 6.0
    tiles_crops: bool = False

    def __post_init__(self) -> None:
        if not self.contrasts or self.contrasts.keys() - LEVELS.keys():
            raise Refusal(f"The contrasts must be among {', '.join(LEVELS)}, not {', '.join(self.contrasts)}.")
        steps = {type(step): step for step in self.preprocessing.transforms}
        self.canvas = Canvas(tuple(self.size), tuple(steps[ResizeToSpacing].spacing_mm[: len(self.size)]))
        self.tissue_quantile = steps[NormaliseToTissue].tissue_quantile

    def __call__(self, pair: np.ndarray, is_simulated: bool = False) -> dict[str, Tensor]:
        # Some simulated patches are tiled too, so that seams do not tell real from simulated.
        if self.tiles_crops and (not is_simulated or chance(0.25)):
            return self._tiled(pair, is_simulated)
        # Much of a CT is air, or soft tissue that the pairs show better.
        bone = some_bone(pair[1]) if is_simulated and chance(0.5 if len(self.size) == 3 else 0.85) else None
        patch = self._warp(pair, bone) if len(self.size) == 3 else self._warp(self._slices(pair, is_simulated, bone))
        mr, above_air, inside = self._cut_off(patch).unflatten(0, (3, -1))
        slices_hu, mr, inside = above_air.clamp_min(0) + AIR_HU, mr.mean(0), inside.mean(0) > 0.5
        if self.is_trunk and is_simulated and chance(0.35):
            slices_hu, mr = self._heavier(slices_hu, mr)
        hu, relative = slices_hu.mean(0), expand(mr.clamp_min(0))
        is_dark = relative < DARK
        image = self._scan(relative, slices_hu, is_simulated)
        image, hu = scanned(image, hu, (hu < -900) & is_dark, self.canvas, self.intensity_strength)
        weight = torch.where(inside, 1 + self.bone_weight * (hu > BONE_ABOVE_HU), OUTSIDE_WEIGHT * is_dark)
        return {"image": self._as_prepared(image)[None], "label": hu[None], "weight": weight[None]}

    def _tiled(self, pair: np.ndarray, is_simulated: bool) -> dict[str, Tensor]:
        tile = replace(self, size=[side // 2 for side in self.size], tiles_crops=False)
        tiles = default_collate([tile(pair, is_simulated) for _ in range(4)])
        return {
            key: four.unflatten(0, (2, 2)).permute(2, 0, 3, 1, 4).reshape(1, *self.size) for key, four in tiles.items()
        }

    def _heavier(self, slices_hu: Tensor, mr: Tensor) -> tuple[Tensor, Tensor]:
        """The learnt MR, if there is one, gets its own fat's signal where the CT gains fat."""
        heavier, is_fat = with_more_fat(slices_hu, self.canvas), (slices_hu.mean(0) - FAT_HU).abs() < 40
        filled = compress(expand(mr[is_fat].median().nan_to_num()) * ramp(heavier.mean(0), AIR_HU, FAT_HU))
        return heavier, mr.where((heavier == slices_hu).all(0), filled)

    def _slices(self, pair: np.ndarray, is_simulated: bool, through: Tensor | None) -> np.ndarray:
        """One slice; or of a CT, a tilted one, and often three across a thick slice. They go into the channels."""
        axis = self._axis(pair)
        place = [one_of(size) for size in pair.shape[1:]] if through is None else through.tolist()
        slices, middle = np.moveaxis(pair, 1 + axis, 1), place.pop(axis)
        if not is_simulated:
            return slices[:, middle]
        widths = [side * 3 // 2 for side in self.size]
        starts = [max(0, min(at - w // 2, n - w)) for at, w, n in zip(place, widths, slices.shape[2:], strict=True)]
        slices = slices[:, :, *(slice(start, start + w) for start, w in zip(starts, widths, strict=True))]
        step = uniform(1, self.max_slice_mm / 3) / self.canvas.spacing_mm[0]
        return tilted_slices(slices, middle + step * (np.arange(-1, 2) if chance(0.4) else np.zeros(1)))

    def _scan(self, t1: Tensor, slices_hu: Tensor, is_simulated: bool) -> Tensor:
        names, shares = list(self.contrasts), torch.tensor(list(self.contrasts.values()), dtype=torch.float32)
        name = names[int(shares.multinomial(1))]
        has_mass = chance(self.mass_share)
        if not is_simulated and (not self.repaints_pairs or (name == "t1" and chance(0.7))):
            return with_mass(t1, tissues_of(slices_hu, self.canvas), self.canvas) if has_mass else t1
        tissues, contrast = tissues_of(slices_hu, self.canvas), Contrast.random(name)
        if name == "t1_fat_suppressed" and not is_simulated and chance(0.5):
            image = darkened_by_ct(t1, tissues)
        elif is_simulated and not chance(self.learnt_share):
            rules = partial(drawn_trunk, hu=slices_hu.mean(0)) if self.is_trunk and chance(TRUNK_RULES_SHARE) else drawn
            image = rules(tissues, contrast=contrast, canvas=self.canvas)
        else:
            t1 = self._with_detail(t1, tissues, Contrast.random("t1")) if is_simulated else t1
            image = repainted(t1, tissues, None if name == "t1" else contrast, self.canvas)
            if name != "t1" and chance(0.3):  # a tumour that a T1 hides is bright in other contrasts
                image = self._with_detail(image, tissues, contrast)
        if name.endswith("fat_suppressed") and t1.any() and chance(0.6):
            image = poorly_suppressed(image, t1, tissues, self.canvas)
        return self._normalised(with_mass(image, tissues, self.canvas) if has_mass else image)

    def _with_detail(self, image: Tensor, tissues: Tissues, contrast: Contrast) -> Tensor:
        """A network that is trained on L1 draws only the median of what a CT leaves open."""
        return image * (1 + tissues.water * (with_organs(torch.ones_like(image), contrast, self.canvas) - 1))

    def _normalised(self, image: Tensor) -> Tensor:
        if (image > 0.05).float().mean() < 0.02:
            return image
        # Padded, so that a patch without air keeps its zero.
        values = torch.cat([image.flatten()[::7], image.new_zeros(image.numel() // 500)])
        return image * (relative_to_tissue(values.view(-1, 1, 1), self.tissue_quantile).sum() / values.sum())

    def _as_prepared(self, image: Tensor) -> Tensor:
        """The envelope is found after the artefacts, as it is in use, so ghosts and noise get through."""
        spacing_mm = np.array([*self.canvas.spacing_mm, 1.0][:3])
        return compress(image) * envelope(torch.atleast_3d(image), spacing_mm).view_as(image)
