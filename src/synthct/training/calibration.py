"""`synthct calibrate`: fitting a bundle's uncertainty to patients that it was not trained on."""

from pathlib import Path

from synthct.atomic import check_is_new, staged
from synthct.bundle import INFERENCE_CONFIG, Bundle
from synthct.cases import find_cases, patient_of
from synthct.catalogue import METADATA, copy_bundle, input_modality, write_json
from synthct.chest.cases import read_chest
from synthct.evaluation.cohort import held_out_cases
from synthct.jobs.exam import MR
from synthct.mr.pairs import read_pair
from synthct.training.validation import Validation

# For a bundle that was stored before there was uncertainty.
DEFAULT = {"_target_": "synthct.checking.uncertainty.Uncertainty", "bundle_root": "@bundle_root", "cell_mm": 2.0}


def calibrate(
    bundle: str | Path,
    dataset_dir: str | Path,
    output_dir: str | Path,
    *,
    held_out: bool = False,
    device: str | None = None,
) -> None:
    """Copy a bundle to `output_dir`, with its uncertainty fitted to the cases in `dataset_dir`.

    Args:
        held_out: use only the cases that the bundle's training left out of this data set.
    """
    check_is_new(Path(output_dir))
    changes = {} if "uncertainty" in Bundle(bundle).config else {"uncertainty": DEFAULT}
    model = Bundle(bundle, device=device, changes=changes).load()
    cases = held_out_cases(model, Path(dataset_dir)) if held_out else find_cases(dataset_dir, "val")
    validation = Validation(model, cases, read_pair if input_modality(model.metadata) == MR else read_chest)
    with staged(Path(output_dir).resolve()) as root:
        copy_bundle(model.root, root)
        model.component("uncertainty").fit(validation.results(), root)
        write_json(model.config, root / INFERENCE_CONFIG)
        patients = len({patient_of(case.name) for case in cases})
        write_json({**model.metadata, "name": root.name, "calibration_patients": patients}, root / METADATA)
