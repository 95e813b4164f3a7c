"""`preview.png`."""

import torch
from monai.data import MetaTensor
from PIL import Image

from synthct.checking.uncertainty import UNRELIABLE_HU
from synthct.hounsfield import AIR_HU
from synthct.pictures.planes import cut, grey, heat, panel, plane_grids, sheet
from synthct.volumes.grid import Grid

FULL_UNCERTAINTY_HU = 600
WINDOWS_HU = {"wide": (-1000, 1500), "soft tissue": (-160, 240)}


def draw_preview(ct: MetaTensor, mr: MetaTensor | None, uncertainty: MetaTensor | None, title: str) -> Image.Image:
    """One column a plane: the MR, if there is one, above the CT in two windows and its uncertainty."""
    columns = []
    for plane, grid in plane_grids(Grid.of(ct)).items():
        column = []
        if mr is not None:
            pixels = cut(mr, grid, 0).nan_to_num(0, 0, 0)
            column.append(
                panel(grey(pixels, pixels.min().item(), pixels.quantile(0.995).item()), f"MR, {plane}", plane)
            )
        pixels = cut(ct, grid, AIR_HU)
        for name, (low, high) in WINDOWS_HU.items():
            column.append(panel(grey(pixels, low, high), f"Synthetic CT, {name} ({low} to {high} HU)", plane))
        if uncertainty is not None:
            width_hu = cut(uncertainty, grid, 0)
            colours = heat(grey(width_hu, 0, FULL_UNCERTAINTY_HU))
            colours[width_hu > UNRELIABLE_HU / 2] = torch.tensor([0.24, 0.51, 1])
            column.append(panel(colours, f"Uncertainty (white ±{FULL_UNCERTAINTY_HU} HU, blue unreliable)", plane))
        columns.append(column)
    return sheet(list(zip(*columns, strict=True)) if len(columns) > 1 else columns, title)
