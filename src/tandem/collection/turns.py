"""From a game's moves, one player's at a time, to rows in which each player's steps follow one another.

    moves    a0 b0 b1 a1 b2 end            rows    a0 a1 end
                                                   b0 b1 b2  end

A player's transition then runs from one row to the next, as where agents act at once. Steps that share a
row have nothing else in common, so only algorithms in which each agent learns by itself can read them.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np

from tandem.types import RawStep, Row, Tree, select


class Pending(NamedTuple):
    """The rows that have not been handed on. Rows are numbered from the first of those."""

    rows: Row  # [room, copies]
    latest: np.ndarray  # [copies, agents] the row of each agent's latest step
    living: np.ndarray  # [copies, agents] it has moved, or is to move, and has not ended
    start: np.ndarray  # [copies] the first row of the present episode

    @classmethod
    def empty(cls, blank: Row, copies: int, room: int = 0) -> Pending:
        agents = sum(flags.shape[0] for flags in blank.step.observation.present.values())
        rows = jax.tree.map(lambda leaf: np.zeros((room, copies, *leaf.shape), leaf.dtype), blank)
        return cls(
            rows, np.full((copies, agents), -1), np.zeros((copies, agents), bool), np.zeros(copies, int)
        )

    @property
    def whole(self) -> np.ndarray:
        """[copies] how many rows wait for no player."""
        slowest = np.where(self.living, self.latest, self.latest.max(1, keepdims=True)).min(1)
        return slowest + 1


class Turns:
    """Builds one rollout. It leaves the `pending` that it is given as it was."""

    def __init__(self, pending: Pending, ticks: int) -> None:
        self._ticks = ticks
        self._pending = jax.tree.map(np.copy, pending)
        self._make_room(ticks)

    @property
    def is_full(self) -> bool:
        return self._pending.whole.max() >= self._ticks

    def add(self, before: RawStep, row: Row) -> None:
        """`row` [copies] follows the step `before`. Its action and carry hold each player's latest."""
        self._make_room(self._pending.latest.max() + 2)
        rows, latest, living, start = self._pending
        step, names = row.step, sorted(row.step.observation.teams)
        acted = _joined(before, "alive") & living
        for name, flags, own in zip(names, _by_team(step, acted), _by_team(step, latest + 1), strict=True):
            _write(_part(rows.extras, name), _part(row.extras, name), flags, own)
        whole = self._pending.whole
        for copy in np.flatnonzero(step.first):
            if living[copy].any():  # its episode was lost in a restart, and ends as at a time limit
                for leaf in jax.tree.leaves(rows):
                    leaf[whole[copy] :, copy] = 0
                living[copy], latest[copy] = False, whole[copy] - 1
            start[copy] = whole[copy]
            rows.step.first[start[copy], copy] = True
        # A player's life begins beside the latest steps of the others, so that few places stay empty.
        joining = np.maximum(np.maximum(start, whole - 1), 0)[:, None]
        present = np.concatenate([step.observation.present[name] for name in names], 1)
        np.copyto(latest, np.where(living, latest + 1, np.maximum(joining, latest + 1)), where=present)
        np.copyto(living, _joined(step, "alive"), where=present)
        for name, own in zip(names, _by_team(step, latest), strict=True):
            _write(_team_part(rows, name), _team_part(row, name), step.observation.present[name], own)

    def take(self) -> tuple[Row, np.ndarray, Pending]:
        """The rollout's rows [ticks, copies], which of them are written, and what is left."""
        rows, latest, living, start = self._pending
        counts = np.minimum(self._pending.whole, self._ticks)
        taken = jax.tree.map(lambda leaf: leaf[: self._ticks], rows)
        teams = {field: _joined(taken.step, field) for field in ("reward", "discount", "alive")}
        step = taken.step._replace(
            reward=teams["reward"].sum(-1), discount=teams["discount"].max(-1), alive=teams["alive"].any(-1)
        )
        latest = np.maximum(latest - counts[:, None], -1)
        room = len(rows.step.first)
        index = np.arange(latest.max() + 2)[:, None] + counts
        left = jax.tree.map(lambda leaf: leaf[np.minimum(index, room - 1), np.arange(len(counts))], rows)
        pending = Pending(select(index < room, left, xp=np), latest, living, start - counts)
        return taken._replace(step=step), np.arange(self._ticks)[:, None] < counts, pending

    def _make_room(self, count: int) -> None:
        rows = self._pending.rows
        if count > len(rows.step.first):
            more = jax.tree.map(
                lambda leaf: np.concatenate([leaf, np.zeros((count, *leaf.shape[1:]), leaf.dtype)]), rows
            )
            self._pending = self._pending._replace(rows=more)


def _joined(step: RawStep, field: str) -> np.ndarray:
    """One field of all the teams, along one agent axis."""
    teams = step.observation.teams
    return np.concatenate([getattr(teams[name], field) for name in sorted(teams)], -1)


def _by_team(step: RawStep, values: np.ndarray) -> list[np.ndarray]:
    """The inverse of `_joined`."""
    present = step.observation.present
    return np.split(values, np.cumsum([present[name].shape[-1] for name in sorted(present)])[:-1], -1)


def _part(by_team: Tree, name: str) -> Tree:
    return None if by_team is None else by_team[name]


def _team_part(row: Row, name: str) -> Tree:
    joint = row.step.observation
    return [_part(tree, name) for tree in (*joint, row.step.action, row.carry.memory, row.carry.frames)]


def _write(stored: Tree, new: Tree, flags: np.ndarray, rows: np.ndarray) -> None:
    """Put `new` [copies, agents] in `stored` [room, copies, agents] where `flags`, each at its own row."""
    copies, agents = np.nonzero(flags)
    for old, values in zip(jax.tree.leaves(stored), jax.tree.leaves(new), strict=True):
        old[rows[copies, agents], copies, agents] = np.asarray(values)[copies, agents]
