"""Which contrast an MR series has, by its description or else by its timing."""

import re
from typing import Literal

from synthct.io.dicom.frames import strings
from synthct.io.dicom.stacks import Stack

Contrast = Literal["t1", "t2", "flair", "t1_fat_suppressed", "t2_fat_suppressed"]
IN_WORDS: dict[Contrast, str] = {
    "t1": "T1",
    "t2": "T2",
    "flair": "FLAIR",
    "t1_fat_suppressed": "T1 with fat suppression",
    "t2_fat_suppressed": "T2 with fat suppression",
}
# In order: a "T1 FLAIR" is a T1, and a "T2 FLAIR" no T2.
WEIGHTINGS: dict[Contrast, str] = {
    "t1": r"(?<!pos)t1|mp.?rage|spgr|bravo",
    "flair": r"flair|dark.?fluid|da.fl",
    "t2_fat_suppressed": r"(?<![a-z])(stir|tirm)",
    "t2": r"(?<![a-z])t2|t2w",
}
FAT_SUPPRESSED = r"(?<![a-z])(fs(?![a-z])|spa?ir(?![a-z]))|fat.?(sat|sup)"
WITH_FAT = r"(?<![a-z])(non?|without|w/o|ohne|sans)[ _-]?(fs|fat)"
# Scan Options: DICOM's term, and Siemens's for SPAIR.
FAT_OPTIONS = {"FS", "SFS"}
LONG_ECHO_MS, FLAIR_INVERSION_MS, STIR_INVERSION_MS = 60, 1500, 260


def weighting_by_timing(stack: Stack) -> Contrast | None:
    """A short echo says nothing, since T1 and proton density share it."""
    first = stack.frames[0]
    if (first.number("EffectiveEchoTime", "EchoTime") or 0) < LONG_ECHO_MS:
        return None
    inversion_ms = first.number("InversionTime") or 0
    if inversion_ms >= FLAIR_INVERSION_MS:
        return "flair"
    return "t2_fat_suppressed" if 100 <= inversion_ms <= STIR_INVERSION_MS else "t2"


def contrast_of(stack: Stack) -> Contrast | None:
    """None if the series does not say."""
    header = stack.header
    description = str(header.get("SeriesDescription") or "").lower()
    named = (contrast for contrast, pattern in WEIGHTINGS.items() if re.search(pattern, description))
    weighting = next(named, None) or weighting_by_timing(stack)
    is_suppressed = (
        (re.search(FAT_SUPPRESSED, description) and not re.search(WITH_FAT, description))
        or not FAT_OPTIONS.isdisjoint(strings(header.get("ScanOptions")))
        or header.get("SpectrallySelectedSuppression") == "FAT"
    )
    if not is_suppressed:
        return weighting
    return "t1_fat_suppressed" if weighting in ("t1", None) else "t2_fat_suppressed"
