"""Saved rows put back in a ring: in their own columns, or anew if the number of columns has changed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from tandem.errors import UsageError
from tandem.replay.feed import Store
from tandem.replay.priorities import Priorities
from tandem.replay.ring import Ring
from tandem.storage.arrays import from_arrays, under
from tandem.storage.replay_files import Rows, addresses
from tandem.trees import by_name, fill
from tandem.types import Array


class SavedRing(NamedTuple):
    cursor: np.ndarray  # [columns]
    length: int
    segments: Callable[[], Iterable[tuple[np.ndarray, np.ndarray, Rows]]]
    priorities: Mapping[str, np.ndarray]

    def slot(self, position: np.ndarray, column: np.ndarray) -> np.ndarray:
        return position % self.length * len(self.cursor) + column

    @property
    def oldest(self) -> np.ndarray:
        return np.maximum(self.cursor - self.length, 0)


class Layout(NamedTuple):
    """Where each saved slot goes. A column of -1 means nowhere."""

    position: np.ndarray  # [saved slots]
    column: np.ndarray  # [saved slots]
    cursor: np.ndarray  # [new columns]
    cuts: np.ndarray  # saved slots that must be made to start an episode


def restore_store(saved: SavedRing, template: Store, columns: int, first_column: int = 0) -> Store:
    """Host arrays shaped like `template`, which holds some or all of a ring with `columns` columns."""
    held_columns = template.ring.cursor.shape[0]
    capacity = template.ring.rows.step.first.shape[0]
    length = capacity // held_columns
    unchanged = (columns, length) == (len(saved.cursor), saved.length)
    same_columns = columns == len(saved.cursor)
    layout = _by_column(saved, length) if same_columns else _end_to_end(saved, columns, length)
    column = layout.column - first_column
    target = np.where(
        (layout.column >= 0) & (column >= 0) & (column < held_columns),
        layout.position % length * held_columns + column,
        -1,
    )

    rows = {name: np.zeros(leaf.shape, leaf.dtype) for name, leaf in by_name(template.ring.rows).items()}
    for position, old_column, arrays in saved.segments():
        slot = target[saved.slot(position, old_column)]
        wanted = (slot >= 0) & (position >= saved.oldest[old_column])
        for name, values in rows.items():
            values[slot[wanted]] = arrays[name][wanted]
    cuts = target[layout.cuts]
    rows["step.first"][cuts[cuts >= 0]] = True
    cursor = layout.cursor[first_column : first_column + held_columns].astype(np.int32)
    ring = Ring(fill(template.ring.rows, rows, "The saved replay does not fit"), cursor)
    if template.priorities is None:
        return Store(ring, None, ring.cursor.copy())
    levels = tuple(np.zeros(level.shape, level.dtype) for level in template.priorities.levels)
    if unchanged and held_columns == columns and "levels.1" in saved.priorities:
        for index, level in enumerate(levels):  # as saved, since sums taken in another order may round apart
            filled = saved.priorities[f"levels.{index}"]
            level[: len(filled)] = filled
    else:
        _sum_up(levels, saved.priorities["levels.0"].ravel(), target, ring)
    largest = saved.priorities["largest"]
    return Store(ring, Priorities(levels, largest), ring.cursor.copy())


def with_fresh_rows(store: Store, saved: SavedRing, fresh_from: Array) -> Store:
    """`store`, restored in the same columns, with the start of the latest rollout as it was saved."""
    return store._replace(fresh_from=(fresh_from + store.ring.cursor - saved.cursor).astype(np.int32))


def store_from_arrays(template: Store, arrays: Mapping[str, np.ndarray], name: str) -> Store:
    """A store of one column that was saved under `name`, without the rows that had never been written."""
    filled = len(arrays.get(f"{name}.ring.rows.step.first", ()))
    rows = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((filled, *leaf.shape[1:]), leaf.dtype), template.ring.rows
    )
    priorities = under(arrays, f"{name}.priorities")
    others = {key: array for key, array in arrays.items() if not key.startswith(f"{name}.priorities.")}
    found = from_arrays(
        template._replace(ring=template.ring._replace(rows=rows), priorities=None), others, name
    )
    cursor = np.asarray(found.ring.cursor)
    if filled > template.ring.length or bool(priorities) != (template.priorities is not None):
        raise UsageError(
            "The state does not fit this run: its replay has another 'buffer_size' or 'prioritized'."
        )
    position = cursor - filled + (np.arange(filled) - cursor) % max(filled, 1)
    segment = position, np.zeros(filled, int), by_name(found.ring.rows)
    length = filled if cursor[0] > filled else template.ring.length
    saved = SavedRing(cursor, length, lambda: [segment], priorities)
    store = restore_store(saved, template, columns=1)._replace(logs=found.logs)
    return with_fresh_rows(store, saved, np.asarray(found.fresh_from))


def _by_column(saved: SavedRing, length: int) -> Layout:
    """In a ring of another length, positions are counted anew from the oldest row that is kept."""
    oldest = np.maximum(saved.oldest, saved.cursor - length)
    shift = np.zeros_like(oldest) if length == saved.length else oldest
    position, column = addresses(oldest, saved.cursor)
    slots = saved.slot(position, column)
    return _layout(saved, slots, position - shift[column], column, saved.cursor - shift, [])


def _end_to_end(saved: SavedRing, columns: int, length: int) -> Layout:
    """Join the saved columns into one stream of rows, and cut it into equal parts."""
    first = np.zeros(saved.length * len(saved.cursor), bool)
    for position, column, arrays in saved.segments():
        held = position >= saved.oldest[column]
        first[saved.slot(position, column)[held]] = arrays["step.first"][held]
    pieces, cuts = [], []
    for index, (oldest, cursor) in enumerate(zip(saved.oldest, saved.cursor, strict=True)):
        slots = saved.slot(np.arange(oldest, cursor), np.array(index))
        # Unless a piece opens with an episode, it would read as the sequel of the piece before it.
        if first[slots].any():
            slots = slots[np.argmax(first[slots]) :]
        else:
            cuts += slots[:1].tolist()
        pieces.append(slots)
    parts = np.array_split(np.concatenate(pieces)[-columns * length :], columns)
    cursor = np.array([len(part) for part in parts])
    return _layout(saved, np.concatenate(parts), *addresses(0 * cursor, cursor), cursor, cuts)


def _layout(
    saved: SavedRing,
    slots: np.ndarray,
    position: np.ndarray,
    column: np.ndarray,
    cursor: np.ndarray,
    cuts: list[int],
) -> Layout:
    positions, columns = np.full((2, saved.length * len(saved.cursor)), -1)
    positions[slots], columns[slots] = position, column
    return Layout(positions, columns, cursor, np.array(cuts, int))


def _sum_up(levels: tuple[np.ndarray, ...], saved: np.ndarray, target: np.ndarray, ring: Ring) -> None:
    """Fill a sum tree from the priorities of rows that have moved."""
    moved = np.flatnonzero(target[: len(saved)] >= 0)
    leaves = levels[0].reshape(-1)
    leaves[target[moved]] = saved[moved]
    leaves[ring.slot(ring.cursor - 1, np.arange(ring.columns))] = (
        0  # a column's last row starts no transition
    )
    for below, level in itertools.pairwise(levels):
        level.reshape(-1)[: len(below)] = below.sum(1)
