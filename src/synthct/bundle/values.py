"""The values that pass from one step of a run to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from pydicom import Dataset
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.resample import enlarged, onto, resample

LEFT, RIGHT = 1, 2


@dataclass(frozen=True, eq=False)
class Exam:
    """One patient's input.

    Args:
        image: a volume (channels, X, Y, Z) with its affine, or a tuple of radiographs.
        sources: the DICOM headers; none for other formats.
        notes: what a reader of the CT should know about its input.
        taken_as: the declared input that read it.
    """

    modality: str
    image: Any
    sources: tuple[Dataset, ...] = ()
    notes: tuple[str, ...] = ()
    taken_as: Any = None
    read_seconds: float = 0.0

    @property
    def volume(self) -> MetaTensor | None:
        return self.image if isinstance(self.image, MetaTensor) else None

    @property
    def is_phantom(self) -> bool:
        return any(source.get("QualityControlSubject") == "YES" for source in self.sources)


@dataclass(frozen=True, eq=False)
class Prepared:
    """An exam as a bundle's network sees it. `placement` is the geometry of an image that has no affine."""

    exam: Exam
    image: Tensor
    placement: Any = None


@dataclass(frozen=True)
class Verdict:
    """What an input check finds.

    Args:
        ood_score: the out-of-distribution score: the distance from the training data, over the greatest that passes.
        problem: why the input fails, as the end of a sentence.
        is_other_region: whether it was recognised as something else than the bundle's anatomy.
    """

    ood_score: float | None = None
    problem: str | None = None
    is_other_region: bool = False


class FailedCheck(Refusal):
    """`verdict` is that of the bundle that came nearest."""

    def __init__(self, message: str, provenance: "Provenance") -> None:
        super().__init__(message)
        self.provenance = provenance


@dataclass(frozen=True, eq=False)
class Mark:
    """A part of a CT that is unreliable.

    Args:
        cause: a sentence, without its full stop.
        mask: on coarse cells.
        ends_series: whether it is all of the body below some height, where a DICOM series then ends.
    """

    cause: str
    mask: MetaTensor
    ends_series: bool = False

    def points_mm(self) -> np.ndarray:
        return Grid.of(self.mask).points_mm()[voxels_of(self.mask)].numpy()


def marked(marks: Sequence[Mark], grid: Grid) -> Tensor:
    """The voxels of `grid` that any mark covers."""
    if not marks:
        return torch.zeros(grid.shape, dtype=torch.bool)
    first = Grid.of(marks[0].mask)
    masks = [voxels_of(onto(Grid.of(mark.mask).holding(voxels_of(mark.mask).float()), first, 0)) for mark in marks]
    return voxels_of(enlarged(first.holding(torch.stack(masks).amax(0)), grid, 0)) > 0.5


@dataclass(frozen=True, eq=False)
class Lungs:
    """`labels` holds `LEFT` and `RIGHT`.

    Args:
        volumes_ml: for total, left and right, the estimate and the two ends of its 90% interval. Empty if the
            scale is not known.
    """

    labels: MetaTensor
    volumes_ml: Mapping[str, tuple[int, ...]]

    def on(self, grid: Grid) -> Tensor:
        own, labels = Grid.of(self.labels), voxels_of(self.labels)
        left, right = (voxels_of(resample(own.holding((labels == side).float()), grid, 0)) for side in (LEFT, RIGHT))
        return (torch.where(left > right, LEFT, RIGHT) * (left + right > 0.5)).to(torch.uint8)


@dataclass(frozen=True)
class Findings:
    """What making a CT showed. None means that the question does not arise for this input.

    Args:
        body_cut_off: the sides at which the body runs out of the input.
        measures: figures of the method's own, by their keys in `status.json`.
        in_own_frame: whether the CT's coordinates are unrelated to those of its sources.
        problem: why anatomy does not allow this CT, as the end of a sentence. It fails the check.
    """

    notes: tuple[str, ...] = ()
    body_cut_off: tuple[str, ...] | None = None
    scale_is_assumed: bool | None = None
    densities_are_measured: bool | None = None
    measures: Mapping[str, float] = field(default_factory=dict)
    in_own_frame: bool = False
    marks: tuple[Mark, ...] = ()
    lungs: Lungs | None = None
    problem: str | None = None


@dataclass(frozen=True, eq=False)
class Reprojection:
    """Radiographs, where they were seen, and a CT's own projections, each (views, columns, rows) in mm of water."""

    given_mm: Tensor
    seen: Tensor
    made_mm: Tensor


@dataclass(frozen=True, eq=False)
class Prediction:
    """A CT in HU, (1, X, Y, Z). `cues` are further channels of an inferer's output, which hint at its error."""

    ct: MetaTensor
    findings: Findings = field(default_factory=Findings)
    reprojection: Reprojection | None = None
    cues: MetaTensor | None = None


@dataclass(frozen=True, eq=False)
class Intervals:
    """The half-width of each voxel's 90% interval, on coarser cells, and two figures of it within the body."""

    half_width_hu: MetaTensor
    median_hu: float
    unreliable_percent: float


@dataclass(frozen=True)
class Provenance:
    """Which bundle made a CT, with what settings, and how it judged the input."""

    bundle: str
    version: str
    metadata: Mapping[str, Any]
    settings: Mapping[str, Any]
    verdict: Verdict
    checksum: str | None = None


@dataclass(frozen=True)
class Seconds:
    read: float = 0.0
    infer: float = 0.0


@dataclass(frozen=True, eq=False)
class SyntheticCt:
    """All that is written. `uncertainty` is None if the bundle is not calibrated for its settings."""

    exam: Exam
    ct: MetaTensor
    uncertainty: Intervals | None
    findings: Findings
    provenance: Provenance
    reprojection: Reprojection | None = None
    seconds: Seconds = field(default_factory=Seconds)
