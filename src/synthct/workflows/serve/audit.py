"""The audit record: what became of each study, as one line of JSON an event and one file a day."""

import json
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

LOG = logging.getLogger(__name__)
EVENTS = {
    "started": logging.INFO,
    "stopped": logging.INFO,
    "rejected": logging.WARNING,
    "arriving": logging.INFO,
    "received": logging.INFO,
    "converted": logging.INFO,
    "postponed": logging.WARNING,
    "refused": logging.ERROR,
    "failed": logging.ERROR,
    "delivered": logging.INFO,
    "superseded": logging.INFO,
    "reported": logging.INFO,
    "unreported": logging.WARNING,
}


class Audit:
    """An event is recorded before its step is finished. So a crash may repeat one, but never loses it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.counts, self._lock = folder, Counter(dict.fromkeys(EVENTS, 0)), threading.Lock()

    def record(self, event: str, study: str | None = None, **facts: Any) -> None:
        """`study` is the hash that names it in the spool. No fact may come from an image's tags."""
        LOG.log(
            EVENTS[event], "%s%s %s", f"Study {study}: " if study else "", event, json.dumps(facts) if facts else ""
        )
        now = datetime.now(UTC)
        entry = {"time": now.isoformat(timespec="milliseconds"), "event": event, "study": study, **facts}
        with self._lock:
            self.counts[event] += 1
            try:
                with (self.folder / f"{now:%Y-%m-%d}.jsonl").open("a+b") as file:
                    file.seek(max(0, file.tell() - 1))
                    mended = b"" if file.read(1) in (b"", b"\n") else b"\n"  # after a line that a full disk cut short
                    file.write(mended + json.dumps(entry).encode() + b"\n")
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:  # studies can still be delivered, which frees the disk
                LOG.error("The audit record cannot be written: %s", error.strerror)


def read_audit(folder: Path, days: int | None = None) -> Iterator[dict[str, Any]]:
    """Oldest first, from the last `days` that have any."""
    for path in sorted(folder.glob("*.jsonl"))[-days if days else 0 :]:
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line)
