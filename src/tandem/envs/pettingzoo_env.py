"""Several agents behind PettingZoo's parallel API, made by module name or by the user."""

from __future__ import annotations

import copy
import functools
import importlib
import importlib.util
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.envs.simulator import Simulator, read_info
from tandem.errors import UsageError, import_extra, missing_extra, nearest
from tandem.spaces.description import MASK_KEY, AgentSpaces, EnvSpaces
from tandem.spaces.roster import ByAgent, Roster
from tandem.spaces.spec import Interface
from tandem.spaces.teams import TeamsCodec
from tandem.types import Episode, TimeStep

_LONGEST_WAIT = 1000  # steps played in search of agents that arrive late


def make(name: str, **kwargs: Any) -> Any:
    """The environment of a module such as `mpe2.simple_spread_v4`, or PettingZoo's `sisl.pursuit_v4`."""
    import_extra("pettingzoo", "pettingzoo")
    module = _import(name)
    for maker in ("parallel_env", "env"):
        if hasattr(module, maker):
            return getattr(module, maker)(**kwargs)
    raise UsageError(
        f"The module '{name}' has neither `parallel_env` nor `env`. Name an environment's own module, "
        "as in pettingzoo/mpe2.simple_spread_v4."
    )


def _import(name: str) -> Any:
    package = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"'{name}' is not a module's name: write it as in pettingzoo/mpe2.simple_spread_v4.")
    if not importlib.util.find_spec(package) and importlib.util.find_spec(f"pettingzoo.{package}"):
        name = f"pettingzoo.{name}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "mpe2":
            raise UsageError(missing_extra("mpe2", "pettingzoo")) from None
        if not f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"'{name}' needs the package '{error.name}': install it.") from None
        parent = str(error.name).rpartition(".")[0]
        path = getattr(importlib.import_module(parent), "__path__", []) if parent else []
        known = [f"{parent}.{module.name}" for module in pkgutil.iter_modules(path)]
        raise UsageError(
            f"There is no module '{name}'.{nearest(name, known)} Name one as in "
            "pettingzoo/mpe2.simple_spread_v4."
        ) from None


def adapt(env: Any) -> ParallelSimulator:
    if not hasattr(env, "agent_iter"):
        return ParallelSimulator(env)
    from pettingzoo.utils.conversions import aec_to_parallel

    try:
        return ParallelSimulator(aec_to_parallel(env))
    except AssertionError:
        raise UsageError(
            "This environment is turn-based, and PettingZoo cannot convert it to the parallel API, in which "
            "agents act at once: its metadata lacks 'is_parallelizable'. Set that if the world changes only "
            "after every agent has moved, or write it as a ParallelEnv."
        ) from None


class ParallelSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment must list every agent that can appear in `possible_agents`.")
        self.env, self.length = env, 0
        self._keys = {str(agent): agent for agent in env.possible_agents}

    @functools.cached_property
    def spaces(self) -> EnvSpaces:  # type: ignore[override]
        observations, infos = self.raw_reset(0)
        state = self._state_space()
        plain = {
            agent: AgentSpaces(self.env.observation_space(agent), self.env.action_space(agent))
            for agent in self.env.possible_agents
        }
        masked = self._masks_in_info(plain, observations, infos)
        agents = {
            str(agent): AgentSpaces(own.observation, own.action, masked[agent])
            for agent, own in plain.items()
        }
        return EnvSpaces(agents, several_agents=True, state=state)

    def _state_space(self) -> Space[Any] | None:
        try:
            state = self.env.state()
        except (NotImplementedError, AttributeError, TypeError):  # not defined, or no method at all
            return None
        if state is None:
            return None
        declared = getattr(self.env, "state_space", None)
        return spaces.Box(-np.inf, np.inf, np.shape(state)) if declared is None else declared

    def _masks_in_info(
        self, agents: dict[Any, AgentSpaces], observations: ByAgent, infos: ByAgent
    ) -> dict[Any, bool]:
        """Who has a mask in `info`. That shows only in play, so an episode runs until each kind has acted."""
        found = {
            agent: False
            for agent, own in agents.items()
            if own.mask_in_observation or isinstance(own.action, spaces.Box)
        }
        samplers = {agent: copy.deepcopy(own.action) for agent, own in agents.items()}
        for step in range(_LONGEST_WAIT):
            acting = [agent for agent in self.env.agents if agent in observations]
            found = {agent: MASK_KEY in (infos.get(agent) or {}) for agent in acting} | found
            guessed = {
                agent: found[other] for agent in agents for other in found if agents[other] == agents[agent]
            }
            if len(guessed) == len(agents) or not acting:
                break
            actions = {
                agent: _any_legal(samplers[agent], step, observations[agent], infos.get(agent))
                for agent in acting
            }
            observations, _, _, _, infos = self.raw_step(actions)
        return dict.fromkeys(agents, False) | guessed | found

    def raw_reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        result = self.env.reset(seed=seed)
        if not (
            isinstance(result, tuple) and len(result) == 2 and all(isinstance(r, Mapping) for r in result)
        ):
            raise UsageError(
                "The environment's `reset` must return (observations, infos), two dicts by agent name."
            )
        if not self.env.agents:
            raise UsageError("After `reset` the environment has no `agents`: an episode needs at least one.")
        return result

    def raw_step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        result = self.env.step(actions)
        if len(result) != 5:
            raise UsageError(
                "The environment's `step` must return (observations, rewards, terminations, truncations, "
                f"infos), as PettingZoo's parallel API does, but it returned {len(result)} values."
            )
        return result

    def connect(self, interface: Interface) -> None:
        assert isinstance(interface.codec, TeamsCodec)
        self._roster, self._settings = Roster(interface.codec), interface.settings
        self._unmasked = [
            self._keys[agent]
            for agent, own in interface.spaces.agents.items()
            if not (own.mask_in_info or own.mask_in_observation)
        ]

    def reset(self, seed: int) -> TimeStep:
        observations, self._infos = self.raw_reset(seed)
        starting = {agent: raw for agent, raw in observations.items() if agent in self.env.agents}
        self._latest = self._roster.begin(starting, self._infos, self._state())
        self._returns: Counter[str] = Counter()
        self.length = 0
        return self._latest

    def step(self, action: dict[str, np.ndarray]) -> TimeStep:
        """A held action is let go as soon as an agent leaves or joins."""
        roster, start = self._roster, self._latest
        acting = roster.acting(start)
        actions = roster.actions_by_agent(action, [self._keys[agent] for agent in acting])
        earned: dict[Any, Any] = {}
        for _ in range(self._settings.action_repeat):
            observations, rewards, *endings, self._infos = self.raw_step(dict(actions))
            self.length += 1
            for agent, reward in rewards.items():
                earned[agent] = earned[agent] + reward if agent in earned else reward
            if any(any(flags.values()) for flags in endings) or set(map(str, self.env.agents)) != set(acting):
                break
        self._refuse_new_masks()
        terminations, truncations = endings
        self._latest = roster.follow(
            start,
            observations,
            earned,
            terminations,
            truncations,
            self._infos,
            self._state(),
            self.env.agents,
        )
        self._returns.update(roster.rewards(start, self._latest))
        return self._latest

    def episode(self) -> Episode:
        """An `info` value is the mean over the agents that have it as the episode ends."""
        values = defaultdict(list)
        for key, info in self._infos.items():
            for name, value in info.items() if isinstance(info, Mapping) else [(key, info)]:
                values[name].append(value)
        return Episode(dict(self._returns), self.length, read_info(values, self._settings.info_keys))

    def _state(self) -> Any:
        return self.env.state() if self._roster.codec.state else None

    def _refuse_new_masks(self) -> None:
        for agent in self._unmasked:
            if MASK_KEY in (self._infos.get(agent) or ()):
                raise UsageError(
                    f"The agent '{agent}' has an '{MASK_KEY}' in its `info` now, but had none at first. Give "
                    "it one on every step, or make it a key of the observation."
                )


def _any_legal(space: Space[Any], seed: int, *sources: Any) -> Any:
    space.seed(seed)
    for source in sources:
        if isinstance(source, Mapping) and MASK_KEY in source:
            mask = source[MASK_KEY]
            return space.sample(mask if isinstance(mask, tuple) else np.asarray(mask, np.int8))
    return space.sample()
