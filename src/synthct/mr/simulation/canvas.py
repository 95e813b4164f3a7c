"""A patch's size and scale, so that the simulator can speak in millimetres in 2D and 3D alike."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from synthct.core.filters import blurred
from synthct.core.randomness import chance, one_of


@dataclass(frozen=True)
class Canvas:
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]

    def blurred(self, image: Tensor, sigma_mm: float) -> Tensor:
        return blurred(image, [sigma_mm / mm for mm in self.spacing_mm])

    def divided(self, shape: tuple[int, ...]) -> "Canvas":
        """The same box in another number of pixels."""
        sides = zip(self.spacing_mm, self.shape, shape, strict=True)
        return Canvas(shape, tuple(mm * before / after for mm, before, after in sides))

    def resized(self, image: Tensor) -> Tensor:
        mode = "bilinear" if len(self.shape) == 2 else "trilinear"
        return F.interpolate(image[None, None], self.shape, mode=mode)[0, 0]

    def field(self, scale_mm: float) -> Tensor:
        """Smooth noise with a spread of about 1, whose features are about `scale_mm` wide."""
        knots = [
            max(2, min(size, round(2 * size * mm / scale_mm)))
            for size, mm in zip(self.shape, self.spacing_mm, strict=True)
        ]
        coarse = blurred(torch.randn(knots), 0.8)
        return self.resized(coarse / coarse.square().mean().sqrt())

    def offsets_mm(self, centre_share: list[float]) -> list[Tensor]:
        """Along each axis, shaped to broadcast."""
        axes = zip(self.shape, self.spacing_mm, centre_share, strict=True)
        return list(
            torch.meshgrid(*((torch.arange(size) - share * size) * mm for size, mm, share in axes), indexing="ij")
        )

    def some_place(self, mask: Tensor) -> list[float]:
        """A random pixel of a mask that is not empty, as shares of the sides."""
        places = mask.nonzero()
        return (places[one_of(len(places))] / torch.tensor(self.shape)).tolist()

    def slope(self) -> Tensor:
        """Millimetres from the middle along a random direction, which is often an axis."""
        direction = torch.randn(len(self.shape)) ** (1 if chance(0.5) else 5)
        direction /= direction.norm()
        return torch.stack(self.offsets_mm([0.5] * len(self.shape)), -1) @ direction
