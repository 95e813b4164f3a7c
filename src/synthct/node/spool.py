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
from pathlib import Path

from filelock import FileLock, Timeout

from synthct.errors import Refusal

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
        self._in_transfer: set[Path] = set()

    def close(self) -> None:
        self._only_node.release()

    def begin(self, study: str, series: str) -> Path:
        """A sender has started on a series. Gives the marker that `end` takes."""
        marker = self.incoming / study / f"{UNFINISHED}{series}.{uuid.uuid4().hex}"
        with self._lock:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            self._in_transfer.add(marker)
        flush(self.incoming)
        return marker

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
            for study in set(self.incoming.iterdir()) - {marker.parent for marker in self._in_transfer}:
                if age_seconds(study) >= (abandon_seconds if is_unfinished(study) else settle_seconds):
                    study.rename(self.working / f"{time.time_ns()}-{study.name}")

    def discard(self, folder: Path) -> None:
        """Renamed first, so that a crash leaves no half of a study to be taken for a whole."""
        shutil.rmtree(folder.rename(self.scratch / uuid.uuid4().hex))
