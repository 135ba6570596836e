"""Finding a table's columns by the names that a user typed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from tandem.errors import UsageError, nearest

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"


def plain(text: str) -> str:
    """Without letter case, extra spaces, or the several ways to write one character."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def pattern_of(name: str) -> str:
    """Matches the name in `plain` text, even where a file's code page has lost its ° or é."""
    lost = f"[^ -~]*{_UNREADABLE}[^ -~]*"
    parts = re.split(r"([^ -~]+)", plain(name))
    letters = re.sub(r"[^ -~]", _UNREADABLE, name.lower())
    exact = "".join(f"(?:{part}|{lost})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    return f"(?:{exact}|{re.escape(' '.join(letters.split()))})"


def place_of(name: str, header: Sequence[str]) -> int:
    """The index of the one column that `name` means."""
    exact = [index for index, column in enumerate(header) if column.strip() == name.strip()]
    alike = [index for index, column in enumerate(header) if re.fullmatch(pattern_of(name), plain(column))]
    found = exact or alike
    if len(found) == 1:
        return found[0]
    shown = [column.strip() for column in header if column.strip()]
    advice = (
        " Some of its letters cannot be read: save it as UTF-8." if _UNREADABLE in "".join(header) else ""
    )
    if found:
        places = " and ".join(str(index + 1) for index in found)
        raise UsageError(f"'{name}' could mean columns {places}: give each its own name.{advice}")
    raise UsageError(f"There is no column '{name}'.{nearest(name, shown)} It has {shown!r:.400}.{advice}")
