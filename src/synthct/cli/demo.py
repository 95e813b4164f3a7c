"""Run on generated phantoms; needs no data."""

from argparse import ArgumentParser
from pathlib import Path

from synthct.cli.run import summary
from synthct.core.process import import_with_monai


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("out/demo"), metavar="OUT", help="default: out/demo")


def execute(output: Path) -> None:
    demo = import_with_monai("synthct.workflows.demo")
    for folder, status in demo.run_demo(output).items():
        print(f"{folder} (a generated PHANTOM, not a patient)\n  {summary(status)}")
        print(f"  It lies {status['mae_hu']:.0f} HU from the phantom's own CT; see {demo.TRUTH}.")
