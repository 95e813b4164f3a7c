"""Write the CT series, its preview and `status.json`."""

from monai.data import MetaTensor
from synthct.operators.step import StepOperator


class WriteDicomOperator(StepOperator):
    receives = "ct"

    def step(self, ct: MetaTensor) -> None:
        self.job.write(ct)
