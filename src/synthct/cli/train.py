"""Train or fine-tune a bundle into a new one."""

from argparse import ArgumentParser
from typing import Any

import synthct
from synthct.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_bundle(parser, "the bundle to start from", required=True)
    parser.add_argument("--data", dest="dataset_dir", required=True, metavar="DATA", help="one folder a case")
    options.add_output(parser, "NEW_BUNDLE", "the new bundle; repeat the command to resume a stopped run")
    options.add_input(parser, "what the data was prepared for")
    parser.add_argument(
        "--overlay", dest="overlays", action="append", metavar="NAME|FILE", help="changes to the train config"
    )
    parser.add_argument(
        "--cts", dest="ct_dir", metavar="DIR", help="CTs without an MR, to learn from through simulated MR"
    )
    parser.add_argument(
        "--other-cts", dest="other_ct_dir", metavar="DIR", help="CTs of body regions that the check should refuse"
    )
    parser.add_argument(
        "--radiographs", dest="radiograph_dir", metavar="DIR", help="real pairs, for --overlay real2sim"
    )
    group = parser.add_argument_group("settings (defaults come from the bundle)")
    group.add_argument("--from-scratch", action="store_true", default=None, help="ignore the bundle's weights")
    group.add_argument("--max-minutes", type=float, metavar="M", help="fit the schedule into this time")
    group.add_argument("--epochs", type=int, metavar="N")
    group.add_argument("--learning-rate", type=float, metavar="R")
    group.add_argument("--folds", type=int, metavar="K", help="one patient in K validates; 0 for none")
    group.add_argument("--fold", type=int, metavar="I", help="which of the K groups validates, from 0")
    group.add_argument("--simulated-share", type=float, metavar="S", help="with CTs alone: their share of the samples")
    group.add_argument("--seed", type=int, metavar="N")


def execute(**arguments: Any) -> None:
    synthct.train(**arguments)
