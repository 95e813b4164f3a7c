"""Apply the bundle's preprocessing."""

from typing import Any

from synthct.operators.step import StepOperator

from synthct.jobs.exam import Exam


class PreprocessOperator(StepOperator):
    receives, emits = "exam", "prepared"

    def step(self, exam: Exam) -> dict[str, Any]:
        return self.job.preprocess(exam)
