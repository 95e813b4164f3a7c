"""Refuse input that is unlike the training data, and so pick the bundle that suits it."""

from typing import Any

from synthct.operators.step import StepOperator


class CheckOperator(StepOperator):
    receives, emits = "prepared", "checked"

    def step(self, prepared: dict[str, Any]) -> dict[str, Any]:
        return self.job.check(prepared)
