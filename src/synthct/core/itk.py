"""To and from SimpleITK's images."""

import numpy as np
import SimpleITK
import torch
from monai.data import MetaTensor

from synthct.core.grid import Grid, swap_lps_and_ras, voxels_of


def to_itk(volume: MetaTensor) -> SimpleITK.Image:
    grid = Grid.of(volume)
    lps = swap_lps_and_ras(grid.affine)
    image = SimpleITK.GetImageFromArray(voxels_of(volume).numpy().T)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetDirection((lps[:3, :3] / grid.spacing_mm).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    return image


def from_itk(image: SimpleITK.Image) -> MetaTensor:
    """Axes past the third must have one entry."""
    lps = np.eye(4)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    lps[:3, :3] = (direction * image.GetSpacing())[:3, :3]
    lps[:3, 3] = image.GetOrigin()[:3]
    voxels = SimpleITK.GetArrayFromImage(image).T.reshape(image.GetSize()[:3]).astype(np.float32, copy=False)
    return Grid(voxels.shape, swap_lps_and_ras(lps)).holding(torch.from_numpy(voxels))


def transformed(volume: MetaTensor, onto: MetaTensor, transform: SimpleITK.Transform, outside: float) -> MetaTensor:
    """On the grid of `onto`. `transform` leads from there to the volume."""
    return from_itk(SimpleITK.Resample(to_itk(volume), to_itk(onto), transform, SimpleITK.sitkLinear, outside))
