"""The node's whole state, as folders, so that a restart carries on where a crash left off.

incoming/<study>/  files as they arrive      working/<job>/        a settled study, being converted
outgoing/<job>/    a CT not yet delivered    refused/<job>/        a study or CT, and the status.json that says why
kept/<job>/        a CT's source images      history/<study>.json  the CTs that a study has had
notices/<job>/     a refusal not yet reported  audit/<day>.jsonl   what became of each study

A job is named <nanoseconds when it began>-<study>.
"""

import hashlib
import json
import os
import shutil
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from synthct import __version__
from synthct.core.errors import Refusal
from synthct.core.json_files import STATUS_FILE
from synthct.workflows.serve.audit import Audit

QUEUES, AUDIT = ("incoming", "working", "outgoing", "notices", "refused"), "audit"
# A file that a running node keeps touching.
PULSE = "pulse"
# Marks a series until its sender has said that it is done. After a broken connection, slices may be missing.
UNFINISHED = ".unfinished-"


def is_unfinished(study: Path) -> bool:
    return any(study.glob(f"{UNFINISHED}*"))


def safe_name(uid: str) -> str:
    """Nothing from the network becomes a path, and no UID reaches a log."""
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:24]


def flush(path: Path) -> None:
    """Force a file's bytes or a folder's entries to the disk."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def age_seconds(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def folders_in(parent: Path) -> list[Path]:
    """Oldest job first. A file that a person or a file manager has left there is no job."""
    return sorted(path for path in parent.iterdir() if path.is_dir())


def new_job(parent: Path, study: str) -> Path:
    return parent / f"{time.time_ns()}-{study}"


def study_of(job: Path) -> str:
    return job.name.partition("-")[2]


def began_ns(job: Path) -> int:
    start = job.name.partition("-")[0]
    return int(start) if start.isdecimal() else 0


def job_after(job: Path) -> Path:
    return job.with_name(f"{began_ns(job) + 1}-{study_of(job)}")


def hours_waited(job: Path) -> float:
    return (time.time_ns() - began_ns(job)) / 3600e9


class Spool:
    def __init__(self, root: Path) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._only_node = FileLock(root / "lock", blocking=False, thread_local=False)
        try:
            self._only_node.acquire()
        except Timeout as error:
            raise Refusal("Another node is using this spool folder. Give each node its own.") from error
        folders = [root / name for name in (*QUEUES, "kept", "history", "scratch", AUDIT)]
        self.incoming, self.working, self.outgoing, self.notices, self.refused, *others = folders
        self.kept, self.history, self.scratch, audit_dir = others
        self.root, self.audit = root, Audit(audit_dir)
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in folders:
            folder.mkdir(0o700, exist_ok=True)
        self._lock = threading.Lock()
        self._in_transfer: set[Path] = set()

    def close(self) -> None:
        (self.root / PULSE).unlink(missing_ok=True)
        self._only_node.release()

    def pulse(self) -> None:
        with suppress(OSError):  # the steps that need the disk will say so
            (self.root / PULSE).touch()

    def begin(self, study: str, series: str) -> Path:
        """A sender has started on a series. Gives the marker that `end` takes."""
        marker = self.incoming / study / f"{UNFINISHED}{series}.{uuid.uuid4().hex}"
        with self._lock:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            flush(self.incoming)
            self._in_transfer.add(marker)
        return marker

    def store(self, study: str, instance_uid: str, content: bytes) -> None:
        self.write(self.incoming / study / f"{safe_name(instance_uid)}.dcm", content)

    def write(self, path: Path, content: bytes) -> None:
        """Whole or not at all. Returns only once the file is on the disk."""
        draft = self.scratch / uuid.uuid4().hex
        try:
            draft.write_bytes(content)
            flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        flush(path.parent)

    def end(self, marker: Path, is_whole: bool) -> None:
        """A whole transfer of a series also makes up for its earlier, broken ones."""
        with self._lock:
            self._in_transfer.remove(marker)
            if is_whole:
                for finished in set(marker.parent.glob(f"{marker.stem}.*")) - self._in_transfer:
                    finished.unlink()
                flush(marker.parent)

    def claim(self, settle_seconds: float, abandon_seconds: float) -> None:
        """Move each study that has been quiet for long enough to `working`."""
        with self._lock:
            for study in set(folders_in(self.incoming)) - {marker.parent for marker in self._in_transfer}:
                if age_seconds(study) >= (abandon_seconds if is_unfinished(study) else settle_seconds):
                    study.rename(new_job(self.working, study.name))

    def keep(self, job: Path) -> None:
        os.utime(job)
        job.rename(self.kept / job.name)

    def refuse(self, job: Path, status: dict[str, Any]) -> None:
        """Set a job aside for a person."""
        self.audit.record(status["status"], study_of(job), reason=status["reason"])
        with suppress(OSError):  # on a full disk, the log alone says why
            self.write(job / STATUS_FILE, json.dumps({"synthct_version": __version__} | status, indent=2).encode())
        self.discard(self.refused / job.name)  # it was copied back, not moved
        os.utime(job)
        job.rename(self.refused / job.name)

    def expire(self, parent: Path, seconds: float) -> None:
        for path in parent.iterdir():
            if age_seconds(path) >= seconds:
                self.discard(path) if path.is_dir() else path.unlink()

    def discard(self, folder: Path) -> None:
        """Renamed first, so that a crash leaves no half of a study to be taken for a whole."""
        if folder.exists():
            shutil.rmtree(folder.rename(self.scratch / uuid.uuid4().hex))
