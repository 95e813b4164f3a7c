"""JSON files."""

import json
from pathlib import Path
from typing import Any

from synthct.core.errors import Refusal

# The record of a run, in its output folder.
STATUS_FILE = "status.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"{path.name} cannot be read as JSON: {getattr(error, 'strerror', error)}.") from error
    if not isinstance(content, dict):
        raise Refusal(f"{path.name} must hold one JSON object.")
    return content


def write_json(content: Any, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
