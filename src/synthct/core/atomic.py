"""Results that appear whole or not at all, in a folder that one run owns."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from synthct.core.errors import Refusal

LOCK, WORKSPACE = ".synthct.lock", ".partial-outputs"
# Earlier releases named theirs as tempfile does.
ANY_WORKSPACE = re.compile(rf"{re.escape(WORKSPACE)}|\.partial-[a-z0-9_]{{8}}")
# In the workspace: the drafts, what they replace, and the list of the drafts once they start to move.
DRAFTS, EARLIER, JOURNAL = "drafts", "earlier", "journal"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system frees the lock of a run that is killed."""
    lock = FileLock(path, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise Refusal("Another run is writing to the output folder. Wait for it, or choose another.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def owned(folder: Path) -> Iterator[None]:
    """Make `folder`, keep other runs out of it, and clear up after one that was killed."""
    if folder.is_file():
        raise Refusal("The output path is a file. Give a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / LOCK):
        for workspace in filter(Path.is_dir, folder.glob(".partial-*")):
            if ANY_WORKSPACE.fullmatch(workspace.name):
                settle(workspace)
        yield


def settle(workspace: Path) -> None:
    """Remove a workspace. If only some of its drafts were put in place, first restore what was there before."""
    folder, journal = workspace.parent, workspace / JOURNAL
    if journal.is_file() and any((workspace / DRAFTS).iterdir()):
        for name in reversed(journal.read_text().split()):
            if not (workspace / DRAFTS / name).exists() and (folder / name).exists():
                (folder / name).rename(workspace / DRAFTS / name)
        for earlier in sorted((workspace / EARLIER).iterdir(), reverse=True):
            earlier.rename(folder / earlier.name.partition("-")[2])
    journal.unlink(missing_ok=True)
    shutil.rmtree(workspace)


@contextmanager
def replacing(folder: Path, names: Sequence[str], stale: Sequence[str] = ()) -> Iterator[Path]:
    """A scratch folder in which to write `names`, which then replace their namesakes and `stale` in an owned `folder`.

    All the earlier files leave before a new one comes, so two results never lie side by side. The last names leave
    first and come last: put there what tells a reader that the result is whole.
    """
    workspace = folder / WORKSPACE
    try:
        for part in (DRAFTS, EARLIER):
            (workspace / part).mkdir(parents=True)
        yield workspace / DRAFTS
        (workspace / JOURNAL).write_text("\n".join(names))
        for number, name in enumerate(dict.fromkeys([*reversed(names), *stale])):
            if os.path.lexists(folder / name):
                (folder / name).rename(workspace / EARLIER / f"{number:03d}-{name}")
        for name in names:
            (workspace / DRAFTS / name).rename(folder / name)
    finally:
        if workspace.exists():
            settle(workspace)


@contextmanager
def staged_files(folder: Path, names: Sequence[str], overwrite: bool, stale: Sequence[str] = ()) -> Iterator[Path]:
    """A scratch folder in which to write `names`. They move into `folder` together if the block succeeds.

    `stale` are files that other runs of the command write. They go with the result that they belong to.
    """
    with owned(folder):
        if not overwrite and (taken := [name for name in (*names, *stale) if (folder / name).exists()]):
            raise Refusal(f"The output folder already has {taken[0]}. Choose another, or add --overwrite.")
        with replacing(folder, names, stale) as drafts:
            yield drafts


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """An empty folder that becomes `destination`, which must be new or empty, if the block succeeds."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    workspace = destination.with_name(f".{destination.name}.partial")
    with locked(destination.with_name(f".{destination.name}.lock")):
        check_is_new(destination)
        shutil.rmtree(workspace, ignore_errors=True)  # left by a run that was killed
        try:
            (workspace / destination.name).mkdir(parents=True)
            yield workspace / destination.name
            if destination.exists():
                destination.rmdir()
            (workspace / destination.name).rename(destination)
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def check_is_new(folder: Path) -> None:
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise Refusal(f"{folder.name} already exists. Choose a new folder.")
