"""The files of one run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from synthct.dicom.companions import write_encapsulated_pdf, write_parametric_map
from synthct.dicom.ct_series import FAILED_CHECK, Provenance, write_ct_series
from synthct.jobs.exam import MR, Exam
from synthct.pictures.preview import draw_preview
from synthct.pictures.projections import draw_projections
from synthct.report.content import Report
from synthct.report.page import report_page
from synthct.report.sheet import report_pdf
from synthct.volumes.files import SYNTHETIC, write_volume
from synthct.volumes.grid import Grid
from synthct.volumes.resample import enlarged

DICOM_RESULT, NIFTI_RESULT, PREVIEW, PAGE = "ct", "ct.nii.gz", "preview.png", "report.html"
UNCERTAINTY, PARAMETRIC_MAP, DICOM_PDF, PDF = "uncertainty.nii.gz", "uncertainty.dcm", "report.dcm", "report.pdf"
OUTPUTS = (DICOM_RESULT, NIFTI_RESULT, UNCERTAINTY, PARAMETRIC_MAP, PREVIEW, PAGE, DICOM_PDF, PDF)


@dataclass
class Result:
    """`record` is the run's status so far, `metadata` its bundle's, and `site` the settings' `output` section."""

    exam: Exam
    prepared: dict[str, Any]
    ct: MetaTensor
    uncertainty: MetaTensor | None
    record: dict[str, Any]
    metadata: dict[str, Any]
    site: dict[str, Any]

    def names(self) -> list[str]:
        is_dicom, is_calibrated = bool(self.exam.sources), self.uncertainty is not None
        wanted = {
            DICOM_RESULT if is_dicom else NIFTI_RESULT: True,
            UNCERTAINTY: is_calibrated,
            PARAMETRIC_MAP: is_calibrated and is_dicom and self.site["parametric_map"],
            PREVIEW: True,
            PAGE: True,
            DICOM_PDF if is_dicom else PDF: self.site["pdf_report"],
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def write(self, paths: dict[str, Path], repeatable_uids: bool) -> None:
        """`paths` has a place for each of `names`."""
        record, sources, uid_root = self.record, self.exam.sources, self.site["uid_root"]
        made = Provenance(
            record["bundle"], record["bundle_version"], record["check"]["problem"], record.get("notes", [])
        )
        warnings = {
            "PHANTOM, not a patient. ": self.exam.is_phantom,
            f"{FAILED_CHECK}. ": made.failed_check,
            "SCALE ASSUMED. ": record.get("scale_is_assumed"),
        }
        warning = "".join(text for text, applies in warnings.items() if applies)
        title, grid = f"{warning}{SYNTHETIC}, research only, by {made}", Grid.of(self.ct)
        if sources:
            own_frame = self.prepared.get("in_own_frame", False)
            grid = write_ct_series(self.ct, sources, paths[DICOM_RESULT], made, self.site, repeatable_uids, own_frame)
        else:
            write_volume(self.ct, paths[NIFTI_RESULT], description=title)
        if self.uncertainty is not None:
            fine = enlarged(self.uncertainty, grid, 0)
            is_lower_bound = made.failed_check or record.get("densities_are_measured") is False
            meaning = f"{'LOWER BOUND of the half' if is_lower_bound else 'Half'}-width of the 90% interval, HU"
            write_volume(fine, paths[UNCERTAINTY], np.int16, meaning)
            if PARAMETRIC_MAP in paths:
                write_parametric_map(fine, paths[DICOM_RESULT], paths[PARAMETRIC_MAP], uid_root)

        report = self._report(title)
        report.preview.save(paths[PREVIEW], compress_level=1)
        paths[PAGE].write_text(report_page(report, title), encoding="utf-8")
        if PDF in paths:
            paths[PDF].write_bytes(report_pdf(report, title))
        if DICOM_PDF in paths:
            write_encapsulated_pdf(report_pdf(report, title), paths[DICOM_RESULT], paths[DICOM_PDF], uid_root)

    def _report(self, title: str) -> Report:
        mr, projections = self.exam.image if self.exam.modality == MR else None, self.ct.meta.get("projections")
        return Report(
            self.record,
            self.metadata,
            next(iter(self.exam.sources), None),
            self.ct,
            mr,
            self.uncertainty,
            draw_preview(self.ct, mr, self.uncertainty, title),
            None
            if projections is None
            else draw_projections(self.prepared["image"], projections, self.record["densities_are_measured"]),
        )
