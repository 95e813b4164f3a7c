"""A loss that both models use."""

from torch import Tensor
from torch.nn import functional as F

# Where one tissue turns into the next, and over how many HU.
BONE_EDGE_HU, FAT_EDGE_HU = (200.0, 70.0), (-35.0, 25.0)


def tissue_cross_entropy(synthetic_hu: Tensor, real_hu: Tensor, edge_hu: tuple[float, float]) -> Tensor:
    """For each voxel, of lying above the edge. It is least where the two agree, so it adds no bias there."""
    synthetic, real = ((hu - edge_hu[0]) / edge_hu[1] for hu in (synthetic_hu, real_hu))
    return F.binary_cross_entropy_with_logits(synthetic, real.sigmoid(), reduction="none")
