"""The node's loops: convert what has settled, and deliver what is converted."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pynetdicom import _config

from synthct.errors import Refusal
from synthct.jobs.job import Job
from synthct.jobs.models import Models
from synthct.jobs.outputs import DICOM_RESULT
from synthct.node.receiver import Receiver
from synthct.node.sender import Sender
from synthct.node.spool import Spool, age_seconds, flush, is_unfinished
from synthct.site_settings import Site

LOG = logging.getLogger(__name__)
POLL_SECONDS, STOP_SECONDS = 0.2, 5.0
MAX_ATTEMPTS = 3
# Hidden, so that a job does not read them as input.
RESULT, ATTEMPTS = ".result", ".attempts"


def study_of(job: Path) -> str:
    return job.name.partition("-")[2]


class Node:
    def __init__(self, spool_dir: Path, models: Models, site: Site) -> None:
        _config.LOG_HANDLER_LEVEL = "none"
        logging.getLogger("pynetdicom").propagate = False  # its messages can quote a data set
        for root in models.roots:
            models.bundle(root)
        self.models, self.site, self.settings = models, site, site["node"]
        self.sender, self.spool = Sender(site), Spool(spool_dir)
        self.listening, self.stopping = threading.Event(), threading.Event()

    def run(self) -> None:
        """Until `stopping` is set or the process is interrupted."""
        receiver = Receiver(self.spool, self.settings)
        LOG.info("%(ae_title)s is listening on %(host)s:%(port)d", self.settings)
        self.listening.set()
        # Its own thread, so that a slow destination does not hold up conversions.
        courier = threading.Thread(target=self._repeat, args=[self.deliver], daemon=True)
        courier.start()
        try:
            self._repeat(self.convert)
        finally:
            self.stopping.set()
            receiver.stop()
            courier.join(STOP_SECONDS)
            self.spool.close()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self.stopping.wait(POLL_SECONDS):
            try:
                work()
            except OSError as error:
                LOG.warning("Trying again in %g s: %s", self.settings["retry_seconds"], error.strerror or error)
                self.stopping.wait(self.settings["retry_seconds"])

    def convert(self) -> None:
        self.spool.claim(self.settings["settle_seconds"], 60 * self.settings["abandon_minutes"])
        for study in sorted(self.spool.working.iterdir()):
            self._convert(study)
        for study in self.spool.refused.iterdir():
            if age_seconds(study) > 86400 * self.settings["keep_refused_days"]:
                self.spool.discard(study)

    def _convert(self, study: Path) -> None:
        job = Job([study], study / RESULT, self.models, site=self.site, repeatable_uids=True)
        try:
            with job.status.stage():
                if is_unfinished(study):
                    raise Refusal("The transfer broke off, so slices may be missing. Send the study again.")
                with (study / ATTEMPTS).open("a") as attempts:
                    if attempts.tell() >= MAX_ATTEMPTS:
                        raise Refusal(f"The node stopped {MAX_ATTEMPTS} times while converting this study.")
                    attempts.write(".")
                if (study / RESULT).exists():  # left by a crash; the same UIDs will come out again
                    self.spool.discard(study / RESULT)
            job.run()
        except (OSError, KeyboardInterrupt):  # a full disk or a stop is not the study's fault
            (study / ATTEMPTS).unlink(missing_ok=True)
            raise
        except Exception:
            LOG.warning("Study %s %s: %s", study_of(study), job.status.record["status"], job.status.record["reason"])
            study = study.rename(self.spool.refused / study.name)
            if (study / RESULT / "status.json").exists():
                (study / RESULT / "status.json").rename(study / "status.json")
            os.utime(study)
            return
        series = study / RESULT / DICOM_RESULT
        for companion in list(series.parent.glob("*.dcm")):  # by name, these are sent after the slices
            companion.rename(series / companion.name)
        for path in (*series.iterdir(), series):
            flush(path)
        series.rename(self.spool.outgoing / f"{time.time_ns()}-{study_of(study)}")
        flush(self.spool.outgoing)
        self.spool.discard(study)
        seconds = job.status.record["seconds"]
        LOG.info("Study %s: converted with %s, in seconds %s", study_of(study), job.bundle.name, json.dumps(seconds))

    def deliver(self) -> None:
        failure = None
        for series in sorted(self.spool.outgoing.iterdir()):
            try:
                self.sender.send(series)
            except ConnectionError as error:  # one series that is turned down must not block the rest
                failure = error
                continue
            except Exception as error:
                LOG.error("Study %s cannot be sent: %s", study_of(series), type(error).__name__)
                os.utime(series.rename(self.spool.refused / series.name))
                continue
            self.spool.discard(series)
            LOG.info("Study %s: delivered", study_of(series))
        if failure:
            raise failure
