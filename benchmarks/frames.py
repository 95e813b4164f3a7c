"""How far a frame moves a chest's CT: python benchmarks/frames.py BUNDLE PAIRS [STEP]

Every STEPth real pair is put in borders and screenshots. The figure is the mean change within the clean run's body.
"""

import sys
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from synthct import Bundle, Refusal
from synthct.core.grid import voxels_of
from synthct.core.hounsfield import BODY_ABOVE_HU
from synthct.core.process import keep_freed_memory
from synthct.xray.radiographs.radiograph import Radiograph, square_pixels
from synthct.xray.training.real2sim import find_pairs


def collimated(picture: Image.Image) -> Image.Image:
    """A bright, noisy shadow of uneven width."""
    width, height = picture.size
    shadow = np.random.default_rng(0).normal(232, 4, (height + height // 5, width + width // 4))
    field = Image.fromarray(shadow.clip(0, 255).astype(np.uint8))
    field.paste(picture, (width // 6, height // 20))
    return field


def screenshot(picture: Image.Image, background: int) -> Image.Image:
    """A viewer with bars, thumbnails and text, saved as JPEG."""
    screen, shown = Image.new("L", (1600, 1000), background), ImageOps.contain(picture, (1100, 820))
    screen.paste(shown, (920 - shown.width // 2, 110))
    draw = ImageDraw.Draw(screen)
    for box, level in (((0, 0, 260, 1000), 70), ((0, 0, 1600, 60), 200), ((0, 965, 1600, 1000), 120)):
        draw.rectangle(box, level)
    draw.text((20, 15), "File   Edit   View   Tools   Window   Help", 0, font_size=24)
    for line in range(4):
        screen.paste(ImageOps.contain(picture, (180, 180)), (40, 90 + 210 * line))
        for left in (275, 1400):
            draw.text((left, 75 + 26 * line), "W 4096 L 2048 kV", 255, font_size=20)
    screen.save(encoded := BytesIO(), "JPEG", quality=90)
    return Image.open(encoded)


FRAMES = {
    "white border": lambda picture: ImageOps.expand(picture, picture.width // 8, 255),
    "black border": lambda picture: ImageOps.expand(picture, picture.width // 4, 0),
    "collimator": collimated,
    "black screenshot": lambda picture: screenshot(picture, 0),
    "grey screenshot": lambda picture: screenshot(picture, 45),
}


def radiographs(pictures: Iterable[Image.Image]) -> list[Radiograph]:
    return [Radiograph(square_pixels(np.array(picture))[0]) for picture in pictures]


def main(name: str, pair_dir: str, step: str = "1") -> None:
    bundle, moves = Bundle(name), {frame: [] for frame in FRAMES}
    for paths in find_pairs(Path(pair_dir))[:: int(step)]:
        pictures = [Image.open(path).convert("L") for path in paths]
        clean = voxels_of(bundle.predict(radiographs(pictures), force=True))
        for frame, framed in FRAMES.items():
            try:
                made = voxels_of(bundle.predict(radiographs(map(framed, pictures))))
                moves[frame].append(round((made - clean)[clean > BODY_ABOVE_HU].abs().mean().item()))
            except Refusal:
                moves[frame].append("refused")
    for frame, found in moves.items():
        print(f"{frame}, HU:", *found)


if __name__ == "__main__":
    keep_freed_memory()
    main(*sys.argv[1:])
