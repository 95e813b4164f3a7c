"""Run the bundle's inferer: one operator for each branch of the graph."""

from typing import Any

from monai.data import MetaTensor
from synthct.operators.step import StepOperator

from synthct.jobs.exam import MR, RADIOGRAPHS


class InferenceOperator(StepOperator):
    """Both branches receive every exam, and the one for another modality emits nothing."""

    receives, emits = "checked", "ct"
    modality: str

    def step(self, prepared: dict[str, Any]) -> MetaTensor | None:
        return self.job.infer(prepared) if self.job.exam.modality == self.modality else None


class DiffusionInferenceOperator(InferenceOperator):
    modality = MR


class ProjectionInferenceOperator(InferenceOperator):
    modality = RADIOGRAPHS
