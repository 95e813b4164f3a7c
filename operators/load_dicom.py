"""Load the input, and select its series and the bundle for it."""

from synthct.operators.step import StepOperator

from synthct.jobs.exam import Exam


class LoadDicomOperator(StepOperator):
    emits = "exam"

    def step(self) -> Exam:
        return self.job.read()
