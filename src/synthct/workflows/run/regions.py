"""The regions of a synthetic CT that a planning system is told of."""

from collections.abc import Sequence

from monai.data import MetaTensor

from synthct.bundle.values import Mark, marked
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import BONE_ABOVE_HU, SKIN_HU
from synthct.core.masks import filled_across
from synthct.io.dicom.rt_structures import Region


def regions_of(ct: MetaTensor, marks: Sequence[Mark], has_failed_check: bool) -> list[Region]:
    """`ct` lies on an axial grid."""
    hu = voxels_of(ct).numpy()
    tissue = hu > SKIN_HU
    body = filled_across(tissue, 2)
    regions = [
        Region("BODY", body, "EXTERNAL", (0, 200, 0), f"Above {SKIN_HU:.0f} HU, with what each slice encloses"),
        Region("BONE", hu > BONE_ABOVE_HU, "ORGAN", (255, 230, 150), f"Above {BONE_ABOVE_HU:.0f} HU"),
        Region("AIR", body & ~tissue, "CAVITY", (0, 160, 255), f"Within BODY, at most {SKIN_HU:.0f} HU"),
    ]
    if has_failed_check:
        unreliable, description = body, "All of BODY, because the check failed"
    else:
        unreliable = marked(marks, Grid.of(ct)).numpy()
        description = " ".join([*(f"{mark.cause}." for mark in marks), "The rest may be wrong too."])
    return [*regions, Region("UNRELIABLE", unreliable, "AVOIDANCE", (255, 0, 0), description)]
