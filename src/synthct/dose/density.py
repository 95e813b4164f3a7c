"""From HU to density relative to water."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from synthct.core.errors import Refusal
from synthct.dose.spreadsheet import Row, number_in, numbers_with_thousands, read_rows

# Air, fat, water, muscle, and bone of rising density, as on a typical scanner at 120 kV.
DEFAULT_TABLE = np.array([(-1000, 0.0), (-100, 0.93), (0, 1.0), (50, 1.05), (200, 1.12), (1000, 1.56), (3000, 2.7)])
MAX_DENSITY, MAX_BYTES, MAX_COLUMNS = 25.0, 1_000_000, 50
AIR_BELOW_HU, WATER_DENSITIES = -800, (0.8, 1.2)
HU_HEADING = re.compile(r"(?<![a-z])(hu|hounsfield|ct.?(number|value|zahl))", re.IGNORECASE)
# Best first: photons of a few MV are attenuated by electrons, so electron density goes before mass density.
DENSITY_HEADINGS = (r"ele[ck]tron|(?<![a-z])r?ed(?![a-z])", r"^(?!.*(mass|physical|g/c)).*(dens|dichte)")


def is_heading(row: Row) -> bool:
    return sum(map(bool, row.cells)) > 1 and not row.count_numbers()


def split_off_headings(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows of headings and units, and the rows below them. A title above them may hold anything."""
    numeric = [index for index, row in enumerate(rows) if row.count_numbers() > 1]
    if not numeric:
        raise Refusal("The density table has no row with two numbers. Give one column of HU and one of density.")
    named = (i for i, row in enumerate(rows) if is_heading(row) and HU_HEADING.search(" ".join(row.cells)))
    top = next(named, 0)
    # A heading below the row for air belongs to a second table, or to a footnote.
    top = 0 if top > numeric[-1] or hu_columns(rows[:top]) else top
    first = next(index for index in numeric if index >= top)
    headings = [index for index in range(top, first) if is_heading(rows[index])]
    return [rows[index] for index in headings], rows[max(headings, default=-1) + 1 :]


def hu_in(rows: list[Row], column: int) -> np.ndarray:
    return np.array(numbers_with_thousands([row.cell(column) for row in rows]))


def densities_in(rows: list[Row], column: int) -> np.ndarray:
    return np.array([number_in(row.cell(column)) for row in rows])


def columns_of(rows: list[Row]) -> range:
    return range(min(max((len(row.cells) for row in rows), default=0), MAX_COLUMNS))


def hu_columns(rows: list[Row]) -> list[int]:
    return [column for column in columns_of(rows) if (hu_in(rows, column) < AIR_BELOW_HU).any()]


def is_one_at_water(hu: np.ndarray, densities: np.ndarray) -> bool:
    known = sorted(np.column_stack([hu, densities])[np.isfinite(hu + densities)].tolist())
    return bool(known) and WATER_DENSITIES[0] < np.interp(0, *np.transpose(known)) < WATER_DENSITIES[1]


def choose_columns(rows: list[Row], labels: list[str], wanted: Sequence[str]) -> tuple[int, int]:
    """The columns of HU and of density. Their values decide, and where those leave a choice, their headings."""
    found = hu_columns(rows)
    if len(found) > 1:
        found = [column for column in found if HU_HEADING.search(labels[column])] or found
    if len(found) > 1:
        raise Refusal(f"The density table has {len(found)} columns of HU. Keep only the one for this CT.")
    numeric = [column for column in columns_of(rows) if np.isfinite(densities_in(rows, column)).mean() >= 0.5]
    hu_column = (found or numeric or [0])[0]
    others = [column for column in numeric if column != hu_column] or [hu_column + 1]
    hu = hu_in(rows, hu_column)
    # Where none fits, the checks of the nearest column will say what is wrong with it.
    fitting = [column for column in others if is_one_at_water(hu, densities_in(rows, column))]
    fitting = fitting or [min(others, key=lambda column: abs(column - hu_column - 1))]
    named = ([c for c in fitting if re.search(pattern, labels[c], re.IGNORECASE)] for pattern in wanted)
    column, *rivals = next(filter(None, named), fitting)
    if rivals:
        raise Refusal(
            f"The density table's columns {column + 1} and {rivals[0] + 1} could both be the density. Keep only one."
        )
    if column < hu_column and not HU_HEADING.search(labels[hu_column]):
        raise Refusal("The density table has its HU after its densities. Head that column HU, or swap the two.")
    return hu_column, column


