"""The report on one page, as a PDF."""

import textwrap
import unicodedata
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont, ImageOps

from synthct.report.content import Report

A4_PIXELS, DPI, MARGIN = (1240, 1754), 150, 70
LINE_PIXELS, LABEL_PIXELS, LINE_CHARACTERS, MAX_LINES = 21, 190, 112, 3


def without_accents(text: str) -> str:
    """Pillow's own font has none."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def report_pdf(report: Report, title: str) -> bytes:
    sheet = Image.new("RGB", A4_PIXELS, "white")
    draw, font, y = ImageDraw.Draw(sheet), ImageFont.load_default(16), MARGIN + 44
    draw.text((MARGIN, MARGIN), title, "black", ImageFont.load_default(22))
    findings = [(f"{finding.check}: {finding.outcome}", finding.detail) for finding in report.findings()]
    limits = [("Limit", limit) for limit in ["Research software, not a medical device.", *report.limits()]]
    for section in filter(None, (report.patient(), findings, report.model(), limits)):
        for label, text in section:
            colour = "red" if "FAILED" in label else "black"
            draw.text((MARGIN, y), label, colour, font)
            for line in textwrap.wrap(without_accents(text), LINE_CHARACTERS, max_lines=MAX_LINES) or [""]:
                draw.text((MARGIN + LABEL_PIXELS, y), line, colour, font)
                y += LINE_PIXELS
        y += LINE_PIXELS // 2
    pictures = list(filter(None, (report.preview, report.projections)))
    width = (A4_PIXELS[0] - 2 * MARGIN) // len(pictures)
    for number, picture in enumerate(pictures):
        sheet.paste(
            ImageOps.contain(picture, (width - 6, max(100, A4_PIXELS[1] - MARGIN - y))), (MARGIN + number * width, y)
        )
    encoded = BytesIO()
    sheet.save(encoded, "PDF", resolution=DPI, quality=90, title="Synthetic CT report")
    return encoded.getvalue()
