"""What `run` does with sound and with wrong MRs. The wrong ones are made here, by code that training does not use.

python benchmarks/trust.py DATA [REGEX]     DATA has brain, head, limb, pelvis and other_mr
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

import synthct
from synthct.bundle.catalogue import shipped_bundles
from synthct.bundle.values import SyntheticCt, marked
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import SKIN_HU
from synthct.core.process import keep_freed_memory
from synthct.core.resample import reorient
from synthct.io.cases import find_cases
from synthct.workflows.run import steps

WRONG_BY_HU = 300
RANDOM = np.random.default_rng(0)


class Scan:
    """An MR along the RAS axes, with places in mm from the middle of its tissue."""

    def __init__(self, path: Path) -> None:
        self.volume = reorient(synthct.read_volume(path / "mr.nii.gz"), np.eye(4))
        self.grid, self.mr = Grid.of(self.volume), voxels_of(self.volume).numpy()
        self.level = float(np.median(self.mr[self.mr > self.mr.mean()]))
        self.body = np.stack([ndimage.binary_fill_holes(z) for z in (self.mr > 0.2 * self.level).T]).T
        points_mm = self.grid.points_mm().numpy()
        self.x, self.y, self.z = np.moveaxis(points_mm - points_mm[self.body].mean(0), -1, 0)

    def holding(self, voxels: np.ndarray, spacing_mm: object = None) -> MetaTensor:
        grid = self.grid if spacing_mm is None else Grid.centred(voxels.shape, np.asarray(spacing_mm).tolist())
        return grid.holding(torch.from_numpy(np.array(voxels, np.float32)))

    def ball(self, x: float, y: float, z: float, radius_mm: float) -> np.ndarray:
        return (self.x - x) ** 2 + (self.y - y) ** 2 + (self.z - z) ** 2 < radius_mm**2


def stripped(scan: Scan) -> MetaTensor:
    deep = ndimage.distance_transform_edt(scan.body, scan.grid.spacing_mm) > 16
    return scan.holding(scan.mr * (deep | (scan.z < scan.z[scan.body].max() - 140)))


def wrapped(scan: Scan, axis: int) -> MetaTensor:
    inside = np.flatnonzero(scan.body.sum(tuple({0, 1, 2} - {axis})) > 50)
    rows, over = np.moveaxis(scan.mr, axis, 0)[inside[0] : inside[-1]], len(inside) // 7
    field = rows[over:-over].copy()
    field[:over] += rows[-over:]
    field[-over:] += rows[:over]
    return scan.holding(np.moveaxis(field, 0, axis), scan.grid.spacing_mm)


def diffusion_map(scan: Scan) -> MetaTensor:
    smooth = ndimage.gaussian_filter(scan.mr, (2, 2, 0)) / scan.level
    values = np.where(smooth < 0.95, 1.2 + smooth, RANDOM.exponential(0.25, smooth.shape))
    return scan.holding(scan.body * np.abs(values + RANDOM.normal(0, 0.25, smooth.shape)))


def fruit(scan: Scan) -> MetaTensor:
    radius = np.sqrt(scan.x**2 + scan.y**2 + 1.2 * scan.z**2) / 48
    walls = np.abs(np.sin(5.5 * np.arctan2(scan.y, scan.x))) * np.hypot(scan.x, scan.y) < 4
    flesh = np.where(radius > 0.88, 0.5, 1 - 0.7 * walls) * (radius < 1)
    return scan.holding(np.abs(flesh + RANDOM.normal(0, 0.03, flesh.shape)))


def shuffled(scan: Scan) -> MetaTensor:
    return scan.holding(np.concatenate([scan.mr[..., ::2], scan.mr[..., 1::2]], axis=2))


Spoiler = Callable[[Scan], MetaTensor]
# The recogniser learnt these kinds, from other code and other patients.
LEARNT: dict[str, tuple[str, Spoiler]] = {
    "a 50 mm void": ("head limb pelvis", lambda s: s.holding(s.mr * ~s.ball(18, 8, 14, 25))),
    "stripped, with its neck": ("head", stripped),
    "inverted": ("head limb pelvis", lambda s: s.holding((np.quantile(s.mr, 0.999) - s.mr).clip(0) * s.body)),
    "wrapped sideways": ("head limb pelvis", lambda s: wrapped(s, 0)),
    "wrapped front to back": ("head", lambda s: wrapped(s, 1)),
    "a header that says 1 mm": ("limb pelvis", lambda s: s.holding(s.mr, (1, 1, 1))),
    "like an ADC map": ("pelvis", diffusion_map),
    "a fruit": ("head", fruit),
}
UNLEARNT: dict[str, tuple[str, Spoiler]] = {
    "defaced": ("head", lambda s: s.holding(s.mr * (s.y - 0.8 * s.z < 65))),
    "a block blanked": ("head pelvis", lambda s: s.holding(s.mr * ~((s.x > 20) & (s.y < -10) & (s.z > 0)))),
    "upside down": ("head pelvis", lambda s: s.holding(s.mr[..., ::-1])),
    "axes swapped": ("head pelvis", lambda s: s.holding(s.mr.swapaxes(1, 2), s.grid.spacing_mm[[0, 2, 1]])),
    "slices in two interleaved runs": ("head limb pelvis", shuffled),
    "1.5 times too large": ("head", lambda s: s.holding(s.mr, 1.5 * s.grid.spacing_mm)),
    "a mask": ("head limb pelvis", lambda s: s.holding(s.body)),
    "edges only": ("head limb pelvis", lambda s: s.holding(ndimage.gaussian_gradient_magnitude(s.mr, 1))),
    "a phase image": (
        "head limb",
        lambda s: s.holding(np.where(s.body, s.x / 40 + s.y**2 / 3000, RANDOM.random(s.mr.shape)) % 1),
    ),
    "zebra stripes": ("head limb", lambda s: s.holding(s.mr * (1 + 0.8 * np.sin((s.x + s.y) / 2.5)))),
}


def outcome_of(image: MetaTensor, bundles: list[synthct.Bundle]) -> SyntheticCt | str:
    try:
        return steps.infer(steps.check(steps.prepare([b.input.exam_of(image) for b in bundles], bundles), force=False))
    except synthct.Refusal as refusal:
        return re.sub(r".*?check: for (mr_to_ct_\w+, )+|\. Give a.*", "", str(refusal))


def sound_cases(data: Path) -> Iterator[tuple[str, Path]]:
    patterns = {"head": ("brain/val", "head/val", "head/mr"), "limb": ("limb/val",), "pelvis": ("pelvis/mr",)}
    for region, folders in (patterns | {"none": ("other_mr",)}).items():
        yield from ((region, case) for folder in folders for case in find_cases(data / folder, "val"))


def judged(result: SyntheticCt | str, clean: SyntheticCt) -> str:
    if isinstance(result, str):
        return f"refused, {result}"
    if not Grid.of(result.ct).matches(grid := Grid.of(clean.ct)):
        return "ACCEPTED"
    wrong, body = (voxels_of(result.ct) - voxels_of(clean.ct)).abs() > WRONG_BY_HU, voxels_of(clean.ct) > SKIN_HU
    unmarked = wrong & ~marked(result.findings.marks, grid)
    share = unmarked.sum() / body.sum()
    return f"{'ACCEPTED' if share > 0.01 else 'right or marked'}, {share:.1%} of the body wrong and unmarked"


def main(data: Path, only: str = "") -> None:
    bundles = [bundle for bundle in map(synthct.Bundle, shipped_bundles()) if bundle.input.modality == "MR"]
    for bundle in bundles:  # to see what the pelvis bundle would do if it were asked
        bundle.metadata.pop("only_by_name", None)
    slices: Counter[str] = Counter()
    for region, case in sound_cases(data) if re.search(only, "sound") else ():
        result = outcome_of(synthct.read_volume(case / "mr.nii.gz"), bundles)
        text = result if isinstance(result, str) else result.provenance.bundle
        if case.parents[1].name == "brain":
            slices[text] += 1
            continue
        if not isinstance(result, str):
            text += f" {result.provenance.verdict.ood_score}" + "".join(
                f"; {mark.cause[:24]}: {mark.mask.sum() * Grid.of(mark.mask).spacing_mm.prod() / 1000:.0f} ml"
                for mark in result.findings.marks
            )
        print(f"{region} {case.name}: {text}", flush=True)
    print("Single head slices:", dict(slices))
    cases = {"head": ["head/mr/thick_marrow_t1", "head/mr/volunteer_t1"], "pelvis": ["pelvis/mr/pelvis_1_t1"]}
    cases["limb"] = ["limb/val/STS_014", "limb/val/STS_030", "limb/val/STS_045"]
    for region, name in [(key, name) for key, names in cases.items() for name in names]:
        scan = Scan(data / name)
        clean = outcome_of(scan.volume, bundles)
        for group, kinds in (("learnt", LEARNT), ("unlearnt", UNLEARNT)):
            for kind, (regions, spoil) in kinds.items():
                if region in regions and re.search(only, f"{region} {group} {kind}") and not isinstance(clean, str):
                    print(f"{group}, {kind}, {name}: {judged(outcome_of(spoil(scan), bundles), clean)}", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]), *sys.argv[2:])
