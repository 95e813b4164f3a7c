"""Sorting frames into stacks: the sets of parallel slices that may each be one volume."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydicom import Dataset

from synthct.dicom.files import without_identity
from synthct.dicom.frames import Frame, frames_of
from synthct.errors import Refusal

Item = TypeVar("Item")

PLANE_TOLERANCE = 1e-3
SAME_POSITION_MM = 0.02
# So few slices at another angle, inside a longer series, are its localizer.
MAX_LOCALIZER_SLICES = 3
# What tells apart the images that a series has at one position.
VARIANTS: dict[str, Callable[[Frame], Hashable]] = {
    "type": lambda frame: "/".join(frame.image_type[2:]),
    "echo time": lambda frame: frame.get("EffectiveEchoTime", "EchoTime"),
    "echo": lambda frame: str(frame.get("EchoNumbers")),
    "time point": lambda frame: frame.get("TemporalPositionIndex", "TemporalPositionIdentifier"),
    "acquisition": lambda frame: frame.get("AcquisitionNumber"),
}


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass
class Stack:
    frames: list[Frame]
    variant: str = ""
    # What --series takes: the series number, and a part number if several stacks share that.
    label: str = ""
    # Why its frames could not be sorted. That matters only if it is the one chosen.
    problem: Refusal | None = None

    @property
    def header(self) -> Dataset:
        return self.frames[0].image

    @property
    def images(self) -> list[Dataset]:
        return list({frame.image.get("SOPInstanceUID"): frame.image for frame in self.frames}.values())

    def depths_mm(self) -> np.ndarray:
        """Each frame's place along the normal."""
        orientation = self.frames[0].plane[4:]
        return np.array([frame.position_lps_mm for frame in self.frames]) @ np.cross(*orientation.reshape(2, 3))

    def repeats_positions(self) -> bool:
        """Whether there are several volumes here, not just a slice or two sent twice."""
        return bool((np.diff(np.sort(self.depths_mm())) < SAME_POSITION_MM).sum() > len(self.frames) / 4)

    def __str__(self) -> str:
        description = without_identity(str(self.header.get("SeriesDescription") or ""), self.header)
        return f"{self.label} ({description!r}, {len(self.frames)} slices{self.variant})"


def split_by_plane(frames: list[Frame]) -> list[Stack]:
    stacks: list[Stack] = []
    for frame in frames:
        for stack in stacks:
            if np.abs(stack.frames[0].plane - frame.plane).max() < PLANE_TOLERANCE:
                stack.frames.append(frame)
                break
        else:
            stacks.append(Stack([frame]))
    volumes = [stack for stack in stacks if len(stack.frames) > MAX_LOCALIZER_SLICES]
    return volumes or stacks


def split_by_variant(stack: Stack) -> list[Stack]:
    """Split only where positions repeat, because some scanners vary these attributes within a volume."""
    if stack.repeats_positions():
        for name, key in VARIANTS.items():
            groups = grouped(stack.frames, key)
            if 1 < len(groups) < len(stack.frames):
                parts = (Stack(groups[v], f"{stack.variant}, {name} {v}") for v in sorted(groups, key=str))
                return [piece for part in parts for piece in split_by_variant(part)]
    return [stack]


def stacks_of_series(images: list[Dataset]) -> list[Stack]:
    try:
        frames = (frame for image in images for frame in frames_of(image))
        placed = [f for f in frames if "LOCALIZER" not in f.image_type and f.get("ImageOrientationPatient")]
        stacks = [stack for parallel in split_by_plane(placed) for stack in split_by_variant(parallel)]
        expected = max((image.get("ImagesInAcquisition") or 0 for image in images if image.Modality == "MR"), default=0)
        if stacks and len(placed) < expected:
            raise Refusal(f"The series has missing slices: {len(placed)} of its {expected} are here. Export all of it.")
    except Refusal as refusal:
        return [Stack([Frame(image) for image in images], problem=refusal)]
    return stacks


def find_stacks(images: list[Dataset]) -> list[Stack]:
    """The labelled stacks among images of one modality. Localizers are left out."""
    series = grouped(images, lambda image: str(image.get("SeriesInstanceUID")))
    stacks = [stack for uid in sorted(series, key=str) for stack in stacks_of_series(series[uid])]
    for number, namesakes in grouped(stacks, lambda stack: stack.header.get("SeriesNumber") or 0).items():
        for part, stack in enumerate(namesakes, 1):
            stack.label = f"{number}:{part}" if len(namesakes) > 1 else str(number)
    return sorted(stacks, key=lambda stack: stack.header.get("SeriesNumber") or 0)
