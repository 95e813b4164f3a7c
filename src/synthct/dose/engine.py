"""Dose by pydosert's pencil beam."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, bounding_box, voxels_of
from synthct.core.progress import each
from synthct.core.resample import resample
from synthct.core.room import beam_axes
from synthct.dose.beams import FIELD_MM, Beam

if not find_spec("pydosert"):
    raise Refusal("Dose needs the extra `dose`. In synthct's checkout, run: pip install '.[dose]'.")

import pydosert

# Beam quality, TPR 20/10, that is typical of each nominal energy in MV.
QUALITIES = {4: 0.63, 6: 0.67, 10: 0.738, 15: 0.762, 18: 0.78, 25: 0.80}
KERNEL_RADIUS_MM = 40
# The kernel is interpolated between these depths. The engine's own are closer than a voxel, and each costs a transform.
DEPTHS_MM = (0.0, 1.0, 2.0, 4.0, 6.0, 9.0, 13.0, 18.0, 25.0, 37.5, 50.0, *np.arange(75.0, 401, 25))


def beam_grid(beam: Beam, body_mm: np.ndarray, voxel_mm: float) -> Grid:
    """A box along the beam, in the engine's order of axes: towards the gantry, along the beam, across it.

    It holds only the irradiated part of the body, so the engine never has to turn or pad a whole CT.
    """
    axes = beam_axes(beam.gantry_degrees, beam.position)
    offsets_mm = (body_mm - beam.isocentre_mm) @ axes.T
    y_mm, x_mm = ((beam.fluence > 0).nonzero() - (FIELD_MM - 1) / 2).numpy().T
    sin, cos = np.sin(np.radians(beam.collimator_degrees)), np.cos(np.radians(beam.collimator_degrees))
    field_mm = np.stack([y_mm * cos + x_mm * sin, x_mm * cos - y_mm * sin])
    widest = 1 + max(0, offsets_mm[:, 1].max()) / beam.source_mm
    first_mm = np.minimum(field_mm.min(1) * widest, 0) - KERNEL_RADIUS_MM
    last_mm = np.maximum(field_mm.max(1) * widest, 0) + KERNEL_RADIUS_MM
    is_reached = ((offsets_mm[:, ::2] > first_mm) & (offsets_mm[:, ::2] < last_mm)).all(1)
    offsets_mm = np.vstack([offsets_mm[is_reached], np.zeros(3)])
    low_mm, high_mm = offsets_mm.min(0) - 3 * voxel_mm, offsets_mm.max(0) + 3 * voxel_mm
    low, high = np.floor(low_mm / voxel_mm), np.ceil(high_mm / voxel_mm)
    affine = np.eye(4)
    affine[:3, :3] = axes.T * voxel_mm
    affine[:3, 3] = beam.isocentre_mm + affine[:3, :3] @ low
    return Grid(tuple((high - low + 1).astype(int).tolist()), affine)


@torch.no_grad()
def compute_doses(densities: Sequence[Tensor], grid: Grid, beams: Sequence[Beam]) -> list[Tensor]:
    """The dose in each density (X, Y, Z) on `grid`, in one arbitrary unit."""
    voxel_mm, doses = float(grid.spacing_mm[0]), [torch.zeros(grid.shape) for _ in densities]
    anywhere = torch.stack(list(densities)).amax(0) > 0
    body_mm = grid.points_mm()[::2, ::2, ::2][anywhere[::2, ::2, ::2]].numpy()
    for beam in each([beam for beam in beams if bounding_box(beam.fluence > 0)], "Beams"):
        box = beam_grid(beam, body_mm, voxel_mm)
        reached = grid.box_around(box.corners_mm(), 1)
        field = pydosert.Beam.create(
            0.0,
            1,
            beam.collimator_degrees,
            (FIELD_MM, FIELD_MM),
            tuple((np.linalg.inv(box.affine)[:3] @ [*beam.isocentre_mm, 1] * voxel_mm).tolist()),
            device="cpu",
            requires_grad=False,
        )
        field = replace(field, sid=beam.source_mm)
        quality = float(np.interp(beam.megavolts, list(QUALITIES), list(QUALITIES.values())))
        machine = pydosert.MachineConfig(tpr_20_10=quality, number_of_leaf_pairs=1)
        kernel_size = 2 * round(KERNEL_RADIUS_MM / voxel_mm) + 1
        engine = pydosert.PencilDepthEngine(
            machine, kernel_size, (voxel_mm,) * 3, box.shape, field, depth_nodes_mm=DEPTHS_MM
        )
        for density, dose in zip(densities, doses, strict=True):
            seen = voxels_of(resample(grid.holding(density), box, 0))
            with warnings.catch_warnings(action="ignore"):  # that turning would clip the box, which is not turned
                part = engine.compute_dose(field, seen, fluence_maps=beam.fluence[None])[0]
            dose[reached] += voxels_of(resample(box.holding(part), grid.cropped(reached), 0))
    return doses
