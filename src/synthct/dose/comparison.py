"""How two doses differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.core.body import body_mask
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.resample import coarsened, covering_grid, resample
from synthct.dose.beams import Beam, standard_beams
from synthct.dose.density import to_density
from synthct.dose.engine import compute_doses
from synthct.dose.gamma import gamma_pass_percent
from synthct.dose.structures import central_point_mm, sphere

VOXEL_MM = 2.0
MAX_VOXELS = 100_000_000
CTS = ("real", "synthetic", "water")
# Percent and mm.
CRITERIA = ((2, 2), (1, 1))
CUTOFF_PERCENT = 10
SPHERE = "Sphere"
MIN_TARGET_IN_BODY, MIN_TARGET_COVERED = 0.5, 0.9
DOSE_LEVELS = {"mean": None, "d95": 0.05, "d99": 0.01, "d2": 0.98}


def dose_grid(ct: MetaTensor) -> Grid:
    grid = covering_grid(Grid.of(ct), [VOXEL_MM] * 3)
    if min(grid.shape) < 10 or np.prod(grid.shape) > MAX_VOXELS:
        raise Refusal(f"Dose needs a volume at least 20 mm thick, and of at most 800 litres. The CT has {Grid.of(ct)}.")
    return grid


def without_couch(ct: MetaTensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """HU on `grid`, and the body. A synthetic CT has no couch, so the real one must lose its own."""
    hu = voxels_of(resample(coarsened(ct, [VOXEL_MM] * 3), grid, AIR_HU))
    body = torch.from_numpy(body_mask(hu.numpy() > SKIN_HU, grid.spacing_mm))
    with_skin = torch.nn.functional.max_pool2d(body.movedim(2, 0).float(), 3, 1, 1).movedim(0, 2) > 0
    return hu.where(with_skin, AIR_HU), body


def dose_levels(dose: Tensor) -> dict[str, float]:
    return {name: float(dose.mean() if q is None else np.quantile(dose, q)) for name, q in DOSE_LEVELS.items()}


@dataclass
class Comparison:
    """`doses` has each of `CTS`, in percent of the real CT's mean dose to the structure `target`."""

    grid: Grid
    real_hu: Tensor
    body: Tensor
    doses: dict[str, Tensor]
    structures: dict[str, Tensor]
    target: str
    left_out_percent: float
    missing_percent: float

    def scores(self, ct: str) -> dict[str, float]:
        real, other = self.doses["real"], self.doses[ct]
        where, target = self.body & (real >= CUTOFF_PERCENT), self.structures[self.target]
        return {
            "target_mean_difference_percent": round((other - real)[target].mean().item(), 4) + 0.0,
            **{
                f"gamma_{p}_{mm}_pass_percent": round(gamma_pass_percent(real, other, where, p, mm / VOXEL_MM), 3)
                for p, mm in CRITERIA
            },
        }

    def by_structure(self) -> dict[str, Any]:
        rows: dict[str, dict[str, Any]] = {}
        for name, mask in self.structures.items():
            real, synthetic, water = (dose_levels(self.doses[ct][mask]) for ct in CTS)
            columns = {"real": real, "synthetic": synthetic, "difference": {k: synthetic[k] - real[k] for k in real}}
            columns["water_only_difference"] = {k: water[k] - real[k] for k in real}
            rows[name] = {"volume_ml": round(int(mask.sum()) * VOXEL_MM**3 / 1000, 2)}
            rows[name] |= {key: {k: round(v, 3) for k, v in levels.items()} for key, levels in columns.items()}
        return rows

    def histograms(self) -> tuple[np.ndarray, dict[tuple[str, str], np.ndarray]]:
        """Cumulative DVHs: dose levels, and for each structure and CT the percent of volume that gets as much."""
        levels = np.arange(0, min(max(self.doses[ct][self.body].max().item() for ct in CTS), 500) + 1.5, 0.5)
        return levels, {
            (name, ct): 100 - 100 * np.searchsorted(np.sort(self.doses[ct][mask]), levels) / int(mask.sum())
            for cts in (CTS[:2], CTS[2:])
            for name, mask in self.structures.items()
            for ct in cts
        }


def compare(
    ct: MetaTensor,
    sct: MetaTensor,
    table: np.ndarray,
    structures: dict[str, Tensor] | None = None,
    target: str = SPHERE,
    beams: list[Beam] | None = None,
) -> Comparison:
    """`structures` are masks on `dose_grid(ct)`."""
    grid = dose_grid(ct)
    (real_hu, body), (synthetic_hu, synthetic_body) = without_couch(ct, grid), without_couch(sct, grid)
    if not body.any():
        raise Refusal("The real CT shows no body. Check the export.")
    # Where the MR did not reach there is nothing to compare, so both CTs are cut to the same field of view.
    covered = voxels_of(resample(Grid.of(sct).resized((1, 1, 1)).holding(torch.ones(1, 1, 1)), grid, 0)) > 0
    whole_body, body, real_hu = body, body & covered, real_hu.where(covered, AIR_HU)
    if not body.any():
        raise Refusal("The two CTs do not overlap. Register them.")
    if not structures:
        centre_mm = beams[0].isocentre_mm if beams else central_point_mm(body, grid)
        structures = {SPHERE: sphere(grid, centre_mm) & body, "Body": body}
    if covered[structures[target]].float().mean() < MIN_TARGET_COVERED:
        raise Refusal("Part of the target lies outside the synthetic CT. Give a target that both CTs cover.")
    structures = {name: mask & covered for name, mask in structures.items() if name == target or (mask & covered).any()}
    for name, inside in (("real", body), ("synthetic", synthetic_body)):
        if not inside[structures[target]].float().mean() > MIN_TARGET_IN_BODY:
            raise Refusal(f"The target lies outside the {name} CT's body. Register the two CTs and the structures.")
    beams = beams or standard_beams(grid.points_mm()[structures[target]].numpy())
    water_hu = torch.where(real_hu > AIR_HU, real_hu.clamp_max(0), AIR_HU).masked_fill_(body, 0)
    doses = compute_doses([to_density(hu, table) for hu in (real_hu, synthetic_hu, water_hu)], grid, beams)
    unit = doses[0][structures[target]].mean() / 100
    if not unit > 1e-4 * doses[0][body].max():
        raise Refusal("The beams miss the target. Check that the plan and the target belong together.")
    percent = {name: dose.clamp_min_(0) / unit for name, dose in zip(CTS, doses, strict=True)}
    irradiated = body & (percent["real"] >= CUTOFF_PERCENT)
    shares = (~covered)[whole_body & irradiated.any(0).any(0)], (~synthetic_body)[irradiated]
    left_out, missing = (round(100 * share.float().mean().item(), 2) for share in shares)
    return Comparison(grid, real_hu, body, percent, structures, target, left_out, missing)
