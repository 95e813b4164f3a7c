"""`status.json`: the record of a run, and of which files in the output folder are synthct's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from synthct import __version__
from synthct.atomic import staged
from synthct.catalogue import read_json, write_json
from synthct.errors import Refusal, find_refusal

STATUS_FILE = "status.json"


class Status:
    def __init__(self, output_dir: Path) -> None:
        self.path = output_dir / STATUS_FILE
        earlier: Any = read_json(self.path) if self.path.is_file() else {"synthct_version": None}
        if output_dir.is_file() or not isinstance(earlier, dict) or "synthct_version" not in earlier:
            raise Refusal(f"The output is a file, or has another program's {STATUS_FILE}. Choose another folder.")
        self.record: dict[str, Any] = {
            "status": "failed",
            "reason": "The run did not finish.",
            "synthct_version": __version__,
            "bundle": None,
            "bundle_version": None,
            "settings": {},
            "seconds": {"read": 0.0, "infer": 0.0, "write": 0.0},
            "outputs": [],
        }
        # Until a new result replaces it, the earlier one keeps its record.
        if earlier := earlier if earlier.get("status") == "ok" else earlier.get("earlier_result"):
            self.record["earlier_result"] = earlier

    @property
    def earlier_outputs(self) -> list[str]:
        return self.record.get("earlier_result", {}).get("outputs", [])

    def save(self) -> None:
        with staged(self.path) as draft:
            write_json(self.record, draft)

    def succeed(self, outputs: list[str]) -> None:
        self.record.pop("earlier_result", None)
        self.record.update(status="ok", reason=None, outputs=outputs)
        self.save()

    @contextmanager
    def stage(self, name: str | None = None) -> Iterator[None]:
        """Add the block's time to `seconds[name]`, and record what ends it early."""
        start = time.perf_counter()
        try:
            yield
        except Exception as wrapped:
            error = find_refusal(wrapped)
            if isinstance(error, Refusal):
                self.record.update(status="refused", reason=str(error))
            else:  # an OSError's own text holds a path, which may name the patient
                self.record["reason"] = f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}"
            with suppress(OSError):
                self.save()
            raise error from error.__cause__
        if name:
            self.record["seconds"][name] = round(self.record["seconds"][name] + time.perf_counter() - start, 3)
