"""The slice viewer of `report.html`, with its volumes inside it."""

import base64
import json
import math
import zlib
from importlib import resources

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from synthct.bundle.values import SyntheticCt
from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of
from synthct.core.hounsfield import BONE_ABOVE_HU, UNRELIABLE_HU
from synthct.core.resample import reorient, resize
from synthct.report.pictures.page import data_url
from synthct.report.pictures.planes import grey
from synthct.report.pictures.preview import FULL_UNCERTAINTY_HU

# More than a 512 x 512 x 120 series is averaged down, so that a browser opens the page in seconds.
MAX_VOXELS = 32_000_000


def mosaic(levels: Tensor) -> dict[str, str]:
    """(X, Y, Z) as one picture of its axial slices, which the page's script takes apart."""
    columns = math.ceil(math.sqrt(levels.shape[2]))
    slices = torch.nn.functional.pad(levels.to(torch.uint8), [0, -levels.shape[2] % columns]).permute(2, 1, 0)
    rows = slices.unflatten(0, (-1, columns)).transpose(1, 2).flatten(0, 1).flatten(1)
    return {"url": data_url(Image.fromarray(rows.contiguous().numpy()))}


def exact(hu: Tensor) -> dict[str, object]:
    """Whole numbers without loss. Differences, with their low and high bytes apart, pack best."""
    values = hu.round().to(torch.int16).flatten().numpy()
    steps = np.diff(values, prepend=np.int16(0)).astype("<i2", copy=False).view(np.uint8)
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    packed = b"".join(packer.compress(steps[byte::2].tobytes()) for byte in (0, 1)) + packer.flush()
    return {"url": f"data:;base64,{base64.b64encode(packed).decode()}", "shape": list(hu.shape)}


class Viewer:
    def __init__(self, result: SyntheticCt) -> None:
        ct = reorient(result.ct, np.eye(4))
        share = min(1.0, (MAX_VOXELS / ct.numel()) ** (1 / 3))
        self.result, self.ct = result, resize(ct, tuple(max(1, int(size * share)) for size in ct.shape[1:]))
        self.grid = Grid.of(self.ct)

    def voxel_at(self, point_mm: np.ndarray) -> list[int]:
        index = np.linalg.solve(self.grid.affine, [*point_mm, 1])[:3]
        return index.round().clip(0, np.array(self.grid.shape) - 1).astype(int).tolist()

    def html(self) -> str:
        layers: dict[str, object] = {"ct": exact(voxels_of(self.ct))}
        if (scan := self.result.exam.volume) is not None:
            mr = voxels_of(resize(reorient(scan, np.eye(4)), self.grid.shape)).nan_to_num(0, 0, 0)
            layers["input"] = mosaic(255 * grey(mr, *np.quantile(mr[::3, ::3, ::3], (0.005, 0.995)).tolist()))
        if self.result.uncertainty is not None:
            layers["uncertainty"] = exact(voxels_of(reorient(self.result.uncertainty.half_width_hu, np.eye(4))))
        data = {
            "shape": self.grid.shape,
            "extentMm": self.grid.extent_mm.tolist(),
            "toPatientMm": swap_lps_and_ras(self.grid.affine)[:3].tolist(),
            "fullHu": FULL_UNCERTAINTY_HU,
            "boneHu": BONE_ABOVE_HU,
            "unreliableHu": UNRELIABLE_HU,
            "layers": layers,
        }
        template = resources.files("synthct.report").joinpath("viewer.html").read_text(encoding="utf-8")
        return template.replace("/* volume */ null", json.dumps(data))
