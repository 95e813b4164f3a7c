"""`synthct evaluate`: scoring every case of a data set."""

import time
from html import escape
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from synthct.atomic import staged_files
from synthct.bundle import Bundle
from synthct.cases import Case, check_is_hu, find_cases, naming
from synthct.catalogue import input_modality
from synthct.chest.cases import read_chest
from synthct.errors import Refusal
from synthct.evaluation.metrics import score, uncertainty_scores
from synthct.evaluation.results import METRICS_CSV, METRICS_JSON, finite, summarise, write_results
from synthct.hounsfield import AIR_HU
from synthct.jobs.exam import MR, read_scan
from synthct.mr.pairs import read_pair
from synthct.networks.lpips import Lpips
from synthct.pictures.differences import draw_differences
from synthct.pictures.page import image_tag, page, table
from synthct.progress import each
from synthct.training.data import Split
from synthct.volumes.files import find_volume
from synthct.volumes.grid import Grid, voxels_of
from synthct.volumes.resample import enlarged, resample

PAGE = "differences.html"
MIN_COVERED_SHARE = 0.9


def read_prediction(folder: Path, name: str, case: Case) -> MetaTensor:
    """`<case>/ct.nii.gz`, `<case>/ct/*.dcm` or `<case>.nii.gz`."""
    path = find_volume(folder / name, "ct") or find_volume(folder, name) or folder / name / "ct"
    if not path.exists():
        raise Refusal(f"It has no prediction: expected {name}/ct.nii.gz or {name}.nii.gz.")
    ct = check_is_hu(read_scan([path], "CT")[0])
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
    prepared = model.preprocess(case.image)
    refused, ct = bool(model.check(prepared).problem), model.infer(prepared)
    uncertainty = model.uncertainty(ct, prepared)
    facts = {"infer_seconds": time.perf_counter() - start, "refused_by_check": refused}
    if uncertainty is not None:
        real = Grid.of(case.ct)
        facts |= uncertainty_scores(
            voxels_of(resample(ct, real, AIR_HU)), voxels_of(enlarged(uncertainty, real, 0)), case
        )
    return ct, facts


def held_out_cases(model: Bundle | None, dataset_dir: Path) -> list[Path]:
    settings = model.metadata.get("training", {}).get("settings") if model else None
    if not model or not settings or not settings["folds"]:
        raise Refusal("--held-out needs a --bundle that was trained with --folds.")
    split = Split(dataset_dir, settings["folds"], settings["fold"])
    if split.summary() != model.metadata["training"]["data"]:
        raise Refusal("--held-out needs the data set that the bundle was trained on, unchanged.")
    return split.validation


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
    model = Bundle(bundle, device=device, settings=settings).load() if bundle else None
    cases = held_out_cases(model, Path(dataset_dir)) if held_out else find_cases(dataset_dir, "val")
    from_mr = input_modality(model.metadata) == MR if model else any(find_volume(case, "mr") for case in cases)
    perceptual = Lpips.pretrained() if lpips else None

    with staged_files(Path(output_dir), [METRICS_JSON, METRICS_CSV, PAGE], overwrite) as drafts:
        scores, sections = {}, []
        for path in each(cases, "Scoring"):
            with naming(path):
                case = read_pair(path) if from_mr else read_chest(path)
                ct, facts = (
                    predict(model, case) if model else (read_prediction(Path(predictions or ""), path.name, case), {})
                )
                ct = resample(ct, Grid.of(case.ct), AIR_HU)
                facts |= dose_scores(ct, case, density_table) if dose else {}
            measured = score(voxels_of(ct), case, perceptual) | facts
            scores[path.name] = {name: finite(value) for name, value in measured.items()}
            heading = f"<h2>{escape(path.name)}: MAE {measured['mae_hu']:.1f} HU</h2>"
            sections.append((measured["mae_hu"], heading + image_tag(draw_differences(ct, case), "Difference maps")))

        scored = f"{model.name} {model.version}" if model else "predictions"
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
        body += [section for _, section in sorted(sections, reverse=True)]
        (drafts / PAGE).write_text(page(f"Evaluation of {scored}", body), encoding="utf-8")
    return result
