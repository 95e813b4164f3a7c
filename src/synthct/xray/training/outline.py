"""Where a CT's field of view has cut the body. A radiograph shows no such cut, so none may be learnt."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from synthct.core.grid import Grid, voxels_of

EDGE_VOXELS, REACH_VOXELS = 2, 20
# A density that marks where the body may go on. It is too small to show in a radiograph, and it survives warping.
UNKNOWN = -0.001


def field_of_view(body: np.ndarray) -> np.ndarray:
    """(X, Y): the circle that fits the slices, unless the body reaches into their corners."""
    x, y = (np.linspace(-1, 1, size) for size in body.shape[:2])
    circle = np.hypot(x[:, None], y) <= 1
    return circle | body[~ndimage.binary_dilation(circle, iterations=EDGE_VOXELS)].any()


def beyond_cuts(body: MetaTensor) -> MetaTensor:
    """On a wider grid, 1 outside the field near where the body meets its edge."""
    own, margins = Grid.of(body), [(REACH_VOXELS, REACH_VOXELS)] * 2
    inside = voxels_of(body).numpy() > 0.5
    rim = ~ndimage.binary_erosion(np.pad(field_of_view(inside), margins), iterations=EDGE_VOXELS)[..., None]
    inside = np.pad(inside, [*margins, (0, 0)])
    beyond = ndimage.maximum_filter(inside & rim, (2 * REACH_VOXELS + 1, 2 * REACH_VOXELS + 1, 1)) & rim & ~inside
    grid = Grid.centred(beyond.shape, own.spacing_mm.tolist(), own.corners_mm().mean(0))
    return grid.holding(torch.from_numpy(beyond).float())
