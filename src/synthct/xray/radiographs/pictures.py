"""Radiographs as PNG, JPEG and TIFF files."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag

from synthct.core.errors import Refusal
from synthct.xray.radiographs.radiograph import STANDARD_SOURCE_MM, Radiograph, check_size, square_pixels, view_named

WHITE_IS_ZERO, IS_THUMBNAIL = 0, 1


def check_one_page(tiff: Image.Image) -> None:
    kinds = [page.getexif().get(Tag.NewSubfileType, 0) for page in ImageSequence.Iterator(tiff)]
    pages = [number for number, kind in enumerate(kinds) if not kind & IS_THUMBNAIL] or [0]
    if len(pages) > 1:
        raise Refusal(f"A TIFF picture has {len(pages)} pages. Export each view as a file of its own.")
    tiff.seek(pages[0])


def grey_levels(picture: Image.Image) -> np.ndarray:
    """(rows, columns), upright and at its full depth."""
    upright = ImageOps.exif_transpose(picture)
    if upright.mode.startswith(("I", "F")):
        pixels = np.array(upright, np.float32)
        # Pillow follows this tag only up to 8 bits.
        is_inverse = picture.format == "TIFF" and picture.getexif().get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO
        return np.nanmax(pixels) - pixels if is_inverse else pixels
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "black"), upright.convert("RGBA"))
    return np.array(upright.convert("L"))


def read_picture(path: Path, pixel_mm: float | None = None) -> Radiograph:
    """The file's name may state the view, as in `chest_pa.png`. `pixel_mm` is at the middle of the chest."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that its tags turn.
        with path.open("rb") as file, Image.open(file, formats=["PNG", "JPEG", "TIFF"]) as picture:
            if picture.format == "TIFF":
                check_one_page(picture)
            check_size(*picture.size)
            pixels = grey_levels(picture)
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise Refusal(
            "A picture is damaged, too large, or not a PNG, a JPEG or a TIFF of up to 32 bits in a common compression. "
            "Export it again as PNG."
        ) from error
    grey, side = square_pixels(pixels)
    return Radiograph(grey, view_named(path.stem), *(pixel_mm * side, STANDARD_SOURCE_MM) if pixel_mm else ())
