"""What a report says. The page and the PDF only lay it out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from monai.data import MetaTensor
from PIL import Image
from pydicom import Dataset

MARKED_ABOVE_PERCENT = 0.1
GOOD_CORRELATION = 0.8
GENERAL_LIMIT = "A scan that passes every check can still give a wrong CT. Commission the model on your own patients."


class Finding(NamedTuple):
    """`outcome` is passed, note, POOR or FAILED."""

    check: str
    outcome: str
    detail: str


@dataclass
class Report:
    """`record` is the run's status, `metadata` its bundle's, and `source` a DICOM header of its input."""

    record: dict[str, Any]
    metadata: dict[str, Any]
    source: Dataset | None
    ct: MetaTensor
    mr: MetaTensor | None
    uncertainty: MetaTensor | None
    preview: Image.Image
    projections: Image.Image | None

    def patient(self) -> list[tuple[str, str]]:
        labels = {"PatientName": "Patient", "PatientID": "ID", "StudyDate": "Study date", "SeriesDescription": "Series"}
        return [(label, str(value)) for key, label in labels.items() if self.source and (value := self.source.get(key))]

    def findings(self) -> list[Finding]:
        return [self._input_check(), *self._coverage(), *self._radiographs(), self._uncertainty()]

    def _input_check(self) -> Finding:
        check = self.record["check"]
        if check["problem"]:
            detail = f"Made with --force, although {check['problem']}. The CT and its uncertainty may be far off."
            return Finding("Input check", "FAILED", detail)
        if check["strangeness"] is None:
            return Finding("Input check", "note", "This bundle has none.")
        return Finding("Input check", "passed", f"Strangeness {check['strangeness']:.2f}; above 1 is refused.")

    def _coverage(self) -> list[Finding]:
        found = []
        if sides := self.record.get("body_cut_off"):
            found.append(f"The MR cuts the body off towards: {', '.join(sides)}. The CT has air beyond.")
        if (percent := self.record.get("uncertainty", {}).get("unreliable_percent", 0)) > MARKED_ABOVE_PERCENT:
            where = "outside a radiograph" if self.mr is None else "beyond what the model has seen, such as the neck"
            found.append(f"{percent:.1f}% of the body lies {where}, and is UNRELIABLE (blue in the uncertainty).")
        return [Finding("Coverage", "note", text) for text in found]

    def _radiographs(self) -> list[Finding]:
        found = [Finding("Radiographs", "note", note) for note in self.record.get("notes", [])]
        if (r := self.record.get("projection_correlation")) is None:
            return found
        detail = f"The CT's projections and the input correlate by {r:.2f}. Many CTs share two projections."
        return [*found, Finding("Projections", "passed" if r > GOOD_CORRELATION else "POOR", detail)]

    def _uncertainty(self) -> Finding:
        if self.uncertainty is None:
            return Finding("Uncertainty", "note", "This bundle is not calibrated. Run synthct calibrate.")
        if self.record.get("densities_are_measured") is False:
            return Finding("Uncertainty", "note", "It is calibrated on DRRs. Here it is only a lower bound.")
        median_hu = self.record["uncertainty"]["median_hu"]
        return Finding(
            "Uncertainty", "note", f"The 90% interval is within ±{median_hu:.0f} HU in half of the unmarked body."
        )

    def model(self) -> list[tuple[str, str]]:
        data, record = self.metadata.get("training", {}).get("data", {}), self.record
        rows = {
            "Model": f"{record['bundle']} {record['bundle_version']}, in synthct {record['synthct_version']}",
            "Task": self.metadata.get("task"),
            "Trained on": data and f"{data['training_patients']} patients. {self.metadata.get('data_source', '')}",
            "Scores": ", ".join(f"{key} {value}" for key, value in self.metadata.get("eval_metrics", {}).items()),
            "Settings": ", ".join(f"{key} {value}" for key, value in record["settings"].items()),
        }
        return [(label, str(value)) for label, value in rows.items() if value]

    def limits(self) -> list[str]:
        return [*self.metadata.get("limits", []), GENERAL_LIMIT]
