"""The same beams on a real CT, a synthetic one, and water."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.resample import coarsened, resample
from synthct.dose.beams import Beam, standard_beams
from synthct.dose.comparison import (
    CTS,
    CUTOFF_PERCENT,
    SPHERE,
    VOXEL_MM,
    Comparison,
    body_of,
    covered_structures,
    dose_grid,
    in_percent,
    within,
)
from synthct.dose.density import to_density
from synthct.dose.engine import compute_doses
from synthct.dose.structures import central_point_mm, sphere

MIN_TARGET_IN_BODY = 0.5
MARGIN_VOXELS = 4


def without_couch(ct: MetaTensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """HU on `grid`, and the body. A synthetic CT has no couch, so the real one must lose its own."""
    hu = voxels_of(resample(ct, grid, AIR_HU))
    body = body_of(hu, grid)
    return hu.where(torch.from_numpy(ndimage.maximum_filter(body.numpy(), (3, 3, 1))), AIR_HU), body


def around_tissue(cts: list[MetaTensor], grid: Grid) -> tuple[slice, ...]:
    """Most of a scanner's field is air."""
    corners_mm = [Grid.of(ct).cropped(box).corners_mm() for ct in cts if (box := bounding_box(voxels_of(ct) > SKIN_HU))]
    return grid.box_around(np.concatenate(corners_mm or [grid.corners_mm()]), MARGIN_VOXELS)


def compare(
    ct: MetaTensor,
    sct: MetaTensor,
    table: np.ndarray,
    structures: dict[str, Tensor] | None = None,
    target: str = SPHERE,
    beams: list[Beam] | None = None,
) -> Comparison:
    """`structures` are masks on `dose_grid(ct)`."""
    cts = [coarsened(volume, [VOXEL_MM] * 3) for volume in (ct, sct)]
    grid = dose_grid(ct).cropped(box := around_tissue(cts, dose_grid(ct)))
    (real_hu, body), (synthetic_hu, synthetic_body) = (without_couch(volume, grid) for volume in cts)
    if not body.any():
        raise Refusal("The real CT shows no body. Check the export.")
    # Where the MR did not reach there is nothing to compare, so both CTs are cut to the same field of view.
    covered = within(sct, grid)
    whole_body, body, real_hu = body, body & covered, real_hu.where(covered, AIR_HU)
    if not body.any():
        raise Refusal("The two CTs do not overlap. Register them, or add --register.")
    if not (structures := {name: mask[box] for name, mask in (structures or {}).items()}):
        centre_mm = beams[0].isocentre_mm if beams else central_point_mm(body, grid)
        structures = {SPHERE: sphere(grid, centre_mm) & body, "Body": body}
    structures = covered_structures(structures, target, covered, "CT")
    for name, inside in (("real", body), ("synthetic", synthetic_body)):
        if not inside[structures[target]].float().mean() > MIN_TARGET_IN_BODY:
            raise Refusal(f"The target lies outside the {name} CT's body. Register the two CTs and the structures.")
    in_words = f"The plan's, as {len(beams)} static fields" if beams else "Five of 6 MV, shaped to the target"
    if any(beam.wedge_share_is_assumed for beam in beams or ()):
        in_words += ". It does not state how long a wedge is in, so that is ASSUMED to be half of the monitor units"
    beams = beams or standard_beams(structures[target].nonzero().numpy() * VOXEL_MM + grid.affine[:3, 3])
    water_hu = torch.where(real_hu > AIR_HU, real_hu.clamp_max(0), AIR_HU).masked_fill_(body, 0)
    doses = compute_doses([to_density(hu, table) for hu in (real_hu, synthetic_hu, water_hu)], grid, beams)
    percent = in_percent(dict(zip(CTS, doses, strict=True)), structures[target], body)
    irradiated = body & (percent["real"] >= CUTOFF_PERCENT)
    shares = (~covered)[whole_body & irradiated.any(0).any(0)], (~synthetic_body)[irradiated]
    left_out, missing = (round(100 * share.float().mean().item(), 2) for share in shares)
    hu = {"real": real_hu, "synthetic": synthetic_hu}
    return Comparison(grid, hu, body, percent, structures, target, in_words, beams[0].position, left_out, missing)
