"""Telling the destination, where someone waits for a CT, that a study gave none."""

from datetime import datetime
from io import BytesIO
from pathlib import Path

from pydicom import dcmread, dcmwrite

from synthct.core.errors import Refusal
from synthct.core.site_settings import Site
from synthct.io.dicom.companions import encapsulated_pdf
from synthct.io.dicom.derived import new_uids
from synthct.report.sheet import refusal_pdf
from synthct.workflows.serve.parts import images_in
from synthct.workflows.serve.retries import Retries, cause_of
from synthct.workflows.serve.sender import Sender, TurnedDown, unsent
from synthct.workflows.serve.spool import Spool, folders_in, hours_waited, study_of

TITLE, FILE = "NO SYNTHETIC CT was made", "refusal.dcm"


def write_notice(job: Path, reason: str, spool: Spool, site: Site) -> None:
    """An Encapsulated PDF in the job's own study. It never costs the refusal itself."""
    try:
        images = images_in(job)
        if len({image.patient for image in images.values()}) != 1:
            raise Refusal("its images do not name one patient")
        patient = dcmread(min(images), stop_before_pixels=True)
        facts = {"Reason": reason, "Time": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"}
        facts |= {"Node": site.node.ae_title, "Its folder": f"refused/{job.name}"}
        uids = new_uids(site.output.uid_root, f"refusal {job.name}")
        document = encapsulated_pdf(refusal_pdf(TITLE, facts), patient, site.output.series_number - 1, TITLE, uids)
        dcmwrite(content := BytesIO(), document, enforce_file_format=True)
        draft = spool.scratch / job.name
        draft.mkdir(exist_ok=True)
        spool.write(draft / FILE, content.getvalue())
        spool.discard(spool.notices / job.name)
        draft.rename(spool.notices / job.name)
    except Exception as error:
        spool.audit.record(
            "unreported", study_of(job), cause=str(error) if isinstance(error, Refusal) else cause_of(error)
        )


class Notifier:
    def __init__(self, spool: Spool, sender: Sender, site: Site) -> None:
        self.spool, self.sender, self.give_up_hours = spool, sender, site.node.give_up_hours
        self.retries = Retries(site.node.retry_seconds)

    def send_due(self) -> None:
        for job in filter(self.retries.is_due, folders_in(self.spool.notices)):
            cause = "the destination takes no Encapsulated PDF"
            try:
                self.sender.send(job, study_of(job))
            except Exception as error:
                cause = str(error) if isinstance(error, ConnectionError) else cause_of(error)
                if not isinstance(error, TurnedDown) and hours_waited(job) < self.give_up_hours:
                    self.retries.postpone(job)
                    continue
            if unsent(job):
                self.spool.audit.record("unreported", study_of(job), cause=cause)
            else:
                self.spool.audit.record("reported", study_of(job))
            self.spool.discard(job)
            self.retries.forget(job)
