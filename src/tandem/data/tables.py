"""A table's named columns as `Records`. DuckDB reads them, a part at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil
from rich.filesize import decimal

from tandem.data import cells
from tandem.data.names import place_of, plain
from tandem.data.ordering import Times, arrange
from tandem.data.records import Records
from tandem.data.sources import VIEW, Source, open_file, open_frame
from tandem.errors import UsageError, import_extra

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PART_ROWS = 100_000
_SAMPLE_ROWS = 5000
_ROOM = 3  # times the arrays' size, while they are read
_NAMES_OF_TIME = ("time", "timestamp", "t", "date", "datetime")
_TOTALS = r"^\s*(grand |sub)?(totals?|sum|average)\s*:?\s*$"
# Nothing is downloaded, and nothing is written beside the user's files.
_OPTIONS = {"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}


@dataclasses.dataclass(frozen=True)
class Columns:
    """Which columns hold what, by name. `reward` is None if a function gives it."""

    observations: tuple[str, ...]
    actions: tuple[str, ...]
    reward: str | None
    episode: str | None = None
    terminated: str | None = None
    time: str | None = None
    costs: tuple[str, ...] = ()

    @property
    def numeric(self) -> dict[str, tuple[str, ...]]:
        """The names that make each array."""
        singles = {"reward": self.reward, "terminated": self.terminated}
        groups = {"observation": self.observations, "action": self.actions, "costs": self.costs}
        return groups | {key: () if name is None else (name,) for key, name in singles.items()}

    @property
    def names(self) -> list[str]:
        names = [*(name for group in self.numeric.values() for name in group), self.episode, self.time]
        return [name for name in dict.fromkeys(names) if name is not None]


def read_table(table: object, columns: Columns) -> Records:
    """`table` is a file's `Path`, or a DataFrame."""
    duckdb = import_extra("duckdb", "tables")
    import_extra("pyarrow", "tables")

    def require_room(rows: int) -> None:
        size, free = rows * 4 * (len(columns.names) + 2), psutil.virtual_memory().available
        if _ROOM * size > free:
            raise UsageError(
                f"Its {rows:,} or so rows make {decimal(size)} of arrays, which take {_ROOM} times that "
                f"to load, and {decimal(free)} of memory is free. Use fewer rows or columns."
            )

    source = None
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect(config=_OPTIONS) as connection:
        try:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            if isinstance(table, Path):
                source = open_file(connection, table, columns.names, Path(scratch), require_room)
            else:
                source = open_frame(connection, table, require_room)
            return _Reader(connection, source, columns).records()
        except (duckdb.Error, OSError) as error:
            raise UsageError(_explained(str(error), source)) from None


def _explained(reason: str, source: Source | None) -> str:
    if source and (line := re.search(r"Error on Line: (\d+)", reason)):
        return (
            f"Row {source.first_row + int(line[1]) - 1} has more cells than the header's "
            f"{len(source.header)}, "
            "or a quote that is never closed. Put quotes round any cell that holds the separator."
        )
    return f"It cannot be read as a table: {reason.splitlines()[0]:.300}"


