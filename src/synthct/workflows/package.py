"""`synthct package`: staging the app for MONAI Deploy's packager, and calling it."""

import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from synthct.bundle.catalogue import WEIGHTS, find_bundles
from synthct.core.atomic import staged_folder
from synthct.core.errors import Refusal
from synthct.core.site_settings import read_site


def folder_of(package: str) -> Path:
    """Found without importing it, which for the operators would need the SDK."""
    spec: Any = find_spec(package)
    return Path(spec.origin).parent


def pinned_requirements() -> list[str]:
    """What the library and its extra `deploy` require, at the versions in `constraints.txt`."""
    lines = (folder_of("synthct.app") / "constraints.txt").read_text().splitlines()
    pins = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
    versions = {canonicalize_name(pin.name): pin.specifier for pin in pins}
    return [
        f"{required.name}{versions.get(canonicalize_name(required.name), required.specifier)}"
        for required in map(Requirement, metadata.requires("synthct") or [])
        if not required.marker or required.marker.evaluate({"extra": "deploy"})
    ]


def stage(folder: Path, bundles: Sequence[str] | None, site: Path | None) -> list[str]:
    """`app/`, with the library inside because the packager copies no sibling, and `models/`, whose names it gives."""
    roots = find_bundles(bundles)
    if len({root.name for root in roots}) < len(roots):
        raise Refusal("Two bundles have the same folder name. Rename one.")
    read_site(site)
    with staged_folder(folder) as draft:
        app, library = folder_of("synthct.app"), draft / "app/synthct"
        # An editable install keeps these apart, and a wheel inside the library.
        parts = ("app", "configs", "operators")
        shutil.copytree(folder_of("synthct"), library, ignore=shutil.ignore_patterns("__pycache__", "bundles", *parts))
        for part in parts:
            shutil.copytree(folder_of(f"synthct.{part}"), library / part, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("__main__.py", "app.yaml"):
            shutil.copyfile(app / name, draft / "app" / name)
        (draft / "app/requirements.txt").write_text("".join(f"{line}\n" for line in pinned_requirements()))
        shutil.copyfile(app / "artifacts.json", draft / "artifacts.json")
        if site:
            shutil.copyfile(site, draft / "app/site.json")
        for root in roots:
            if not (root / WEIGHTS).is_file():
                raise Refusal(f"The bundle {root.name} has no weights. Train it first.")
            # Only a bundle's own parts: whatever else lies there may be patients' data.
            for part in ("configs", "models", "docs"):
                shutil.copytree(root / part, draft / "models" / root.name / part)
            shutil.copyfile(root / "LICENSE", draft / "models" / root.name / "LICENSE")
    return [root.name for root in roots]


def packager_arguments(folder: Path, tag: str) -> list[str]:
    files = {"--config": "app/app.yaml", "--models": "models", "--source": "artifacts.json"}
    options = [f"{option}={folder.absolute() / name}" for option, name in files.items()]
    return ["package", str(folder.absolute() / "app"), *options, f"--tag={tag}", "--platform=x86_64"]


def packager_command(folder: Path, tag: str) -> list[str]:
    packager = shutil.which("monai-deploy", path=sysconfig.get_path("scripts"))
    if not packager:
        raise Refusal("The packager monai-deploy is not installed. Install synthct with its extra, deploy.")
    return [packager, *packager_arguments(folder, tag)]


def package(tag: str, bundles: Sequence[str] | None = None, site: Path | None = None) -> None:
    """Build the MONAI Application Package `tag`. It needs Docker with buildx."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "map"
        command = packager_command(folder, tag)
        stage(folder, bundles, site)
        if code := subprocess.run(command, cwd=scratch, check=False).returncode:
            raise OSError(code, f"monai-deploy package ended with code {code}; its own messages are above")
