"""Run a DICOM node: studies in, synthetic CTs out."""

import logging
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

import synthct
from synthct.bundle.catalogue import find_bundles
from synthct.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("--spool", type=Path, required=True, metavar="DIR", help="holds studies until delivered")
    parser.add_argument("--status", action="store_true", help="only show the spool's queues and failures")
    options.add_bundles(parser)
    options.add_device(parser)


def execute(
    spool: Path, status: bool, site: Path | None = None, bundles: list[str] | None = None, device: str | None = None
) -> None:
    if status:
        from synthct.workflows.serve.overview import overview

        print(*overview(spool), sep="\n")
        return
    if site is None:
        raise synthct.Refusal("A node needs its settings. Give --site.")
    from synthct.core.site_settings import read_site

    for handler in logging.getLogger("synthct").handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    settings, roots = read_site(site), find_bundles(bundles)
    offered = [synthct.Bundle(root, device=device) for root in roots]
    from synthct.workflows.serve.service import Node

    with suppress(KeyboardInterrupt):  # how a service is meant to be stopped
        Node(spool, offered, settings).run()
