"""One case's dose and proton range, on its own target and plan if it has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from PIL import Image

from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.dose.calculation import compare
from synthct.dose.comparison import SPHERE, Comparison, dose_grid
from synthct.dose.protons import range_scores, ranges_by_angle
from synthct.dose.treatment import read_plan, read_target
from synthct.io.cases import Case
from synthct.report.pictures.dose import draw_doses


@dataclass(frozen=True)
class CaseDose:
    comparison: Comparison
    ranges: list[dict[str, float]]

    @classmethod
    def of(
        cls, ct: MetaTensor, case: Case, folder: Path, tables: dict[str, np.ndarray], target: str | None
    ) -> "CaseDose":
        """With air outside the mask in both CTs."""
        real, synthetic = (
            Grid.of(ct).holding(voxels_of(v).where(voxels_of(case.mask) > 0, AIR_HU)) for v in (case.ct, ct)
        )
        structures = read_target(folder, dose_grid(real), target)
        found = compare(
            real, synthetic, tables["density_table"], structures, next(iter(structures), SPHERE), read_plan(folder)
        )
        return cls(found, ranges_by_angle(found, tables["stopping_power_table"]))

    def scores(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, prefix in (("synthetic", ""), ("water", "water_")):
            found = self.comparison.scores(name)
            found["target_absolute_difference_percent"] = abs(found["target_mean_difference_percent"])
            scores |= {prefix + key: value for key, value in found.items()}
        return scores | range_scores(self.ranges)

    def record(self) -> dict[str, Any]:
        return {"target": self.comparison.target, "beams": self.comparison.beams, "range_by_angle": self.ranges}

    def picture(self) -> Image.Image:
        return draw_doses(self.comparison)
