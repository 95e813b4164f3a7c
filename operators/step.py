"""What the operators share."""

from typing import Any

from monai.deploy.core import Fragment, Operator, OperatorSpec

from synthct.jobs.job import Job


class StepOperator(Operator):
    """An operator that does one step of `job`, from the port `receives` to the port `emits`."""

    receives: str | None = None
    emits: str | None = None
    error: Exception | None = None

    def __init__(self, fragment: Fragment, *conditions: Any, job: Job, name: str) -> None:
        self.job = job
        super().__init__(fragment, *conditions, name=name)

    def setup(self, spec: OperatorSpec) -> None:
        if self.receives:
            spec.input(self.receives)
        if self.emits:
            spec.output(self.emits)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        # Holoscan would convert a bare tensor or a dict of them, and lose the geometry; a tuple passes as it is.
        arguments = op_input.receive(self.receives) if self.receives else ()
        try:
            result = self.step(*arguments)
        except Exception as error:
            # Holoscan would log it with a traceback. Emitting nothing ends the run; the app raises it then.
            self.error = error
            return
        if self.emits and result is not None:
            op_output.emit((result,), self.emits)

    def step(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError
