"""The input of a bundle that takes volumes: any MR sequence, several of them as in Dixon, or a CBCT."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from monai.data import MetaTensor
from pydantic import Field, field_validator
from pydicom.datadict import tag_for_keyword

from synthct.bundle.protocols import Claim, NewCase, Origin
from synthct.bundle.values import Exam
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, stacked
from synthct.core.hounsfield import AIR_HU, looks_like_hu
from synthct.core.itk import transformed
from synthct.core.resample import resample
from synthct.core.site_settings import SeriesSettings
from synthct.core.validation import Declaration, Pattern
from synthct.io.cases import Case, check_is_hu, read_part, read_reference
from synthct.io.dicom.contrast import IN_WORDS, Contrast, contrast_of
from synthct.io.dicom.quality import source_notes
from synthct.io.dicom.selection import (
    NOT_ANATOMY,
    NOT_ANATOMY_TYPES,
    NoSuitableSeries,
    SeriesRules,
    choose_stack,
    has_tags,
)
from synthct.io.dicom.stacks import Stack
from synthct.io.scans import file_named, read_patients_ct
from synthct.io.source import Source
from synthct.io.volume_files import read_volume
from synthct.mr.intensity import sampled
from synthct.mr.pairing.pair import make_pair

DICOM_MODALITIES = {"MR": "MR", "CBCT": "CT"}
# In a data set, an MR is stored as integers with typical tissue at this value.
MR_TISSUE_LEVEL = 1000
LOWEST_AIR_HU = -1100


def unflagged(pattern: str) -> str:
    """Flags such as (?i) may only lead a pattern, and case never counts anyway."""
    return re.sub(r"^\(\?[a-zA-Z]+\)", "", pattern)


class Channel(Declaration):
    """One series. Patterns are regular expressions, searched for in any case.

    Args:
        name: the stem of its file in a data set.
        file_name_pattern: the words that mark it among an export's volume files; by default its name.
        require: by DICOM keyword, patterns of which a series must match at least one.
        contrasts: those that the bundle was measured on, the best first. Series of any other are dropped.
        prefer_description: if any series matches, only those are kept.
        skip_description: series that match are dropped, beside those that show no anatomy.
        skip_image_types: series with one of these are dropped, beside those that show no anatomy.
    """

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    file_name_pattern: Pattern | None = None
    require: Mapping[str, Pattern] = {}
    contrasts: Sequence[Contrast] = ()
    prefer_description: Pattern | None = None
    skip_description: Pattern | None = None
    skip_image_types: Sequence[str] = ()

    @field_validator("require")
    @classmethod
    def _are_keywords(cls, require: Mapping[str, str]) -> Mapping[str, str]:
        if unknown := [keyword for keyword in require if tag_for_keyword(keyword) is None]:
            raise ValueError(f"{unknown[0]} is no DICOM keyword")
        return require

    def rules(self, source: Source) -> SeriesRules:
        """Where the site states what to skip, that replaces what the bundle states."""
        site, types = source.rules, [*NOT_ANATOMY_TYPES, *self.skip_image_types]
        skipped = "|".join(filter(None, (self.skip_description, NOT_ANATOMY)))
        return SeriesRules(
            site.prefer_description,
            skipped if site.skip_description is None else site.skip_description,
            types if site.skip_image_types is None else site.skip_image_types,
            self.prefer_description,
            self.require,
            contrasts=self.contrasts,
            skips_other_contrasts=site.skip_description is None,
        )

    def notes(self, stack: Stack) -> list[str]:
        if not self.contrasts or (contrast := contrast_of(stack)) in (None, self.contrasts[0]):
            return []
        verdict = f"is more accurate on {IN_WORDS[self.contrasts[0]]}"
        verdict = verdict if contrast in self.contrasts else "was not measured on that"
        return [f"The series is a {IN_WORDS[contrast]}. The bundle {verdict}."]

    def at_site(self, site: SeriesSettings) -> "Channel":
        """The declaration that chooses, without the site's settings, what this one chose with them."""
        skipped = self.skip_description if site.skip_description is None else site.skip_description
        if skipped and site.prefer_description:  # what a site prefers is never skipped
            skipped = f"^(?!.*(?:{unflagged(site.prefer_description)})).*(?:{unflagged(skipped)})"
        return Channel(
            name=self.name,
            file_name_pattern=self.file_name_pattern,
            require=self.require,
            contrasts=self.contrasts if site.skip_description is None else (),
            prefer_description=site.prefer_description or self.prefer_description,
            skip_description=skipped or None,
            skip_image_types=self.skip_image_types if site.skip_image_types is None else site.skip_image_types,
        )


