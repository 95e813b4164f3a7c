"""Reading the attributes of a plan's beam."""

import math
from typing import Any

import numpy as np
from pydicom import Dataset


class Lacking(Exception):
    """What a beam has or lacks, as words that follow "the plan has"."""


def numbers(value: Any, name: str, count: int) -> tuple[float, ...]:
    if value is None:
        raise Lacking(f"no {name}")
    try:
        values = np.array(value, float).reshape(count)
    except (TypeError, ValueError):
        values = np.array([math.nan])
    if not np.isfinite(values).all():
        raise Lacking(f"something other than {count} number{'s' * (count > 1)} as its {name}")
    return tuple(values.tolist())


def stated(item: Dataset, keyword: str) -> Any:
    """None if the attribute is missing or empty."""
    return item[keyword].value if keyword in item and not item[keyword].is_empty else None
