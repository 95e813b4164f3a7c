"""`commissioning.pdf`: the content of `metrics.json`, laid out to be signed and filed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from reportlab import platypus
from reportlab.platypus import Flowable

from synthct.report import pdf
from synthct.report.plots import plot
from synthct.report.provenance import provenance_rows

TITLE = "Commissioning of a synthetic CT"
SCORES_A_TABLE = 6
NOTICE = "Research software, not a medical device. Doses are from a generic beam model, and serve only to compare CTs."
SIGNATURES = ("Prepared by", "Checked by")
Result = dict[str, Any]


def figure(value: float | None) -> str:
    return "not measured" if value is None else f"{round(value, 3) + 0:.4g}"


def limits_in_words(tolerance: Result) -> str:
    if "min" in tolerance and "max" in tolerance:
        return f"from {tolerance['min']:g} to {tolerance['max']:g}"
    return f"at least {tolerance['min']:g}" if "min" in tolerance else f"at most {tolerance['max']:g}"


def verdict_in_words(verdict: Result) -> str:
    outcomes = list(verdict["patients"].values())
    rate = verdict["failure_rate_upper_limit_percent"]
    count = f"{outcomes.count('pass')} of {len(outcomes)} patients keep every tolerance."
    limit = f" With 95% confidence, at most {rate:g}% of such patients fail." if rate < 100 else ""
    return f"{'PASSED' if verdict['passed'] else 'FAILED'}: {count}{limit}"


def tolerance_table(verdict: Result) -> Flowable:
    rows, alarms = [], set()
    for number, (name, found) in enumerate(verdict["tolerances"].items()):
        failures = sum(name in broken for broken in verdict["broken"].values())
        limits = " to ".join(map(figure, found["confidence_limits"] or ())) or "too few patients"
        worst = f"{figure(found['worst'])} ({found['worst_case']})"
        rows.append([name, limits_in_words(found), worst, figure(found["mean"]), limits, str(failures)])
        alarms |= {(number, 2), (number, 5)} if failures else set()
    header = ["Score", "Tolerance", "Worst case", "Mean", "Its 95% limits", "Failures"]
    return pdf.grid(header, rows, ["29%", "19%", "19%", "9%", "16%", "8%"], alarms)


def case_tables(result: Result) -> Iterator[Flowable]:
    verdict, cases = result["verdict"], list(enumerate(result["cases"], 1))
    rows = [
        [
            str(number),
            case + " (TRAINED ON)" * bool(result["cases"][case].get("trained_on")),
            "FAIL" if case in verdict["broken"] else "pass",
            *(result["dose"][case][key] if "dose" in result else "" for key in ("target", "beams")),
        ]
        for number, case in cases
    ]
    alarms = {(row, 2) for row, cells in enumerate(rows) if cells[2] == "FAIL"}
    header = ["No.", "Case", "Verdict", *(("Target", "Beams") if "dose" in result else ("", ""))]
    yield pdf.grid(header, rows, ["5%", "25%", "9%", "26%", "35%"], alarms)
    names = list(verdict["tolerances"])
    for some in (names[start : start + SCORES_A_TABLE] for start in range(0, len(names), SCORES_A_TABLE)):
        rows = [[str(number), *(figure(result["cases"][case][name]) for name in some)] for number, case in cases]
        alarms = {(n - 1, 1 + some.index(s)) for n, case in cases for s in verdict["broken"].get(case, ()) if s in some}
        yield pdf.grid(
            ["No.", *(name.replace("_", " ") for name in some)], rows, ["5%", *["15.8%"] * len(some)], alarms
        )


def plots(result: Result) -> Flowable:
    drawings, broken = [], result["verdict"]["broken"]
    for name, tolerance in result["verdict"]["tolerances"].items():
        series: dict[str, Any] = {"passed": [[]], "failed": [[]]}
        for number, (case, scores) in enumerate(result["cases"].items(), 1):
            if scores[name] is not None:
                series["failed" if name in broken.get(case, ()) else "passed"][0].append((number, scores[name]))
        limits = [tolerance[key] for key in ("min", "max") if key in tolerance]
        drawings.append(plot(name, "Case number", series, limits, 1 + len(result["cases"]) // 12, joins=False))
    if "dose" in result:
        rows = (found["range_by_angle"] for found in result["dose"].values())
        lines: Any = [[(row["gantry_degrees"], row["difference_mm"]) for row in own] for own in rows]
        title = "Water-equivalent path, synthetic minus real, mm"
        drawings.append(plot(title, "Gantry angle, degrees; one line a case", {"passed": lines}, (), 60, joins=True))
    drawings += [platypus.Spacer(0, 0)] * (len(drawings) % 2)
    return pdf.table([drawings[start : start + 2] for start in range(0, len(drawings), 2)], ["50%", "50%"])


def failure(result: Result, case: str, pictures: Sequence[Path]) -> Flowable:
    verdict = result["verdict"]
    lines = (
        f"{name} is {figure(result['cases'][case][name])}, and must be {limits_in_words(verdict['tolerances'][name])}."
        for name in verdict["broken"][case]
    )
    blocks = [pdf.heading(f"Failure: {case}"), *(pdf.paragraph(line, is_alarm=True) for line in lines)]
    return platypus.KeepTogether([*blocks, platypus.Spacer(0, pdf.GAP), *map(pdf.picture_file, pictures)])


def commissioning_pdf(result: Result, warnings: Sequence[str], pictures: Mapping[str, Sequence[Path]]) -> bytes:
    """`pictures` has those of each case that failed."""
    verdict, settings = result["verdict"], ", ".join(f"{key} {value}" for key, value in result["settings"].items())
    facts = [*provenance_rows(result["provenance"]), ("Settings", settings)]
    sources = [(name, found["source"]) for name, found in verdict["tolerances"].items() if "source" in found]
    blocks = [
        pdf.heading(TITLE),
        pdf.paragraph(verdict_in_words(verdict), size=11, bold=True, is_alarm=not verdict["passed"]),
        *(pdf.paragraph(warning, bold=True, is_alarm=True) for warning in warnings),
        pdf.paragraph(NOTICE),
        pdf.heading("What was tested"),
        pdf.facts(pdf.Fact(*row) for row in facts if row[1]),
        pdf.heading("Tolerances"),
        tolerance_table(verdict),
        *([pdf.grid(["Score", "Source of its tolerance"], sources, ["29%", "71%"])] if sources else []),
        pdf.heading("Signatures"),
        pdf.grid(["", "Name", "Date", "Signature"], [[role, "", "", ""] for role in SIGNATURES], ["25%"] * 4, gap=18),
        pdf.heading("Cases"),
        *case_tables(result),
        pdf.heading("Plots"),
        plots(result),
        *(failure(result, case, pictures[case]) for case in verdict["broken"]),
    ]
    return pdf.document(TITLE, blocks, footer=f"{TITLE}, {result['provenance']['date']}")
