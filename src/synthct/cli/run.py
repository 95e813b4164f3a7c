"""Make a synthetic CT."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import synthct
from synthct.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="DICOM folder or files, volume file, or data set",
    )
    options.add_output(parser, "OUT", "gets ct/ or ct.nii.gz, preview.png and status.json")
    options.add_bundle(parser, "the model (default: the input picks it)")
    options.add_series(parser)
    options.add_overwrite(parser)
    options.add_force(parser)
    options.add_site(parser)
    parser.add_argument(
        "--region",
        nargs=4,
        type=float,
        metavar=("X", "Y", "Z", "SIDE"),
        help="radiographs only: rebuild this cube (DICOM patient coordinates, mm) on a finer grid",
    )
    options.add_inference_settings(parser)


def summary(status: dict[str, Any]) -> str:
    made = f"{len(status['cases'])} cases" if "cases" in status else ", ".join(status["outputs"])
    seconds = ", ".join(f"{stage} {value:.1f} s" for stage, value in status["seconds"].items())
    warning = " It FAILED the input check." if status.get("check", {}).get("overridden") else ""
    if sides := status.get("body_cut_off"):
        warning += f" The MR cuts the body off towards: {', '.join(sides)}."
    return f"Wrote {made} with {status['bundle']} {status['bundle_version']} ({seconds}). Research only.{warning}"


def execute(**arguments: Any) -> None:
    print(summary(synthct.run(**arguments)))
