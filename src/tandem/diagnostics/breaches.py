"""Where what an environment gives breaks its own spaces."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from tandem.spaces.agent import AgentCodec
from tandem.spaces.moments import Measured
from tandem.spaces.nesting import leaves
from tandem.spaces.observations import Layout, Packed
from tandem.spaces.spec import Interface
from tandem.types import Array, RawStep, RawValue, Shape


class Breaches:
    """Watches the steps that pass through `interface`, and keeps one message for each kind of fault."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._found = interface, dict[tuple[str, str, str], str]()
        self._rounding: dict[tuple[str, str], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        codec = interface.codec
        owners = {"": codec} if isinstance(codec, AgentCodec) else codec.teams
        for team, agent_codec in owners.items():
            agent_codec.visible = _WatchedLayout(
                agent_codec.visible,
                functools.partial(self._inspect_raw, agent_codec.spaces.observation, team),
            )

    @property
    def messages(self) -> list[str]:
        for (team, name), (low, high, error) in self._rounding.items():
            with np.errstate(invalid="ignore"):  # an entry that was never finite has no range
                lost = (high > low) & (error > 1e-4) & (error > 0.01 * (high - low))
            if lost.any():
                entry = int(np.argmax(lost))
                fault = (
                    f"loses precision: entry {entry} ran from {low[entry]:.12g} to {high[entry]:.12g}, "
                    f"and float32 rounds it by up to {error[entry]:.3g}. Declare it as float64."
                )
                self._note(team, name, "precision", fault)
        return list(self._found.values())

    def inspect(self, step: RawStep) -> None:
        """Take in a packed step of several copies."""
        codec, everyone = self._interface.codec, np.ones(len(step.first), bool)
        if not np.isfinite(step.reward).all():
            self._note("", "reward", "finite", f"was {_first(step.reward, ~np.isfinite(step.reward))}.")
        if isinstance(codec, AgentCodec):
            self._inspect_values(codec.spaces.observation, "observation", step.observation, everyone, "")
            return
        for team, agent_codec in codec.teams.items():
            packed = step.observation.teams[team].observation
            present = step.observation.present[team]
            self._inspect_values(agent_codec.spaces.observation, "observation", packed, present, team)
        if self._interface.spaces.state is not None:
            self._inspect_values(self._interface.spaces.state, "state", step.state, everyone, "")

    def _inspect_values(
        self, space: Space[object], root: str, packed: Packed, shown: Array, team: str
    ) -> None:
        for name, leaf, _ in leaves(space, root):
            if name not in packed:  # a mask, or a Sequence
                continue
            values = np.asarray(packed[name])[shown]
            low, high = (np.broadcast_to(bound, values.shape).astype(values.dtype) for bound in _bounds(leaf))
            if (bad := ~np.isfinite(values)).any():
                self._note(team, name, "finite", f"held {_first(values, bad)}.")
            elif (bad := (values < low) | (values > high)).any():
                value, least, most = (_first(array, bad) for array in (values, low, high))
                advice = "Widen the space, or clip the value."
                self._note(
                    team, name, "bounds", f"held {value}, outside its space's {least} to {most}. {advice}"
                )

    def _inspect_raw(
        self, space: Space[object], team: str, raw: RawValue, packed: Packed, xp: ModuleType
    ) -> None:
        """Packing casts to the space's type, which would hide these faults."""
        for name, leaf, path in leaves(space, "observation"):
            if name not in packed:
                continue
            value = functools.reduce(operator.getitem, path, raw)
            if (wanted := packed[name].dtype).kind == "f":
                if xp is np and np.can_cast(leaf.dtype, np.float32):
                    rows = np.asarray(value, np.float64).reshape(-1, math.prod(leaf.shape))
                    self._watch_rounding(team, name, rows, packed[name].reshape(rows.shape))
                continue
            given = xp.asarray(value).dtype
            if given.kind == "f" or (wanted == np.uint8 and not np.can_cast(given, wanted)):
                advice = "Values may be rounded or wrap round: convert them, or declare a float Box."
                self._note(team, name, "type", f"is {given}, but its space is {leaf.dtype}. {advice}")

    def _watch_rounding(self, team: str, name: str, given: np.ndarray, packed: Array) -> None:
        """A 64-bit value in a float32 space may lose all that changes in it. Both are [rows, entries]."""
        low, high, error = self._rounding.get((team, name), (given[0], given[0], np.zeros_like(given[0])))
        with np.errstate(invalid="ignore"):  # infinities have their own message
            error = np.fmax(error, np.fmax.reduce(np.abs(given - np.asarray(packed))))
        self._rounding[team, name] = np.minimum(low, given.min(0)), np.maximum(high, given.max(0)), error

    def _note(self, team: str, name: str, kind: str, fault: str) -> None:
        owner = f" of the team '{team}'" if team else ""
        self._found.setdefault((team, name, kind), f"'{name}'{owner} {fault}")


class _WatchedLayout(Layout):
    """Shows `inspect` each raw observation beside what it was packed as."""

    def __init__(self, inner: Layout, inspect: Callable[[RawValue, Packed, ModuleType], None]) -> None:
        self._inner, self._inspect = inner, inspect
        self.features = inner.features

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        packed = self._inner.pack(raw, xp, leading)
        self._inspect(raw, packed, xp)
        return packed

    def blank(self) -> Packed:
        return self._inner.blank()

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        return self._inner.measured(packed, counted)


def _bounds(space: Any) -> tuple[ArrayLike, ArrayLike]:
    if isinstance(space, spaces.Box):
        largest = np.finfo(np.float32).max
        return np.maximum(space.low, -largest), np.minimum(space.high, largest)
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def _first(values: Array, where: Array) -> str:
    return f"{values[where][0]:.7g}"
