"""One patient's aligned, masked pair, and how well it is aligned."""

from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
import torch
from monai.data import MetaTensor
from scipy import ndimage, stats

from synthct.core.body import body_mask
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box, brightest, by_channel, channels_of, voxels_of
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.itk import transformed
from synthct.core.masks import filled_across, without_specks
from synthct.core.resample import coarsened, spacing_along_patient_axes, upright
from synthct.mr.intensity import relative_to_tissue
from synthct.mr.pairing.registration import register, shaded

FINEST_MM = 1.0
AIR_MARGIN_MM = 5.0
MR_BODY_ABOVE = 0.25
MIN_OUTLINE_DICE, MIN_ALIGNMENT = 0.9, 0.1
POSTURE = "If only the posture differs, --deformable may help."


class Pair(NamedTuple):
    scan: MetaTensor
    ct: MetaTensor
    mask: MetaTensor
    outline_dice: float
    alignment: float
    transform: sitk.Transform

    def problem(self) -> str | None:
        if self.outline_dice < MIN_OUTLINE_DICE:
            return f"The body outlines differ (Dice {self.outline_dice:.2f}, under {MIN_OUTLINE_DICE}). {POSTURE}"
        if self.alignment < MIN_ALIGNMENT:
            return f"The tissues do not line up (alignment {self.alignment:.3f}, under {MIN_ALIGNMENT}). {POSTURE}"
        return None


def shared_information(first: np.ndarray, second: np.ndarray) -> float:
    """Mutual information over the mean of the two entropies: 0 if unrelated, 1 if each gives the other."""
    joint = np.histogram2d(first, second, 16)[0]
    both, one, other = (stats.entropy(counts) for counts in (joint.ravel(), joint.sum(0), joint.sum(1)))
    return float(2 * (one + other - both) / max(one + other, 1e-9))


def without_couch(ct: MetaTensor) -> tuple[MetaTensor, np.ndarray]:
    """The CT on an upright grid no finer than 1 mm with air around the body, and the body."""
    ct = upright(ct, np.maximum(spacing_along_patient_axes(Grid.of(ct)), FINEST_MM).tolist(), AIR_HU)
    grid, voxels = Grid.of(ct), voxels_of(ct).clamp_min(AIR_HU)
    body = body_mask(voxels.numpy() > SKIN_HU, grid.spacing_mm)
    if not body.any():
        raise Refusal("The CT shows no body.")
    with_skin = ndimage.maximum_filter(body, (3, 3, 1))
    return grid.holding(voxels.where(torch.from_numpy(with_skin), AIR_HU)), body


def without_padding(scan: MetaTensor, blank: float) -> MetaTensor:
    """Resampled exports often end in blank slices, which would teach a network that nothing is tissue."""
    voxels = scan.as_tensor().nan_to_num(blank, blank, blank)
    box = bounding_box(brightest(voxels != blank)) or tuple(slice(0, size) for size in voxels.shape[1:])
    return Grid.of(scan).cropped(box).holding(voxels[:, *box])


def make_pair(scan: MetaTensor, ct: MetaTensor, deformable: bool, air_value: float | None = None) -> Pair:
    """The scan is moved onto the CT's grid, and both are cropped to the body that both show.

    A scan with a scale of its own, on which air is `air_value`, keeps it. Any other gets its tissue at 1.
    """
    ct, body = without_couch(ct)
    grid, air = Grid.of(ct), air_value or 0
    scan = by_channel(lambda channel: coarsened(channel, [FINEST_MM] * 3), without_padding(scan, air))
    own, relative = Grid.of(scan), torch.stack([relative_to_tissue(v, 0.5).clamp_(0, 8) for v in scan.as_tensor()])
    transform = register(ct, own.holding(brightest(relative).log1p()), deformable)

    def on_ct(volume: MetaTensor) -> torch.Tensor:
        return torch.stack([voxels_of(transformed(channel, ct, transform, np.nan)) for channel in channels_of(volume)])

    channels = on_ct(own.holding(relative))
    seen, moved = channels[0].isfinite().numpy(), brightest(channels).nan_to_num(0)
    channels = channels if air_value is None else on_ct(scan)
    body &= seen
    if body.sum() * grid.spacing_mm.prod() < 20**3:
        raise Refusal("The scan and the CT show no body in common.")

    outline = filled_across(without_specks(moved.numpy() > MR_BODY_ABOVE, body.sum() / 100), 2)
    dice = 2 * (outline & body).sum() / (outline.sum() + body.sum())
    # Well inside the skin, where matching outlines cannot flatter the score.
    margin = 2 * np.round(AIR_MARGIN_MM / grid.spacing_mm).astype(int) + 1
    deep = ndimage.minimum_filter(body, (*margin[:2], 1))
    alignment = shared_information(voxels_of(shaded(ct)).numpy()[deep], moved.log1p().numpy()[deep])

    mask = torch.from_numpy(ndimage.maximum_filter(body, (*margin[:2], 1)) & seen)
    box = bounding_box(mask)
    cropped = grid.cropped(box)
    scan, ct = (cropped.holding(v[:, *box]) for v in (channels.where(mask, air), ct.as_tensor().where(mask, AIR_HU)))
    return Pair(scan, ct, cropped.holding(mask[box].float()), float(dice), alignment, transform)
