"""What a commissioning result was made with, so that it can be filed and repeated."""

import platform
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from synthct import __version__
from synthct.core.errors import Refusal
from synthct.core.json_files import read_json
from synthct.workflows.run.status import STATUS_FILE

LIBRARIES = ("torch", "monai")


def bundle_behind(synthetic_ct: Path) -> dict[str, str] | None:
    """From the record of the run that wrote it, if that lies beside it."""
    with suppress(Refusal):
        record = read_json(synthetic_ct.resolve().with_name(STATUS_FILE))
        record = record.get("earlier_result", record)
        if synthetic_ct.resolve().name in record.get("outputs", ()) and "synthct_version" in record:
            return {
                "name": record["bundle"],
                "version": record["bundle_version"],
                "sha256": record.get("bundle_sha256"),
            }
    return None


def provenance(bundle: dict[str, str] | None, **tables: np.ndarray) -> dict[str, Any]:
    """With a `density_table`, the dose engine was used too."""
    libraries = (*LIBRARIES, *["pydosert"] * ("density_table" in tables))
    software = {"synthct": __version__, "python": platform.python_version()} | {
        name: version(name) for name in libraries
    }
    found = {"date": datetime.now().astimezone().isoformat(" ", "seconds"), "bundle": bundle, "software": software}
    return found | {name: table.tolist() for name, table in tables.items()}
