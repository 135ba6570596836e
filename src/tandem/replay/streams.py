"""One long stream of rows, such as recorded episodes end to end, cut up for a ring with several columns."""

from __future__ import annotations

from collections.abc import Iterator

import jax
import numpy as np

from tandem.types import Row


def rows_per_column(count: int, columns: int) -> int:
    """The most rows that `blocks` writes to one column."""
    return -(-(count - 1) // columns) + 1


def blocks(stream: Row, columns: int, ticks: int) -> Iterator[tuple[Row, np.ndarray]]:
    """Rows [ticks, columns] and which of them to write, until all of `stream` [N] has been given.

    Each column gets an equal piece. A piece ends with the row that the next begins with, so that every
    transition is stored once. With several columns the ring must be empty, as a piece may begin in the
    middle of an episode. Padding is zeros.
    """
    count = len(stream.step.first)
    length = rows_per_column(count, columns)
    starts = np.arange(columns) * (length - 1)
    for offset in range(0, length, ticks):
        within = offset + np.arange(ticks)[:, None]
        index = starts + within
        written = (within < length) & (index < count) & ((starts < count - 1) | (starts == 0))

        def take(leaf: np.ndarray, index: np.ndarray = index, written: np.ndarray = written) -> np.ndarray:
            block = leaf[np.minimum(index, count - 1)]
            block[~written] = 0
            return block

        yield jax.tree.map(take, stream), written
