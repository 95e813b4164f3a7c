"""The regions of a synthetic CT that a planning system is told of."""

import numpy as np
from monai.data import MetaTensor

from synthct.bundle.uncertainty import WIDEST_HU
from synthct.core.grid import voxels_of
from synthct.core.hounsfield import BONE_ABOVE_HU, UNRELIABLE_HU
from synthct.core.masks import filled_across
from synthct.io.dicom.rt_structures import Region

SKIN_HU = -500


def regions_of(ct: MetaTensor, half_width_hu: MetaTensor | None, has_failed_check: bool) -> list[Region]:
    """Both volumes lie on one axial grid. Without an uncertainty, what is unreliable is not known."""
    hu = voxels_of(ct).numpy()
    tissue = hu > SKIN_HU
    body = filled_across(tissue, 2)
    regions = [
        Region("BODY", body, "EXTERNAL", (0, 200, 0), f"Above {SKIN_HU} HU, with what each slice encloses"),
        Region("BONE", hu > BONE_ABOVE_HU, "ORGAN", (255, 230, 150), f"Above {BONE_ABOVE_HU:.0f} HU"),
        Region("AIR", body & ~tissue, "CAVITY", (0, 160, 255), f"Within BODY, at most {SKIN_HU} HU"),
    ]
    unreliable: np.ndarray = body
    description = "All of BODY, because the input check failed"
    if not has_failed_check:
        if half_width_hu is None:
            return regions
        unreliable = body & (voxels_of(half_width_hu).numpy() > (WIDEST_HU + UNRELIABLE_HU) / 2)
        description = "Beyond what the model has seen. The rest may be wrong too"
    return [*regions, Region("UNRELIABLE", unreliable, "AVOIDANCE", (255, 0, 0), description)]
