"""Delivering what is in `outgoing`, until the destination has it all or a person must look."""

from pathlib import Path

from pydicom import dcmread

from synthct.core.site_settings import NodeSettings
from synthct.workflows.serve.history import read_history
from synthct.workflows.serve.retries import Retries, cause_of
from synthct.workflows.serve.sender import SENT, Sender, TurnedDown, unsent
from synthct.workflows.serve.spool import Spool, folders_in, hours_waited, study_of

# Destinations give the same status to a passing fault as to a lasting one, so none is believed at once.
MAX_STRIKES = 5


class Courier:
    def __init__(self, spool: Spool, sender: Sender, node: NodeSettings) -> None:
        self.spool, self.sender, self.give_up_hours = spool, sender, node.give_up_hours
        self.retries = Retries(node.retry_seconds)
        self._causes: dict[Path, str] = {}

    def deliver_due(self) -> None:
        for job in filter(self.retries.is_due, folders_in(self.spool.outgoing)):
            try:
                self._deliver(job)
            except Exception as error:
                self._postpone_or_give_up(job, error)

    def _deliver(self, job: Path) -> None:
        if self._is_superseded(job):
            self.spool.audit.record("superseded", study_of(job))
        else:
            self.sender.send(job, study_of(job))
            facts = {"destination": self.sender.destination.ae_title, "files": len(list(job.glob(f"{SENT}*")))}
            self.spool.audit.record("delivered", study_of(job), **facts)
        self.spool.discard(job)
        self.retries.forget(job)
        self._causes.pop(job, None)

    def _is_superseded(self, job: Path) -> bool:
        """A series that the destination has begun to take is finished in any case."""
        superseded = read_history(self.spool, study_of(job)).superseded_uids
        if not superseded or any(job.glob(f"{SENT}*")):
            return False
        return dcmread(unsent(job)[0], stop_before_pixels=True).SeriesInstanceUID in superseded

    def _postpone_or_give_up(self, job: Path, error: Exception) -> None:
        cause = str(error) if isinstance(error, ConnectionError) else cause_of(error)
        self.retries.strikes[job] += isinstance(error, TurnedDown) or not isinstance(error, ConnectionError)
        wait_seconds = self.retries.postpone(job)
        if self.retries.strikes[job] < MAX_STRIKES and hours_waited(job) < self.give_up_hours:
            if self._causes.get(job) != cause:  # an outage is one event, however long it lasts
                self.spool.audit.record("postponed", study_of(job), seconds=wait_seconds, cause=cause)
            self._causes[job] = cause
            return
        taken = len(list(job.glob(f"{SENT}*")))
        reason = (
            f"The delivery was given up: {cause}. It has taken {taken} of {taken + len(unsent(job))} files. "
            "Mend that, then move this folder back to outgoing."
        )
        self.spool.refuse(job, {"status": "failed", "reason": reason})
        self.retries.forget(job)
        self._causes.pop(job, None)
