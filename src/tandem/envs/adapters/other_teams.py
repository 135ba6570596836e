"""Several agents in other conventions than PettingZoo's, behind its parallel API."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.envs.adapters.gymnasium_env import STEP_RESULT, five_values, observation_and_info
from tandem.envs.adapters.mask_method import MASK_METHOD, find_mask_method, layers
from tandem.errors import UsageError
from tandem.spaces.description import MASK_KEY
from tandem.spaces.kinds import paired_entries
from tandem.spaces.packing import one_flag
from tandem.spaces.team_steps import ByAgent
from tandem.types import RawValue

_EVERYONE = "__all__"
_Answer = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class ParallelView:
    """An environment of another convention, as PettingZoo's parallel API shows one."""

    possible_agents: list[Hashable]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Hashable] = []

    @property
    def metadata(self) -> Mapping[str, object]:
        return getattr(self.env, "metadata", {})

    def render(self) -> object:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _leave(self, terminations: ByAgent, truncations: ByAgent) -> None:
        self.agents = [a for a in self.agents if not (terminations.get(a) or truncations.get(a))]


def is_tuple_team(env: Any, several_agents: bool | None) -> bool:
    """Whether its Tuple spaces have an entry for each agent, as the setting says or else its `n_agents`."""
    count = paired_entries(env.observation_space, env.action_space)
    if several_agents and not count:
        raise UsageError(
            "several_agents=True needs Tuple spaces with an observation and an action for each agent, but "
            f"these are {env.observation_space} and {env.action_space}."
        )
    if several_agents is not None:
        return several_agents
    return bool(count) and any(getattr(layer, "n_agents", None) == count for layer in layers(env))


class TupleTeam(ParallelView):
    """Spaces are Tuples, and the reward a list, with an entry for each agent.

    A reward or a flag that is not a list counts for every agent. One that has ended repeats its last action.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self._actions: ByAgent = {}
        if method := find_mask_method(env):
            setattr(self, MASK_METHOD, lambda: self._each(method(), f"`{MASK_METHOD}()`"))

    def observation_space(self, agent: Hashable) -> Space[object]:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: Hashable) -> Space[object]:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        observations, info = observation_and_info(self.env.reset(seed=seed))
        self.agents = list(self.possible_agents)
        return self._each(observations, "The observation"), self._infos(info)

    def step(self, actions: ByAgent) -> _Answer:
        self._actions = {**self._actions, **actions}
        result = self.env.step(tuple(self._actions[agent] for agent in self.possible_agents))
        observations, *rest, info = five_values(result, STEP_RESULT)
        rewards, terminations, truncations = (
            self._each(values if np.ndim(values) else [values] * len(self.possible_agents), f"`{name}`")
            for values, name in zip(rest, ("reward", "terminated", "truncated"), strict=True)
        )
        self._leave(terminations, truncations)
        return (
            self._each(observations, "The observation"),
            rewards,
            terminations,
            truncations,
            self._infos(info),
        )

    def _each(self, values: RawValue, what: str) -> ByAgent:
        count = len(self.possible_agents)
        if not isinstance(values, Sequence | np.ndarray) or len(values) != count:
            raise UsageError(f"{what} must have an entry for each of the {count} agents, not {values!r:.80}.")
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: RawValue) -> ByAgent:
        if not isinstance(info, Mapping):
            return self._each(info, "`info`")
        shared = {key: value for key, value in info.items() if key != MASK_KEY}
        if info.get(MASK_KEY) is None:
            return shared
        masks = self._each(info[MASK_KEY], f"info['{MASK_KEY}']")
        return shared | {agent: {MASK_KEY: mask} for agent, mask in masks.items()}


def is_rllib(env: object) -> bool:
    kinds = type(getattr(env, "unwrapped", env)).__mro__
    return any(kind.__name__ == "MultiAgentEnv" and kind.__module__.startswith("ray.") for kind in kinds)


class RllibTeam(ParallelView):
    """RLlib's `MultiAgentEnv`, where whoever gets an observation acts next, and "__all__" ends everyone."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._inner = inner = env.unwrapped
        by_agent = inner.observation_spaces or inner.observation_space
        declared = by_agent.keys() if isinstance(by_agent, dict | spaces.Dict) else ()
        # `agents` may come from a set, whose order differs from one process to the next.
        self.possible_agents = sorted(inner.possible_agents or inner.agents or declared, key=str)

    def observation_space(self, agent: Hashable) -> Space[object]:
        return self._inner.get_observation_space(agent)

    def action_space(self, agent: Hashable) -> Space[object]:
        return self._inner.get_action_space(agent)

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        observations, infos = observation_and_info(self.env.reset(seed=seed))
        self.agents = list(observations)
        self._ended: set[Hashable] = set()
        return observations, dict(infos.items())

    def step(self, actions: ByAgent) -> _Answer:
        observations, rewards, *flags, infos = five_values(self.env.step(actions), STEP_RESULT)
        self.agents += [agent for agent in observations if agent not in {*self.agents, *self._ended}]
        terminations, truncations = (self._with_everyone(given) for given in flags)
        self._ended.update(self.agents)
        self._leave(terminations, truncations)
        self._ended.difference_update(self.agents)
        if waiting := [agent for agent in self.agents if agent not in observations]:
            raise UsageError(
                f"The agent '{waiting[0]}' has not ended, but got no observation, so this environment is "
                "turn-based. Give each an observation at every step, or write it with PettingZoo's AEC API."
            )
        return observations, rewards, terminations, truncations, infos

    def _with_everyone(self, flags: ByAgent) -> ByAgent:
        everyone = one_flag(flags.get(_EVERYONE, False), f"'{_EVERYONE}'")
        return {agent: everyone or flags.get(agent, False) for agent in self.agents}
