"""`dose.html`."""

from io import BytesIO
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image

from synthct.core.hounsfield import AIR_HU
from synthct.dose.comparison import DIFFERENCES, Comparison
from synthct.report.pictures.differences import signed_colours
from synthct.report.pictures.page import image_tag, page, table
from synthct.report.pictures.planes import cut, grey, heat, panel, plane_grids, sheet
from synthct.report.provenance import provenance_rows

FULL_COLOUR_PERCENT = 3
SCORES = {
    "target_mean_difference_percent": "Mean target dose, difference in %",
    "gamma_2_2_pass_percent": "Gamma 2%/2 mm, % passing",
    "gamma_1_1_pass_percent": "Gamma 1%/1 mm, % passing",
}


def draw_histograms(comparison: Comparison) -> Image.Image:
    levels, curves = comparison.histograms()
    axes = Figure((9.6, 4.6), layout="constrained").subplots()
    lines = []
    for number, name in enumerate(comparison.structures):
        lines += axes.plot(levels, curves[name, "real"], color=f"C{number}", linewidth=1)
        axes.plot(levels, curves[name, "synthetic"], color=f"C{number}", linestyle=(0, (2, 3)), linewidth=2.2)
        if "water" in comparison.doses:
            axes.plot(levels, curves[name, "water"], color=f"C{number}", linestyle=":", linewidth=1)
    title = "Solid: real CT. Dashed: synthetic CT." + " Dotted: water only." * ("water" in comparison.doses)
    axes.set(xlabel="Dose, % of the target's mean", ylabel="Volume, %", title=title)
    legend = axes.legend(
        lines[:24], [f" {name[:30]}" for name in comparison.structures][:24], loc=2, bbox_to_anchor=(1, 1)
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    encoded = BytesIO()
    axes.figure.savefig(encoded, format="png")  # type: ignore[union-attr]
    return Image.open(encoded).convert("RGB")


def draw_doses(comparison: Comparison) -> Image.Image:
    grid, doses, columns = comparison.grid, comparison.doses, []
    hu = comparison.hu.get("real", AIR_HU * (1 - 0.4 * comparison.body))
    for plane, picture in plane_grids(grid, comparison.centre_mm).items():
        real, synthetic, body = (
            cut(grid.holding(v), picture, 0) for v in (doses["real"], doses["synthetic"], comparison.body.float())
        )
        anatomy = grey(cut(grid.holding(hu), picture, AIR_HU), -1000, 600)[..., None]
        wash = torch.lerp(anatomy, heat(grey(real, 0, 110)), 0.6 * ((real > 10) * body)[..., None])
        difference = signed_colours(synthetic - real, FULL_COLOUR_PERCENT, body >= 0.5)
        columns.append([panel(wash, "Dose on the real CT", plane), panel(difference, "Difference", plane)])
    title = (
        f"Red: more dose on the synthetic CT. Blue: less. Full colour is {FULL_COLOUR_PERCENT}% of the target's dose."
    )
    return sheet(list(zip(*columns, strict=True)), title)


def level_cells(row: dict[str, Any]) -> list[str]:
    differences = [row[key] for key in DIFFERENCES.values() if key in row]
    return [
        f"{dose:.1f} ({'; '.join(f'{own[level]:+.2f}' for own in differences)})" for level, dose in row["real"].items()
    ]


def range_section(rows: list[dict[str, float]]) -> str:
    labels = ("Gantry angle, °", "Real CT, mm", "Synthetic minus real, mm", "The same in %")
    cells = [[label, *(f"{row[key]:g}" for row in rows)] for label, key in zip(labels, rows[0], strict=True)]
    return "<h2>Protons</h2><p>The mean water-equivalent path to the target.</p>" + table(cells[0], cells[1:])


def dose_page(comparison: Comparison, result: dict[str, Any]) -> str:
    columns = {"Synthetic CT": result} | (
        {"Water in the same outline": result["water_only"]} if "water_only" in result else {}
    )
    scores = [[label, *(column[key] for column in columns.values())] for key, label in SCORES.items()]
    facts = [
        ["Target", result["target"]],
        ["Beams", result["beams"]],
        ["Body that is left out, being outside the synthetic CT or its dose", f"{result['left_out_percent']}%"],
    ]
    if "missing_from_synthetic_percent" in result:
        facts.append(["Irradiated body where the synthetic CT has air", f"{result['missing_from_synthetic_percent']}%"])
    if moved := result.get("registration"):
        how = f"Its middle was moved by {moved['shift_mm']:g} mm, and it was turned by {moved['rotation_degrees']:g}°"
        facts.append(["Registration of the synthetic CT", f"{how}. A set-up error cannot show."])
    if sparse := result["filled_between_slices"]:
        facts.append(["Contoured only every few slices, and filled in between", ", ".join(sparse)])
    skipped = [[name, f"{reason[0].upper()}{reason[1:]}."] for name, reason in result["skipped_structures"].items()]
    rows = [[name, f"{row['volume_ml']:.1f}", *level_cells(row)] for name, row in result["structures"].items()]
    return page(
        "Dose on the real and the synthetic CT",
        [
            "<p>A generic pencil-beam model, for comparing two CTs. It is not a treatment's dose.</p>"
            * ("water_only" in result),
            table(["Against the real CT", *columns], scores),
            "<h2>Set-up</h2>" + table([], facts),
            "<h2>Structures</h2><p>Dose on the real CT, in % of the target's mean. In brackets are the differences "
            f"for the synthetic CT{' and for water only' * ('water_only' in result)}.</p>",
            table(["Structure", "Volume, ml", "Mean", "D95", "D99", "D2"], rows),
            "<h2>Skipped structures</h2>" + table(["Structure", "Why"], skipped) if skipped else "",
            image_tag(draw_histograms(comparison), "Dose-volume histograms"),
            image_tag(draw_doses(comparison), "Dose and its difference"),
            range_section(result["range_by_angle"]) if "range_by_angle" in result else "",
            "<h2>Provenance</h2>" + table([], provenance_rows(result["provenance"])),
        ],
    )
