"""`report.html`."""

from html import escape

from synthct.report.content import Finding, Report
from synthct.report.pictures.page import Markup, image_tag, page, table
from synthct.report.viewer import Viewer

BANNERS = {"FAILED": "alarm", "UNRELIABLE": "caution", "passed": "clear"}


def report_page(report: Report, title: str) -> str:
    viewer, verdict = Viewer(report.result), report.verdict()

    def row(finding: Finding) -> list[str]:
        if finding.place_mm is None:
            return [finding.check, finding.outcome, finding.detail]
        link = f'<a href="#slices" data-voxel="{viewer.voxel_at(finding.place_mm)}">Show</a>'
        return [finding.check, finding.outcome, Markup(f"{escape(finding.detail)} {link}")]

    sections = [f'<p class="{BANNERS[verdict.outcome]}">{escape(verdict.detail)}</p>', table([], report.patient())]
    sections += ["<h2>Findings</h2>", table(["Check", "Outcome", ""], map(row, report.findings()))]
    sections += ['<h2 id="slices">Slices</h2>', viewer.html()]
    if report.projections:
        sections += ["<h2>Projections</h2>", image_tag(report.projections, "The input beside the CT's projections")]
    limits = "".join(f"<li>{escape(limit)}</li>" for limit in report.limits())
    return page(title, [*sections, "<h2>Model</h2>", table([], report.model()), f"<h2>Limits</h2><ul>{limits}</ul>"])
