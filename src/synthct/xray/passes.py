"""Decoding a volume slice by slice, in passes along several axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthct.core.grid import Grid
from synthct.core.precision import batch_pixels
from synthct.core.progress import share_done
from synthct.xray.geometry import View

# The axis that a pass's slices cross, and whether it sees the patient's mirror image.
Pass = tuple[int, bool]
ALL_PASSES = tuple((axis, mirrored) for axis in range(3) for mirrored in (False, True))
MIRROR = np.array([-1, 1, 1])


def fill_between(slices: Tensor, first: int) -> None:
    """Where only every second slice from `first` is known."""
    torch.lerp(slices[first:-2:2], slices[first + 2 :: 2], 0.5, out=slices[first + 1 : -1 : 2])
    for end, neighbour in ((0, 1), (len(slices) - 1, len(slices) - 2)):
        if end % 2 != first:
            slices[end] = slices[neighbour]


class Decoder:
    """Encodes one prepared pair, (1, 4, columns, rows), and its mirror image, once for all their slices."""

    def __init__(self, inputs: Tensor, network: Any, views: Sequence[View]) -> None:
        mirror_image = torch.cat([inputs[:, :2].flip(2), inputs[:, 2:]], dim=1)
        mirror_views = [replace(view, source_mm=view.source_mm * MIRROR) for view in views]
        self.network, self.device = network, inputs.device
        self.encodings = [network.encode(image) for image in (inputs, mirror_image)]
        self.matrices = [
            torch.stack([v.matrix() for v in pair])[None].to(self.device) for pair in (views, mirror_views)
        ]

    def __call__(self, grid: Grid, passes: Sequence[Pass], skips_slices: bool = False) -> Tensor:
        """Each pass's densities on a grid along the RAS axes. A mirrored pass skips the slices that another takes."""
        volumes = torch.empty(len(passes), *grid.shape, device=self.device)
        with share_done("Reconstructing") as advance:
            for volume, (axis, mirrored) in zip(volumes, passes, strict=True):
                centre_mm = grid.corners_mm().mean(0) * (MIRROR if mirrored else 1)
                points_mm = Grid.centred(grid.shape, grid.spacing_mm.tolist(), centre_mm).points_mm().to(self.device)
                chosen = slice(int(mirrored), None, 2) if skips_slices else slice(None)
                slices, points_mm = volume.movedim(axis, 0)[chosen], points_mm.movedim(axis, 0)[chosen]
                encoding, matrices = self.encodings[mirrored], self.matrices[mirrored]
                count = max(1, batch_pixels(self.device) // slices[0].numel())
                for batch, points in zip(slices.split(count), points_mm.split(count), strict=True):
                    batch[:] = self.network.decode(encoding, matrices, points.contiguous()[None])[0]
                    advance(len(batch) / len(slices) / len(passes))
                if skips_slices:
                    fill_between(volume.movedim(axis, 0), int(mirrored))
                if mirrored:
                    volume[:] = volume.flip(0)
        return volumes.clamp_min_(0)
