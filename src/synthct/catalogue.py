"""Finding bundles and reading their metadata, without importing torch."""

import json
import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from synthct.errors import Refusal

BUNDLE_FORMAT = 1
METADATA = Path("configs/metadata.json")
WEIGHTS = Path("models/model.pt")


def bundles_in(folder: Path) -> list[Path]:
    """`folder` if it is a bundle, else the bundles in it."""
    return [path for path in (folder, *sorted(folder.glob("*"))) if (path / METADATA).is_file()]


def shipped_bundles() -> list[Path]:
    return bundles_in(Path(str(resources.files("synthct.bundles"))))


def find_bundle(name_or_dir: str | Path) -> Path:
    """A bundle's folder, from its path or from the name of a shipped one."""
    if (Path(name_or_dir) / METADATA).is_file():
        return Path(name_or_dir).resolve()
    shipped = {path.name: path for path in shipped_bundles()}
    if str(name_or_dir) not in shipped:
        raise Refusal(
            f"{str(name_or_dir)!r} is neither a folder with {METADATA} nor a shipped bundle ({', '.join(shipped)})."
        )
    return shipped[str(name_or_dir)]


def copy_bundle(source: Path, destination: Path) -> None:
    """A copy that can be changed, although an installed bundle may be read-only."""
    shutil.copytree(source, destination, copy_function=shutil.copyfile)
    for folder in (destination, *filter(Path.is_dir, destination.rglob("*"))):
        folder.chmod(0o755)


def find_bundles(names_or_dirs: Sequence[str | Path] | None) -> list[Path]:
    """The named bundles, else all the shipped ones."""
    return [find_bundle(name) for name in names_or_dirs] if names_or_dirs else shipped_bundles()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"{path.name} cannot be read as JSON: {error}") from error


def write_json(content: Any, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_metadata(root: Path) -> dict[str, Any]:
    metadata = read_json(root / METADATA)
    if (found := metadata.get("synthct_bundle_format")) != BUNDLE_FORMAT:
        raise Refusal(
            f"The bundle {root.name} has synthct_bundle_format {found}; this release reads {BUNDLE_FORMAT}. "
            "Use a bundle made by synthct train, or upgrade synthct."
        )
    return metadata


def input_modality(metadata: dict[str, Any]) -> str:
    return metadata["network_data_format"]["inputs"]["image"]["modality"]


def find_overlay(name_or_file: str | Path) -> Path:
    """An overlay's file, from its path or from the name of a shipped one."""
    shipped = {
        path.stem: path for path in sorted(Path(str(resources.files("synthct.configs"))).glob("overlays/*.json"))
    }
    if Path(name_or_file).is_file():
        return Path(name_or_file)
    if str(name_or_file) not in shipped:
        raise Refusal(f"{str(name_or_file)!r} is neither a file nor a shipped overlay ({', '.join(shipped)}).")
    return shipped[str(name_or_file)]