class _Reader:
    def __init__(self, connection: DuckDBPyConnection, source: Source, columns: Columns) -> None:
        self._connection, self._source, self._columns = connection, source, columns
        self._reading = contextlib.ExitStack()
        self._places = {name: place_of(name, source.header) for name in columns.names}
        self._numeric = list(dict.fromkeys(name for group in columns.numeric.values() for name in group))
        self._text = [place for place, kind in enumerate(source.types) if kind == "VARCHAR"]
        self._time_name = columns.time or self._unnamed_time()

    def records(self) -> Records:
        columns, size = self._columns, self._source.rows
        arrays = {key: np.empty((size, len(names)), np.float32) for key, names in columns.numeric.items()}
        labels = np.empty(size, np.uint32) if columns.episode else None
        kept = np.zeros(size, bool)
        numbers, readings = self._expressions()
        times = [np.empty(size) for _ in readings]
        unreadable: dict[int, int] = {}  # the first row that each reading of the times fails on
        start = 0
        for part in self._parts([self._is_no_data(), self._label(), *numbers.values(), *readings]):
            skipped, label, *values = part
            rows = slice(start, start + len(skipped))
            by_name = dict(zip(numbers, values, strict=False))
            kept[rows] = used = ~skipped.filled(True) & ~self._is_units_row(by_name, skipped, start)
            for name, column in by_name.items():
                if (bad := used & column.mask).any():
                    raise self._unreadable(name, start + int(bad.argmax()), "a number")
            for key, names in columns.numeric.items():
                for index, name in enumerate(names):
                    found = by_name[name].filled(np.nan)
                    if key == "observation" and arrays[key].dtype != float and _needs_float64(found):
                        arrays[key] = arrays[key].astype(float)
                    with np.errstate(over="ignore"):
                        arrays[key][rows, index] = found
            for index, column in enumerate(values[len(numbers) :]):
                times[index][rows] = column.filled(np.nan)
                if (bad := used & column.mask).any():
                    unreadable.setdefault(index, start + int(bad.argmax()))
            if labels is not None:
                labels[rows] = label.filled(0)
            start = rows.stop
        if not kept.any():
            raise UsageError("It has no rows of data below its header.")
        if columns.time and len(unreadable) == len(times):
            raise self._unreadable(
                columns.time, max(unreadable.values()), "a time, such as 2024-01-31 13:45:00"
            )
        times = [seconds for index, seconds in enumerate(times) if index not in unreadable]
        clock = Times(self._time_name or "", times, columns.time is not None)
        terminated = self._flags(arrays["terminated"], kept)
        return Records(
            observation=arrays["observation"],
            action=arrays["action"],
            reward=arrays["reward"][:, 0] if columns.reward else np.zeros(size, np.float32),
            costs={name: arrays["costs"][:, index] for index, name in enumerate(columns.costs)},
            mask=None,
            terminated=terminated,
            order=arrange(np.flatnonzero(kept).astype(np.int32), labels, clock, terminated),
            first_row=self._source.first_row,
        )

    def _parts(self, expressions: Sequence[str]) -> Iterator[list[np.ma.MaskedArray]]:
        """Each expression's values for some rows, with NULL masked."""
        result = self._connection.sql(f"SELECT {', '.join(expressions)} FROM {VIEW}")
        for batch in self._reading.enter_context(result.to_arrow_reader(_PART_ROWS)):
            yield [
                np.ma.array(
                    column.fill_null(False if index == 0 else 0).to_numpy(zero_copy_only=False),
                    mask=column.is_null().to_numpy(zero_copy_only=False),
                    shrink=False,
                )
                for index, column in enumerate(batch.columns)
            ]

    def _sample(self, place: int, rows: int = _SAMPLE_ROWS) -> list[str]:
        column = f"c{place}"
        query = f"SELECT {column} FROM (FROM {VIEW} LIMIT {rows}) WHERE NOT {cells.is_missing(column)}"
        return [cell for (cell,) in self._connection.execute(query).fetchall()]

    def _expressions(self) -> tuple[dict[str, str], list[str]]:
        """For each numeric column; and for each reading of the times."""
        places, time = dict(self._places), self._time_name
        readings: list[str] = []
        if time is not None:
            places.setdefault(time, self._source.header.index(time) if time not in places else 0)
            readings = self._dates(places[time])
        names = self._numeric if readings or time is None else list(dict.fromkeys([*self._numeric, time]))
        samples = {name: self._sample(places[name]) for name in names if places[name] in self._text}
        marks = cells.decimal_marks(samples, self._source.decimal_mark)
        numbers = {
            name: cells.number(f"c{places[name]}", marks[name])
            if name in marks
            else cells.typed(f"c{places[name]}")
            for name in names
        }
        if time is not None and not readings:
            readings = [numbers[time]]
        return {name: numbers[name] for name in self._numeric}, readings

    def _dates(self, place: int) -> list[str]:
        """None for a column of plain numbers."""
        if re.match("TIME|DATE|INTERVAL", self._source.types[place]):
            return [f"coalesce(epoch(c{place}), 'nan'::DOUBLE)"]
        sample = self._sample(place, 100) if place in self._text else []
        if not any(re.search(r"\d[-/.: ]\w+[-/.:, ]+\d|\d:\d", cell) for cell in sample):
            return []
        return cells.dates(self._connection, f"c{place}", sample)

    def _unnamed_time(self) -> str | None:
        """A column that shows which way the rows run, though the user has not named it."""
        for place, name in enumerate(self._source.header):
            if place not in self._places.values() and (plain(name) in _NAMES_OF_TIME or self._dates(place)):
                return name
        return None

    def _is_no_data(self) -> str:
        """Whether a row of a file is empty, or holds totals. One with any cell left is missing its values."""
        if len(self._text) < len(self._source.types):
            return "false"
        everything = f"concat({', '.join(f'c{place}' for place in self._text)})"
        empty = f"{cells.trimmed(everything)} = '' OR regexp_matches(coalesce(c0, ''), '{_TOTALS}', 'i')"
        # Most rows start with a digit, which settles it quickly.
        return f"CASE WHEN c0 >= '0' AND c0 < ':' THEN false ELSE {empty} END"

    def _label(self) -> str:
        """A number for each episode's name, and 0 where that is missing."""
        if self._columns.episode is None:
            return "0"
        text = f"c{self._places[self._columns.episode]}::VARCHAR"
        return f"(nullif(hash(coalesce(trim({text}), '')), hash('')) % 4294967295 + 1)::UINTEGER"

    @staticmethod
    def _is_units_row(
        values: dict[str, np.ma.MaskedArray], skipped: np.ma.MaskedArray, start: int
    ) -> np.ndarray:
        """The table's first row is, if it has no number."""
        flags, first = np.zeros(len(skipped), bool), int(skipped.argmin())
        row = np.ma.concatenate([column[first : first + 1] for column in values.values()])
        flags[first] = start == 0 and np.isnan(row.filled(np.nan)).all()
        return flags

    def _flags(self, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The column `terminated`, in which an empty cell is false."""
        if self._columns.terminated is None:
            return np.zeros(len(values), bool)
        if (bad := kept & (np.nan_to_num(values[:, 0]) != (values[:, 0] == 1))).any():
            raise self._unreadable(self._columns.terminated, int(bad.argmax()), "true, false, 1 or 0")
        return values[:, 0] == 1

    def _unreadable(self, name: str, row: int, wanted: str) -> UsageError:
        self._reading.close()  # a connection has one result at a time
        query = f"SELECT c{self._places[name]}::VARCHAR FROM {VIEW} LIMIT 1 OFFSET {row}"
        ((cell,),) = self._connection.execute(query).fetchall()
        return UsageError(
            f"Row {self._source.first_row + row} has {cell!r:.80} in the column '{name}', which is not "
            f"{wanted}. Correct it, or empty the cell to mark it as missing."
        )


def _needs_float64(values: np.ndarray) -> bool:
    """Whether float32 would round away part of what a sensor says, as with 1.7e9 ± 30."""
    values = values[np.abs(values) < 1e30]
    if not len(values):
        return False
    spread = np.ptp(values)
    return bool(np.abs(values - values.astype(np.float32)).max() > (1e-4 * spread if spread else 0.01))
