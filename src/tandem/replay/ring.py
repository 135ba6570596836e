"""Storage: a ring of rows for each copy of the environment, each with its own write cursor.

A row is addressed by its column and its position, the number of rows written to that column before
it. Positions only grow, so one that has been overwritten can be recognised.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tandem.types import Array, Key, Row, T

# A draw misses when it lands on a final observation: at worst half of the rows.
_DRAWS = 4


class Ring(NamedTuple):
    rows: Row  # [length × columns], so that a gather needs one index
    cursor: Array  # [columns] the next position to be written

    @classmethod
    def empty(cls, blank: Row, length: int, columns: int) -> Ring:
        rows = jax.tree.map(lambda leaf: jnp.zeros((length * columns, *leaf.shape), leaf.dtype), blank)
        return cls(rows, jnp.zeros(columns, jnp.int32))

    @property
    def columns(self) -> int:
        return len(self.cursor)

    @property
    def capacity(self) -> int:
        return len(self.rows.step.first)

    @property
    def length(self) -> int:
        return self.capacity // self.columns

    @property
    def oldest(self) -> Array:
        return jnp.maximum(self.cursor - self.length, 0)

    def slot(self, position: Array, column: Array) -> Array:
        return position % self.length * self.columns + column

    def positions_for(self, written: Array) -> Array:
        """Where each row of a rollout [T, columns] goes, if it is written."""
        return self.cursor + jnp.cumsum(written, 0, dtype=jnp.int32) - 1

    def add(self, rows: Row, written: Array) -> Ring:
        """Append `rows` [T, columns] where `written`. T is at most the ring's length."""
        slots = jnp.where(
            written, self.slot(self.positions_for(written), jnp.arange(self.columns)), self.capacity
        )
        stored = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.rows, rows)
        return Ring(stored, self.cursor + written.sum(0, dtype=jnp.int32))

    def read(self, leaves: T, position: Array, column: Array) -> T:
        """Part of `self.rows` at each position, moved to the nearest stored row if it is outside."""
        inside = jnp.maximum(jnp.minimum(position, self.cursor[column] - 1), self.oldest[column])
        slot = self.slot(inside, column)
        return jax.tree.map(lambda leaf: leaf.at[slot].get(mode="promise_in_bounds"), leaves)

    def holds(self, position: Array, column: Array) -> Array:
        return (position >= self.oldest[column]) & (position < self.cursor[column])

    def starts_transition(self, position: Array, column: Array) -> Array:
        """Whether a row and its successor are both stored, in one episode.

        An episode that was cut short, by a crashed simulator say, thus ends like one at a time limit.
        """
        both = self.holds(position, column) & self.holds(position + 1, column)
        return both & ~self.read(self.rows.step.first, position + 1, column)

    def draw(self, key: Key, count: int, recency: float = 0.0) -> tuple[Array, Array]:
        """Positions and columns [count] of transitions. The rare miss starts none.

        A transition's chance goes as its place in its column, from the oldest, to the power of `recency`.
        """
        candidates = jnp.maximum(self.cursor - self.oldest - 1, 0)
        ends = jnp.cumsum(candidates)
        bits = jax.random.bits(key, (_DRAWS, count))
        drawn = (bits % jnp.maximum(ends[-1], 1).astype(jnp.uint32)).astype(jnp.int32)
        search = "compare_all" if self.columns <= 32 else "scan_unrolled"
        column = jnp.minimum(jnp.searchsorted(ends, drawn, side="right", method=search), self.columns - 1)
        position = (self.oldest + candidates - ends)[column] + drawn
        if recency:
            # The remainder chose the column, and the leading bits choose the place.
            place = (bits.astype(jnp.float32) * 2.0**-32) ** (1 / (1 + recency)) * candidates[column]
            position = self.oldest[column] + jnp.minimum(place.astype(jnp.int32), candidates[column] - 1)
        hit = jnp.argmax(self.starts_transition(position, column), 0)
        return position[hit, jnp.arange(count)], column[hit, jnp.arange(count)]
