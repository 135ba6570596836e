"""Raw transitions that come from the user, not from a simulator of ours, checked and packed as steps."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError, naming, nearest
from tandem.spaces.action_layout import array_of
from tandem.spaces.actions import Actions
from tandem.spaces.description import MASK_KEY
from tandem.spaces.packing import one_flag, pack_observation, pack_step, require_numbers, stand_in_for_none
from tandem.spaces.spec import Interface
from tandem.spaces.team_steps import TeamSteps
from tandem.spaces.teams import TeamsCodec
from tandem.types import Array, Info, Joint, RawStep, RawValue, Tree, stack

_SLACK = 1e-4  # of a range: what rounding may add


class Transition(NamedTuple):
    """In the environment's units. With several agents, all but the state are dicts by agent name."""

    observation: RawValue
    action: RawValue
    reward: object
    next_observation: RawValue
    terminated: object
    truncated: object
    next_info: Info | None = None
    next_state: RawValue = None  # the global one, if several agents have it


def pack_first_step(
    interface: Interface, observation: RawValue, info: Info | None = None, state: RawValue = None
) -> RawStep:
    """The step that an episode would start with at `observation`."""
    if isinstance(teams := interface.codec, TeamsCodec):
        observations = _by_agent(interface, observation, "observation")
        if not observations:
            raise UsageError("No agent has an observation: give one for each that is to act.")
        step, _ = TeamSteps(teams).begin(observations, _by_agent(interface, info or {}, None), state)
        return _checked(step)._replace(action=teams.blank().action)
    codec = interface.agent_codec
    observed = pack_observation(codec, observation, info)
    step = pack_step(observed, codec.blank_reward, discount=1.0, first=True, alive=True)
    return _checked(step)._replace(action=codec.actions.blank())


def pack_transition(
    interface: Interface, step: RawStep, transition: Transition
) -> tuple[RawStep, Mapping[str, Array | float]]:
    """The step after `step`, which is the transition's packed observation; and its part of each return."""
    if isinstance(interface.codec, TeamsCodec):
        return _pack_joint_transition(interface, step, transition)
    codec, rewards = interface.agent_codec, interface.rewards
    terminated = one_flag(transition.terminated, "`terminated`")
    truncated = one_flag(transition.truncated, "`truncated`")
    alive = not (terminated or truncated)
    action = _legal(codec.actions, transition.action, step.mask)
    after = transition.next_observation
    if after is None:
        after = stand_in_for_none(codec, transition.observation, terminated)
    parts = rewards.parts(transition.observation, transition.action, transition.reward, after)
    observed = pack_observation(codec, after, transition.next_info, acts=alive)
    reward = rewards.learnt(parts, _costs(transition.next_info or {}, rewards.costs))
    following = pack_step(observed, reward, discount=not terminated, first=False, alive=alive)
    return _checked(following)._replace(action=action), rewards.logged(np.asarray(parts))


def _pack_joint_transition(
    interface: Interface, step: RawStep, transition: Transition
) -> tuple[RawStep, dict[str, Array]]:
    """An agent that has no next observation has terminated. One flag counts for all the agents."""
    codec = interface.teams_codec
    steps, given = TeamSteps.at(codec, step), _by_agent(interface, transition.action, "action")
    if given.keys() != steps.acting:
        raise UsageError(
            f"The agents {sorted(steps.acting)} are to act, but there are actions for {sorted(given)}."
        )
    actions = {agent: own.actions.blank() for agent, own in codec.agents.items()}
    for agent, own in steps.acting_at(step).items():
        with naming(f"For the agent '{agent}'"):
            actions[agent] = _legal(codec.agents[agent].actions, given[agent], own.mask)
    after = _by_agent(interface, transition.next_observation, "next_observation")

    def flags(name: str) -> dict[Hashable, bool]:
        value = getattr(transition, name)
        each = value if isinstance(value, Mapping) else dict.fromkeys([*given, *after], value)
        return {agent: one_flag(flag, f"`{name}`") for agent, flag in each.items()}

    rewards, infos = (
        _by_agent(interface, transition.reward, "reward"),
        _by_agent(interface, transition.next_info or {}, None),
    )
    following, returns = steps.follow(
        after, rewards, flags("terminated"), flags("truncated"), infos, transition.next_state, after
    )
    action = {team: stack([actions[agent] for agent in agents]) for team, agents in codec.members.items()}
    return _checked(following)._replace(action=action), returns


def _by_agent(interface: Interface, values: object, name: str | None) -> dict[Any, RawValue]:
    """Without the seats of fixed opponents. An `info` has no `name`, and may have other keys too."""
    if not isinstance(values, Mapping):
        raise UsageError(
            f"With several agents, '{name or 'info'}' is a dict by agent name, not {values!r:.80}."
        )
    known = list(interface.spaces.agents)
    for agent in sorted(set(map(str, values)).difference(known)) if name else ():
        raise UsageError(f"'{name}' has '{agent}', who is not one of {known}.{nearest(agent, known)}")
    return {
        str(agent): value for agent, value in values.items() if str(agent) in interface.teams_codec.agents
    }


def _legal(actions: Actions, raw: RawValue, mask: Array | None) -> Tree:
    action = _scaled(actions, raw)
    if mask is not None and not actions.allows(mask, action):
        raise UsageError(f"The action {raw} is one that its observation's mask forbids.")
    return action


def _costs(info: Info, names: tuple[str, ...]) -> np.ndarray:
    for name in names:
        if name not in info:
            raise UsageError(f"'cost_limits' names '{name}', which its `info` lacks. Give each step's cost.")
    return np.array([np.mean(np.asarray(info[name], float)) for name in names])


def _checked(step: RawStep) -> RawStep:
    joint = isinstance(step.observation, Joint)
    for own in step.observation.teams.values() if joint else ():
        _checked(own)
    require_numbers(
        ({} if joint else step.observation) | (step.state or {}) | {"reward": np.asarray(step.reward)}
    )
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
