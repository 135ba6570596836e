"""The spaces that logs imply, and whether logged actions fit one that was given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import Space, spaces

from tandem.data.records import Records
from tandem.errors import UsageError
from tandem.spaces.action_layout import ActionLayout, ContinuousLeaf
from tandem.spaces.nesting import leaves, nested
from tandem.types import RawValue

_SLACK = 1e-4  # of a range: what rounding may add
_MOST_IMPOSSIBLE = 0.01  # the share of actions outside their space that may be glitches
_GLITCH = 20  # times the range of all but the most extreme actions


def observation_space_of(observation: RawValue) -> Space[object]:
    if isinstance(observation, Mapping):
        return spaces.Dict({key: observation_space_of(part) for key, part in observation.items()})
    if isinstance(observation, tuple):
        return spaces.Tuple([observation_space_of(part) for part in observation])
    shape = observation.shape[1:]
    if observation.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    if observation.dtype.kind in "iu" and not shape and np.ptp(observation) < 1000:
        return _whole_range(observation)
    return spaces.Box(-np.inf, np.inf, shape, np.float64 if observation.itemsize > 4 else np.float32)


def logged_range(action: RawValue, discrete: bool = False) -> Space[object]:
    """The least space that holds these actions. Arrays of integers are choices, as are all if `discrete`."""
    if isinstance(action, Mapping):
        return spaces.Dict({key: logged_range(part, discrete) for key, part in action.items()})
    if isinstance(action, tuple):
        return spaces.Tuple([logged_range(part, discrete) for part in action])
    if action.dtype.kind == "f" and not discrete:
        action = action.astype(np.float32, copy=False)
        return spaces.Box(np.asarray(action.min(0)), np.asarray(action.max(0)))
    if (action % 1).any():
        raise UsageError(
            f"Discrete actions must be whole numbers, and one is {action[action % 1 != 0][0]:g}."
        )
    return _whole_range(action.ravel() if action.size == len(action) else action)


def _whole_range(values: np.ndarray) -> Space[object]:
    low, high = values.min(0).astype(int), values.max(0).astype(int)
    if values.ndim == 1:
        return spaces.Discrete(high - low + 1, start=low)
    return spaces.MultiDiscrete(high - low + 1, start=low)


def nested_as(space: Space[object], action: RawValue, names: Sequence[str]) -> RawValue:
    """Logged actions as `space` has them. A table's columns, `names`, fill its arrays in order or by key."""
    if not isinstance(action, np.ndarray):
        return action
    parts = leaves(space, "action")
    columns, sizes = action.reshape(len(action), -1), [int(np.prod(part.space.shape)) for part in parts]
    if sum(sizes) != columns.shape[1]:
        raise UsageError(
            f"The logged actions have {columns.shape[1]} value(s), but {space} has {sum(sizes)}."
        )
    if isinstance(space, spaces.Dict):
        if sorted(names) != sorted(map(str, space.spaces)):
            raise UsageError(f"A Dict of actions needs the columns' names as its keys: {list(names)}.")
        columns = columns[:, np.argsort(names)]
    pieces = np.split(columns, np.cumsum(sizes)[:-1], 1)
    return nested(space, (x.reshape(-1, *part.space.shape) for x, part in zip(pieces, parts, strict=True)))


def inside(space: Space[object], action: RawValue, count: int) -> np.ndarray:
    """[count] whether each action, nested as `space` is, lies in it. A missing value does."""
    flags = np.ones(count, bool)
    for part in ActionLayout(space).parts:
        try:
            values = part.leaf.of(action).reshape(count, part.size)
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(f"The logged actions lack '{part.leaf.name}', as {part.space}.") from None
        if isinstance(part, ContinuousLeaf):
            slack = 2 * _SLACK * part.radius + 1e-7 * np.abs(part.centre)
            outside = (values < part.low.ravel() - slack) | (values > part.high.ravel() + slack)
        else:
            outside = (values < part.start) | (values >= part.start + part.counts) | (values % 1 > 0)
        flags &= ~outside.any(1)
    return flags


def possible_actions(records: Records, space: Space[object] | None, names: Sequence[str]) -> np.ndarray:
    """[N] false for the few that lie outside `space`, which count as missing. Too many are refused."""
    count, rows = len(records.terminated), records.order.rows
    if space is None:
        if names:
            _refuse_glitches(records, names)
        return np.ones(count, bool)
    possible = inside(space, nested_as(space, records.action, names), count)
    if len(outside := rows[~possible[rows]]) > _MOST_IMPOSSIBLE * len(rows):
        raise UsageError(
            f"{len(outside):,} of the {len(rows):,} logged actions are outside {space}, the first in row "
            f"{records.first_row + outside.min()}. Give an 'action_space' that holds them, in the log's "
            "units."
        )
    return possible


def _refuse_glitches(records: Records, names: Sequence[str]) -> None:
    """One would become the bound of every action."""
    rows = records.order.rows
    for name, column in zip(names, records.action.T, strict=True):
        values = column[rows]
        if not (known := np.isfinite(values)).any():
            continue
        sample = values[known][:: len(values) // 100_000 + 1]
        low, high = np.quantile(sample, 0.002, method="higher"), np.quantile(sample, 0.998, method="lower")
        far = known & (np.abs(values - (low + high) / 2) > _GLITCH * (high - low))
        if high > low and len(sample) >= 100 and far.any():
            raise UsageError(
                f"Row {records.first_row + rows[far.argmax()]} has {values[far.argmax()]:g} in '{name}', "
                f"where nearly all actions are from {low:g} to {high:g}. Give the actuator's real range as "
                "'action_space' (--action-space). Rows outside it then count as missing."
            )
