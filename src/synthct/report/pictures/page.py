"""Self-contained HTML pages."""

import base64
from collections.abc import Iterable
from html import escape
from io import BytesIO
from typing import Any

from PIL import Image

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; color: #1c1c1c }
h2 { font-size: 1.1em; margin: 1.6em 0 .4em; overflow-wrap: anywhere }
table { border-collapse: collapse }
td, th { padding: .2em 1.2em .2em 0; text-align: left; border-bottom: 1px solid #ddd }
td { overflow-wrap: break-word; vertical-align: top; max-width: 48em }
h1 { font-size: 1.5em; overflow-wrap: anywhere }
.alarm, .caution, .clear { padding: .6em 1em; font-weight: bold }
.alarm { background: #b00020; color: #fff }
.caution { background: #ffe08a }
.clear { background: #d8eedc }
img { max-width: 100% }
"""


class Markup(str):
    """HTML that a table takes as it is."""


def as_html(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else escape(str(value))


def data_url(picture: Image.Image) -> str:
    encoded = BytesIO()
    picture.save(encoded, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def image_tag(picture: Image.Image, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{data_url(picture)}">'


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def cells(tag: str, values: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{as_html(value)}</{tag}>" for value in values) + "</tr>"

    return "<table>" + cells("th", header) + "".join(cells("td", row) for row in rows) + "</table>"


def page(title: str, sections: Iterable[str]) -> str:
    """`title` is text; `sections` are HTML."""
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(title)}</title><style>{STYLE}</style>"
    notice = "<p>Research software, not a medical device.</p>"
    return f'<!doctype html><html lang="en">{head}<h1>{escape(title)}</h1>{notice}' + "\n".join(sections) + "</html>"
