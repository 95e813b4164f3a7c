"""The report on one page, as a PDF."""

from synthct.report.content import Report

# Far more than DICOM allows a name or a description. A longer text would shrink the page until none could be read.
MAX_CHARACTERS = 1000
RESEARCH = "Research software, not a medical device."


def report_pdf(report: Report, title: str) -> bytes:
    from synthct.report import pdf  # a run without a PDF loads neither reportlab nor its fonts

    def fact(label: str, text: str, is_alarm: bool = False) -> pdf.Fact:
        return pdf.Fact(label, text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…", is_alarm)

    verdict = report.verdict()
    sections = (
        [fact("Verdict", verdict.detail, verdict.outcome == "FAILED")],
        [fact(*row) for row in report.patient()],
        [fact(f"{check}: {outcome}", detail, outcome == "FAILED") for check, outcome, detail, _ in report.findings()],
        [fact(*row) for row in report.model()],
        [fact("Limit", limit) for limit in [RESEARCH, *report.limits()]],
    )
    blocks = [
        pdf.heading(title),
        *(pdf.facts(section) for section in sections if section),
        pdf.pictures([picture for picture in (report.preview, report.projections) if picture]),
    ]
    return pdf.document("Synthetic CT report", [pdf.on_one_page(blocks)])


def refusal_pdf(title: str, facts: dict[str, str]) -> bytes:
    from synthct.report import pdf

    rows = (pdf.Fact(label, text, is_alarm=not number) for number, (label, text) in enumerate(facts.items()))
    return pdf.document(title, [pdf.heading(title), pdf.facts(rows), pdf.paragraph(RESEARCH)])
