"""Pieces of HTML, in which every name is only ever text."""

import base64
from collections.abc import Iterable
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from tandem.report import figures


def number(value: ArrayLike) -> str:
    plain = np.asarray(value).item()
    return f"{plain:,.0f}" if abs(plain) >= 1000 else f"{plain:.4g}"


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [
        "".join(tag("th", cell) for cell in header),
        *("".join(tag("td", cell) for cell in row) for row in rows),
    ]
    return '<div class="table"><table>\n' + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"


def picture(figure: figures.Figure, description: str) -> str:
    content = base64.b64encode(figures.rendered(figure, "svg")).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{content}">'
