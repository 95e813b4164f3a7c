"""From HU to density relative to water."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from synthct.errors import Refusal

# Air, fat, water, muscle, and bone of rising density, as on a typical scanner at 120 kV.
DEFAULT_TABLE = np.array([(-1000, 0.0), (-100, 0.93), (0, 1.0), (50, 1.05), (200, 1.12), (1000, 1.56), (3000, 2.7)])
MAX_DENSITY, MAX_BYTES = 25.0, 1_000_000


def read_density_table(path: Path | str | None) -> np.ndarray:
    """(N, 2) from two columns, HU and density, as a spreadsheet in any locale saves them."""
    if path is None:
        return DEFAULT_TABLE
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise Refusal("The density table is not a file of at most 1 MB. Check its path.")
    content = path.read_bytes()
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = [line.strip(" ,;\t") for line in text.replace("−", "-").replace('"', " ").splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    rows = []
    for line in lines[1:] if lines and not re.match(r"[-+.\d]", lines[0]) else lines:
        try:
            hu, density = (
                float(cell.replace(",", "."))
                for cell in re.split(r"\s*,?[;\s][;,\s]*" if re.search(r"[;\s]", line) else ",", line)
            )
        except ValueError as error:
            raise Refusal(f"The density table's row {line[:40]!r} is not two numbers, HU and density.") from error
        rows.append((hu, density))
    table = np.array(sorted(rows)).reshape(-1, 2)
    rises = len(table) > 1 and (np.diff(table[:, 0]) > 0).all() and (np.diff(table[:, 1]) >= 0).all()
    if not (rises and np.isfinite(table).all() and table[0, 1] >= 0 and table[-1, 1] <= MAX_DENSITY):
        raise Refusal("The density table needs two or more different HU, with densities relative to water that rise.")
    if not (table[0, 0] < -800 and 0.8 < np.interp(0, *table.T) < 1.2):
        raise Refusal(
            "The density table must start at air, near -1000 HU, and give about 1 at 0 HU. Check its columns."
        )
    return table


def to_density(ct_hu: Tensor, table: np.ndarray) -> Tensor:
    return torch.from_numpy(np.interp(ct_hu.numpy(), *table.T)).float()
