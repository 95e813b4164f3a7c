"""The node's whole state, as folders, so that a restart carries on where a crash left off.

incoming/<study>/  files as they arrive      working/<job>/   a settled study, being converted
outgoing/<job>/    a CT not yet delivered    refused/<job>/   a study with the status.json that says why
"""

import hashlib
import os
import shutil
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

from filelock import FileLock, Timeout

from synthct.errors import Refusal

# Present once the sender has said that it is done. After a broken connection, slices may be missing.
RELEASED = ".released"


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


class Spool:
    def __init__(self, root: Path) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._only_node = FileLock(root / "lock", blocking=False, thread_local=False)
        try:
            self._only_node.acquire()
        except Timeout as error:
            raise Refusal("Another node is using this spool folder. Give each node its own.") from error
        folders = [root / name for name in ("incoming", "working", "outgoing", "refused", "scratch")]
        self.incoming, self.working, self.outgoing, self.refused, self.scratch = folders
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in folders:
            folder.mkdir(0o700, exist_ok=True)
        self._lock = threading.Lock()
        self._senders: Counter[str] = Counter()

    def close(self) -> None:
        self._only_node.release()

    def begin(self, study: str) -> None:
        """A sender has started on a study."""
        with self._lock:
            self._senders[study] += 1
            (self.incoming / study).mkdir(exist_ok=True)
            (self.incoming / study / RELEASED).unlink(missing_ok=True)
        flush(self.incoming)

    def store(self, study: str, instance_uid: str, content: bytes) -> None:
        """Returns only once the file is on the disk."""
        draft = self.scratch / uuid.uuid4().hex
        try:
            draft.write_bytes(content)
            flush(draft)
            draft.replace(self.incoming / study / f"{safe_name(instance_uid)}.dcm")
        finally:
            draft.unlink(missing_ok=True)
        flush(self.incoming / study)

    def end(self, study: str, is_whole: bool) -> None:
        with self._lock:
            self._senders -= Counter([study])
            if is_whole:
                (self.incoming / study / RELEASED).touch()
                flush(self.incoming / study)
            else:
                (self.incoming / study / RELEASED).unlink(missing_ok=True)

    def claim(self, settle_seconds: float, abandon_seconds: float) -> None:
        """Move each study that has been quiet for long enough to `working`."""
        with self._lock:
            for study in list(self.incoming.iterdir()):
                wait_seconds = settle_seconds if (study / RELEASED).exists() else abandon_seconds
                if not self._senders[study.name] and age_seconds(study) >= wait_seconds:
                    study.rename(self.working / f"{time.time_ns()}-{study.name}")

    def discard(self, folder: Path) -> None:
        """Renamed first, so that a crash leaves no half of a study to be taken for a whole."""
        shutil.rmtree(folder.rename(self.scratch / uuid.uuid4().hex))
