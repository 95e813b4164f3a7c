"""Results that appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from synthct.errors import Refusal


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path at which to write a file or make a folder. It replaces `destination` if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    workspace = Path(tempfile.mkdtemp(prefix=".partial-", dir=destination.parent))
    draft, earlier = workspace / destination.name, workspace / ".earlier"
    try:
        yield draft
        if destination.is_dir():
            destination.rename(earlier)
        draft.replace(destination)
    finally:
        if earlier.exists() and not destination.exists():
            earlier.rename(destination)
        shutil.rmtree(workspace)


@contextmanager
def staged_files(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """A scratch folder in which to write `names`. They move into `folder` together if the block succeeds."""
    if folder.is_file():
        raise Refusal("The output path is a file. Give a folder.")
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise Refusal(f"The output folder already has {taken[0]}. Choose another, or add --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as drafts:
        yield Path(drafts)
        for name in names:
            (Path(drafts) / name).replace(folder / name)


def check_is_new(folder: Path) -> None:
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise Refusal(f"{folder.name} already exists. Choose a new folder.")
