"""Judging a CT by its anatomy: a gross fault fails it, and a local one is marked."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from monai.transforms import Transform
from scipy import ndimage
from torch import Tensor

from synthct.bundle.values import Mark
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, SKIN_HU
from synthct.core.masks import without_specks
from synthct.core.resample import onto
from synthct.mr.anatomy import rules
from synthct.mr.anatomy.blanks import cut_cells
from synthct.mr.anatomy.recogniser import CELL_MM, KINDS, MIN_CELLS, Recogniser, Recognition
from synthct.mr.postprocess import SIDES

SOFT_TISSUE_HU = 30.0
# In a lone slice these are squares.
DARK_SIDE_MM, POCKET_SIDE_MM, LOOSE_SIDE_MM, BLANKED_SIDE_MM = 12.0, 8.0, 10.0, 32.0
# Larger than the part of a sinus, or the bowel gas, that is often taken for a void.
VOID_SIDES_MM = {"limb": DARK_SIDE_MM, "head": 21.5, "pelvis": 30.0}
# A frontal sinus lies nearer to the skin.
BELOW_SINUS_MM = 28.0
MAX_LOOSE_SHARE = 0.2
BEYOND_CUT_MM, FOLD_MM = 48.0, 20.0
# If more of the skin than this is cut, the whole background was blanked.
MAX_BLANKED_SHARE = 0.5
VOID = "Metal or another cause took the signal here. It was filled with soft tissue"
DARK = "No signal comes from here. It may be gas, or tissue near metal"
GAP = "The skull has a gap here"
LOOSE = "This tissue lies outside the head"
EDGE = "The scan ends here, inside the body"
BLANKED = "The scan was blanked here, as by defacing, and the CT has air in its place"
FOLDED = "The head is wider than the scan, and its two sides wrap around onto each other"
ABOVE = "The model has not learnt the body above the pelvis"


def grown(mask: Tensor, cells: int = 1) -> Tensor:
    return torch.from_numpy(ndimage.maximum_filter(mask.numpy(), 2 * cells + 1))


def at_least(mask: Tensor, side_mm: float) -> Tensor:
    cells = (side_mm / CELL_MM) ** sum(size > 1 for size in mask.shape)
    return torch.from_numpy(without_specks(mask.numpy(), cells)) & (mask.sum() >= cells)


def cut_edges(body: Tensor, sides: tuple[str, ...]) -> Tensor:
    """The outermost cells on each side that cuts the body. A thin slab would be all edge."""
    edges = torch.zeros_like(body)
    for axis, ends in enumerate(SIDES):
        for end, side in zip((0, -1), ends, strict=True):
            if side in sides and body.shape[axis] >= MIN_CELLS:
                edges.select(axis, end).fill_(True)
    return edges & body


def blanked(body: Tensor, cut: Tensor) -> Tensor:
    """The cut, and the air beyond it, where the rest of the body would be."""
    cut = cut & at_least(grown(cut), BLANKED_SIDE_MM)
    if not cut.any() or cut.sum() > MAX_BLANKED_SHARE * (body & grown(~body)).sum():
        return torch.zeros_like(body)
    return grown(cut, 2) | (grown(cut, round(BEYOND_CUT_MM / CELL_MM)) & ~body)


@dataclass
class ReviewAnatomy(Transform):
    """Adds marks and any problem to `findings`, and fills voids in `pred`, whose axes must be near RAS.

    It does nothing unless the `input` shows the recogniser's own region.
    """

    recogniser: Recogniser

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        region = self.recogniser.region
        if region not in rules.ALLOWED or (seen := self.recogniser.recognise(data["input"])).kind != region:
            return data
        grid, ct, findings = Grid.of(seen.void), voxels_of(data["pred"]), data["findings"]
        hu = voxels_of(onto(data["pred"], grid, AIR_HU))
        body, is_volume = hu > SKIN_HU, min(grid.shape) >= MIN_CELLS
        vault = rules.vault_of(body, grid.points_mm()) if region == "head" and is_volume and body.any() else None
        is_dark = voxels_of(seen.void) > 0.5
        void = voids_of(is_dark, hu, region, vault)
        masks = {VOID: grown(void, 2), EDGE: cut_edges(body, findings.body_cut_off or ())}
        # A part of a sinus or of the bowel can look like a small void, so that is not filled.
        masks[DARK] = grown(at_least(is_dark, DARK_SIDE_MM) & ~void)
        masks[BLANKED] = blanked(body, cut_cells(data["input"], grid) & ~masks[VOID])
        if seen.has_seam:
            masks[FOLDED] = body.clone()
            masks[FOLDED][round(FOLD_MM / CELL_MM) : -round(FOLD_MM / CELL_MM)] = False
        some = ct[::2, ::2, ::2]
        bone_share = float((some > BONE_ABOVE_HU).sum() / (some > SKIN_HU).sum().clamp_min(1))
        problem = rules.impossible(hu, bone_share, region) if is_volume else None
        if vault is not None:
            gaps, gap_share = rules.skull_gaps(hu, vault)
            loose = at_least(rules.loose_tissue(hu), LOOSE_SIDE_MM)
            masks |= {GAP: grown(gaps), LOOSE: grown(loose)}
            if gap_share > rules.MAX_GAP_SHARE:
                problem = problem or f"{gap_share:.0%} of the skull's vault is missing in its CT"
            if loose.sum() > MAX_LOOSE_SHARE * body.sum():
                problem = problem or "much of its CT's tissue lies outside the head"
        if region == "pelvis":
            masks[ABOVE] = grown(body) & (torch.arange(grid.shape[2]) >= first_slice_of_chest(seen))
        if void.any():
            core, rim = (
                voxels_of(onto(grid.holding(m.float()), Grid.of(data["pred"]), 0)) for m in (void, grown(void))
            )
            ct = ct.masked_fill((core > 0.5) | ((rim > 0.5) & (ct < -150)), SOFT_TISSUE_HU)
        marks = tuple(Mark(cause, grid.holding(mask)) for cause, mask in masks.items() if mask.any())
        findings = replace(findings, marks=(*findings.marks, *marks), problem=problem or findings.problem)
        return {**data, "pred": Grid.of(data["pred"]).holding(ct), "findings": findings}


def voids_of(is_dark: Tensor, hu: Tensor, region: str, vault: Tensor | None) -> Tensor:
    """The larger of the recogniser's dark parts, and air where there can be none."""
    if vault is None:
        void = at_least(is_dark, VOID_SIDES_MM[region])
        return void | at_least(rules.closed_air(hu), POCKET_SIDE_MM) if region == "limb" else void
    body, closed = hu > SKIN_HU, rules.closed_air(hu)
    is_paired = rules.mirrored((hu < SKIN_HU) & ~grown(is_dark), body)  # as sinuses are
    if (pockets := closed & vault).any():
        pockets &= torch.from_numpy(ndimage.distance_transform_edt((body | closed).numpy(), CELL_MM) > BELOW_SINUS_MM)
    return at_least(is_dark & ~is_paired, VOID_SIDES_MM[region]) | at_least(pockets, POCKET_SIDE_MM)


def first_slice_of_chest(seen: Recognition) -> int:
    """The split that leaves most chest above it and least below."""
    lead = seen.by_slice[:, KINDS.index("chest")] - seen.by_slice[:, KINDS.index("pelvis")]
    return len(lead) - int(torch.cat([torch.zeros(1), lead.flip(0).cumsum(0)]).argmax())
