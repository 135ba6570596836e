"""A goal environment's keys in packed steps, as Gymnasium-Robotics' `GoalEnv` names them."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from tandem.errors import UsageError
from tandem.spaces.kinds import ArraySpace
from tandem.spaces.moments import Measured
from tandem.spaces.observations import Packed
from tandem.types import Array, Info, RawStep, Shape

ACHIEVED, DESIRED, SUCCESS = "achieved_goal", "desired_goal", "is_success"
UNKNOWN = -1  # the stored `is_success` of a step whose `info` has none

GoalFunction = Callable[[Array, Array, object], ArrayLike]  # of achieved goals, desired goals and infos


class GoalRules(NamedTuple):
    """An environment's own methods."""

    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None
    compiled: bool  # they are written in JAX


def missing_keys(observation: Space[object]) -> list[str]:
    keys = observation.spaces if isinstance(observation, spaces.Dict) else {}
    return [key for key in (ACHIEVED, DESIRED) if key not in keys]


class Goals:
    """Reads and writes the goals of one agent's packed steps, with any leading axes."""

    def __init__(self, observation: Space[object]) -> None:
        if missing := missing_keys(observation):
            raise UsageError(
                f"hindsight=True needs a Dict observation with '{ACHIEVED}' and '{DESIRED}', and this one "
                f"lacks {' and '.join(map(repr, missing))}. Add what is missing, or leave 'hindsight' out."
            )
        assert isinstance(observation, spaces.Dict)
        achieved, desired = observation[ACHIEVED], observation[DESIRED]
        kinds = {(type(space), space.shape, space.dtype) for space in (achieved, desired)}
        if len(kinds) > 1 or not isinstance(desired, ArraySpace):
            raise UsageError(
                f"hindsight=True puts '{ACHIEVED}' in the place of '{DESIRED}', so they must be arrays of "
                f"one kind, shape and type. They are {achieved} and {desired}."
            )
        self.space = desired

    def read(self, step: RawStep, key: str) -> Packed:
        """One goal's arrays, named by what follows its key: "", and ".remainder" for 64-bit numbers."""
        packed, prefix = step.observation | step.state, f"observation.{key}"
        return {end: packed[prefix + end] for end in ("", ".remainder") if prefix + end in packed}

    def with_desired(self, step: RawStep, goal: Packed) -> RawStep:
        named = {f"observation.{DESIRED}{end}": value for end, value in goal.items()}
        observation, state = (
            {name: named.get(name, value) for name, value in packed.items()}
            for packed in (step.observation, step.state)
        )
        return step._replace(observation=observation, state=state)

    def unpacked(self, goal: Packed) -> np.ndarray:
        """What `read` gave, as the environment had it."""
        return np.asarray(sum(np.asarray(part, np.float64) for part in goal.values())).astype(
            self.space.dtype
        )

    def widened(self, measured: dict[str, Measured], axis: int) -> dict[str, Measured]:
        """With achieved goals among the desired ones' samples, since networks will meet them there."""
        achieved, desired = (f"observation.{key}" for key in (ACHIEVED, DESIRED))
        if not {achieved, desired} <= measured.keys():
            return measured
        xp = jnp if isinstance(measured[desired].values, jax.Array) else np
        both = jax.tree.map(lambda *parts: xp.stack(parts, axis), measured[desired], measured[achieved])
        return measured | {desired: both}


def pack_success(info: Info | None, xp: ModuleType = np, leading: Shape = ()) -> Packed:
    """What replay keeps of `info`, beside what only critics see: 1, 0 or UNKNOWN."""
    if info is None or info.get(SUCCESS) is None:
        return {SUCCESS: xp.full(leading, UNKNOWN, np.int8)}
    return {SUCCESS: xp.asarray((xp.asarray(info[SUCCESS]) == 1).reshape(*leading, -1).all(-1), np.int8)}
