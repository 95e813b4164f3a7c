"""Render radiographs from a CT."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import synthct
from synthct.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ct", type=Path, metavar="CT", help="DICOM folder or volume file")
    options.add_output(parser, "DIR", "gets pa.dcm and lateral.dcm, or gantry_ANGLE.dcm")
    parser.add_argument(
        "--isocentre",
        nargs=3,
        type=float,
        metavar=("X", "Y", "Z"),
        help="DICOM coordinates, mm (default: the lungs' centre)",
    )
    parser.add_argument(
        "--angles", nargs="+", type=float, metavar="DEGREES", help="of the gantry (default: PA, lateral)"
    )
    options.add_series(parser)
    options.add_overwrite(parser)
    parser.add_argument("--source-to-isocentre-mm", type=float, metavar="MM", help="default: 700")
    parser.add_argument("--source-to-detector-mm", type=float, metavar="MM", help="default: 949")
    parser.add_argument("--detector-mm", type=float, metavar="MM", help="the panel's side; default: 500")
    parser.add_argument("--pixels", type=int, metavar="N", help="along each side; default: 256")


def execute(**arguments: Any) -> None:
    print(f"Wrote {' and '.join(synthct.drr(**arguments))}.")
