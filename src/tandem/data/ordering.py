"""Putting a table's rows in the order in which they happened, and finding its episodes and gaps."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np

from tandem.data.records import Order
from tandem.errors import UsageError

logger = logging.getLogger("tandem")

_GAP = 1.5  # times the usual interval
_SAMPLE = 100_000


class Times(NamedTuple):
    column: str
    readings: list[np.ndarray]  # each [N]: none with no column, and two if day and month could be swapped
    named: bool  # by the user. Otherwise it shows only which way the rows run


def arrange(rows: np.ndarray, labels: np.ndarray | None, times: Times, terminated: np.ndarray) -> Order:
    """`rows` index the other arrays. `labels` name episodes, with 0 for a missing name."""
    readings: list[np.ndarray | None] = [*times.readings] or [None]
    orders = [_arrange(rows, labels, seconds, times, terminated) for seconds in readings]
    first = min(orders, key=lambda order: order.gaps)
    if times.named and any(not np.array_equal(order.follows, first.follows) for order in orders):
        raise UsageError(
            f"The dates in '{times.column}' may have the day or the month first, and the gaps between rows "
            "depend on which. Save them as 2024-01-31 13:45:00."
        )
    if times.named and first.gaps > len(rows) / 2:
        raise UsageError(
            f"In '{times.column}', most rows do not follow the one before at an even interval. Sort them by "
            "time, save the times with all their digits, or resample the log to one interval."
        )
    if not times.named and 0 < first.gaps < len(rows) / 10:
        logger.warning(
            "The column '%s' has %d gap(s) in time, across which rows will be joined. To cut episodes there, "
            "name it as `time` (--time).",
            *(times.column, first.gaps),
        )
    return first if times.named else first._replace(gaps=0)


def _arrange(
    rows: np.ndarray,
    labels: np.ndarray | None,
    seconds: np.ndarray | None,
    times: Times,
    terminated: np.ndarray,
) -> Order:
    grouping = labels if seconds is not None and times.named else None
    interval = 0.0 if seconds is None else _usual_interval(_grouped(rows, grouping), labels, seconds)
    rows = _grouped(rows[::-1] if interval < 0 else rows, grouping)
    starts = np.concatenate([[True], terminated[rows[:-1]]])
    present = np.ones(len(rows), bool)
    if labels is not None:
        labels = labels[rows]
        present = labels != 0
        # A missing name cuts its episode, as any missing value does, but starts no other.
        named = np.flatnonzero(present)
        starts[named[1:]] |= labels[named[1:]] != labels[named[:-1]]
    follows, gaps = ~starts, 0
    if seconds is not None:
        jumps = np.zeros(len(rows), bool)
        for start in range(0, len(rows) - 1, _SAMPLE):
            steps = np.diff(seconds[rows[start : start + _SAMPLE + 1]])
            jumps[start + 1 : start + 1 + len(steps)] = (steps <= 0) | (steps > _GAP * abs(interval))
        gaps = int((jumps & follows).sum())
        if times.named:
            follows &= ~jumps
            present &= np.isfinite(seconds)[rows]
            starts = ~follows if labels is None else starts
    return Order(rows, np.cumsum(starts, dtype=np.int32), follows, present, gaps)


def _grouped(rows: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Where several units' rows take turns, each unit's together, in the order of their first rows."""
    if labels is None or np.count_nonzero(np.diff(labels[rows])) <= len(rows) / 2:
        return rows
    _, firsts, inverse = np.unique(labels[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(firsts[inverse], kind="stable")]


def _usual_interval(rows: np.ndarray, labels: np.ndarray | None, seconds: np.ndarray) -> float:
    """From one row to the next; negative if the newest are first."""
    sample = np.linspace(0, len(rows) - 2, min(len(rows) - 1, _SAMPLE)).astype(int)
    before, after = rows[sample], rows[sample + 1]
    steps = seconds[after] - seconds[before]
    steps = steps[np.isfinite(steps) & (steps != 0) & (labels is None or labels[before] == labels[after])]
    if not len(steps):
        return 0.0
    sign = 1 if (steps > 0).mean() >= 0.5 else -1
    return sign * float(np.quantile(np.abs(steps[sign * steps > 0]), 0.5, method="lower"))
