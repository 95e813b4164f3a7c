"""`synthct evaluate`: scoring every case of a data set."""

import logging
import time
from collections.abc import Callable
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monai.data import MetaTensor

from synthct.bundle.bundle import Bundle
from synthct.bundle.catalogue import read_shipped, shipped_files
from synthct.bundle.fingerprints import trained_on
from synthct.core.atomic import staged_files
from synthct.core.errors import Refusal
from synthct.core.grid import Grid, voxels_of
from synthct.core.hounsfield import AIR_HU
from synthct.core.process import keep_freed_memory
from synthct.core.progress import each
from synthct.core.resample import enlarged, resample
from synthct.dose.density import read_density_table
from synthct.dose.protons import read_stopping_powers
from synthct.io.cases import Case, check_is_hu, naming, read_reference, recorded_input
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.dicom.selection import BY_FILES
from synthct.io.scans import read_scan
from synthct.io.source import Source
from synthct.io.volume_files import find_volume, is_volume_file
from synthct.networks.lpips import Lpips
from synthct.report.pictures.differences import draw_differences
from synthct.report.pictures.page import image_tag, page, table
from synthct.workflows.evaluate.metrics import score, uncertainty_scores
from synthct.workflows.evaluate.results import METRICS_CSV, METRICS_JSON, TRAINED_ON, finite, summarise, write_results
from synthct.workflows.evaluate.set_up import set_up_scores
from synthct.workflows.evaluate.tolerances import broken_by, check_are_measured, read_tolerances, verdict_of
from synthct.workflows.provenance import provenance
from synthct.workflows.train.data import cases_to_score
from synthct.xray.cases import read_chest

LOG = logging.getLogger(__name__)
PAGE, PDF = "differences.html", "commissioning.pdf"
DOSE_SCORES = ("target_", "gamma_", "water_", "range_")
MIN_COVERED_SHARE = 0.9


def read_prediction(folder: Path, name: str, case: Case) -> MetaTensor:
    """`<case>/ct.nii.gz`, `<case>/ct/*.dcm` or `<case>.nii.gz`."""
    path = find_volume(folder / name, "ct") or find_volume(folder, name) or folder / name / "ct"
    if not path.exists():
        raise Refusal(f"It has no prediction: expected {name}/ct.nii.gz or {name}.nii.gz.")
    ct = check_is_hu(read_scan(Source([path], advice=BY_FILES), "CT")[0])
    reach = resample(Grid.of(ct).holding(voxels_of(ct) * 0 + 1), Grid.of(case.ct), 0)
    if voxels_of(reach)[voxels_of(case.mask) > 0].mean() < MIN_COVERED_SHARE:
        raise Refusal(f"The prediction ({Grid.of(ct)}) does not cover the real CT ({Grid.of(case.ct)}).")
    return ct


def predict(model: Bundle, case: Case) -> tuple[MetaTensor, dict[str, float]]:
    """A case that `run` would refuse is scored all the same, and counted."""
    start = time.perf_counter()
    prepared = model.prepare(model.input.exam_of(case.image))
    result = model.infer(prepared, model.check(prepared), force=True)
    facts = {"infer_seconds": time.perf_counter() - start, "refused_by_check": bool(result.provenance.verdict.problem)}
    if result.uncertainty is not None:
        real = Grid.of(case.ct)
        ct, width_hu = resample(result.ct, real, AIR_HU), enlarged(result.uncertainty.half_width_hu, real, 0)
        facts |= uncertainty_scores(voxels_of(ct), voxels_of(width_hu), case)
    return result.ct, facts


def reference_reader(dataset_dir: Path, cases: list[Path]) -> Callable[[Path], Case]:
    """Without a bundle to say: pairs are scored in their masks, and CTs alone by the chest's protocol."""
    stems = {file.name.split(".")[0] for case in cases for file in case.iterdir() if is_volume_file(file)}
    declared = [recorded_input(dataset_dir), *(read_shipped("input", name) for name in shipped_files("input"))]
    scans = {channel["name"] for taken in declared for channel in taken.get("channels", ())}
    return read_reference if stems & scans else read_chest


def training_cases_note(seen: int, cases: int) -> str:
    outcome = "so these scores flatter it" if seen == cases else "which are marked, and left out of the summary"
    return f"The bundle was TRAINED on {seen} of the {cases} cases, {outcome}."


def write_page(title: str, top: list[str], sections: list[Path], path: Path) -> None:
    """The cases' sections come from files, so that memory does not grow with their number."""
    start, _, end = page(title, top).rpartition("</html>")
    with path.open("w", encoding="utf-8") as file:
        file.write(start)
        file.writelines(section.read_text(encoding="utf-8") for section in sections)
        file.write(f"</html>{end}")


