"""Two radiographs beside the projections of the CT that was made from them."""

import torch
from PIL import Image
from torch import Tensor

from synthct.films.film import shrunk
from synthct.pictures.differences import signed_colours
from synthct.pictures.planes import PANEL_PIXELS, grey, panel, sheet
from synthct.projection.preprocess import WATER_UNIT_MM

FULL_COLOUR_MM = 60
VIEWS = {"Frontal": "coronal", "Lateral": "sagittal"}


def draw_projections(image: Tensor, projections_mm: Tensor, is_calibrated: bool) -> Image.Image:
    """`image` is the prepared pair, and `projections_mm` the CT's on the same two detectors."""
    rows = []
    for (name, plane), (thickness, seen), projection in zip(
        VIEWS.items(), image.unflatten(0, (2, 2)), projections_mm, strict=True
    ):
        layers = torch.stack([thickness * WATER_UNIT_MM, projection, seen]).flip(1, 2).mT
        given, made, seen = (shrunk(layer, [PANEL_PIXELS] * 2) for layer in layers)
        if not is_calibrated:  # a film has no scale of its own
            given = given * (made * seen).sum() / given.sum().clamp_min(1)
        shades = {
            f"{name} input": grey(given, 0, given.max().item()),
            "The CT's projection": grey(made, 0, given.max().item()),
            "Difference": signed_colours(made - given, FULL_COLOUR_MM, seen > 0.99),
        }
        rows.append([panel(values, label, plane) for label, values in shades.items()])
    return sheet(
        rows, f"Red: the CT is thicker than the input. Blue: thinner. Full colour is {FULL_COLOUR_MM} mm of water."
    )
