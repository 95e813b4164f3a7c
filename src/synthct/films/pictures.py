"""Radiographs as PNG and JPEG files."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from synthct.errors import Refusal
from synthct.films.film import Film, check_size, square_pixels, view_named

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def read_picture(path: Path) -> Film:
    """The file's name may state the view, as in `chest_pa.png`."""
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as picture:
            check_size(*picture.size)
            upright = ImageOps.exif_transpose(picture)
            if upright.has_transparency_data and not upright.mode.startswith("I"):
                upright = Image.alpha_composite(Image.new("RGBA", upright.size, "black"), upright.convert("RGBA"))
            pixels = np.array(upright if upright.mode.startswith("I") else upright.convert("L"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Refusal("A picture is damaged, too large, or not PNG or JPEG. Export it again.") from error
    return Film(square_pixels(pixels)[0], view_named(path.stem))
