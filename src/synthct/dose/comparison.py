"""How two doses differ."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from synthct.core.body import body_mask
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.hounsfield import AIR_HU, SKIN_HU
from synthct.core.resample import covering_grid, resample
from synthct.dose.gamma import gamma_pass_percent

VOXEL_MM = 2.0
MAX_VOXELS = 100_000_000
CTS = ("real", "synthetic", "water")
# Percent and mm.
CRITERIA = ((2, 2), (1, 1))
CUTOFF_PERCENT = 10
SPHERE, HIGH_DOSE, HIGH_DOSE_SHARE = "Sphere", "Above 80% of the maximum", 0.8
MIN_TARGET_COVERED = 0.9
DIFFERENCES = {"synthetic": "difference", "water": "water_only_difference"}
DOSE_LEVELS = {"mean": None, "d95": 0.05, "d99": 0.01, "d2": 0.98}


def dose_grid(ct: MetaTensor) -> Grid:
    grid = covering_grid(Grid.of(ct), [VOXEL_MM] * 3)
    if min(grid.shape) < 10 or np.prod(grid.shape) > MAX_VOXELS:
        raise Refusal(f"Dose needs a volume at least 20 mm thick, and of at most 800 litres. The CT has {Grid.of(ct)}.")
    return grid


def body_of(hu: Tensor, grid: Grid) -> Tensor:
    return torch.from_numpy(body_mask(hu.numpy() > SKIN_HU, grid.spacing_mm))


def dose_levels(dose: np.ndarray) -> dict[str, float]:
    return {
        name: float(dose.mean(dtype=float) if q is None else np.quantile(dose, q)) for name, q in DOSE_LEVELS.items()
    }


@dataclass
class Comparison:
    """`doses` has the real CT's, the synthetic one's and perhaps water's, in percent of the first's mean in `target`.

    Args:
        hu: the real CT, if it is known, and the synthetic one if the doses were computed here.
        beams: in words.
        position: the patient's, under the beams.
    """

    grid: Grid
    hu: dict[str, Tensor]
    body: Tensor
    doses: dict[str, Tensor]
    structures: dict[str, Tensor]
    target: str
    beams: str
    position: str = "HFS"
    left_out_percent: float = 0.0
    missing_percent: float = 0.0

    @property
    def centre_mm(self) -> np.ndarray:
        return self.grid.affine[:3] @ np.append(self.structures[self.target].nonzero().float().mean(0), 1)

    def scores(self, ct: str) -> dict[str, float]:
        real, other = self.doses["real"], self.doses[ct]
        where, target = self.body & (real >= CUTOFF_PERCENT), self.structures[self.target]
        box = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in bounding_box(where))
        return {
            "target_mean_difference_percent": round((other[target] - real[target]).mean().item(), 4) + 0.0,
            **{
                f"gamma_{p}_{mm}_pass_percent": round(
                    gamma_pass_percent(real[box], other[box], where[box], p, mm / VOXEL_MM), 3
                )
                for p, mm in CRITERIA
            },
        }

    @cached_property
    def sorted_doses(self) -> dict[tuple[str, str], np.ndarray]:
        """By structure and CT, with water's last."""
        doses = {ct: dose.numpy() for ct, dose in self.doses.items()}
        pairs = sorted(product(self.structures, doses), key=lambda pair: pair[1] == "water")
        return {(name, ct): np.sort(doses[ct][self.structures[name].numpy()]) for name, ct in pairs}

    def by_structure(self) -> dict[str, Any]:
        rows: dict[str, dict[str, Any]] = {}
        for name in self.structures:
            levels = {ct: dose_levels(self.sorted_doses[name, ct]) for ct in self.doses}
            columns = {ct: levels[ct] for ct in CTS[:2]}
            for ct in levels.keys() & DIFFERENCES.keys():
                columns[DIFFERENCES[ct]] = {key: value - levels["real"][key] for key, value in levels[ct].items()}
            rows[name] = {"volume_ml": round(len(self.sorted_doses[name, "real"]) * VOXEL_MM**3 / 1000, 2)}
            order = [key for key in (*CTS, *DIFFERENCES.values()) if key in columns]
            rows[name] |= {key: {k: round(v, 3) for k, v in columns[key].items()} for key in order}
        return rows

    def histograms(self) -> tuple[np.ndarray, dict[tuple[str, str], np.ndarray]]:
        """Cumulative DVHs: dose levels, and for each structure and CT the percent of volume that gets as much."""
        levels = np.arange(0, min(max((dose * self.body).max().item() for dose in self.doses.values()), 500) + 1.5, 0.5)
        curves = self.sorted_doses.items()
        return levels, {
            key: 100 - 100 * np.searchsorted(own, levels.astype(own.dtype)) / len(own) for key, own in curves
        }


def within(volume: MetaTensor, grid: Grid) -> Tensor:
    """The voxels of `grid` in the box that a volume covers."""
    return voxels_of(resample(Grid.of(volume).resized((1, 1, 1)).holding(torch.ones(1, 1, 1)), grid, 0)) > 0


def covered_structures(structures: dict[str, Tensor], target: str, covered: Tensor, what: str) -> dict[str, Tensor]:
    if (structures[target] & covered).sum() < MIN_TARGET_COVERED * structures[target].sum():
        raise Refusal(f"Part of the target lies outside the synthetic {what}. Give a target that both {what}s cover.")
    parts = {name: mask & covered for name, mask in structures.items()}
    return {name: mask for name, mask in parts.items() if name == target or mask.any()}


def in_percent(doses: dict[str, Tensor], target: Tensor, body: Tensor) -> dict[str, Tensor]:
    unit = doses["real"][target].mean() / 100
    if not unit > 1e-4 * (doses["real"] * body).max():
        raise Refusal("The beams miss the target. Check that the plan and the target belong together.")
    return {name: dose.clamp_min_(0) / unit for name, dose in doses.items()}


def compare_given(
    real: MetaTensor, synthetic: MetaTensor, ct: MetaTensor | None, structures: dict[str, Tensor], target: str
) -> Comparison:
    """Two doses from elsewhere. `structures` are masks on `dose_grid(real)`; without any, the high dose serves."""
    grid = dose_grid(real)
    doses = {
        name: voxels_of(resample(dose, grid, 0)).clone() for name, dose in zip(CTS, (real, synthetic), strict=False)
    }
    hu = {} if ct is None else {"real": voxels_of(resample(ct, grid, AIR_HU))}
    whole_body = body_of(hu["real"], grid) if hu else doses["real"] > 0
    body = whole_body & (covered := within(synthetic, grid) & within(real, grid))
    if not (doses["real"] * body).any():
        raise Refusal("The two doses do not overlap, or the real one is zero. Give two doses of one plan.")
    if not structures:
        is_high = doses["real"] >= HIGH_DOSE_SHARE * (doses["real"] * body).max()
        structures, target = {HIGH_DOSE: is_high & body, "Body": body}, HIGH_DOSE
    structures = covered_structures(structures, target, covered, "dose")
    found = Comparison(
        grid, hu, body, in_percent(doses, structures[target], body), structures, target, "Those of the two RT Doses"
    )
    return replace(found, left_out_percent=round(100 * (~covered)[whole_body].float().mean().item(), 2))