@quiet_pydicom()
def evaluate(
    dataset_dir: str | Path,
    output_dir: str | Path,
    *,
    bundle: str | Path | None = None,
    predictions: str | Path | None = None,
    held_out: bool = False,
    lpips: bool = False,
    dose: bool = False,
    density_table: str | Path | None = None,
    stopping_power_table: str | Path | None = None,
    target: str | None = None,
    tolerances: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a bundle, or another tool's `predictions`, and return the content of `metrics.json`.

    Args:
        held_out: score the cases that the bundle's training left out of this data set.
        lpips: add LPIPS for chests, which downloads VGG-16 once.
        dose: add the dose and the proton range, with the two tables if they are given.
        target: which of each case's structures that is for.
        tolerances: a JSON file, or "default". The result gains a `verdict`. One for dose or range implies `dose`.
        settings: arguments for the bundle's inferer.
    """
    if (bundle is None) == (predictions is None):
        raise Refusal("Give either a bundle or a folder of predictions to score.")
    limits = {} if tolerances is None else read_tolerances(tolerances)
    dose = dose or any(name.startswith(DOSE_SCORES) for name in limits)
    given = {"A density table": density_table, "A stopping-power table": stopping_power_table, "--target": target}
    if not dose and (unused := [name for name, value in given.items() if value]):
        raise Refusal(f"{unused[0]} is only for --dose. Add that, or leave it out.")
    tables = {}
    if dose:
        from synthct.workflows.evaluate.doses import CaseDose  # an extra

        tables["density_table"] = read_density_table(density_table)
        tables["stopping_power_table"] = read_stopping_powers(stopping_power_table)
    keep_freed_memory()
    model = Bundle(bundle, device=device, settings=settings).load() if bundle else None
    cases = cases_to_score(dataset_dir, model, held_out)
    read_case = model.input.read_case if model else reference_reader(Path(dataset_dir), cases)
    seen = trained_on(model.root, cases) if model else []
    for warning in (warnings := [training_cases_note(len(seen), len(cases))] * bool(seen)):
        LOG.warning(warning)
    perceptual = Lpips.pretrained() if lpips else None

    names = [*[PDF] * bool(limits), PAGE, METRICS_CSV, METRICS_JSON]
    with (
        staged_files(Path(output_dir), names, overwrite, stale=[PDF]) as drafts,
        TemporaryDirectory(dir=drafts) as scratch,
    ):
        scores, doses, sections, pictures = {}, {}, [], {}
        for number, path in enumerate(each(cases, "Scoring")):
            with naming(path):
                case = read_case(path)
                ct, facts = (
                    predict(model, case) if model else (read_prediction(Path(predictions or ""), path.name, case), {})
                )
                ct = resample(ct, Grid.of(case.ct), AIR_HU)
                dosed = CaseDose.of(ct, case, path, tables, target) if dose else None
            facts |= set_up_scores(ct, case, dosed.comparison.centre_mm if dosed else None)
            if dosed:
                facts, doses[path.name] = facts | dosed.scores(), dosed.record()
            measured = score(voxels_of(ct), case, perceptual) | facts | ({TRAINED_ON: path in seen} if model else {})
            check_are_measured(limits, measured)
            scores[path.name] = {name: finite(value) for name, value in measured.items()}
            heading = f"<h2>{escape(path.name)}: MAE {measured['mae_hu']:.1f} HU{' (TRAINED ON)' * (path in seen)}</h2>"
            differences, section = draw_differences(ct, case), Path(scratch, f"{number}.html")
            section.write_text(heading + image_tag(differences, "Difference maps"), encoding="utf-8")
            sections.append((measured["mae_hu"], section))
            if broken_by(scores[path.name], limits):
                drawn = [differences, *([dosed.picture()] if dosed else [])]
                pictures[path.name] = [Path(scratch, f"{number}_{index}.jpg") for index in range(len(drawn))]
                for picture, file in zip(drawn, pictures[path.name], strict=True):
                    picture.save(file, quality=88)

        scored = f"{model.name} {model.version}" if model else "predictions"
        scored += ", on its TRAINING cases" * (len(seen) == len(cases))
        made_by = {"name": model.name, "version": model.version, "sha256": model.checksum} if model else None
        result: dict[str, Any] = {
            "scored": scored,
            "settings": model.settings if model else {},
            "provenance": provenance(made_by, **tables),
            **({"verdict": verdict_of(scores, limits)} if limits else {}),
            "summary": summarise(scores),
            "cases": scores,
            **({"dose": doses} if dose else {}),
        }
        write_results(result, drafts)
        rows = [[name, *spread.values()] for name, spread in result["summary"].items()]
        top = [f'<p class="alarm">{warning}</p>' for warning in warnings]
        top += [table(["Score", "Mean", "SD", "Cases"], rows), "<p>The worst case comes first.</p>"]
        write_page(f"Evaluation of {scored}", top, [file for _, file in sorted(sections, reverse=True)], drafts / PAGE)
        if limits:
            from synthct.report.commissioning import commissioning_pdf  # reportlab and its fonts are slow to load

            (drafts / PDF).write_bytes(commissioning_pdf(result, warnings, pictures))
    return result
