"""The rules for a trunk, whose bones lie among fat and bowel, and whose marrow may look like either."""

import torch
from torch import Tensor

from synthct.core.filters import ramp
from synthct.core.hounsfield import BODY_ABOVE_HU
from synthct.core.masks import filled_across
from synthct.core.randomness import chance, log_uniform, uniform
from synthct.mr.simulation.canvas import Canvas
from synthct.mr.simulation.contrasts import Contrast, shifted
from synthct.mr.simulation.tissues import Tissues

FAT_HU = -105.0


def with_more_fat(slices_hu: Tensor, canvas: Canvas) -> Tensor:
    """Up to about 40 mm more under the skin, because a few CTs do not span the builds of patients."""
    tissue = torch.atleast_3d(slices_hu.mean(0) > BODY_ABOVE_HU).numpy()
    body = torch.from_numpy(filled_across(tissue, 2)).float().view(canvas.shape)
    nearness = canvas.blurred(body, uniform(10, 28)) * (0.3 * canvas.field(150)).exp_()
    grown = canvas.blurred((nearness > uniform(0.08, 0.4)).float().maximum(body), 1.2)
    shell = ramp(canvas.blurred(body, 3.0), 0.97, 0.9) * ramp(slices_hu, 200, 100)
    return slices_hu.lerp(grown * (FAT_HU + 1000) - 1000, shell)


def marrow_of(tissues: Tissues, hu: Tensor, contrast: Contrast, canvas: Canvas) -> Tensor:
    """Its signal. In the old it is as bright as fat, and a thin cortex may then hardly show."""
    cortex = (1 - tissues.water - tissues.fat - tissues.marrow) * ramp(hu, 0, 80) * ramp(hu, 900, 400)
    # Red marrow lies in the denser spongy bone, and discs and joints in none.
    yellow = uniform(0.25, 1.15) + uniform(0.05, 0.22) * canvas.field(70) + uniform(0, 0.1) * canvas.field(8)
    yellow = (yellow - ramp(canvas.blurred(hu, 3.0), 100, 400) * uniform(0, 0.35)).clamp_(0, 1)
    return (tissues.marrow + cortex * uniform(0, 0.7)) * (contrast.muscle + yellow * (contrast.fat - contrast.muscle))


def organs_of(tissues: Tissues, contrast: Contrast, canvas: Canvas) -> Tensor:
    """The signal of all that is not fat or bone: muscle, a bladder, and bowel with a dark wall and any content."""
    fluid = min(contrast.fluid, contrast.fat * uniform(0.9, 1.8))
    is_fluid = ramp(canvas.blurred(tissues.soft_hu, 4.0), edge := uniform(18, 36), edge - 12)
    image = contrast.muscle * (canvas.field(60) * 0.12).exp_() * (1 - is_fluid) + fluid * is_fluid
    lumen = ramp(canvas.blurred(tissues.water, uniform(1.5, 3)), 0.55, 0.9)
    among_fat = ramp(canvas.blurred(tissues.fat, 9.0) + 0.12 * canvas.field(50), 0.28, 0.42)
    # Far from bone lie a uterus, a prostate or a tumour.
    organ = ramp(canvas.field(uniform(40, 80)), edge := uniform(0.3, 1.6), edge + 0.2)
    organ *= ramp(canvas.blurred(tissues.near_bone, 8.0), 0.08, 0.02)
    content = (
        canvas.field(log_uniform(15, 60)) + uniform(0.1, 0.7) * canvas.field(log_uniform(5, 12)) + uniform(-1, 0.5)
    )
    content = content.mul_(1.5).sigmoid_() * max(fluid, contrast.fat * uniform(0.6, 1))
    image = image.lerp(content, lumen * torch.maximum(among_fat * uniform(0.3, 1), organ))
    return image * (canvas.field(log_uniform(3, 10)) * uniform(0.02, 0.12)).exp_()


def drawn_trunk(tissues: Tissues, hu: Tensor, contrast: Contrast, canvas: Canvas) -> Tensor:
    # Fat outshines its share of a voxel, and streaks the muscles more finely than a CT shows.
    spread = ramp(canvas.blurred(tissues.fat, uniform(1, 3)), 0.02, uniform(0.4, 1)) * uniform(0, 0.8)
    streaks = ramp(canvas.field(uniform(10, 25)).abs_(), 0.15, 0) * ramp(canvas.field(50), 0, 1) * uniform(0, 0.5)
    fatty = tissues.water * torch.maximum(spread, streaks) * tissues.deep
    water, fat = tissues.water - fatty, tissues.fat + fatty
    bright = fat * contrast.fat * (uniform(0, 0.07) * canvas.field(8)).exp_() + marrow_of(tissues, hu, contrast, canvas)
    image = water * organs_of(tissues, contrast, canvas) + shifted(bright, canvas)
    if chance(0.3):  # a dark line where fat meets water
        image = image * (1 - 4 * tissues.water * (tissues.fat + tissues.marrow) * uniform(0.2, 0.8))
    if chance(0.4):  # single-shot sequences blur, and leave a halo
        image = canvas.blurred(image, uniform(0.8, 2.2)).lerp_(canvas.blurred(image, uniform(4, 9)), uniform(0, 0.35))
    if chance(0.4):  # a scanner's evening out of its coils flattens the bright end
        level = contrast.fat / uniform(0.8, 2)
        image = (image / level).tanh_() * level
    return image