def check_commas(rows: list[Row], column: int, labels: list[str]) -> None:
    """With commas between the cells, an unquoted 1,05 falls into two of them."""
    lines = [row.line for row in rows if row.cell(column).isdigit() and row.cell(column + 1).isdigit()]
    if lines and not (labels[column + 1] and any("." in row.cell(column) for row in rows)):
        raise Refusal(
            f"Line {lines[0]} of the density table may have a decimal comma or a further column. "
            "Write each density with a decimal point, or separate the columns with semicolons."
        )


def read_points(rows: list[Row], hu_column: int, column: int) -> dict[tuple[float, float], int]:
    """Each pair of HU and density, with its line. Only a title or a footnote may be anything else."""
    hu, densities = hu_in(rows, hu_column), densities_in(rows, column)
    meant = [
        index
        for index, row in enumerate(rows)
        if re.match(r"[-+(]?\.?\d", row.cell(hu_column)) or 0 <= densities[index] <= MAX_DENSITY
    ]
    points = {}
    for index in range(min(meant, default=0), max(meant, default=0) + 1):
        row = rows[index]
        for what, value, at in (("HU", hu[index], hu_column), ("density", densities[index], column)):
            if not np.isfinite(value):
                found = repr(row.cell(at)[:20]) if row.cell(at) else "nothing"
                raise Refusal(
                    f"Line {row.line} of the density table has {found} as its {what}. "
                    "Write a plain number there, or remove the line."
                )
        points[hu[index], densities[index]] = row.line
    return points


def checked_table(points: dict[tuple[float, float], int]) -> np.ndarray:
    table = np.array(sorted(points))
    if table[0, 0] >= AIR_BELOW_HU:
        raise Refusal(f"The density table starts at {table[0, 0]:g} HU. Give it in HU, from air near -1000.")
    if not is_one_at_water(*table.T):
        at_water = np.interp(0, *table.T)
        raise Refusal(f"The density table gives {at_water:.3g} at 0 HU. Give densities relative to water, which is 1.")
    for (_, density), line in points.items():
        if not 0 <= density <= MAX_DENSITY:
            raise Refusal(
                f"Line {line} of the density table has a density of {density:g}, "
                f"outside 0 to {MAX_DENSITY:g}. Correct or remove the line."
            )
    for low, high in pairwise(sorted(points)):
        if low[0] == high[0] or high[1] < low[1]:
            raise Refusal(
                f"The density table has {low[1]:g} at {low[0]:g} HU (line {points[low]}) and {high[1]:g} at "
                f"{high[0]:g} HU (line {points[high]}). Give each HU one density, which never falls as HU rise."
            )
    return table


def read_density_table(path: Path | str | None, wanted: Sequence[str] = DENSITY_HEADINGS) -> np.ndarray:
    """(N, 2): HU and density relative to water, by rising HU. `wanted` are patterns for that column's heading."""
    if path is None:
        return DEFAULT_TABLE
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise Refusal("The density table is not a file of at most 1 MB. Check its path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise Refusal("The density table is a workbook. Save it as CSV.")
    all_rows, separator = read_rows(path.read_bytes())
    headings, rows = split_off_headings(all_rows)
    if separator == " ":  # headings of several words do not line up with the columns
        headings = [heading for heading in headings if len(heading.cells) == len(columns_of(rows))]
    labels = [" ".join(heading.cell(column) for heading in headings).strip() for column in range(MAX_COLUMNS + 2)]
    hu_column, column = choose_columns(rows, labels, wanted)
    if separator == ",":
        check_commas(rows, column, labels)
    return checked_table(read_points(rows, hu_column, column))


def to_density(ct_hu: Tensor, table: np.ndarray) -> Tensor:
    return torch.from_numpy(np.interp(ct_hu.numpy(), *table.T)).float()
