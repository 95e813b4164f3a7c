"""Finding bundles, overlays and declarations, and reading a bundle's configs, without importing torch."""

import hashlib
import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from synthct.bundle.migration import BUNDLE_FORMAT, FORMAT_KEY, Configs, from_format_1
from synthct.core.errors import Refusal
from synthct.core.json_files import read_json, write_json

METADATA = Path("configs/metadata.json")
Kind = Literal["overlay", "input", "tolerance"]
WEIGHTS = Path("models/model.pt")
CONFIG_NAMES = ("metadata", "inference", "train", "evaluate")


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


def find_bundles(names_or_dirs: Sequence[str | Path] | None) -> list[Path]:
    """The named bundles, else all the shipped ones."""
    return list(dict.fromkeys(map(find_bundle, names_or_dirs))) if names_or_dirs else shipped_bundles()


def read_configs(root: Path) -> Configs:
    """The bundle's configs by name, in the current format whatever the stored one."""
    optional = [name for name in CONFIG_NAMES[2:] if (root / f"configs/{name}.json").is_file()]
    configs = {name: read_json(root / f"configs/{name}.json") for name in (*CONFIG_NAMES[:2], *optional)}
    found = configs["metadata"].get(FORMAT_KEY)
    if found not in (1, BUNDLE_FORMAT):
        raise Refusal(
            f"The bundle {root.name} has {FORMAT_KEY} {found}; this release reads 1 to {BUNDLE_FORMAT}. "
            "Use a bundle made by synthct train, or upgrade synthct."
        )
    return from_format_1(configs) if found == 1 else configs


def write_configs(configs: Configs, root: Path) -> None:
    (root / "configs").mkdir(exist_ok=True)
    for name, config in configs.items():
        write_json(config, root / f"configs/{name}.json")


def copy_bundle(source: Path, destination: Path) -> None:
    """A copy in the current format that can be changed, although an installed bundle may be read-only."""
    if destination.resolve().is_relative_to(source.resolve()):
        raise Refusal("The new bundle would lie inside the old one. Choose a folder beside it.")
    shutil.copytree(source, destination, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for folder in (destination, *filter(Path.is_dir, destination.rglob("*"))):
        folder.chmod(0o755)
    write_configs(read_configs(source), destination)


def checksum(root: Path) -> str:
    """The SHA-256 of what `sha256sum configs/* models/*` prints in the bundle's folder."""
    files = sorted(
        path.relative_to(root).as_posix()
        for part in ("configs", "models")
        for path in root.glob(f"{part}/*")
        if path.is_file()
    )
    lines = (f"{hashlib.sha256((root / name).read_bytes()).hexdigest()}  {name}\n" for name in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def shipped_files(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("synthct.configs"))).glob(f"{kind}s/*.json"))}


def read_shipped(kind: Kind, name_or_file: str | Path) -> dict[str, Any]:
    """From its path, or from the name of a shipped one."""
    if Path(name_or_file).is_file():
        return read_json(Path(name_or_file))
    shipped = shipped_files(kind)
    if str(name_or_file) not in shipped:
        raise Refusal(f"{str(name_or_file)!r} is neither a file nor a shipped {kind} ({', '.join(shipped)}).")
    return read_json(shipped[str(name_or_file)])
