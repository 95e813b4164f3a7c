"""Converting what is in `working`, until it is a CT in `outgoing` or a person must look."""

import gc
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread

from synthct.bundle.bundle import Bundle
from synthct.core.errors import Refusal, root_cause
from synthct.core.site_settings import Site
from synthct.io.dicom.ct_series import SeriesIdentity
from synthct.io.dicom.selection import BY_SETTING
from synthct.io.source import Source
from synthct.workflows.run.outputs import write
from synthct.workflows.run.status import DICOM_RESULT, STATUS_FILE, output_folder
from synthct.workflows.run.steps import synthesise
from synthct.workflows.serve.history import Conversion, History, read_history, write_history
from synthct.workflows.serve.notices import write_notice
from synthct.workflows.serve.parts import Image, check_covers, images_in, join_other_parts, split_off_other_series
from synthct.workflows.serve.retries import Retries, cause_of
from synthct.workflows.serve.spool import (
    Spool,
    flush,
    folders_in,
    hours_waited,
    is_unfinished,
    new_job,
    study_of,
)

LOG = logging.getLogger(__name__)
MAX_CRASHES, MAX_STRIKES = 3, 5
# A conversion that keeps failing takes the model from other studies, so its waits grow.
MAX_DOUBLINGS = 5
# Hidden, so that a run does not read them as input.
RESULT, ATTEMPTS = ".result", ".attempts"


def run_study(study: Path, bundles: Sequence[Bundle], site: Site, identity: SeriesIdentity) -> Sequence[Dataset]:
    """Write a run's outputs, with repeatable UIDs, and give the headers of the images that it chose."""
    with output_folder(study / RESULT) as folder:
        result = synthesise(Source([study], rules=site.series, advice=BY_SETTING), bundles)
        write(result, folder, site.output, identity)
    return result.exam.sources


def status_of(job: Path) -> dict[str, Any]:
    try:
        return json.loads((job / RESULT / STATUS_FILE).read_bytes())
    except (OSError, ValueError):  # no run has begun, or a crash cut it short
        return {}


def count_attempt(job: Path) -> None:
    """The count outlives only a crash."""
    with (job / ATTEMPTS).open("a") as attempts:
        if attempts.tell() >= MAX_CRASHES:
            raise Refusal(f"The node stopped {MAX_CRASHES} times while converting this study.")
        attempts.write(".")


class Converter:
    def __init__(self, spool: Spool, bundles: Sequence[Bundle], site: Site) -> None:
        self.spool, self.bundles, self.site = spool, bundles, site
        self.retries = Retries(site.node.retry_seconds, MAX_DOUBLINGS)

    def convert_next(self) -> None:
        """The jobs of one study keep their order, so that an earlier one never supersedes a later one."""
        firsts = {study_of(job): job for job in reversed(folders_in(self.spool.working))}
        if not (job := min(filter(self.retries.is_due, firsts.values()), default=None)):
            return
        try:
            self._convert(job)
            return
        except KeyboardInterrupt:
            (job / ATTEMPTS).unlink(missing_ok=True)
            raise
        except Exception as error:
            self._postpone_or_refuse(job, error)
        gc.collect()  # an error's traceback holds the run's tensors in a cycle, and the next try needs that memory

    def _convert(self, job: Path) -> None:
        if is_unfinished(job):
            raise Refusal("The transfer broke off, so slices may be missing. Send the study again.")
        count_attempt(job)
        study = study_of(job)
        history = read_history(self.spool, study)
        split_off_other_series(job, history)
        join_other_parts(job, self.spool, history)
        made = self._make_ct(job, history)
        status = status_of(job)
        write_history(self.spool, study, history.including(made))
        facts = {key: status[key] for key in ("bundle", "bundle_version", "bundle_sha256", "seconds")}
        self.spool.audit.record("converted", study, series_number=made.series_number, **facts)
        self._hand_over(job)
        self.retries.forget(job)
        if made.supersedes:
            numbers = made.series_number, made.supersedes["series_number"]
            LOG.warning("Study %s: series %s supersedes series %s; remove that at the destination", study, *numbers)

    def _make_ct(self, job: Path, history: History) -> Conversion:
        """Only its UID tells for sure whether a CT is the earlier one again. After a wrong guess it is made anew."""
        images, first_number = list(images_in(job).values()), self.site.output.series_number
        is_same = False
        if earlier := history.made_from({image.series for image in images}):
            check_covers(images, earlier)
            is_same = sum(image.series in earlier.series for image in images) == earlier.image_count
        guess = history.label(earlier, is_same, first_number)
        made = self._run(job, guess, images)
        earlier = history.made_from(set(made.series))
        label = history.label(earlier, earlier is not None and earlier.series_uid == made.series_uid, first_number)
        return made if label == guess else self._run(job, label, images)

    def _run(self, job: Path, label: SeriesIdentity, images: list[Image]) -> Conversion:
        self.spool.discard(job / RESULT)
        sources = [Image.of(header) for header in run_study(job, self.bundles, self.site, label)]
        series = {source.series for source in sources}
        ct_image = dcmread(min((job / RESULT / DICOM_RESULT).iterdir()), stop_before_pixels=True)
        return Conversion(
            series_uid=str(ct_image.SeriesInstanceUID),
            series_number=label.series_number,
            supersedes=label.supersedes,
            series=sorted(series),
            image_count=sum(image.series in series for image in images),
            passed_over=sorted({image.series for image in images} - series),
            places={source.instance: source.place for source in sources},
        )

    def _hand_over(self, job: Path) -> None:
        series = job / RESULT / DICOM_RESULT
        for companion in list(series.parent.glob("*.dcm")):  # by name, these are sent after the slices
            companion.rename(series / companion.name)
        for path in (*series.iterdir(), series):
            flush(path)
        series.rename(new_job(self.spool.outgoing, study_of(job)))
        flush(self.spool.outgoing)
        self.spool.discard(job / RESULT)
        self.spool.keep(job)

    def _postpone_or_refuse(self, job: Path, error: Exception) -> None:
        wait_seconds, status = self.retries.postpone(job), status_of(job)
        self.spool.discard(job / RESULT)  # on a full disk, the next study needs the room
        (job / ATTEMPTS).unlink(missing_ok=True)
        self.retries.strikes[job] += not isinstance(error, OSError)
        if isinstance(root_cause(error), Refusal):
            status.update(status="refused", reason=str(error))
        elif self.retries.strikes[job] >= MAX_STRIKES or hours_waited(job) >= self.site.node.give_up_hours:
            reason = f"The conversion was given up: {cause_of(error)}. Mend that, then send the study again."
            status.update(status="failed", reason=reason)
        else:
            self.spool.audit.record("postponed", study_of(job), seconds=wait_seconds, cause=cause_of(error))
            return
        if self.site.node.report_refusals:
            write_notice(job, status["reason"], self.spool, self.site)
        self.spool.refuse(job, status)
        self.retries.forget(job)
