"""Options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def add_output(parser: ArgumentParser, metavar: str, help: str) -> None:
    parser.add_argument("-o", "--output", dest="output_dir", type=Path, required=True, metavar=metavar, help=help)


def add_bundle(parser: ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument("--bundle", metavar="NAME|DIR", required=required, help=help)
    add_device(parser)


def add_bundles(parser: ArgumentParser) -> None:
    help = "a bundle to offer; repeat for more (default: all shipped)"
    parser.add_argument("--bundle", dest="bundles", action="append", metavar="NAME|DIR", help=help)


def add_site(parser: ArgumentParser) -> None:
    parser.add_argument("--site", type=Path, metavar="FILE", help="site settings, as JSON")


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="go on if the input check fails; the CT will say so")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_series(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--series", help="number or UID of the series, if the input has several; with commas, one a channel"
    )


def add_tables(parser: ArgumentParser) -> None:
    parser.add_argument("--density-table", type=Path, metavar="CSV", help="two columns: HU, density relative to water")
    parser.add_argument("--stopping-power-table", type=Path, metavar="CSV", help="the same for protons")


def add_input(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--input", metavar="NAME|FILE", help=f"t1, t2, dixon, cbct or your own declaration (default: {default})"
    )


def add_held_out(parser: ArgumentParser) -> None:
    parser.add_argument("--held-out", action="store_true", help="only the cases that the bundle's training left out")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def add_inference_settings(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("inference (defaults come from the bundle)")
    group.add_argument(
        "--quality", choices=["default", "best"], help="best averages variants, in up to ten times as long"
    )
    group.add_argument("--steps", type=int, metavar="N", help="diffusion steps; 1 is the most accurate")
    group.add_argument("--samples", type=int, metavar="N", help="diffusion runs to average")
    group.add_argument("--sampler", choices=["ddpm", "ddim"])
    group.add_argument("--seed", type=int, metavar="N")
    group.add_argument("--precision", choices=["auto", "float32", "bfloat16"])
