"""DuckDB expressions that turn a column of text into numbers or times.

Each gives NaN for a missing value, and NULL for text that it cannot read.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tandem.errors import UsageError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MISSING = "'', '-', '--', 'na', 'n/a', 'null', 'none', 'nat'"
_SPACES = " \t\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_OTHER = {".": ",", ",": "."}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234

_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%b %d, %Y", "%b %d %Y", "%B %d, %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%H:%M:%S,%n", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%n %p")


def trimmed(column: str) -> str:
    return f"trim({column}, '{_SPACES}')"


def is_missing(column: str) -> str:
    """Spreadsheets' errors, such as #N/A, count too."""
    text = f"lower({trimmed(column)})"
    return f"({column} IS NULL OR {text} IN ({_MISSING}) OR regexp_matches({text}, '^#.*[a!?]$'))"


def typed(column: str) -> str:
    """For one that is not text."""
    return f"CASE WHEN {column} IS NULL THEN 'nan'::DOUBLE ELSE try_cast({column} AS DOUBLE) END"


def number(column: str, mark: str | None) -> str:
    """`mark` is the decimal mark. Where that is unknown, neither mark may group thousands."""
    decimal, grouping = mark or ".", (_OTHER[mark] if mark else "") + f"''’{_SPACES}"
    text = f"lower(replace({trimmed(column)}, '\N{MINUS SIGN}', '-'))"
    text = rf"regexp_replace({text}, '^(?:\((.*)\)|(.*\d)-)$', '-\1\2')"  # accountants' (1.5) and 1.5-
    grouped = rf"[-+]?([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|\d*)([{decimal}]\d*)?(e[-+]?\d+)?"
    digits = f"replace(regexp_replace({text}, '[{grouping}]', '', 'g'), ',', '.')"
    usual = column if decimal == "." else f"translate({column}, ',.', '.?')"
    return f"""coalesce(try_cast({usual} AS DOUBLE), CASE
        WHEN {is_missing(column)} THEN 'nan'::DOUBLE
        WHEN {text} IN ('true', 'yes', 'on') THEN 1
        WHEN {text} IN ('false', 'no', 'off') THEN 0
        WHEN regexp_full_match({text}, '{grouped}') THEN try_cast({digits} AS DOUBLE) END)"""


def decimal_marks(samples: Mapping[str, Sequence[str]], usual: str | None) -> dict[str, str | None]:
    """Each column's decimal mark, as its own cells show it, or else the other columns', or else `usual`."""
    shown = {name: {mark for cell in cells if (mark := _shown_mark(cell))} for name, cells in samples.items()}
    everywhere = set().union(*shown.values())
    marks = {}
    for name, cells in samples.items():
        candidates = shown[name] or everywhere
        unclear = next((cell for cell in cells if _EITHER_WAY.fullmatch(cell.strip())), None)
        # Of two marks in one column, the rarer is then refused by its row.
        marks[name] = max(candidates, key="".join(cells).count, default=None)
        if unclear and not shown[name] and len(candidates) != 1:
            if usual is None or usual not in unclear:
                raise UsageError(
                    f"In the column '{name}', '{unclear}' may have decimals or thousands, and no other "
                    "number tells which. Save it without thousands separators, or with a fourth decimal."
                )
            marks[name] = usual
    return marks


def _shown_mark(cell: str) -> str | None:
    marks = re.findall(r"[.,]", cell)
    if not marks or _EITHER_WAY.fullmatch(cell.strip()) or re.search(r"[^\W\deE]", cell):
        return None
    return _OTHER[marks[0]] if marks.count(marks[-1]) > 1 else marks[-1]


def dates(connection: DuckDBPyConnection, column: str, sample: Sequence[str]) -> list[str]:
    """Seconds, for each reading that fits any of the `sample`: year first, day first or month first."""

    def reading(value: str) -> str:
        return f"coalesce(epoch({value}), CASE WHEN {is_missing(column)} THEN 'nan'::DOUBLE END)"

    def fitting(values: Sequence[str]) -> list[bool]:
        counts = ", ".join(f"count({value}) > 0" for value in values)
        query = f"SELECT {counts} FROM (SELECT unnest(?::VARCHAR[]) AS {column})"
        return list(connection.execute(query, [list(sample)]).fetchall()[0])

    def parsed(formats: Sequence[str]) -> str:
        return f"try_strptime({trimmed(column)}, {list(formats)})"

    has_zone = any(re.search(r":\d\d(\.\d+)? ?(Z|[+-]\d\d)", cell) for cell in sample)
    cast = f"try_cast({column} AS {'TIMESTAMPTZ' if has_zone else 'TIMESTAMP'})"
    year_first = rf"CASE WHEN regexp_matches({column}, '^\s*\d{{4}}') THEN {cast} END"
    if fitting([year_first])[0]:
        return [reading(year_first)]
    readings: list[str] = []
    for days in (_DAY_FIRST, _MONTH_FIRST, ("%Y/%m/%d", "")):
        # Some programs leave out the clock at midnight, and the seconds on the minute.
        families = [[f"{day} {clock}".strip() for clock in (*_CLOCKS, "") if day or clock] for day in days]
        fits = fitting([parsed(formats) for formats in families])
        formats = [form for family, fit in zip(families, fits, strict=True) if fit for form in family]
        if formats and not (readings and "" in days):
            readings.append(reading(parsed(formats)))
    return readings
