"""The node's loops: convert what has settled, deliver what is converted, and delete what has expired."""

import logging
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from pynetdicom import _config

from synthct import __version__
from synthct.bundle.bundle import Bundle
from synthct.core.process import keep_freed_memory
from synthct.core.site_settings import Site
from synthct.io.dicom.quiet import quiet_pydicom
from synthct.workflows.serve.converter import Converter
from synthct.workflows.serve.courier import Courier
from synthct.workflows.serve.monitor import start_monitor
from synthct.workflows.serve.notices import Notifier
from synthct.workflows.serve.receiver import Receiver
from synthct.workflows.serve.retries import cause_of
from synthct.workflows.serve.sender import Sender
from synthct.workflows.serve.spool import Spool

LOG = logging.getLogger(__name__)
POLL_SECONDS, STOP_SECONDS = 0.2, 5.0
# About what one head and its CT need.
MIN_FREE_BYTES = 200_000_000


class Node:
    def __init__(self, spool_dir: Path, bundles: Sequence[Bundle], site: Site) -> None:
        _config.LOG_HANDLER_LEVEL = "none"
        for library in ("pynetdicom", "pydicom"):  # their messages can quote a data set
            logging.getLogger(library).propagate = False
        keep_freed_memory()
        for bundle in bundles:
            bundle.load()
        self.settings, sender, self.spool = site.node, Sender(site), Spool(spool_dir)
        self.converter, self.courier = Converter(self.spool, bundles, site), Courier(self.spool, sender, self.settings)
        self.notifier, self.bundles = Notifier(self.spool, sender, site), bundles
        self.listening, self.stopping = threading.Event(), threading.Event()
        # Its own thread, so that a slow destination does not hold up conversions.
        self._sending = threading.Thread(
            target=self._repeat, args=[self.courier.deliver_due, self.notifier.send_due], daemon=True
        )
        self._faults: dict[Callable[[], None], str] = {}

    @quiet_pydicom()
    def run(self) -> None:
        """Until `stopping` is set or the process is interrupted."""
        with ExitStack() as ending:
            ending.callback(self.spool.close)
            if port := self.settings.monitor_port:
                monitor = ending.enter_context(start_monitor(port, self.spool, self.trouble))
                ending.callback(monitor.shutdown)
            receiver = Receiver(self.spool, self.settings)
            bundles = {bundle.name: bundle.version for bundle in self.bundles}
            self.spool.audit.record("started", synthct_version=__version__, bundles=bundles)
            ending.callback(self.spool.audit.record, "stopped")
            LOG.info("%s is listening on %s:%d", self.settings.ae_title, self.settings.host, self.settings.port)
            self._sending.start()
            self.listening.set()
            try:
                self._repeat(self._expire, self._claim, self.converter.convert_next)
            finally:
                self.stopping.set()
                receiver.stop()
                self._sending.join(STOP_SECONDS)

    def trouble(self) -> str | None:
        """Why the node cannot work. A destination that is down is no fault of the node's."""
        if not self._sending.is_alive():
            return "It is not sending."
        if shutil.disk_usage(self.spool.root).free < MIN_FREE_BYTES:
            return "The spool's disk is full."
        return next(iter(self._faults.copy().values()), None)

    def _repeat(self, *steps: Callable[[], None]) -> None:
        """A job's own failures are handled by its step. What arrives here is a fault of the spool."""
        while not self.stopping.wait(POLL_SECONDS):
            for step in steps:
                try:
                    step()
                    self._faults.pop(step, None)
                except OSError as error:
                    self._faults[step] = f"The spool cannot be used: {cause_of(error)}"
                    LOG.error("%s", self._faults[step])
                    self.stopping.wait(self.settings.retry_seconds)

    def _claim(self) -> None:
        self.spool.claim(self.settings.settle_seconds, 60 * self.settings.abandon_minutes)

    def _expire(self) -> None:
        self.spool.expire(self.spool.kept, 3600 * self.settings.keep_source_hours)
        self.spool.expire(self.spool.refused, 86400 * self.settings.keep_refused_days)
        self.spool.expire(self.spool.history, 86400 * self.settings.keep_history_days)
        self.spool.expire(self.spool.audit.folder, 86400 * self.settings.keep_audit_days)
