"""The input of a bundle that takes a frontal and a lateral radiograph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np

from synthct.bundle.protocols import Claim, NewCase
from synthct.bundle.values import Exam
from synthct.core.errors import Refusal
from synthct.core.validation import Declaration
from synthct.io.cases import Case, check_is_hu
from synthct.io.dicom.quality import source_notes
from synthct.io.dicom.selection import modalities_of
from synthct.io.scans import read_patients_ct
from synthct.io.source import Source
from synthct.xray.anatomy import find_chest
from synthct.xray.cases import read_chest
from synthct.xray.geometry import Projection
from synthct.xray.radiographs import rt_image
from synthct.xray.radiographs.dicom import MODALITIES, read_radiographs, without_copies
from synthct.xray.radiographs.pictures import read_picture
from synthct.xray.radiographs.radiograph import HeartOnRight, Radiograph, view_named


def with_views(radiographs: Sequence[Any], source: Source) -> Sequence[Any]:
    """With the views that the user gives for the source's paths, which are the radiographs' files in order."""
    if not source.views:
        return radiographs
    named = [view_named(view) for view in source.views]
    if None in named or len(source.paths) != len(named) or not all(path.is_file() for path in source.paths):
        raise Refusal("--views takes pa, ap, lateral or rl for each of two files. Give the files, not their folder.")
    if not all(isinstance(radiograph, Radiograph) for radiograph in radiographs):
        raise Refusal("These RT Images state their own gantry angles. Leave --views out.")
    return [replace(radiograph, view=view) for radiograph, view in zip(radiographs, named, strict=False)]


def with_sides(radiographs: Sequence[Any], heart_on_right: Any) -> Sequence[Any]:
    """With the user's statement on both radiographs, since it may take the pixels to tell which is the frontal."""
    if heart_on_right is None:
        return radiographs
    if heart_on_right not in get_args(HeartOnRight):
        raise Refusal("--heart-on-right takes mirrored or dextrocardia.")
    return [
        replace(view, sides=heart_on_right) if isinstance(view, Radiograph) else view._replace(sides=heart_on_right)
        for view in radiographs
    ]


def pixel_sizes_mm(source: Source) -> list[float | None]:
    """As the user states them, for the two pictures in order."""
    if source.pixel_mm is None:
        return [None, None]
    sizes_mm = np.ravel(source.pixel_mm)
    if sizes_mm.dtype.kind not in "if" or len(sizes_mm) not in (1, 2) or not ((sizes_mm > 0) & (sizes_mm < 10)).all():
        raise Refusal("--pixel-mm takes one size for both pictures, or one for each, above 0 and under 10 mm.")
    if len(sizes_mm) == 2 and len(source.paths) != 2:
        raise Refusal("Two pixel sizes need two files, in the same order. Give the files, not their folder.")
    return np.resize(sizes_mm, 2).tolist()


class RadiographInput(Declaration):
    """Meets the protocol `Input`. Its cases are CTs alone, from which the radiographs are rendered."""

    body_region: str
    modality: ClassVar[str] = "radiographs"
    scan_names: ClassVar[Sequence[str]] = ()
    file_name_patterns: ClassVar[Sequence[str]] = ()
    limits: ClassVar[Sequence[str]] = (
        "The detail is inferred. This CT cannot show a lesion, and it cannot exclude one.",
    )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RadiographInput)

    def claim(self, source: Source) -> Claim:
        radiographs = source.meant_images(*MODALITIES)
        if any(map(rt_image.is_calibrated, radiographs)):
            return Claim.MEANT
        return Claim.INCIDENTAL if radiographs or (not source.images and source.pictures()) else Claim.NONE

    def read(self, source: Source) -> Exam:
        images = source.meant_images(*MODALITIES)
        if source.views:
            images.sort(key=lambda image: [Path(image.filename) == path for path in source.paths], reverse=True)
        images = without_copies(images)
        if images and source.pixel_mm is not None:
            raise Refusal("--pixel-mm is only for pictures. DICOM images state their own, so leave it out.")
        radiographs = read_radiographs(images) if images else self._read_pictures(source)
        exam = self.exam_of(with_sides(with_views(radiographs, source), source.heart_on_right))
        return replace(exam, sources=tuple(images), notes=tuple(source_notes(images)))

    def _read_pictures(self, source: Source) -> list[Radiograph]:
        if source.series and source.images:
            raise Refusal(f"The input has no radiographs in series {source.series}. Check --series.")
        if source.images or source.volume_files("mr"):
            found = modalities_of(source.images) or "a volume"
            raise Refusal(
                f"This bundle takes radiographs, but the input has only {found}. Choose one that takes {found}."
            )
        if not (pictures := source.pictures()):
            source.required_images()
        if len(pictures) != 2:
            raise Refusal(
                f"One frontal and one lateral radiograph are needed, but the input has {len(pictures)} in all."
            )
        return list(map(read_picture, pictures, pixel_sizes_mm(source)))

    def exam_of(self, image: Any) -> Exam:
        if not isinstance(image, list | tuple) or not all(isinstance(view, Radiograph | Projection) for view in image):
            raise Refusal(
                f"This bundle takes two radiographs, not a {type(image).__name__}. Give their files to synthct.run."
            )
        return Exam(self.modality, tuple(image), taken_as=self)

    def read_case(self, folder: Path) -> Case:
        return read_chest(folder)

    def new_case(self, source: Source, deformable: bool) -> NewCase:
        chest = find_chest(check_is_hu(read_patients_ct(source)[0]))
        return NewCase(chest.ct, chest.body, {}, {})
