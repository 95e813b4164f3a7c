"""Compute the same beams on a real and a synthetic CT, or compare two RT Doses."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import synthct
from synthct.cli import options

ONLY_FOR_CTS = ("plan", "patient_position", "density_table", "stopping_power_table", "register")
SUMMARY = (
    "mean target dose {target_mean_difference_percent:+.2f}%, gamma 2%/2 mm {gamma_2_2_pass_percent:.1f}%, "
    "1%/1 mm {gamma_1_1_pass_percent:.1f}%."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--ct", type=Path, help="the real CT: DICOM folder or volume file")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--sct", type=Path, help="the synthetic CT, in the same coordinates")
    what.add_argument(
        "--rt-doses",
        nargs=2,
        type=Path,
        metavar=("REAL", "SYNTHETIC"),
        help="compare a planning system's two doses instead",
    )
    parser.add_argument("--register", action="store_true", default=None, help="first move --sct rigidly onto --ct")
    options.add_output(parser, "OUT", "gets dose.json, dvh.csv, dose.html and two RT Doses")
    parser.add_argument("--structures", type=Path, metavar="FILE", help="RTSTRUCT or mask (default: a central sphere)")
    parser.add_argument("--target", metavar="NAME", help="which structure (default: the only PTV, CTV or GTV)")
    parser.add_argument("--plan", type=Path, metavar="FILE", help="RTPLAN (default: five beams shaped to the target)")
    parser.add_argument(
        "--patient-position",
        type=str.upper,
        metavar="POSITION",
        help="HFS, FFS, HFP or FFP, for a plan that states none (default: the real CT's)",
    )
    options.add_tables(parser)
    options.add_overwrite(parser)


def compared(rt_doses: list[Path] | None = None, **arguments: Any) -> dict[str, Any]:
    if rt_doses and (unused := [name for name in ONLY_FOR_CTS if name in arguments]):
        raise synthct.Refusal(f"--{unused[0].replace('_', '-')} has no use with --rt-doses. Leave it out.")
    if not rt_doses and "ct" not in arguments:
        raise synthct.Refusal("--sct is compared with a real CT. Give that as --ct.")
    return synthct.compare_rt_doses(*rt_doses, **arguments) if rt_doses else synthct.compare_dose(**arguments)


def execute(**arguments: Any) -> None:
    result = compared(**arguments)
    for name, scores in (("Synthetic CT", result), ("Water only", result.get("water_only"))):
        if scores:
            print(f"{name}: {SUMMARY.format(**scores)}")
    print(f"Target: {result['target']!r}. Beams: {result['beams']}.")
    if "range_by_angle" in result:
        print(f"Proton range differs by up to {result['range_worst_difference_mm']:.1f} mm.")
    for name, reason in result["skipped_structures"].items():
        print(f"Skipped {name!r}: {reason}.")
    for name in result["filled_between_slices"]:
        print(f"{name!r} is contoured only every few slices. Each slice between takes the nearest contour.")
    if result["left_out_percent"] >= 1:
        print(f"{result['left_out_percent']:.0f}% of the body lies outside the synthetic CT, and is left out of both.")
    if (missing := result.get("missing_from_synthetic_percent", 0)) >= 3:
        print(f"The synthetic CT has air in {missing:.0f}% of the irradiated body. The MR may not have covered it.")
