"""A CSV file, a Parquet file or a DataFrame, as a DuckDB view with columns c0, c1 and so on."""

from __future__ import annotations

import functools
import glob
import itertools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from tandem.data.names import pattern_of, place_of, plain
from tandem.errors import UsageError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

VIEW = "logs"
_HEADER_WITHIN = 200  # lines
_SAMPLE_LINES = 50
_MOST_CHARACTERS = 1_000_000  # in one of those
_CACHE = "200MB"  # or DuckDB would keep all of the text that it has read
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
}

RequireRoom = Callable[[int], None]  # refuses about that many rows, if memory cannot hold them


class Source(NamedTuple):
    header: list[str]
    types: list[str]  # DuckDB's
    rows: int  # at most
    first_row: int  # the first record's number in a message
    decimal_mark: str | None = "."  # the usual one for such a file, if there is one


def open_frame(connection: DuckDBPyConnection, frame: Any, require_room: RequireRoom) -> Source:
    if hasattr(frame, "reset_index"):  # pandas, whose times are often the index
        named = [name for name in frame.index.names if name is not None]
        keeps = frame.index.dtype.kind == "M" or (named and not set(named) & set(frame.columns))
        frame = frame.reset_index() if keeps else frame
    connection.register("frame", frame)
    header = [str(name) for name in getattr(frame, "column_names", frame.columns)]
    return _typed(connection.table("frame"), header, 0, require_room)


def open_file(
    connection: DuckDBPyConnection, path: Path, names: Sequence[str], scratch: Path, require_room: RequireRoom
) -> Source:
    """`names` are the columns that are wanted, by which the header is told from what stands above it."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        relation = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        return _typed(relation, relation.columns, 1, require_room)
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise UsageError(f"It is {kind}. Save the table as CSV or Parquet.")
    with path.open(encoding=json.detect_encoding(start), errors="replace") as text:
        return _open_text(connection, text, names, scratch, require_room)


def _typed(
    relation: DuckDBPyRelation, header: list[str], first_row: int, require_room: RequireRoom
) -> Source:
    rows = relation.shape[0]
    require_room(rows)
    relation.project(", ".join(f"#{index + 1} AS c{index}" for index in range(len(header)))).to_view(VIEW)
    return Source(header, [str(kind) for kind in relation.types], rows, first_row)


def _open_text(
    connection: DuckDBPyConnection,
    text: TextIO,
    names: Sequence[str],
    scratch: Path,
    require_room: RequireRoom,
) -> Source:
    """DuckDB reads a copy in UTF-8, from below the header."""
    next_line = functools.partial(text.readline, _MOST_CHARACTERS)
    top = list(itertools.islice(iter(next_line, ""), _HEADER_WITHIN + _SAMPLE_LINES))
    if not "".join(top).strip():
        raise UsageError("It is empty: export the table again.")
    place, delimiter, header = _find_header(connection, top, names, scratch / "sample.csv")
    below = top[place + 1 :]
    require_room(
        Path(text.name).stat().st_size * len(below) // max(len("".join(below).encode(text.encoding)), 1)
    )
    rows, path = 1, scratch / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as copy:
        for part in itertools.chain(["".join(below)], iter(lambda: text.read(2**20) + next_line(), "")):
            # DuckDB would skip an empty line, and then number the rows otherwise than the user's file does.
            copy.write(re.sub("\n(?=\n)", "\n ", "\n" + part)[1:])
            rows += part.count("\n")
    connection.execute(f"SET memory_limit = '{_CACHE}'")
    connection.read_csv(
        glob.escape(str(path)),
        columns={f"c{index}": "VARCHAR" for index in range(len(header))},
        delimiter=delimiter,
        quotechar='"',
        escapechar='"',
        header=False,
        auto_detect=False,
        null_padding=True,
        parallel=False,
    ).to_view(VIEW)
    return Source(header, ["VARCHAR"] * len(header), rows, place + 2, None if delimiter == ";" else ".")


def _find_header(
    connection: DuckDBPyConnection, top: Sequence[str], names: Sequence[str], sample: Path
) -> tuple[int, str, list[str]]:
    """The header's index among the `top` lines, the delimiter, and the columns' names."""
    patterns = [re.compile(rf"(?<!\w){pattern_of(name)}(?!\w)") for name in names]
    scores = {
        place: sum(bool(pattern.search(plain(line))) for pattern in patterns)
        for place, line in enumerate(top[:_HEADER_WITHIN])
        if line.strip()
    }
    faults = []
    for place in [place for place, score in scores.items() if score == max(scores.values())][:10]:
        lines = [line for line in top[place:] if line.strip()][:_SAMPLE_LINES]
        sample.write_text("".join(lines), encoding="utf-8", newline="")
        options = "skip = 0, header = false, all_varchar = true, ignore_errors = true, quote = '\"'"
        query = f"SELECT Delimiter FROM sniff_csv(?, {options})"
        ((delimiter,),) = connection.execute(query, [glob.escape(str(sample))]).fetchall()
        sample.write_text(lines[0], encoding="utf-8", newline="")
        query = f"FROM read_csv(?, delim = ?, {options})"
        rows = connection.execute(query, [glob.escape(str(sample)), delimiter]).fetchall()
        header = [cell or "" for row in rows[:1] for cell in row]
        try:
            for name in names:
                place_of(name, header)
        except UsageError as error:
            faults.append(error)
        else:
            return place, delimiter, header
    raise faults[0] if faults else UsageError(f"Its first {_HEADER_WITHIN} lines are empty: delete them.")
