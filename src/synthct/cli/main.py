"""`synthct`."""

import argparse
from collections.abc import Sequence

from synthct import __version__
from synthct.cli import bundles, calibrate, demo, dose, drr, evaluate, migrate, package, prepare, run, serve, train
from synthct.cli.exits import exit_code_of

COMMANDS = (run, demo, bundles, drr, prepare, train, calibrate, evaluate, dose, serve, package, migrate)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="synthct",
        description="Make a CT where none was scanned. Research software, not a medical device.",
        epilog="Exit codes: 0 done, 2 input refused, 3 out of tolerance, 1 anything else.",
    )
    parser.add_argument("--version", action="version", version=f"synthct {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    execute = arguments.pop("execute")
    return exit_code_of(lambda: execute(**{key: value for key, value in arguments.items() if value is not None}))
