"""`synthct serve --status`: what is in a spool, read without disturbing its node."""

import json
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from synthct.core.errors import Refusal
from synthct.core.json_files import STATUS_FILE
from synthct.workflows.serve.audit import read_audit
from synthct.workflows.serve.spool import AUDIT, PULSE, QUEUES, age_seconds, folders_in, hours_waited, study_of

PULSE_SECONDS, DAYS = 10, 7


def waiting_seconds(queue: Path) -> dict[str, float]:
    """By the name of each study or job in it."""
    waits = {}
    for job in folders_in(queue) if queue.is_dir() else ():
        with suppress(FileNotFoundError):  # the node has moved it on
            waits[job.name] = 3600 * hours_waited(job) if study_of(job) else age_seconds(job)
    return waits


def failure_line(job: Path) -> str:
    reason, since = "The reason is in the log.", ""
    with suppress(OSError, ValueError, KeyError):
        since = f"{datetime.fromtimestamp(job.stat().st_mtime):%Y-%m-%d %H:%M}"
        reason = "{status}: {reason}".format_map(json.loads((job / STATUS_FILE).read_bytes()))
    return f"  {job.name}  {since}  {reason}"


def overview(root: Path) -> list[str]:
    if not (root / QUEUES[0]).is_dir():
        raise Refusal("The folder is no node's spool. Give the --spool that synthct serve has.")
    is_running = (root / PULSE).exists() and age_seconds(root / PULSE) < PULSE_SECONDS
    counts, delays = Counter[str](), {}
    for entry in read_audit(root / AUDIT, DAYS):
        counts[entry["event"]] += 1
        delays[entry["study"]] = f"; {entry['cause']}" if entry["event"] == "postponed" else ""
    lines = [f"The node is {'running' if is_running else 'NOT running'}."]
    for queue in QUEUES:
        waits = waiting_seconds(root / queue)
        lines.append(f"{queue}: {len(waits)}")
        for name, seconds in waits.items():
            waited = f"  {name}  for {seconds / 60:.0f} min{delays.get(name.rpartition('-')[2], '')}"
            lines.append(failure_line(root / queue / name) if queue == "refused" else waited)
    events = ", ".join(f"{count} {event}" for event, count in counts.items())
    return [*lines, f"In its last {DAYS} days of work: {events or 'nothing'}."]
