"""Make a synthetic CT."""

from argparse import ArgumentParser, BooleanOptionalAction, _ActionsContainer
from pathlib import Path
from typing import Any

import synthct
from synthct.cli import options


def add_heart_on_right(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--heart-on-right",
        choices=["mirrored", "dextrocardia"],
        help="why the frontal view shows it there: a mirrored image is turned back, and dextrocardia is kept",
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="DICOM folder or files, volume file, two PNG, JPEG or TIFF radiographs, or data set",
    )
    options.add_output(parser, "OUT", "gets ct/ or ct.nii.gz, uncertainty.nii.gz, report.html and status.json")
    options.add_bundle(parser, "the model (default: the input picks it)")
    options.add_series(parser)
    options.add_overwrite(parser)
    options.add_force(parser)
    options.add_site(parser)
    parser.add_argument("--parametric-map", action="store_true", help="also write the uncertainty as DICOM")
    parser.add_argument(
        "--pdf-report", action="store_true", help="also write a one-page report, as DICOM for DICOM input"
    )
    radiographs = parser.add_argument_group("radiographs")
    radiographs.add_argument("--views", nargs=2, metavar="VIEW", help="of two files, in order: pa, ap, lateral or rl")
    add_heart_on_right(radiographs)
    radiographs.add_argument(
        "--pixel-mm", nargs="+", type=float, metavar="MM", help="of both pictures or each, at the middle of the chest"
    )
    radiographs.add_argument(
        "--real2sim", action=BooleanOptionalAction, help="translate real radiographs to DRRs first"
    )
    radiographs.add_argument(
        "--region",
        nargs=4,
        type=float,
        metavar=("X", "Y", "Z", "SIDE"),
        help="rebuild this cube (DICOM patient coordinates, mm) on a finer grid",
    )
    options.add_inference_settings(parser)


def summary(status: dict[str, Any]) -> str:
    made = f"{len(status['cases'])} cases" if "cases" in status else ", ".join(status["outputs"])
    seconds = ", ".join(f"{stage} {value:.1f} s" for stage, value in status["seconds"].items())
    warning = " It FAILED the input check." if status.get("check", {}).get("overridden") else ""
    if sides := status.get("body_cut_off"):
        warning += f" The scan cuts the body off towards: {', '.join(sides)}."
    if "lung_volume_ml" in status:
        litres = (ml / 1000 for ml in (status["lung_volume_ml"], *status["lung_volume_interval_ml"]))
        warning += " The lungs hold {:.2f} l ({:.2f} to {:.2f}).".format(*litres)
    if status.get("unreliable"):
        warning += " Part of it is marked as unreliable; see the report."
    if "cases" not in status and "uncertainty" not in status:
        warning += " It has no uncertainty, because the bundle is not calibrated for these settings."
    warning += "".join(f" {note}" for note in status.get("notes", []))
    return f"Wrote {made} with {status['bundle']} {status['bundle_version']} ({seconds}). Research only.{warning}"


def execute(**arguments: Any) -> None:
    print(summary(synthct.run(**arguments)))
