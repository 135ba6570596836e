"""Raw transitions that come from the user, not from a simulator of ours, checked and packed as steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError
from tandem.spaces.action_layout import array_of
from tandem.spaces.actions import Actions
from tandem.spaces.description import MASK_KEY
from tandem.spaces.packing import one_flag, pack_observation, pack_step, require_numbers, stand_in_for_none
from tandem.spaces.spec import Interface
from tandem.types import Array, Info, RawStep, RawValue, Tree

_SLACK = 1e-4  # of a range: what rounding may add


class Transition(NamedTuple):
    """In the environment's units."""

    observation: RawValue
    action: RawValue
    reward: object
    next_observation: RawValue
    terminated: object
    truncated: object
    next_info: Info | None = None


def pack_first_step(interface: Interface, observation: RawValue, info: Info | None = None) -> RawStep:
    """The step that an episode would start with at `observation`."""
    codec = interface.agent_codec
    observed = pack_observation(codec, observation, info)
    step = pack_step(observed, codec.blank_reward, discount=1.0, first=True, alive=True)
    return _checked(step)._replace(action=codec.actions.blank())


def pack_transition(interface: Interface, step: RawStep, transition: Transition) -> tuple[RawStep, Array]:
    """The step after `step`, which is the transition's observation as packed; and the reward's parts."""
    codec, rewards = interface.agent_codec, interface.rewards
    terminated = one_flag(transition.terminated, "`terminated`")
    truncated = one_flag(transition.truncated, "`truncated`")
    alive = not (terminated or truncated)
    action = _scaled(codec.actions, transition.action)
    if step.mask is not None and not codec.actions.allows(step.mask, action):
        raise UsageError(f"The action {transition.action} is one that its observation's mask forbids.")
    after = transition.next_observation
    if after is None:
        after = stand_in_for_none(codec, transition.observation, terminated)
    parts = rewards.parts(transition.observation, transition.action, transition.reward, after)
    observed = pack_observation(codec, after, transition.next_info, acts=alive)
    reward = rewards.learnt(parts, _costs(transition.next_info or {}, rewards.costs))
    following = pack_step(observed, reward, discount=not terminated, first=False, alive=alive)
    return _checked(following)._replace(action=action), parts


def _costs(info: Info, names: tuple[str, ...]) -> np.ndarray:
    for name in names:
        if name not in info:
            raise UsageError(f"'cost_limits' names '{name}', which its `info` lacks. Give each step's cost.")
    return np.array([np.mean(np.asarray(info[name], float)) for name in names])


def _checked(step: RawStep) -> RawStep:
    require_numbers(step.observation | (step.state or {}) | {"reward": np.asarray(step.reward)})
    return step


def _scaled(actions: Actions, raw: RawValue) -> Tree:
    for part in actions.layout.continuous:
        if not _within(part.low, part.high, array_of(part.leaf, raw)):
            limit = "its space" if part.space.is_bounded() else "'action_range' or its space"
            raise UsageError(
                f"The {part.leaf.name} {part.leaf.of(raw)} is outside {limit}, {part.space}. "
                "Give the one that was applied."
            )
    return actions.from_env(raw)


def require_inside(space: Space[object], raw: Any, name: str = "observation") -> None:
    """Hold an observation, whose shapes are known to be right, to the bounds of its space."""
    match space:
        case spaces.Dict() | spaces.Tuple():
            for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
                if key != MASK_KEY:
                    require_inside(part, raw[key], f"{name}.{key}")
        case spaces.Box() if not _within(space.low, space.high, np.asarray(raw, np.float64)):
            raise UsageError(f"'{name}' is {raw!s:.80}, outside its space, {space}. Give it in raw units.")


def _within(low: np.ndarray, high: np.ndarray, values: np.ndarray) -> bool:
    low, high = low.astype(np.float64), high.astype(np.float64)
    slack = _SLACK * np.where(np.isfinite(high - low), high - low, 1) + 1e-7 * np.abs(values)
    return bool(np.isfinite(values).all() and np.all((values >= low - slack) & (values <= high + slack)))
