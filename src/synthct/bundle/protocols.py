"""What a bundle's `input` and `check` must do. Its other components are plain MONAI transforms and inferers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol

from monai.data import MetaTensor
from pydicom import Dataset
from torch import Tensor, nn

from synthct.bundle.values import Exam, Prepared, Verdict
from synthct.core.grid import Grid
from synthct.io.cases import Case
from synthct.io.source import Source


class Claim(IntEnum):
    """How likely it is that some files were meant for an input."""

    NONE = 0
    # Such images often just come along with another scan, as radiographs do with an MR.
    INCIDENTAL = 1
    MEANT = 2


@dataclass(frozen=True, eq=False)
class Origin:
    """A DICOM series that went into a case, and how a volume in its coordinates comes onto the case's grid."""

    images: Sequence[Dataset]
    grid: Grid
    to_case: Callable[[MetaTensor], MetaTensor]


@dataclass(frozen=True, eq=False)
class NewCase:
    """One patient's volumes for a data set.

    Args:
        scans: the input on the CT's grid, by file name.
        problem: why the case should be set aside.
        origins: the CT's first.
    """

    ct: MetaTensor
    mask: MetaTensor
    scans: Mapping[str, MetaTensor]
    scores: Mapping[str, float]
    problem: str | None = None
    origins: Sequence[Origin] = ()


class Input(Protocol):
    """What a bundle takes. Every workflow reads through this, so none needs to know the modality.

    Two inputs are equal if they read the same exam from the same files.
    """

    @property
    def modality(self) -> str: ...

    @property
    def body_region(self) -> str: ...

    @property
    def scan_names(self) -> Sequence[str]:
        """The volume files that a case of a data set holds beside its CT and mask."""

    @property
    def file_name_patterns(self) -> Sequence[str]:
        """For each of those, a regular expression for the words that mark it among an export's volume files."""

    @property
    def limits(self) -> Sequence[str]:
        """What holds for any bundle with this input, whatever it was trained on."""

    def claim(self, source: Source) -> Claim: ...

    def read(self, source: Source) -> Exam: ...

    def exam_of(self, image: Any) -> Exam:
        """From an image in memory."""

    def read_case(self, folder: Path) -> Case: ...

    def new_case(self, source: Source, deformable: bool) -> NewCase:
        """From one patient's files in a hospital export."""


class Check(Protocol):
    """Judges whether an exam is like those that the bundle was trained on."""

    @property
    def lead(self) -> float:
        """How many times lower its score must be than that of a bundle for other anatomy, to be picked unasked."""

    @property
    def advice(self) -> str:
        """What to do about an exam that fails."""

    @property
    def unseen_region(self) -> str:
        """In words, where the voxels of `unseen` lie."""

    def screen(self, exam: Exam) -> Verdict:
        """What shows before the exam is prepared. An infinite score says that it cannot be this anatomy."""

    def __call__(self, prepared: Prepared, network: nn.Module) -> Verdict: ...

    def unseen(self, prepared: Prepared, ct: MetaTensor) -> Tensor:
        """The voxels of `ct` that lie beyond the bundle's experience."""

    def fit(self, network: nn.Module, dataset: Any, samples: int, root: Path, is_fine_tuned: bool) -> None:
        """Record in the bundle at `root` what a training set looks like."""
