"""Tolerances, and the verdict that they give on each patient."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError
from scipy import stats

from synthct.bundle.catalogue import read_shipped
from synthct.core.errors import Refusal
from synthct.io.cases import patient_of
from synthct.workflows.evaluate.results import Scores, finite, unseen

CONFIDENCE = 0.95


class Tolerance(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    source: str | None = None

    def excess(self, value: float | None) -> float:
        """How far a value lies beyond the nearer limit. One that could not be measured lies beyond any."""
        if value is None:
            return np.inf
        return max(-np.inf if self.min is None else self.min - value, -np.inf if self.max is None else value - self.max)


def read_tolerances(name_or_file: str | Path) -> dict[str, Tolerance]:
    tolerances = {}
    for score, limits in read_shipped("tolerance", name_or_file).items():
        problem = Refusal(f'The tolerance for {score!r} must be like {{"min": 0.7}} or {{"min": -20, "max": 20}}.')
        try:
            tolerances[score] = tolerance = Tolerance.model_validate(limits)
        except ValidationError as invalid:
            raise problem from invalid
        given = [limit for limit in (tolerance.min, tolerance.max) if limit is not None]
        if not given or given != sorted(given):
            raise problem
    if not tolerances:
        raise Refusal("The file of tolerances has none, so nothing could fail. Give at least one.")
    return tolerances


def check_are_measured(tolerances: Collection[str], scores: Collection[str]) -> None:
    for name in tolerances:
        if name not in scores:
            near = difflib.get_close_matches(name, scores, 3) or scores
            raise Refusal(f"There is a tolerance for {name!r}, which is no score here. Choose among {', '.join(near)}.")


def judged_score(tolerance: Tolerance, values: dict[str, float | None]) -> dict[str, Any]:
    """The confidence limits are of the mean over patients, since one patient's slices are not independent."""
    worst = max(values, key=lambda case: tolerance.excess(values[case]))
    by_patient: dict[str, list[float]] = {}
    for case, value in values.items():
        if value is not None:
            by_patient.setdefault(patient_of(case), []).append(value)
    means, limits = [np.mean(own) for own in by_patient.values()], None
    if len(means) > 1:
        reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(means) - 1) * stats.sem(means)
        limits = [finite(np.mean(means) + sign * reach) for sign in (-1, 1)]
    found = {"worst_case": worst, "worst": values[worst], "mean": finite(np.mean(means)) if means else None}
    return tolerance.model_dump(exclude_none=True) | found | {"confidence_limits": limits}


def broken_by(scores: dict[str, float | None], tolerances: dict[str, Tolerance]) -> list[str]:
    return [name for name, tolerance in tolerances.items() if tolerance.excess(scores[name]) > 0]


def verdict_of(cases: Scores, tolerances: dict[str, Tolerance]) -> dict[str, Any]:
    """A patient passes if each of their cases keeps every tolerance. The statistics leave training cases out."""
    broken = {case: names for case, scores in cases.items() if (names := broken_by(scores, tolerances))}
    failing, counted = set(map(patient_of, broken)), set(map(patient_of, unseen(cases)))
    rate = stats.binomtest(len(failing & counted), len(counted), alternative="less").proportion_ci(CONFIDENCE)
    return {
        "passed": not broken,
        "patients": {patient: "fail" if patient in failing else "pass" for patient in map(patient_of, cases)},
        "broken": broken,
        "failure_rate_upper_limit_percent": round(100 * rate.high, 1),
        "tolerances": {
            name: judged_score(tolerance, {case: scores[name] for case, scores in unseen(cases).items()})
            for name, tolerance in tolerances.items()
        },
    }
