"""What kind of values a Gymnasium space holds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError
from tandem.spaces.nesting import leaves

ArraySpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def is_continuous(space: Space[object]) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def has_choices(action: Space[object]) -> bool:
    return not all(is_continuous(leaf.space) for leaf in leaves(action, ""))


def open_sides(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Which entries have no lower bound, and which no upper one."""
    largest = np.finfo(np.float32).max  # some simulators write this for "no bound"
    return space.low <= -largest, space.high >= largest


def values_of(space: Space[object]) -> tuple[list[int], list[int]]:
    """For each entry of a discrete space: how many values it has, and the lowest."""
    match space:
        case spaces.Discrete():
            return [int(space.n)], [int(space.start)]
        case spaces.MultiDiscrete():
            return space.nvec.ravel().tolist(), space.start.ravel().tolist()
        case spaces.MultiBinary():
            return [2] * math.prod(space.shape), [0] * math.prod(space.shape)
        case spaces.Box():
            low, high = ([int(value) for value in bound.ravel()] for bound in (space.low, space.high))
            return [top - bottom + 1 for bottom, top in zip(low, high, strict=True)], low
    raise unsupported(space, "actions")


def combinations(parts: Sequence[Space[object]]) -> int:
    """Of the choices of an action that has several, and nothing else; otherwise 0."""
    if any(map(is_continuous, parts)):
        return 0
    counts = [count for part in parts for count in values_of(part)[0]]
    return math.prod(counts) if len(counts) > 1 else 0


def paired_entries(observation: object, action: object) -> int:
    """The length of Tuple spaces that could have an entry for each of several agents; otherwise 0."""
    if isinstance(observation, spaces.Tuple) and isinstance(action, spaces.Tuple):
        return len(action) if len(observation) == len(action) else 0
    return 0


def unsupported(space: object, role: str) -> UsageError:
    if type(space).__module__.partition(".")[0] == "gym":
        return UsageError(
            f"The {type(space).__name__} space for {role} is from the old package `gym`. Make it with "
            "`gymnasium.spaces`, which has the same classes."
        )
    return UsageError(
        f"Tandem cannot use a {type(space).__name__} space for {role}. Use Gymnasium's Box, Discrete, "
        "MultiDiscrete or MultiBinary, nested in any Dict and Tuple. Observations may have a Sequence too."
    )
