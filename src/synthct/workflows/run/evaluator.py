"""What `python -m monai.bundle run` runs."""

from pathlib import Path
from typing import Any

import torch
from monai.engines import Evaluator

from synthct.bundle.bundle import Bundle
from synthct.core.site_settings import read_site
from synthct.workflows.run.batch import Task, run_tasks
from synthct.workflows.run.status import Record, output_folder


class BundleEvaluator(Evaluator):
    """Does what `synthct run` does, with the calling config's own components, so its overrides count.

    Args:
        components: `input`, `network`, `preprocessing`, `check`, `inferer`, `postprocessing` and `uncertainty`.
    """

    def __init__(
        self,
        *,
        bundle_root: str,
        device: torch.device | str,
        dataset: list[Task],
        output_dir: str,
        overwrite: bool = False,
        force: bool = False,
        series: str | int | tuple[str | int, ...] | None = None,
        site: str | None = None,
        heart_on_right: str | None = None,
        pixel_mm: tuple[float, float] | float | None = None,
        **components: Any,
    ) -> None:
        super().__init__(device, [dataset], decollate=False)
        self.bundle = Bundle(bundle_root, device=device, components=components)
        self.output_dir, self.site, self.overwrite = Path(output_dir), site, overwrite
        if series is not None:  # MONAI's command line reads 7 as a number, and 7,8 as a tuple
            series = ",".join(map(str, series)) if isinstance(series, tuple) else str(series)
        self.options: dict[str, Any] = {"force": force, "series": series, "heart_on_right": heart_on_right}
        self.options["pixel_mm"] = pixel_mm

    def _iteration(self, engine: Any, tasks: list[Task]) -> Record:
        with output_folder(self.output_dir, self.overwrite) as folder:
            site = read_site(self.site)
            return run_tasks(tasks, [self.bundle], folder, site, overwrite=self.overwrite, **self.options)
