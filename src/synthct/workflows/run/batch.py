"""Running one exam, or every case of a data set."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import find_bundles
from synthct.bundle.protocols import Input
from synthct.core.errors import Refusal, root_cause
from synthct.core.folders import closed_folders, files_under
from synthct.core.json_files import write_json
from synthct.core.process import keep_freed_memory
from synthct.core.progress import each
from synthct.core.site_settings import Site, read_site
from synthct.io.source import Source
from synthct.io.volume_files import VOLUME_SUFFIXES
from synthct.workflows.run.outputs import write
from synthct.workflows.run.status import STATUS_FILE, OutputFolder, Record, failure_record, new_record, output_folder
from synthct.workflows.run.steps import synthesise

LOG = logging.getLogger(__name__)
Paths = str | Path | Sequence[str | Path]


class Task(NamedTuple):
    inputs: list[Path]
    output_dir: Path


def find_tasks(inputs: Paths, output_dir: str | Path, input: Input | Sequence[Input]) -> list[Task]:
    """One task for each case of a data set, such as `<case>/mr.nii.gz`; else one for the whole of `inputs`."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    stems = {stem for taken in (input if isinstance(input, Sequence) else [input]) for stem in taken.scan_names}
    names = {stem + suffix for stem in stems for suffix in VOLUME_SUFFIXES}
    files = files_under(paths) if len(paths) == 1 else []
    cases = {scan.parent for scan in files if scan.name in names}
    if not cases or paths[0].is_file() or paths[0] in cases:
        return [Task(paths, Path(output_dir))]
    cases.update(closed_folders(files, cases))
    return [Task([case], Path(output_dir) / case.relative_to(paths[0])) for case in sorted(cases)]


def run_cases(tasks: Sequence[Task], folder: OutputFolder, run_case: Callable[[Task], Record]) -> Record:
    """A bad case is recorded, and the rest go on."""
    summary, cases = new_record("ok"), {}
    for number, task in enumerate(each(tasks, "Cases"), 1):
        try:
            record = run_case(task)
        except Exception as error:
            record = failure_record(root_cause(error))
            LOG.warning("Case %d of %d: %s", number, len(tasks), record["reason"])
        cases[task.output_dir.relative_to(folder.path).as_posix()] = record["status"]
        summary |= {key: record[key] for key in ("bundle", "bundle_version", "settings") if record[key]}
        summary["seconds"] = {
            stage: round(sum_ + record["seconds"][stage], 3) for stage, sum_ in summary["seconds"].items()
        }
    counts = Counter(cases.values())
    summary["cases"] = cases
    if counts["ok"] == len(cases):
        with folder.delivering([]) as drafts:
            write_json(summary, drafts / STATUS_FILE)
        return summary
    reason = f"{len(cases) - counts['ok']} of {len(cases)} cases gave no CT. status.json lists them."
    folder.save(summary | {"status": "failed" if counts["failed"] else "refused", "reason": reason})
    raise OSError(None, reason.rstrip(".")) if counts["failed"] else Refusal(reason)


def run_tasks(
    tasks: Sequence[Task],
    bundles: Sequence[Bundle],
    folder: OutputFolder,
    site: Site,
    *,
    overwrite: bool,
    force: bool,
    **stated: Any,
) -> Record:
    """`stated` is what the user says about the input, as `Source` takes it."""
    keep_freed_memory()

    def run_into(task: Task, own: OutputFolder) -> Record:
        return write(synthesise(Source(task.inputs, rules=site.series, **stated), bundles, force), own, site.output)

    def run_case(task: Task) -> Record:
        with output_folder(task.output_dir, overwrite) as own:
            return run_into(task, own)

    return run_into(tasks[0], folder) if tasks[0].output_dir == folder.path else run_cases(tasks, folder, run_case)


def run(
    inputs: Paths,
    output_dir: str | Path,
    *,
    bundle: str | Path | None = None,
    series: str | None = None,
    overwrite: bool = False,
    force: bool = False,
    site: str | Path | None = None,
    parametric_map: bool = False,
    pdf_report: bool = False,
    views: Sequence[str] | None = None,
    heart_on_right: str | None = None,
    pixel_mm: Sequence[float] | float | None = None,
    device: str | None = None,
    **settings: Any,
) -> Record:
    """Do what `synthct run` does, and return the content of `status.json`.

    Args:
        site: a file of site settings.
        parametric_map, pdf_report: switch on the site settings of these names.
        views: what each of two radiograph files shows: "pa", "ap", "lateral" or "rl".
        heart_on_right: for a frontal radiograph that shows it there: "mirrored" turns the view back, and
            "dextrocardia" keeps it.
        pixel_mm: the pixel size of both pictures, or of each, at the middle of the chest.
        settings: arguments for the bundle's inferer, such as `steps`, `samples`, `seed` and `precision`.

    Raises:
        Refusal: the input cannot give a right CT.
    """
    with output_folder(Path(output_dir), overwrite) as folder:
        own = read_site(site).changed(
            output={"parametric_map": parametric_map or None, "pdf_report": pdf_report or None}
        )
        roots = find_bundles([bundle] if bundle else None)
        bundles = [Bundle(root, device=device, settings=settings) for root in roots]
        tasks = find_tasks(inputs, output_dir, [offered.input for offered in bundles])
        stated = {"series": None if series is None else str(series), "views": views, "heart_on_right": heart_on_right}
        return run_tasks(tasks, bundles, folder, own, overwrite=overwrite, force=force, pixel_mm=pixel_mm, **stated)
