"""The files of one run."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from monai.data import MetaTensor

from synthct.bundle.values import SyntheticCt
from synthct.core.grid import Grid
from synthct.core.json_files import write_json
from synthct.core.resample import enlarged
from synthct.core.site_settings import OutputSettings
from synthct.io.dicom.companions import write_encapsulated_pdf, write_parametric_map, write_segmentation
from synthct.io.dicom.ct_series import FAILED_CHECK, Derivation, SeriesIdentity, write_ct_series
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.io.dicom.rt_structures import write_structure_set
from synthct.io.volume_files import SYNTHETIC, write_volume
from synthct.report.content import Report
from synthct.report.html import report_page
from synthct.report.sheet import report_pdf
from synthct.workflows.run.regions import regions_of
from synthct.workflows.run.status import (
    DICOM_LUNGS,
    DICOM_PDF,
    DICOM_RESULT,
    NIFTI_LUNGS,
    NIFTI_RESULT,
    PAGE,
    PARAMETRIC_MAP,
    PDF,
    PREVIEW,
    STATUS_FILE,
    STRUCTURES,
    UNCERTAINTY,
    OutputFolder,
    Record,
    success_record,
)

ENDED = "The series ends above the neck, which the model has not learnt."


def output_names(result: SyntheticCt, settings: OutputSettings) -> list[str]:
    is_dicom, is_calibrated = bool(result.exam.sources), result.uncertainty is not None
    wanted = {
        DICOM_RESULT if is_dicom else NIFTI_RESULT: True,
        STRUCTURES: is_dicom and result.exam.volume is not None and settings.structure_set,
        DICOM_LUNGS if is_dicom else NIFTI_LUNGS: result.findings.lungs is not None,
        UNCERTAINTY: is_calibrated,
        PARAMETRIC_MAP: is_calibrated and is_dicom and settings.parametric_map,
        PREVIEW: True,
        PAGE: True,
        DICOM_PDF if is_dicom else PDF: settings.pdf_report,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def title_of(result: SyntheticCt) -> str:
    made = result.provenance
    warnings = {
        "PHANTOM, not a patient. ": result.exam.is_phantom,
        f"{FAILED_CHECK}. ": made.verdict.problem,
        "SCALE ASSUMED. ": result.findings.scale_is_assumed,
    }
    warning = "".join(text for text, applies in warnings.items() if applies)
    return f"{warning}{SYNTHETIC}, research only, by {made.bundle} {made.version}"


def series_end_mm(result: SyntheticCt, settings: OutputSettings) -> float | None:
    """The height below which a DICOM series has no slices. A CT that failed its check is unreliable all over."""
    if not result.exam.sources or settings.whole_length or result.provenance.verdict.problem:
        return None
    return max(
        (float(mark.points_mm()[:, 2].max()) for mark in result.findings.marks if mark.ends_series), default=None
    )


def write_ct(
    result: SyntheticCt, folder: Path, settings: OutputSettings, identity: SeriesIdentity | None, end_mm: float | None
) -> MetaTensor:
    """Gives the CT on the grid that it was written on."""
    exam, made, findings = result.exam, result.provenance, result.findings
    if not exam.sources:
        write_volume(result.ct, folder / NIFTI_RESULT, description=title_of(result))
        return result.ct
    derivation = Derivation(made.bundle, made.version, exam.modality, made.verdict.problem, findings.notes)
    sources = list(exam.sources)
    return write_ct_series(
        result.ct, sources, folder / DICOM_RESULT, derivation, settings, identity, findings.in_own_frame, end_mm
    )


def write_uncertainty(
    result: SyntheticCt, fine: MetaTensor, folder: Path, names: list[str], uid_root: str | None
) -> None:
    is_lower_bound = result.provenance.verdict.problem or result.findings.densities_are_measured is False
    meaning = f"{'LOWER BOUND of the half' if is_lower_bound else 'Half'}-width of the 90% interval, HU"
    write_volume(fine, folder / UNCERTAINTY, np.int16, meaning)
    if PARAMETRIC_MAP in names:
        write_parametric_map(fine, folder / DICOM_RESULT, folder / PARAMETRIC_MAP, uid_root)


def write_lungs(labels: MetaTensor, folder: Path, names: list[str], uid_root: str | None) -> None:
    if DICOM_LUNGS in names:
        write_segmentation(labels, folder / DICOM_RESULT, folder / DICOM_LUNGS, uid_root)
    else:
        write_volume(labels, folder / NIFTI_LUNGS, np.uint8, "Lungs of a synthetic CT: 1 left, 2 right")


def write_report(result: SyntheticCt, folder: Path, names: list[str], uid_root: str | None) -> None:
    title = title_of(result)
    report = Report.of(result, title)
    report.preview.save(folder / PREVIEW, compress_level=1)
    (folder / PAGE).write_text(report_page(report, title), encoding="utf-8")
    if PDF in names:
        (folder / PDF).write_bytes(report_pdf(report, title))
    if DICOM_PDF in names:
        write_encapsulated_pdf(report_pdf(report, title), folder / DICOM_RESULT, folder / DICOM_PDF, uid_root)


@quiet_pydicom()
def write(
    result: SyntheticCt, folder: OutputFolder, settings: OutputSettings, identity: SeriesIdentity | None = None
) -> Record:
    """Put all the outputs in place as one unit, and give the content of `status.json`."""
    start, names = perf_counter(), output_names(result, settings)
    if (end_mm := series_end_mm(result, settings)) is not None:
        result = replace(result, findings=replace(result.findings, notes=(*result.findings.notes, ENDED)))
    with folder.delivering(names) as drafts:
        ct = write_ct(result, drafts, settings, identity, end_mm)
        if result.uncertainty is not None:
            half_width_hu = enlarged(result.uncertainty.half_width_hu, Grid.of(ct), 0)
            write_uncertainty(result, half_width_hu, drafts, names, settings.uid_root)
        if STRUCTURES in names:
            regions = regions_of(ct, result.findings.marks, bool(result.provenance.verdict.problem))
            write_structure_set(regions, Grid.of(ct), drafts / DICOM_RESULT, drafts / STRUCTURES, settings.uid_root)
        if lungs := result.findings.lungs:
            write_lungs(Grid.of(ct).holding(lungs.on(Grid.of(ct))), drafts, names, settings.uid_root)
        write_report(result, drafts, names, settings.uid_root)
        record = success_record(result, names, perf_counter() - start)
        write_json(record, drafts / STATUS_FILE)
    return record
