"""Choosing the stack to convert. Where the rules leave a choice, the user makes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from synthct.dicom.stacks import Stack, find_stacks
from synthct.errors import Refusal


def described_as(stack: Stack, pattern: str | None) -> bool:
    return bool(pattern and re.search(pattern, str(stack.header.get("SeriesDescription") or ""), re.IGNORECASE))


@dataclass(frozen=True)
class SeriesRules:
    """The `series` section of the site settings, and the description that the bundles' metadata asks for."""

    prefer_description: str | None = None
    skip_description: str | None = None
    skip_image_types: Sequence[str] = ()
    wanted_description: str | None = None

    def narrow(self, stacks: list[Stack]) -> list[Stack]:
        """Drop what is skipped. Of the rest, keep those preferred by the site, then those the bundles want."""
        stacks = [
            stack
            for stack in stacks
            if not set(stack.frames[0].image_type[2:]) & set(self.skip_image_types)
            and (described_as(stack, self.prefer_description) or not described_as(stack, self.skip_description))
        ]
        for pattern in (self.prefer_description, self.wanted_description):
            stacks = [stack for stack in stacks if described_as(stack, pattern)] or stacks
        return stacks


NO_RULES = SeriesRules()


def is_of_series(image: Dataset, series: str | None) -> bool:
    """Whether `--series`, a UID or a number with or without its part, leaves this image in."""
    return series is None or series.partition(":")[0] in (
        str(image.get("SeriesNumber") or 0),
        image.get("SeriesInstanceUID"),
    )


def listed(stacks: list[Stack]) -> str:
    return "; ".join(map(str, stacks))


def choose_stack(
    images: list[Dataset], modality: str, series: str | None = None, rules: SeriesRules = NO_RULES
) -> Stack:
    """The one stack that the rules leave, or the one whose label or series UID is `series`."""
    stacks = find_stacks([image for image in images if image.get("Modality") == modality])
    if not stacks:
        found = ", ".join(sorted({str(image.get("Modality")) for image in images} - {modality}))
        raise Refusal(f"The input has no {modality} volume, only {found or 'localizers'}. Give the {modality} series.")
    if series is None:
        chosen = rules.narrow(stacks)
        if not chosen:
            raise Refusal(
                f"By its type or description, no {modality} volume suits. To insist, use --series: {listed(stacks)}."
            )
    else:
        chosen = [s for s in stacks if is_of_series(s.header, series) and (":" not in series or series == s.label)]
        if not chosen:
            raise Refusal(f"There is no {modality} series {series}. The input has: {listed(stacks)}.")
        if len(chosen) > 1:
            chosen = rules.narrow(chosen) or chosen
    if len(chosen) > 1:
        raise Refusal(
            f"The input has {len(chosen)} {modality} volumes. Choose with --series or the site setting "
            f"series.prefer_description: {listed(chosen)}."
        )
    return chosen[0]
