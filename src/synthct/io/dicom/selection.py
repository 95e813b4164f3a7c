"""Choosing the stack to convert. Where the rules leave a choice, the user makes it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from synthct.core.errors import Refusal
from synthct.io.dicom.contrast import Contrast, contrast_of
from synthct.io.dicom.frames import strings
from synthct.io.dicom.listing import listed
from synthct.io.dicom.quality import corrected_axes
from synthct.io.dicom.stacks import PLANE_TOLERANCE, Stack, find_stacks, series_number

KNOWN_MODALITIES = ("MR", "CT", "CR", "DX", "RTIMAGE")
# Series that no bundle wants, by their description and by their ImageType.
NOT_ANATOMY = r"(?<![a-z])(dwi|dti|adc|swi|tof|bold|fmri)|diffusion|map(?![a-z])|scout|survey|locali[sz]er"
NOT_ANATOMY_TYPES = (
    *("P", "PHASE", "R", "REAL", "I", "IMAGINARY", "FIELD_MAP", "MOSAIC", "DIFFUSION", "ADC"),
    *("MIP", "PROJECTION IMAGE", "SYNTHETIC"),
)


class NoSuitableSeries(Refusal):
    """Another bundle may still find its kind of series here."""


class SeveralSeries(NoSuitableSeries):
    pass


class Advice(NamedTuple):
    """What a refusal tells the user to do where the rules leave several stacks, or none. Interfaces differ in that."""

    choose: str
    insist: str = "To insist, change the site's series settings"


BY_OPTION = Advice("Choose with --series or the site setting series.prefer_description", "To insist, use --series")
BY_SETTING = Advice("Choose with the site setting series.prefer_description")
BY_FILES = Advice("Give a folder that holds only one of them")


def described_as(stack: Stack, pattern: str | None) -> bool:
    return bool(pattern and re.search(pattern, str(stack.header.get("SeriesDescription") or ""), re.IGNORECASE))


def has_tags(image: Dataset, patterns: Mapping[str, str], terms: Iterable[str] = ()) -> bool:
    """Whether any value of any of these attributes matches its pattern. `terms` count as values of ImageType."""
    values = {key: [*strings(image.get(key)), *(terms if key == "ImageType" else ())] for key in patterns}
    return any(re.search(patterns[key], value, re.IGNORECASE) for key in patterns for value in values[key])


def is_better_corrected(stack: Stack, other: Stack) -> bool:
    """Whether `stack` is the same scan as `other`, by its plane and timing, with more of its distortion corrected."""
    axes, other_axes = corrected_axes(stack.terms), corrected_axes(other.terms)
    if axes is None or other_axes is None or axes <= other_axes or stack.problem or other.problem:
        return False
    first, second = stack.frames[0], other.frames[0]
    timings = [(f.number("RepetitionTime"), f.number("EffectiveEchoTime", "EchoTime")) for f in (first, second)]
    return timings[0] == timings[1] and np.allclose(first.normal, second.normal, atol=PLANE_TOLERANCE)


@dataclass(frozen=True)
class SeriesRules:
    """What a site and a bundle together ask of a series. `require` and `forbid` are as `has_tags` takes them."""

    prefer_description: str | None = None
    skip_description: str | None = None
    skip_image_types: Sequence[str] = ()
    wanted_description: str | None = None
    require: Mapping[str, str] = field(default_factory=dict)
    forbid: Mapping[str, str] = field(default_factory=dict)
    contrasts: Sequence[Contrast] = ()
    skips_other_contrasts: bool = True

    def rank(self, stack: Stack) -> float:
        """A series of unknown contrast is most likely the one that the study was made for, so it comes second."""
        if (contrast := contrast_of(stack)) is None:
            return 0.5
        return self.contrasts.index(contrast) if contrast in self.contrasts else math.inf

    def _is_skipped(self, stack: Stack) -> bool:
        may_skip = self.contrasts and self.skips_other_contrasts and not described_as(stack, self.wanted_description)
        return bool(may_skip and self.rank(stack) == math.inf) or described_as(stack, self.skip_description)

    def narrow(self, stacks: list[Stack]) -> list[Stack]:
        """Drop what is skipped. Of the rest, keep those preferred by the site, then those that the bundle wants.

        Of a scan that was stored with and without distortion correction, keep the corrected one.
        """
        stacks = [
            stack
            for stack in stacks
            if stack.terms.isdisjoint(self.skip_image_types)
            and (not self.require or has_tags(stack.header, self.require, stack.terms))
            and not has_tags(stack.header, self.forbid, stack.terms)
            and (described_as(stack, self.prefer_description) or not self._is_skipped(stack))
        ]
        for pattern in (self.prefer_description, self.wanted_description):
            stacks = [stack for stack in stacks if described_as(stack, pattern)] or stacks
        if self.contrasts:
            best = min(map(self.rank, stacks), default=0)
            stacks = [stack for stack in stacks if self.rank(stack) == best]
        return [stack for stack in stacks if not any(is_better_corrected(other, stack) for other in stacks)]


NO_RULES = SeriesRules()


def is_of_series(image: Dataset, series: str | None) -> bool:
    """Whether `--series`, a UID or a number with or without its part, leaves this image in."""
    return series is None or series.partition(":")[0] in (str(series_number(image)), image.get("SeriesInstanceUID"))


def modalities_of(images: Iterable[Dataset]) -> str:
    found = {str(image.get("Modality")) for image in images}
    return ", ".join(sorted({modality if modality in KNOWN_MODALITIES else "other images" for modality in found}))


def choose_among(stacks: list[Stack], modality: str, series: str | None, rules: SeriesRules, advice: Advice) -> Stack:
    if series is None:
        chosen = rules.narrow(stacks)
        if not chosen:
            raise NoSuitableSeries(
                f"By its type or description, no {modality} volume suits. {advice.insist}: {listed(stacks)}."
            )
    else:
        chosen = [s for s in stacks if is_of_series(s.header, series) and (":" not in series or series == s.label)]
        if not chosen:
            raise Refusal(f"There is no {modality} series {series}. The input has: {listed(stacks)}.")
        if len(chosen) > 1:
            chosen = rules.narrow(chosen) or chosen
    if len(chosen) > 1:
        raise SeveralSeries(f"The input has {len(chosen)} {modality} volumes. {advice.choose}: {listed(chosen)}.")
    return chosen[0]


def choose_stack(
    images: list[Dataset],
    modality: str,
    series: str | None = None,
    rules: SeriesRules = NO_RULES,
    advice: Advice = BY_OPTION,
) -> Stack:
    """The one stack that the rules leave, or the one whose label or series UID is `series`."""
    stacks = find_stacks([image for image in images if image.get("Modality") == modality])
    if not stacks:
        found = modalities_of(image for image in images if image.get("Modality") != modality)
        raise Refusal(f"The input has no {modality} volume, only {found or 'localizers'}. Give the {modality} series.")
    return choose_among(stacks, modality, series, rules, advice)
