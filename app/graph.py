"""The operator graph."""

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application
from synthct.operators.check import CheckOperator
from synthct.operators.inference import DiffusionInferenceOperator, ProjectionInferenceOperator
from synthct.operators.load_dicom import LoadDicomOperator
from synthct.operators.preprocess import PreprocessOperator
from synthct.operators.write_dicom import WriteDicomOperator

from synthct import __version__
from synthct.jobs.job import Job
from synthct.precision import keep_freed_memory


class SynthCtApp(Application):
    """Load and select DICOM, preprocess, check, infer on the MR or the radiograph branch, write DICOM."""

    def __init__(self, job: Job) -> None:
        self.job = job
        super().__init__(["synthct"])  # or it would parse sys.argv for options of its own
        self.name, self.version = "synthct", __version__

    def compose(self) -> None:
        load = LoadDicomOperator(self, CountCondition(self, 1), job=self.job, name="load_dicom")
        preprocess = PreprocessOperator(self, job=self.job, name="preprocess")
        check = CheckOperator(self, job=self.job, name="check")
        diffusion = DiffusionInferenceOperator(self, job=self.job, name="diffusion_inference")
        projection = ProjectionInferenceOperator(self, job=self.job, name="projection_inference")
        write = WriteDicomOperator(self, job=self.job, name="write_dicom")
        self.steps = [load, preprocess, check, diffusion, projection, write]
        self.add_flow(load, preprocess)
        self.add_flow(preprocess, check)
        for branch in (diffusion, projection):
            self.add_flow(check, branch)
            self.add_flow(branch, write)

    def run(self) -> None:
        keep_freed_memory()  # before the worker thread starts
        super().run()
        for step in self.steps:
            if step.error:
                raise step.error
