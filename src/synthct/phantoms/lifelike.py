"""A head with enough anatomy to pass the checks, and its T1 from the simulator. No patient went into it."""

from collections.abc import Sequence

import torch
from monai.data import MetaTensor

from synthct.core.filters import ramp
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.contrasts import Contrast, drawn
from synthct.mr.simulation.tissues import tissues_of
from synthct.phantoms.shapes import Ellipsoid, paint

GRID = Grid.centred((128, 168, 132), (1.35, 1.35, 1.35), (0, 6, 0))
SKIN, FAT, MUSCLE, CORTEX, MARROW, FLUID, GREY, WHITE = 45, -100, 55, 1350, 750, 6, 38, 25
T1 = Contrast(fluid=0.25, white_matter=1.1, grey_matter=0.78, muscle=0.7, fat=2.3)
Place = tuple[float, float, float]
# Centres and radii in mm. Those off the middle are on both sides.
OUTLINE = [
    ((0, 0, 9), (77, 96, 73)),
    ((0, 40, -42), (62, 50, 58)),
    ((0, -28, -30), (62, 60, 50)),
    ((0, -12, -70), (59, 56, 70)),
]
BRAIN = [((0, 0, 11), (61, 80, 56)), ((34, 8, -20), (25, 40, 22)), ((0, -42, -32), (47, 30, 21))]
STEM = [((0, -8, -28), (13, 13, 22)), ((0, -15, -65), (6, 6, 45))]


def part(centre_mm: Place, radii_mm: Place, hu: float, wider_mm: float = 0) -> list[Ellipsoid]:
    (x, y, z), (across, deep, high) = centre_mm, (radius + wider_mm for radius in radii_mm)
    return [Ellipsoid((side, y, z), (across, deep, high), hu) for side in {x, -x}]


def layers(shapes: Sequence[tuple[Place, Place]], *wider_mm_and_hu: tuple[float, float]) -> list[Ellipsoid]:
    return [one for wider_mm, hu in wider_mm_and_hu for shape in shapes for one in part(*shape, hu, wider_mm)]


def lifelike_ct() -> MetaTensor:
    shapes = [
        *part((0, 93, -44), (11, 15, 20), SKIN),
        *part((74, -6, -32), (6, 12, 22), SKIN),
        *layers(OUTLINE, (0, SKIN), (-1.6, FAT), (-5.5, MUSCLE)),
        *part((44, 48, -62), (11, 18, 18), FAT),
        *part((24, -38, -66), (20, 2.5, 14), FAT),
        *layers([((0, 12, -42), (15, 20, 14)), ((0, -10, -72), (19, 19, 6))], (0, 800), (-2, 260)),
        *layers([((36, -12, -42), (24, 10, 10)), ((50, 18, -72), (3.5, 15, 26))], (0, 1100)),
        *layers([((0, 62, -76), (27, 23, 8))], (0, 900)),
        *layers(BRAIN, (8, CORTEX), (6, MARROW), (3.7, CORTEX)),
        *layers(STEM, (3.5, FLUID)),
        *layers(BRAIN, (1.5, FLUID)),
        *layers([((30, 54, -27), (18, 27, 16))], (1.2, 700), (0, FAT)),
        *layers([((31, 69, -27), (11.5, 11.5, 11.5))], (0, MUSCLE), (-1, FLUID)),
        *part((26, 45, -27), (2.5, 14, 2.5), MUSCLE),
        *layers(
            [((22, 55, -58), (8, 18, 13)), ((29, 58, -52), (13, 10, 6)), ((6, 32, -42), (7, 10, 7))],
            (1.2, 600),
            (0, AIR_HU),
        ),
        *part((6, 62, -50), (3.2, 30, 15), AIR_HU),
        *part((0, 22, -72), (12, 8, 20), AIR_HU),
    ]
    hu = voxels_of(paint(GRID, shapes, "hu", AIR_HU))
    canvas = Canvas(GRID.shape, tuple(GRID.spacing_mm))
    brain = voxels_of(paint(GRID, layers(BRAIN + STEM, (0, 1)), "hu", 0.0))
    outer = ramp(canvas.blurred(brain, 12.0), 0.995, 0.96) * (GRID.points_mm()[..., 2] > -45)
    from_fold = torch.minimum(
        canvas.field(17).abs_() + 1 - outer, GRID.points_mm()[..., 0].abs() / 9 + 1 - outer.sqrt()
    )
    matter = WHITE + (GREY - WHITE) * torch.maximum(
        ramp(from_fold, 0.7, 0.5), ramp(canvas.blurred(brain, 2.5), 0.95, 0.85)
    )
    hu = hu.lerp(matter.lerp(torch.tensor(float(FLUID)), ramp(from_fold, 0.22, 0.1)), brain * (hu < 100))
    ventricles = voxels_of(
        paint(GRID, [*part((8, 4, 16), (6, 30, 7), 1), *part((0, -26, -32), (6, 5, 9), 1)], "hu", 0.0)
    )
    return GRID.holding(hu.lerp(torch.tensor(float(FLUID)), ventricles))


def lifelike_head(seed: int = 0) -> tuple[MetaTensor, MetaTensor]:
    """Its MR and its CT."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        ct, canvas = lifelike_ct(), Canvas(GRID.shape, tuple(GRID.spacing_mm))
        t1 = drawn(tissues_of(ct.as_tensor(), canvas), T1, canvas, has_organs=False)
        real, imaginary = 0.025 * torch.randn(2, *GRID.shape)
    return GRID.holding((500 * torch.hypot(t1 + real, imaginary)).round()), ct
