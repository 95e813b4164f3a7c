"""Samples and the loss that teach the recogniser."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, SKIN_HU
from synthct.core.randomness import chance, log_uniform, one_of, uniform
from synthct.mr.anatomy import spoiling
from synthct.mr.anatomy.recogniser import CELL_MM, KINDS, as_seen
from synthct.mr.features import TISSUE_ABOVE
from synthct.mr.intensity import compress, expand
from synthct.mr.simulation.patches import SimulatedPatch

CONTRASTS = {
    "head": {"t1": 0.55, "t2": 0.25, "flair": 0.2},
    "neck": {"t1": 0.6, "t2": 0.25, "flair": 0.15},
    "chest": {"t1": 0.55, "t2": 0.35, "t1_fat_suppressed": 0.1},
    "pelvis": {"t1": 0.55, "t2": 0.45},
    "limb": {"t1": 0.55, "t2": 0.15, "t1_fat_suppressed": 0.3},
}
# For each fault, how often it is planted, and in which regions if not in all.
FAULTS: dict[str, tuple[float, tuple[str, ...]]] = {
    "other": (0.08, ()),
    "stripped": (0.1, ("head",)),
    "inverted": (0.06, ()),
    "wrapped": (0.09, ("head", "limb", "pelvis")),
    "distorted": (0.09, ("head", "limb")),
    "fatless": (0.09, ("head", "pelvis")),
}
VOID_SHARE, MIN_BODY_PIXELS = 0.3, 600


def part_of_pelvis(array: np.ndarray, voxel_mm: float) -> tuple[str, np.ndarray]:
    """All of it, its middle as a small field shows it, one hip, or the thighs. The last two count as limbs."""
    middle, near = array.shape[1] // 2, round(25 / voxel_mm)
    pubis = int((array[1, middle - near : middle + near : 3, ::2] > BONE_ABOVE_HU - AIR_HU).any((0, 1)).argmax())
    draw = uniform(0, 1)
    if draw < 0.12 and pubis > 2 * near:
        return "limb", array[..., : pubis - near]
    if draw < 0.3:
        hip = (array if chance(0.5) else array[:, ::-1])[:, : middle + round(uniform(-2.5, 0.8) * near)]
        front = array.shape[2] if chance(0.6) else round(array.shape[2] * uniform(0.5, 1))
        return "limb", hip[:, :, :front, : pubis + 8 * near]
    half = round(uniform(3, 5) * near)
    return "pelvis", array[:, max(0, middle - half) : middle + half, :, pubis:] if draw < 0.45 else array[..., pubis:]


@dataclass
class RecogniserSample:
    """From a training array of a known region to one slice's cells, their `kind` and their `void`."""

    patch: SimulatedPatch

    def __call__(self, array: np.ndarray, region: str, is_simulated: bool) -> dict[str, Tensor]:
        canvas, axial_share = self.patch.canvas, 0.75 if region in ("pelvis", "neck") else 0.5
        is_trunk, contrasts = region not in ("head", "neck"), CONTRASTS[region]
        if region == "pelvis":
            region, array = part_of_pelvis(array, canvas.spacing_mm[0])
        draw = replace(self.patch, contrasts=contrasts, is_trunk=is_trunk, axial_share=axial_share)
        for _ in range(5):
            patch = draw(array, is_simulated)
            image, hu = expand(patch["image"][0]), patch["label"][0]
            if has_body := (hu > SKIN_HU).sum() > MIN_BODY_PIXELS:
                break
        kind, void = region, torch.zeros_like(hu, dtype=torch.bool)
        fault = fault_for(region) if has_body else "other"
        if fault:
            kind, image = fault, getattr(spoiling, fault)(image, hu, canvas)
        elif region != "chest" and chance(VOID_SHARE):
            image, void = spoiling.with_void(image, hu, canvas)
        # In use, air lies all around a slice.
        rim = 4 + one_of(13)
        shown = spoiling.placed(torch.ones([side - 2 * rim for side in canvas.shape], dtype=torch.bool), canvas)
        if has_body and kind not in ("distorted", "wrapped") and chance(0.6 if region == "limb" else 0.35):
            shown &= spoiling.field_of_view(hu, is_centred=region != "limb")
        image, void = image * shown, void & shown
        cells, void_cells = F.avg_pool2d(torch.stack([image, void.float()]), round(CELL_MM / canvas.spacing_mm[0]))
        if (cells > 0.05).sum() > 50:  # a slice's scale is its volume's, and so varies
            cells = compress(expand(as_seen(cells[..., None])[..., 0]) * log_uniform(0.7, 1.3), darkest=0)
        return {"image": cells[None], "kind": torch.tensor(KINDS.index(kind)), "void": void_cells}


def fault_for(region: str) -> str | None:
    shares = torch.tensor([share * (region in regions or not regions) for share, regions in FAULTS.values()])
    return list(FAULTS)[int(shares.multinomial(1))] if chance(float(shares.sum())) else None


def recogniser_loss(network: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    logits, tissue = network(batch["image"]).float(), batch["image"][:, 0] > TISSUE_ABOVE
    kinds = F.cross_entropy(logits[:, :-1], batch["kind"][:, None, None].expand_as(tissue), reduction="none")
    void = F.binary_cross_entropy_with_logits(logits[:, -1], batch["void"])
    return ((kinds * tissue).sum((1, 2)) / (tissue.sum((1, 2)) + 30)).mean() + 60 * void
