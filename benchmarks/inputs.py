"""The speed benchmark's small, usual and tenfold inputs, made from three real scans."""

from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image
from yardstick import USUAL

import synthct
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.resample import reorient, resample, resize


def tenfold(volume: MetaTensor) -> MetaTensor:
    return resize(volume, tuple(round(size * 10 ** (1 / 3)) for size in volume.shape[1:]))


def usual_head(head: MetaTensor, shape: tuple[int, ...] = USUAL) -> MetaTensor:
    """The part of a head that has the least air."""
    return resample(head, Grid.centred(shape, (1, 1, 1), Grid.of(head).corners_mm().mean(0) + np.array([0, 0, 45])), 0)


def usual_pelvis(pelvis: MetaTensor) -> MetaTensor:
    """Its body stretched to 400 x 300 x 250 mm, with air around it."""
    mr = voxels_of(reorient(pelvis, np.eye(4)))
    body = mr[bounding_box(mr > 1.5 * mr.mean())]
    stretched = voxels_of(resize(Grid.centred(body.shape, (1, 1, 1)).holding(body), (320, 240, 100)))
    return Grid.centred((352, 272, 100), (1.25, 1.25, 2.5)).holding(
        torch.nn.functional.pad(stretched, [0, 0] + [16] * 4)
    )


def write_inputs(head_dir: Path, chest_case: Path, limb_case: Path, pair: list[Path], folder: Path) -> None:
    head = synthct.read_volume(head_dir)
    limb = {stem: synthct.read_volume(limb_case / f"{stem}.nii.gz") for stem in ("mr", "ct", "mask")}
    usual = usual_head(head)
    volumes = {
        "head": usual,
        "head_small": usual_head(head, (192, 192, 10)),
        "head_fine": tenfold(usual),
        "head_wide": Grid.centred((384, 384, 240), (1, 1, 1)).holding(voxels_of(usual).repeat(2, 2, 3)[..., :240]),
        "limb": Grid.centred(USUAL, (1.5, 1.5, 3.27)).holding(voxels_of(resize(limb["mr"], USUAL))),
        "chest_fine": tenfold(synthct.read_volume(chest_case / "ct.nii.gz")),
        "dense": Grid.of(limb["ct"]).holding(voxels_of(limb["ct"]) * 1.05 + 50),
        "ct_fine": tenfold(limb["ct"]),
    }
    volumes["limb_wide"] = Grid.centred((384, 384, 240), (1.5, 1.5, 3.27)).holding(
        torch.tile(voxels_of(volumes["limb"]), (2, 2, 3))[..., :240]
    )
    for name, volume in volumes.items():
        synthct.write_volume(volume, folder / f"{name}.nii.gz")
    for copies in (1, 10):
        for number in range(copies):
            (folder / f"cases{copies}").mkdir(exist_ok=True)
            (folder / f"cases{copies}/{number}").mkdir()
            for stem in limb:
                (folder / f"cases{copies}/{number}/{stem}.nii.gz").symlink_to((limb_case / f"{stem}.nii.gz").resolve())
    synthct.drr(chest_case / "ct.nii.gz", folder / "views")
    random = np.random.default_rng(0)
    for name in ("pair", "pair_3000"):
        (folder / name).mkdir()
    for path in pair:
        (folder / "pair" / path.name).symlink_to(path.resolve())
        large = np.array(Image.open(path).convert("L").resize((3000, 3000)), np.uint16) * 16
        Image.fromarray(large + random.integers(0, 16, large.shape, np.uint16)).save(
            folder / f"pair_3000/{path.stem}.png", compress_level=1
        )
