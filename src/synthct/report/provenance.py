"""A result's provenance in words, for a page and a PDF alike."""

from typing import Any

TABLES = {"density_table": "Density table", "stopping_power_table": "Stopping powers"}


def provenance_rows(found: dict[str, Any]) -> list[tuple[str, str]]:
    bundle = found["bundle"] or {}
    return [
        ("Date", found["date"]),
        (
            "Bundle",
            f"{bundle['name']} {bundle['version']}" if bundle else "Not known; the CTs or doses were given as files",
        ),
        *[("Its SHA-256", bundle.get("sha256") or "Not known")] * bool(bundle),
        ("Software", ", ".join(f"{name} {version}" for name, version in found["software"].items())),
        *(
            (label, "; ".join(f"{hu:g} HU: {value:g}" for hu, value in found[key]))
            for key, label in TABLES.items()
            if key in found
        ),
    ]
