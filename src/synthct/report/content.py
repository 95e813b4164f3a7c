"""What a report says. The page and the PDF only lay it out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from synthct import __version__
from synthct.bundle.values import SyntheticCt
from synthct.core.grid import Grid
from synthct.report.pictures.preview import draw_preview
from synthct.report.pictures.projections import draw_projections
from synthct.xray.consistency import misfit

GENERAL_LIMIT = "A scan that passes every check can still give a wrong CT. Commission the model on your own patients."


class Finding(NamedTuple):
    """`outcome` is passed, note, UNRELIABLE or FAILED. `place_mm` is a point that shows it."""

    check: str
    outcome: str
    detail: str
    place_mm: np.ndarray | None = None


@dataclass(frozen=True)
class Report:
    result: SyntheticCt
    preview: Image.Image
    projections: Image.Image | None

    @classmethod
    def of(cls, result: SyntheticCt, title: str) -> "Report":
        is_calibrated = bool(result.findings.densities_are_measured)
        projections = draw_projections(result.reprojection, is_calibrated) if result.reprojection else None
        return cls(result, draw_preview(result, title), projections)

    def patient(self) -> list[tuple[str, str]]:
        labels = {"PatientName": "Patient", "PatientID": "ID", "StudyDate": "Study date", "SeriesDescription": "Series"}
        first = self.result.exam.sources[:1]
        return [(label, str(value)) for source in first for key, label in labels.items() if (value := source.get(key))]

    def findings(self) -> list[Finding]:
        notes = [Finding("Input", "note", note) for note in self.result.findings.notes]
        found = [self._input_check(), *self._anatomy(), *self._coverage(), *notes]
        return [*found, *self._projections(), *self._lungs(), self._uncertainty()]

    def verdict(self) -> Finding:
        """The worst of the findings, in a sentence or two."""
        by_outcome = {finding.outcome: finding for finding in reversed(self.findings())}
        if worst := by_outcome.get("FAILED"):
            return Finding("Verdict", "FAILED", f"{worst.check} FAILED. {worst.detail}")
        if "UNRELIABLE" in by_outcome:
            intervals = self.result.uncertainty
            part = f"{intervals.unreliable_percent:.1f}%" if intervals else "Part"
            detail = f"{part} of the body is marked as UNRELIABLE; see the findings. No fault was found in the rest."
            return Finding("Verdict", "UNRELIABLE", detail)
        return Finding("Verdict", "passed", "No fault was found. That does not show that the CT is right.")

    def _input_check(self) -> Finding:
        verdict = self.result.provenance.verdict
        if verdict.problem:
            detail = f"Made with --force, although {verdict.problem}. The CT and its uncertainty may be far off."
            return Finding("Input check", "FAILED", detail)
        if verdict.ood_score is None:
            return Finding("Input check", "note", "This bundle has none.")
        detail = f"The out-of-distribution score is {verdict.ood_score:.2f}; above 1 is refused."
        return Finding("Input check", "passed", detail)

    def _coverage(self) -> list[Finding]:
        if not (sides := self.result.findings.body_cut_off):
            return []
        detail = (
            f"The {self.result.exam.modality} cuts the body off towards: {', '.join(sides)}. The CT has air beyond."
        )
        return [Finding("Coverage", "note", detail)]

    def _anatomy(self) -> list[Finding]:
        found = []
        for mark in self.result.findings.marks:
            points_mm = mark.points_mm()
            middle_mm = points_mm[np.square(points_mm - np.median(points_mm, 0)).sum(1).argmin()]
            volume_ml = len(points_mm) * Grid.of(mark.mask).spacing_mm.prod() / 1000
            found.append(Finding("Anatomy", "UNRELIABLE", f"{mark.cause}. {volume_ml:.0f} ml are marked.", middle_mm))
        return found

    def _projections(self) -> list[Finding]:
        if (r := self.result.findings.measures.get("projection_correlation")) is None:
            return []
        detail = f"The CT's projections and the input correlate by {r:.2f}. Many CTs share two projections."
        return [Finding("Projections", "FAILED" if misfit(r) else "passed", detail)]

    def _lungs(self) -> list[Finding]:
        if (lungs := self.result.findings.lungs) is None:
            return []
        if not lungs.volumes_ml:
            return [Finding("Lungs", "note", "Their volume is not given, because the scale is not known.")]
        litres = (
            "{} {:.2f} l ({:.2f} to {:.2f})".format(name, *np.divide(volume, 1000))
            for name, volume in lungs.volumes_ml.items()
        )
        detail = f"{', '.join(litres).capitalize()}. The ranges are 90% intervals, from simulated radiographs."
        return [Finding("Lungs", "note", detail)]

    def _uncertainty(self) -> Finding:
        if self.result.uncertainty is None:
            detail = "None is given, because this bundle is not calibrated for these settings. Run synthct calibrate."
        elif self.result.findings.densities_are_measured is False:
            detail = "It is calibrated on DRRs. Here it is only a lower bound."
        else:
            detail = (
                f"The 90% interval is within ±{self.result.uncertainty.median_hu:.0f} HU in half of the unmarked body."
            )
        return Finding("Uncertainty", "note", detail)

    def model(self) -> list[tuple[str, str]]:
        made = self.result.provenance
        data = made.metadata.get("training", {}).get("data", {})
        rows = {
            "Model": f"{made.bundle} {made.version}, in synthct {__version__}",
            "Task": made.metadata.get("task"),
            "Trained on": data and f"{data['training_patients']} patients. {made.metadata.get('data_source', '')}",
            "Scores": ", ".join(f"{key} {value}" for key, value in made.metadata.get("eval_metrics", {}).items()),
            "Settings": ", ".join(f"{key} {value}" for key, value in made.settings.items()),
        }
        return [(label, str(value)) for label, value in rows.items() if value]

    def limits(self) -> list[str]:
        return [*self.result.provenance.metadata.get("limits", []), GENERAL_LIMIT]
