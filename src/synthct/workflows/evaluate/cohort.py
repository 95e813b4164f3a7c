"""`synthct evaluate`: scoring every case of a data set."""

import logging
import time
from collections.abc import Callable
from html import escape
from pathlib import Path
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
from synthct.workflows.train.data import cases_to_score
from synthct.xray.cases import read_chest

LOG = logging.getLogger(__name__)
PAGE = "differences.html"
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


def dose_scores(ct: MetaTensor, case: Case, density_table: str | Path | None) -> dict[str, float]:
    """On the standard beams, with air outside the mask in both CTs."""
    from synthct.dose.comparison import compare  # an extra
    from synthct.dose.density import read_density_table

    real, synthetic = (Grid.of(ct).holding(voxels_of(v).where(voxels_of(case.mask) > 0, AIR_HU)) for v in (case.ct, ct))
    comparison = compare(real, synthetic, read_density_table(density_table))
    scores: dict[str, float] = {}
    for name, prefix in (("synthetic", ""), ("water", "water_")):
        found = comparison.scores(name)
        found["target_absolute_difference_percent"] = abs(found["target_mean_difference_percent"])
        scores |= {prefix + key: value for key, value in found.items()}
    return scores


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
    overwrite: bool = False,
    device: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a bundle, or another tool's `predictions`, and return the content of `metrics.json`.

    Args:
        held_out: score the cases that the bundle's training left out of this data set.
        lpips: add LPIPS for chests, which downloads VGG-16 once.
        dose: add the dose on five standard beams, with `density_table` if one is given.
        settings: arguments for the bundle's inferer.
    """
    if (bundle is None) == (predictions is None):
        raise Refusal("Give either a bundle or a folder of predictions to score.")
    if density_table and not dose:
        raise Refusal("A density table is only for --dose. Add that, or leave the table out.")
    keep_freed_memory()
    model = Bundle(bundle, device=device, settings=settings).load() if bundle else None
    cases = cases_to_score(dataset_dir, model, held_out)
    read_case = model.input.read_case if model else reference_reader(Path(dataset_dir), cases)
    if seen := trained_on(model.root, cases) if model else []:
        LOG.warning(training_cases_note(len(seen), len(cases)))
    perceptual = Lpips.pretrained() if lpips else None

    with staged_files(Path(output_dir), [METRICS_JSON, METRICS_CSV, PAGE], overwrite) as drafts:
        scores, sections = {}, []
        for path in each(cases, "Scoring"):
            with naming(path):
                case = read_case(path)
                ct, facts = (
                    predict(model, case) if model else (read_prediction(Path(predictions or ""), path.name, case), {})
                )
                ct = resample(ct, Grid.of(case.ct), AIR_HU)
                facts |= dose_scores(ct, case, density_table) if dose else {}
            measured = score(voxels_of(ct), case, perceptual) | facts | ({TRAINED_ON: path in seen} if model else {})
            scores[path.name] = {name: finite(value) for name, value in measured.items()}
            heading = f"<h2>{escape(path.name)}: MAE {measured['mae_hu']:.1f} HU{' (TRAINED ON)' * (path in seen)}</h2>"
            sections.append((measured["mae_hu"], heading + image_tag(draw_differences(ct, case), "Difference maps")))

        scored = f"{model.name} {model.version}" if model else "predictions"
        scored += ", on its TRAINING cases" * (len(seen) == len(cases))
        summary = summarise(scores)
        result = {
            "scored": scored,
            "settings": model.settings if model else {},
            "summary": summary,
            "cases": scores,
        }
        write_results(result, drafts)
        rows = [[name, *spread.values()] for name, spread in summary.items()]
        body = [table(["Score", "Mean", "SD", "Cases"], rows), "<p>The worst case comes first.</p>"]
        body[:0] = [f'<p class="alarm">{training_cases_note(len(seen), len(cases))}</p>'] * bool(seen)
        body += [section for _, section in sorted(sections, reverse=True)]
        (drafts / PAGE).write_text(page(f"Evaluation of {scored}", body), encoding="utf-8")
    return result
