"""The output folder, and `status.json`: the record of a run, and of which files in that folder are synthct's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthct import __version__
from synthct.bundle.values import FailedCheck, Provenance, SyntheticCt
from synthct.core.atomic import owned, replacing
from synthct.core.errors import Refusal, reason_of, root_cause, unwrapping_errors
from synthct.core.json_files import STATUS_FILE, read_json, write_json

DICOM_RESULT, NIFTI_RESULT, PREVIEW, PAGE = "ct", "ct.nii.gz", "preview.png", "report.html"
UNCERTAINTY, PARAMETRIC_MAP, DICOM_PDF, PDF = "uncertainty.nii.gz", "uncertainty.dcm", "report.dcm", "report.pdf"
STRUCTURES, DICOM_LUNGS, NIFTI_LUNGS = "structures.dcm", "lungs.dcm", "lungs.nii.gz"
COMPANIONS = (STRUCTURES, DICOM_LUNGS, NIFTI_LUNGS, UNCERTAINTY, PARAMETRIC_MAP, PREVIEW, PAGE, DICOM_PDF, PDF)
OUTPUTS = (DICOM_RESULT, NIFTI_RESULT, *COMPANIONS)
Record = dict[str, Any]


def new_record(status: str, reason: str | None = None, provenance: Provenance | None = None) -> Record:
    record: Record = {"status": status, "reason": reason, "synthct_version": __version__}
    record |= {"bundle": None, "bundle_version": None, "settings": {}}
    record |= {"seconds": {"read": 0.0, "infer": 0.0, "write": 0.0}, "outputs": []}
    if provenance:
        score, problem = provenance.verdict.ood_score, provenance.verdict.problem
        record |= {
            "bundle": provenance.bundle,
            "bundle_version": provenance.version,
            "bundle_sha256": provenance.checksum,
            "settings": dict(provenance.settings),
        }
        record["check"] = {
            "strangeness": score if score is None or score < float("inf") else None,  # JSON has no infinity or NaN
            "problem": problem,
            "overridden": status == "ok" and bool(problem),
        }
    return record


def failure_record(error: BaseException) -> Record:
    provenance = error.provenance if isinstance(error, FailedCheck) else None
    return new_record("refused" if isinstance(error, Refusal) else "failed", reason_of(error), provenance)


def success_record(result: SyntheticCt, outputs: Sequence[str], write_seconds: float) -> Record:
    findings, seconds = result.findings, {**vars(result.seconds), "write": write_seconds}
    found: Record = {
        "body_cut_off": None if findings.body_cut_off is None else list(findings.body_cut_off),
        **findings.measures,
        "densities_are_measured": findings.densities_are_measured,
        "notes": list(findings.notes),
        "unreliable": [mark.cause for mark in findings.marks],
        "scale_is_assumed": findings.scale_is_assumed,
    }
    for side, (volume_ml, *interval_ml) in findings.lungs.volumes_ml.items() if findings.lungs else ():
        name = f"{side}_lung_volume".removeprefix("total_")
        found |= {f"{name}_ml": volume_ml, f"{name}_interval_ml": interval_ml}
    if intervals := result.uncertainty:
        found["uncertainty"] = {"median_hu": intervals.median_hu, "unreliable_percent": intervals.unreliable_percent}
    record = new_record("ok", None, result.provenance)
    record |= {"seconds": {stage: round(value, 3) for stage, value in seconds.items()}, "outputs": list(outputs)}
    return record | {key: value for key, value in found.items() if value is not None}


@dataclass(frozen=True)
class OutputFolder:
    """A folder that this run owns. `earlier` is the record of the result that was in it."""

    path: Path
    earlier: Record | None

    def record(self) -> Record:
        return read_json(self.path / STATUS_FILE)

    def save(self, record: Record) -> None:
        """For a run without a CT. Until a new result replaces it, the earlier one keeps its record."""
        draft = self.path / f".{STATUS_FILE}"
        try:
            write_json(record | ({"earlier_result": self.earlier} if self.earlier else {}), draft)
            draft.replace(self.path / STATUS_FILE)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def delivering(self, names: Sequence[str]) -> Iterator[Path]:
        """A scratch folder for `names` and `status.json`, which then replace the earlier result as one unit."""
        stale = [name for name in OUTPUTS if name in (self.earlier or {}).get("outputs", [])]
        # The CT, which is named first, comes after its companions and leaves before them.
        with replacing(self.path, [*reversed(names), STATUS_FILE], stale) as drafts:
            yield drafts
            self.check_is_free(overwrite=True)  # another program may have written meanwhile

    def check_is_free(self, overwrite: bool) -> None:
        for name in OUTPUTS:
            if not (self.path / name).exists():
                continue
            if name not in (self.earlier or {}).get("outputs", []):  # it may be the patient's real CT
                raise Refusal(f"The output folder has a {name} that synthct did not write. Choose another folder.")
            if not overwrite:
                raise Refusal("The output folder holds an earlier result. Choose another, or add --overwrite.")


def earlier_result(path: Path) -> Record | None:
    if not (path / STATUS_FILE).exists():
        return None
    record = {}
    with suppress(Refusal):
        record = read_json(path / STATUS_FILE)
    if "synthct_version" not in record:
        raise Refusal(f"The output folder has another program's {STATUS_FILE}. Choose another folder.")
    return record if record.get("status") == "ok" else record.get("earlier_result")


@contextmanager
def output_folder(path: Path, overwrite: bool = False) -> Iterator[OutputFolder]:
    """Own `path` for one run. Whatever ends the block early is recorded in `status.json`, and raised."""
    with owned(path), unwrapping_errors():
        folder, unfinished = OutputFolder(path, earlier_result(path)), new_record("failed", "The run did not finish.")
        folder.save(unfinished)
        try:
            folder.check_is_free(overwrite)
            yield folder
        except Exception as error:
            with suppress(OSError, Refusal):
                if folder.record()["reason"] == unfinished["reason"]:  # else the block has had its say
                    folder.save(failure_record(root_cause(error)))
            raise
