"""Build the MONAI Application Package (MAP)."""

import shlex
from argparse import ArgumentParser
from pathlib import Path

from synthct import __version__
from synthct.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("-t", "--tag", help="the image's name, as in synthct:0.1.0")
    what.add_argument("--stage-only", type=Path, metavar="DIR", help="only lay out the packager's input here")
    options.add_bundles(parser)
    options.add_site(parser)


def execute(
    tag: str = "", stage_only: Path | None = None, bundles: list[str] | None = None, site: Path | None = None
) -> None:
    from synthct.workflows.package import package, packager_arguments, stage

    if stage_only:
        names = ", ".join(stage(stage_only, bundles, site))
        print(
            f"Staged the app, {'the site settings, ' * bool(site)}and the bundles {names}. To build the package, run:"
        )
        print(shlex.join(["monai-deploy", *packager_arguments(stage_only, f"synthct:{__version__}")]))
    else:
        package(tag, bundles, site)
