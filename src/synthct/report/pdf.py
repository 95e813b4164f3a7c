"""A4 documents from a few kinds of block. Every string is text, never markup."""

import threading
from collections.abc import Collection, Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from reportlab import platypus
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import Flowable

from synthct.report.fonts import LATIN, font, markup

# Lengths are in points.
MARGIN, GAP, LABEL_WIDTH, TEXT_SIZE, HEADING_SIZE = 36, 6, 105, 8, 12
WIDTH, HEIGHT = A4[0] - 2 * MARGIN, A4[1] - 2 * MARGIN
ALARM_COLOUR = "#b00020"
# Documents share their fonts, which reportlab reads from one file position while it embeds them.
BUILDING = threading.Lock()


class Fact(NamedTuple):
    label: str
    text: str
    is_alarm: bool = False


def paragraph(text: str, *, size: float = TEXT_SIZE, bold: bool = False, is_alarm: bool = False) -> Flowable:
    style = ParagraphStyle(
        "text",
        fontName=font(LATIN, bold).fontName,
        fontSize=size,
        leading=1.35 * size,
        textColor=ALARM_COLOUR if is_alarm else "black",
    )
    return platypus.Paragraph(markup(text, bold), style)


def heading(text: str) -> Flowable:
    block = paragraph(text, size=HEADING_SIZE, bold=True)
    block.spaceBefore, block.spaceAfter, block.keepWithNext = GAP, GAP, True
    return block


def table(rows: Sequence[Sequence[Flowable]], widths: Sequence[float | str]) -> Flowable:
    """`widths` are in points, or in percent as "50%", or "*" for what is left."""
    paddings = {"LEFTPADDING": 0, "RIGHTPADDING": GAP, "TOPPADDING": 0, "BOTTOMPADDING": 1}
    others = {"VALIGN": "TOP", "FONTNAME": font(LATIN).fontName}
    style = [(key, (0, 0), (-1, -1), value) for key, value in {**paddings, **others}.items()]
    return platypus.Table(rows, list(widths), style=style, hAlign="LEFT", spaceAfter=GAP, splitInRow=1)


def grid(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    widths: Sequence[float | str],
    alarms: Collection[tuple[int, int]] = (),
    gap: float = 0,
) -> Flowable:
    """Ruled, with its header on every page. `alarms` are cells by row and column, and `gap` is room in each row."""
    cells = [[paragraph(text, is_alarm=(y, x) in alarms) for x, text in enumerate(row)] for y, row in enumerate(rows)]
    ruled = table([[paragraph(text, bold=True) for text in header], *cells], widths)
    ruled.setStyle([("LINEBELOW", (0, 0), (-1, -1), 0.25, "grey"), ("TOPPADDING", (0, 1), (-1, -1), 1 + gap)])
    ruled.repeatRows, ruled.splitInRow = 1, 0
    return ruled


def facts(rows: Iterable[Fact]) -> Flowable:
    cells = [
        [paragraph(row.label, bold=True, is_alarm=row.is_alarm), paragraph(row.text, is_alarm=row.is_alarm)]
        for row in rows
    ]
    return table(cells, [LABEL_WIDTH, "*"])


def pictures(images: Sequence[Image.Image], max_height: float = HEIGHT / 2) -> Flowable:
    """Side by side, each as large as fits."""
    width, cells = WIDTH / len(images), []
    for image in images:
        encoded = BytesIO()
        image.convert("RGB").save(encoded, "JPEG", quality=90)
        cells.append(platypus.Image(encoded, width - GAP, max_height, kind="proportional"))
    return table([cells], [width] * len(images))


def picture_file(path: Path) -> Flowable:
    """A JPEG, which is read only when its page is drawn."""
    return platypus.Image(str(path), WIDTH, 0.44 * HEIGHT, kind="proportional", lazy=2, hAlign="LEFT")


def on_one_page(blocks: Sequence[Flowable]) -> Flowable:
    """Shrunk if they need more, so that nothing is cut off."""
    return platypus.KeepInFrame(WIDTH, HEIGHT, list(blocks), mode="shrink")


def document(title: str, blocks: Sequence[Flowable], footer: str = "") -> bytes:
    """As many pages as the blocks need. `title` goes into the file's properties, and `footer` on each page."""

    def finish_page(canvas: Any, template: Any) -> None:
        canvas.setFont(font(LATIN).fontName, TEXT_SIZE - 1)
        canvas.drawString(MARGIN, MARGIN / 2, f"{footer}. Page {template.page}" if footer else "")

    frame = platypus.Frame(MARGIN, MARGIN, WIDTH, HEIGHT, leftPadding=0, bottomPadding=0, rightPadding=0, topPadding=0)
    encoded = BytesIO()
    template = platypus.BaseDocTemplate(
        encoded,
        pagesize=A4,
        pageTemplates=[platypus.PageTemplate(frames=[frame], pagesize=A4, onPageEnd=finish_page)],
        initialFontName=font(LATIN).fontName,
        title=title,
        author="synthct",
        creator="synthct",
        subject="",
    )
    with BUILDING:
        template.build(list(blocks))
    return encoded.getvalue()
