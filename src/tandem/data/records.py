"""Logs as they were written, and the unbroken stretches of steps that are left of them."""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

import jax
import numpy as np

from tandem.types import RawValue, Tree


class Order(NamedTuple):
    """M rows in the order in which they happened. Each array is [M]."""

    rows: np.ndarray  # indices
    episode: np.ndarray  # a number that rises with each episode
    follows: np.ndarray  # it comes directly after the row before, in one episode
    present: np.ndarray  # its time and its episode's name are not missing
    gaps: int


class Records(NamedTuple):
    """N rows, each with an observation, the action taken on it, and what followed. NaN is a missing value."""

    observation: RawValue
    action: RawValue
    reward: np.ndarray  # [N] or [N, objectives]
    costs: dict[str, np.ndarray]
    mask: RawValue
    terminated: np.ndarray
    order: Order
    first_row: int = 0  # its number in a message
    final: np.ndarray | None = None  # rows that hold only an episode's last observation


class Steps(NamedTuple):
    """Stretches end to end. As in replay, a row holds an observation and, unless `first`, what led to it."""

    observation: RawValue
    mask: RawValue
    action: RawValue
    reward: np.ndarray
    costs: dict[str, np.ndarray]
    first: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray  # an episode that was cut has several stretches

    @property
    def last(self) -> np.ndarray:
        return np.append(self.first[1:], True)

    def take(self, rows: np.ndarray | slice) -> Steps:
        return jax.tree.map(operator.itemgetter(rows), self)


def is_finite(tree: Tree, count: int) -> np.ndarray:
    """[count] whether each row holds only numbers."""
    floats = [leaf for leaf in jax.tree.leaves(tree) if leaf.dtype.kind == "f"]
    flags = (np.isfinite(leaf).reshape(count, -1).all(1) for leaf in floats)
    return functools.reduce(operator.and_, flags, np.ones(count, bool))


def cut(records: Records, possible: np.ndarray) -> tuple[Steps, int]:
    """The steps, and how many rows had a missing value. `possible` [N] is false for an action that cannot be.

    A transition needs its own row whole, and the next row's observation unless it ends the episode.
    The steps' observations are only the records' row numbers, so that the rest can be freed before the copy.
    """
    rows, episode, follows, present, _ = records.order
    count = len(records.terminated)
    observed = is_finite(records.observation, count)[rows] & present
    acted = (is_finite((records.action, records.reward, records.costs), count) & possible)[rows]
    final = np.zeros(len(rows), bool) if records.final is None else records.final[rows]
    terminated = records.terminated[rows]
    goes_on = np.append(follows[1:] & observed[1:], False)
    whole = observed & acted & ~final & (terminated | goes_on)
    ends = whole & (terminated | ~np.append(whole[1:], False))

    # Each transition's own row and, after a stretch's last, one more for the observation that ends it.
    places = np.repeat(np.arange(len(rows), dtype=np.int32), whole.astype(np.int8) + ends)
    last = np.zeros(len(places), bool)
    last[1:] = places[1:] == places[:-1]
    first = np.roll(last, 1)
    seen = rows[places + (last & goes_on[places])]
    causes = rows[np.where(first, places, np.roll(places, 1))]
    mask = jax.tree.map(lambda leaf: leaf[seen], records.mask)
    action, reward, costs = jax.tree.map(
        lambda leaf: leaf[causes], (records.action, records.reward, records.costs)
    )
    steps = Steps(seen, mask, action, reward, costs, first, last & terminated[places], episode[places])
    return steps, int((~observed | ~(acted | final)).sum())
