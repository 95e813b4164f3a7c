"""Score a bundle or another tool against real CTs, compare two results, or join folds."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import synthct
from synthct.cli import options
from synthct.cli.exits import OutOfTolerance
from synthct.core.process import import_with_monai


def add_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--data", dest="dataset_dir", type=Path, metavar="DATA", help="the real CTs, one folder a case")
    what.add_argument("--compare", nargs=2, type=Path, metavar="RESULT", help="test two results for a difference")
    what.add_argument("--join-folds", nargs="+", type=Path, metavar="RESULT", help="summarise a cross-validation")
    options.add_bundle(parser, "the bundle to score")
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="score DIR/<case>/ct.nii.gz instead")
    options.add_held_out(parser)
    parser.add_argument("--dose", action="store_true", help="add dose and proton range; needs the extra dose")
    options.add_tables(parser)
    parser.add_argument("--target", metavar="NAME", help="which of each case's structures (default: PTV, CTV or GTV)")
    parser.add_argument(
        "--tolerances", metavar="FILE", help="JSON, or `default`: judge each patient, and write commissioning.pdf"
    )
    parser.add_argument("--lpips", action="store_true", help="add LPIPS for chests; needs the extra imagenet")
    options.add_output(parser, "OUT", "gets metrics.csv, metrics.json and differences.html")
    options.add_overwrite(parser)
    options.add_inference_settings(parser)


def print_table(rows: dict[str, dict[str, Any]]) -> None:
    print(" " * 42 + "".join(f"{column:>16}" for column in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"{name:42}" + "".join(" " * 16 if value is None else f"{value:16.4g}" for value in row.values()))


def execute(compare: list[Path] | None = None, join_folds: list[Path] | None = None, **arguments: Any) -> None:
    statistics = import_with_monai("synthct.workflows.evaluate.statistics")
    output = {key: arguments[key] for key in ("output_dir", "overwrite")}
    if "tolerances" in arguments and (compare or join_folds):
        raise synthct.Refusal("--tolerances judges the cases of --data. Give that, or leave it out.")
    if compare:
        print_table(statistics.compare(compare[0], compare[1], **output))
    else:
        result = statistics.join_folds(join_folds, **output) if join_folds else synthct.evaluate(**arguments)
        print_table(result["summary"])
        if verdict := result.get("verdict"):
            for case, broken in verdict["broken"].items():
                print(f"{case} breaks {', '.join(broken)}.")
            print(import_with_monai("synthct.report.commissioning").verdict_in_words(verdict))
            if not verdict["passed"]:
                raise OutOfTolerance
