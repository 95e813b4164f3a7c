"""What can be measured of a pelvis bundle without a whole real pair.

python benchmarks/pelvis.py hips BUNDLE CASES        real pairs that show a part of the pelvis
python benchmarks/pelvis.py contrasts BUNDLE MRS     real MRs on one grid, in folders named PERSON_t1 and PERSON_t2
python benchmarks/pelvis.py simulated BUNDLE CTS     CTs alone, from SIMULATED MR, with dose
"""

import sys
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor

import synthct
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU
from synthct.core.process import keep_freed_memory
from synthct.core.resample import upright
from synthct.dose.calculation import compare
from synthct.dose.comparison import dose_grid
from synthct.dose.density import read_density_table
from synthct.dose.structures import sphere
from synthct.io.cases import find_cases, read_part
from synthct.mr.pairing.pair import without_couch
from synthct.mr.simulation.artefacts import with_coil_profile, with_rician_noise
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.contrasts import Contrast
from synthct.mr.simulation.tissues import tissues_of
from synthct.mr.simulation.trunk import drawn_trunk
from synthct.workflows.evaluate.metrics import tissue_scores

VOXEL_MM = 2.0
# The CTs have no contours, so spheres stand in: right, forward and up from between the hips, and the radius, in mm.
SPHERES_MM = {"Target": (0, -10, -20, 35), "Bladder": (0, 20, 25, 28), "Rectum": (0, -45, -5, 18)}
FEMORAL_HEAD_MM = 22


def accuracy(made: Tensor, real: Tensor) -> dict[str, float]:
    scores = {"MAE": (made - real).abs().mean().item(), "water's MAE": real.abs().mean().item()}
    return scores | {"bone Dice": tissue_scores(made, real)["bone_dice"]}


def show(rows: dict[str, dict[str, float]]) -> None:
    rows["Mean size"] = {key: np.mean([abs(row[key]) for row in rows.values()]) for key in next(iter(rows.values()))}
    for name, row in rows.items():
        print(f"{name}: " + ", ".join(f"{key} {value:.2f}" for key, value in row.items()))


def hips(bundle: synthct.Bundle, folder: Path) -> None:
    rows = {}
    for path in find_cases(folder, "val"):
        case = bundle.input.read_case(path)
        inside = voxels_of(case.mask) > 0
        rows[path.name] = accuracy(*(voxels_of(v)[inside] for v in (bundle.predict(case.image, force=True), case.ct)))
    show(rows)


def contrasts(bundle: synthct.Bundle, folder: Path) -> None:
    for t1 in sorted(folder.glob("*_t1")):
        cts = [bundle.predict(read_part(path, "mr"), force=True) for path in (t1, t1.with_name(f"{t1.name[:-1]}2"))]
        first, second = (int((ct > BONE_ABOVE_HU).sum()) * Grid.of(ct).spacing_mm.prod() / 1000 for ct in cts)
        apart_hu = (cts[0] - cts[1])[cts[0] > -500].abs().mean()
        print(f"{t1.name[:-3]}: bone {first:.0f} ml from T1 and {second:.0f} ml from T2, {apart_hu:.0f} HU apart")


def structures_of(ct: MetaTensor) -> dict[str, Tensor]:
    """On each side, the hip joint is the box that holds the most bone."""
    grid, hu = Grid.of(ct), voxels_of(ct).numpy()
    bone = ndimage.uniform_filter(np.clip(hu, 100, 300), 23)
    side_mm = (np.arange(len(hu)) - np.argwhere(hu > -500)[:, 0].mean()) * VOXEL_MM
    joints = (np.unravel_index((bone * (sign * side_mm > 60)[:, None, None]).argmax(), hu.shape) for sign in (-1, 1))
    left, right = (grid.affine[:3] @ [*joint, 1] for joint in joints)
    spheres = {name: ((left + right) / 2 + at[:3], at[3]) for name, at in SPHERES_MM.items()}
    spheres |= {"Left hip": (left, FEMORAL_HEAD_MM), "Right hip": (right, FEMORAL_HEAD_MM)}
    return {name: sphere(dose_grid(ct), *placed) for name, placed in spheres.items()}


def simulated_mr(ct: MetaTensor, contrast: str) -> MetaTensor:
    hu = voxels_of(ct)
    canvas = Canvas(tuple(hu.shape), (VOXEL_MM,) * 3)
    image = drawn_trunk(tissues_of(hu[None], canvas), hu, Contrast.random(contrast), canvas)
    return Grid.of(ct).holding(with_rician_noise(with_coil_profile(image, canvas, 0), canvas))


def simulated(bundle: synthct.Bundle, folder: Path) -> None:
    print("The MR is SIMULATED, by the rules that the bundle learnt from. Dose is in % of the target's mean.")
    rows = {}
    for number, path in enumerate(find_cases(folder, "val", ())):
        ct, body = without_couch(upright(read_part(path, "ct"), [VOXEL_MM] * 3, AIR_HU))
        structures = structures_of(ct)
        for seed, contrast in enumerate(("t1", "t2"), 2 * number):
            torch.manual_seed(seed)
            made = bundle.predict(simulated_mr(ct, contrast), force=True)
            row = accuracy(voxels_of(made)[body], voxels_of(ct)[body])
            doses = compare(ct, made, read_density_table(None), structures, "Target")
            for name in ("synthetic", "water"):
                row |= {f"{name} {key}": value for key, value in doses.scores(name).items()}
            organs = [levels for name, levels in doses.by_structure().items() if name != "Target"]
            for key in ("difference", "water_only_difference"):
                row[f"worst organ {key}"] = max(abs(value) for levels in organs for value in levels[key].values())
            rows[f"{path.name} {contrast}"] = row
    show(rows)


if __name__ == "__main__":
    keep_freed_memory()
    measure = {"hips": hips, "contrasts": contrasts, "simulated": simulated}[sys.argv[1]]
    measure(synthct.Bundle(sys.argv[2]), Path(sys.argv[3]))
