"""Data sets in the SynthRAD layout: one folder a case."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from monai.data import MetaTensor

from synthct.errors import Refusal
from synthct.folders import files_under
from synthct.hounsfield import looks_like_hu
from synthct.volumes.files import find_volume, is_volume_file, read_volume
from synthct.volumes.grid import voxels_of


class Case(NamedTuple):
    """A model's input, with the real CT that it should give and the mask in which that is scored."""

    image: Any
    ct: MetaTensor
    mask: MetaTensor
    # Both CTs are cut to this before any score; by default only PSNR and SSIM cut, to 12 bits.
    range_hu: tuple[float, float] | None = None


def patient_of(case_name: str) -> str:
    """`1BA001_axial` and `1BA001_coronal` are one patient."""
    return re.sub(r"_(axial|coronal|sagittal)$", "", case_name)


def find_cases(dataset_dir: Path | str, part: str) -> list[Path]:
    """Every folder, at any depth, that holds an `mr` or a `ct` volume.

    Of a data set that is split into `train` and `val`, only `part` is taken, so the two never mix.
    """
    root = Path(dataset_dir)
    if (root / "train").is_dir():
        root = root / part
    files = (path for path in files_under([root]) if is_volume_file(path))
    cases = sorted({path.parent for path in files if path.name.split(".")[0] in ("mr", "ct")})
    if not cases:
        raise Refusal(f"The folder {root.name} holds no cases. It needs <case>/mr.nii.gz and <case>/ct.nii.gz.")
    for name, count in Counter(case.name for case in cases).most_common(1):
        if count > 1:
            raise Refusal(f"{count} cases are named {name}. Give each its own name.")
    return cases


@contextmanager
def naming(case: Path) -> Iterator[None]:
    """Say in a refusal which case it is about."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"Case {case.name}: {refusal}") from refusal


def read_part(case: Path, stem: str) -> MetaTensor:
    path = find_volume(case, stem)
    if path is None:
        raise Refusal(f"It has no {stem}.nii.gz. Add one, or take the case out.")
    volume = read_volume(path)
    if volume.meta.get("is_synthetic"):
        raise Refusal(f"Its {stem}.nii.gz is a synthetic CT that synthct wrote. Give the real one.")
    return volume


def check_is_hu(ct: MetaTensor) -> MetaTensor:
    voxels = voxels_of(ct)
    if not voxels.sum().isfinite() or not looks_like_hu(voxels[::2, ::2, ::2]):
        raise Refusal(
            f"The CT is not in Hounsfield units: it spans {voxels.min():.4g} to {voxels.max():.4g}, where "
            "air should be -1000 and water 0. Export it with its rescale applied."
        )
    return ct
