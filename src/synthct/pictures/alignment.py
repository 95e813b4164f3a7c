"""A prepared case, for the contact sheet."""

import torch
from monai.data import MetaTensor
from PIL import Image
from scipy import ndimage

from synthct.hounsfield import AIR_HU
from synthct.pictures.planes import cut, grey, panel, plane_grids, sheet
from synthct.volumes.grid import Grid

OUTLINES_HU = {-500: (0.0, 0.9, 1.0), 250: (1.0, 0.2, 0.2)}


def draw_alignment(ct: MetaTensor, mr: MetaTensor | None) -> Image.Image:
    """The CT, and below it the MR under the CT's outlines."""
    columns = []
    for plane, grid in plane_grids(Grid.of(ct)).items():
        hu = cut(ct, grid, AIR_HU)
        columns.append([panel(grey(hu, *((-1000, 600) if mr is None else (-250, 300))), f"CT, {plane}", plane)])
        if mr is not None:
            pixels = cut(mr, grid, 0)
            colours = grey(pixels, 0, pixels.quantile(0.995).item()).sqrt()[..., None].repeat(1, 1, 3)
            for level_hu, colour in OUTLINES_HU.items():
                above = (hu > level_hu).numpy()
                colours[torch.from_numpy(above & ~ndimage.binary_erosion(above))] = torch.tensor(colour)
            columns[-1].append(panel(colours, "MR", plane))
    return sheet(
        list(zip(*columns, strict=True)),
        "" if mr is None else "Over the MR: the CT's skin in blue, its bone in red.",
    )
