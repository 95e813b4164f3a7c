"""Walking the folders that users give."""

from collections.abc import Iterable
from pathlib import Path

from synthct.errors import Refusal

MAX_FILES = 500_000


def files_under(paths: Iterable[Path]) -> list[Path]:
    """Every file, sorted, through links too. Hidden ones, such as macOS's `._` twins, are left out."""
    files, waiting, visited = [], list(paths), set()
    while waiting:
        path = waiting.pop()
        if path.is_file():
            files.append(path)
        elif path.is_dir() and path.resolve() not in visited:
            visited.add(path.resolve())
            waiting += [child for child in path.iterdir() if not child.name.startswith(".")]
        if len(files) > MAX_FILES:
            raise Refusal(f"The input holds over {MAX_FILES:,} files. Give a smaller folder.")
    return sorted(files)