class VolumeInput(Declaration):
    """Meets the protocol `Input`. All channels lie on one grid."""

    modality: Literal["MR", "CBCT"]
    body_region: str
    channels: Sequence[Channel] = Field(min_length=1)
    limits: ClassVar[Sequence[str]] = ()

    @field_validator("channels")
    @classmethod
    def _have_own_names(cls, channels: Sequence[Channel]) -> Sequence[Channel]:
        if len({"ct", "mask", *(channel.name for channel in channels)}) != len(channels) + 2:
            raise ValueError("each needs its own name, other than ct and mask")
        return channels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VolumeInput) and (self.modality, self.channels) == (other.modality, other.channels)

    @property
    def scan_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @property
    def file_name_patterns(self) -> list[str]:
        return [channel.file_name_pattern or channel.name for channel in self.channels]

    def claim(self, source: Source) -> Claim:
        if source.volume_files(*self.scan_names):
            return Claim.MEANT
        images = source.meant_images(DICOM_MODALITIES[self.modality])
        # To DICOM a CBCT is a CT, and a planning CT often comes along with other scans.
        if self.modality == "CBCT" and self.channels[0].require and not source.series:
            images = [image for image in images if has_tags(image, self.channels[0].require)]
        return Claim.MEANT if images else Claim.NONE

    def read(self, source: Source) -> Exam:
        stated = {"--views": source.views, "--heart-on-right": source.heart_on_right, "--pixel-mm": source.pixel_mm}
        if given := [option for option, value in stated.items() if value]:
            raise Refusal(f"{given[0]} is only for radiographs. Leave it out.")
        files = source.volume_files(*self.scan_names)
        if not files:
            return self._read_dicom(source)
        if len(source.paths) > len(self.channels):
            raise Refusal(f"{self._files_needed()} must be the only input, but {len(source.paths)} were given.")
        if len(self.channels) > 1:
            return self._read_named(files)
        return self.exam_of(source.volume_in(files[0]))

    def _files_needed(self) -> str:
        return "A volume file" if len(self.channels) == 1 else f"The volume files {self._listed()}"

    def _read_named(self, files: Sequence[Path]) -> Exam:
        named = [file_named(files, *names) for names in zip(self.file_name_patterns, self.scan_names, strict=True)]
        if len(set(named)) < len(named):
            raise Refusal(f"One volume file is named as several of {self._listed()}. Rename it.")
        return self.exam_of(self._joined([read_volume(file) for file in named]))

    def _read_dicom(self, source: Source) -> Exam:
        named = source.named_series
        if len(named) not in (1, len(self.channels)):
            raise NoSuitableSeries(f"--series takes one series, or one for each of {self._listed()}, in that order.")
        images, modality = source.required_images(), DICOM_MODALITIES[self.modality]
        stacks = [
            choose_stack(images, modality, named[number % len(named)], channel.rules(source), source.advice)
            for number, channel in enumerate(self.channels)
        ]
        if len({stack.label for stack in stacks}) < len(stacks):
            raise NoSuitableSeries(f"One volume cannot be all of {self._listed()}. Name each, as in --series 7:1,7:2.")
        if len({stack.header.get("FrameOfReferenceUID") for stack in stacks}) > 1:
            raise Refusal(f"{' and '.join(self.scan_names)} lie in different frames of reference. Give one scan's.")
        sources = tuple({id(image): image for stack in stacks for image in stack.images}.values())
        exam = self.exam_of(self._joined([source.volume_of(stack) for stack in stacks]))
        notes = (note for channel, stack in zip(self.channels, stacks, strict=True) for note in channel.notes(stack))
        return replace(exam, sources=sources, notes=(*notes, *source_notes(list(sources))))

    def _joined(self, volumes: Sequence[MetaTensor]) -> MetaTensor:
        for name, volume in zip(self.scan_names, volumes, strict=True):
            if not Grid.of(volume).matches(first := Grid.of(volumes[0])):
                raise Refusal(
                    f"The grids differ: {self.scan_names[0]} has {first}, {name} {Grid.of(volume)}. Put them on one."
                )
        return stacked(volumes)

    def exam_of(self, image: Any) -> Exam:
        shape = tuple(getattr(image, "shape", ()))
        if not isinstance(image, MetaTensor) or np.shape(image.affine) != (4, 4) or len(shape) != 4:
            raise Refusal(
                "The image must be a MetaTensor (channels, X, Y, Z) with its affine, as synthct.read_volume gives. "
                f"It is a {type(image).__name__} of shape {shape}."
            )
        if shape[0] != len(self.channels):
            raise Refusal(
                f"The image has {shape[0]} channels, but the bundle takes {len(self.channels)}: {self._listed()}."
            )
        grid, channels = Grid.of(image), image.as_tensor().detach().float().cpu()
        if self.modality == "CBCT":  # scanners mark what lies outside their field of view far below air
            channels = channels.clamp_min(AIR_HU)
        elif (values := sampled(channels[0]).nan_to_num(0, 0, 0)).min() < -900:
            # A converter keeps an MR's padding value. It lies below any air, and nothing else in an MR is negative.
            if values.min() < LOWEST_AIR_HU and values[values > values.min()].ge(0).all():
                channels = channels.clamp_min(0)
            elif looks_like_hu(values):
                raise Refusal("The voxels are in Hounsfield units, so this is a CT. Give an MR.")
        return Exam(self.modality, grid.holding(channels), taken_as=self)

    def _listed(self) -> str:
        return ", ".join(self.scan_names)

    def read_case(self, folder: Path) -> Case:
        image, case = self._joined([read_part(folder, name) for name in self.scan_names]), read_reference(folder)
        if not Grid.of(case.ct).matches(Grid.of(image)):
            raise Refusal(
                f"The grids differ: the {self.modality} has {Grid.of(image)}, the CT {Grid.of(case.ct)}. Register them."
            )
        return case._replace(image=image)

    def new_case(self, source: Source, deformable: bool) -> NewCase:
        own_tags = self.channels[0].require if self.modality == "CBCT" else {}
        (ct, ct_images), files = read_patients_ct(source, own_tags), source.volume_files(*self.scan_names)
        check_is_hu(ct)
        exam = self._read_named(files) if files else self._read_dicom(source)
        pair = make_pair(exam.image, ct, deformable, air_value=AIR_HU if self.modality == "CBCT" else None)
        unit = 1 if self.modality == "CBCT" else MR_TISSUE_LEVEL
        scans = {
            name: Grid.of(pair.ct).holding(voxels * unit)
            for name, voxels in zip(self.scan_names, pair.scan.as_tensor(), strict=True)
        }
        scores = {"outline_dice": round(pair.outline_dice, 3), "alignment": round(pair.alignment, 3)}
        origins = (
            Origin(ct_images, Grid.of(ct), partial(resample, target=Grid.of(pair.ct), outside=0)),
            Origin(
                exam.sources,
                Grid.of(exam.image),
                partial(transformed, onto=pair.ct, transform=pair.transform, outside=0),
            ),
        )
        return NewCase(pair.ct, pair.mask, scans, scores, pair.problem(), [o for o in origins if o.images])
