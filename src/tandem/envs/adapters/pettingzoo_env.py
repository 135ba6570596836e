"""Several agents behind PettingZoo's parallel API, which a turn-based game is put behind too."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import Space, spaces

from tandem.envs.adapters.gymnasium_env import five_values, typed_for
from tandem.envs.adapters.mask_method import MASK_METHOD, UNCALLABLE, find_mask_method, gives_masks, takes
from tandem.envs.adapters.turns import InTurns
from tandem.envs.episode_info import InfoSums
from tandem.envs.opponents import Opponents
from tandem.envs.protocol import Simulator
from tandem.errors import UsageError
from tandem.spaces.actions import actions_of
from tandem.spaces.description import MASK_KEY, AgentSpaces, EnvSpaces
from tandem.spaces.kinds import has_choices
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.masks import refuse_late_mask, refuse_unread_mask, with_method_mask
from tandem.spaces.notices import warn_once
from tandem.spaces.packing import one_flag
from tandem.spaces.spec import Interface
from tandem.spaces.team_steps import ByAgent, TeamSteps
from tandem.types import Episode, Info, RawStep, RawValue

_LONGEST_WAIT = 1000  # steps played in search of agents that arrive late


def adapt(env: object) -> ParallelSimulator:
    if not hasattr(env, "agent_iter"):
        return ParallelSimulator(env)
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        return ParallelSimulator(InTurns(env))
    from pettingzoo.utils.conversions import aec_to_parallel

    return ParallelSimulator(aec_to_parallel(env))


class _Answer(NamedTuple):
    """What one step of the environment gave, or several."""

    observations: ByAgent
    rewards: ByAgent
    terminations: ByAgent
    truncations: ByAgent
    infos: ByAgent
    acting: Sequence[Hashable]  # who is to act next

    def then(self, later: _Answer) -> _Answer:
        rewards = dict(self.rewards)
        for agent, reward in later.rewards.items():
            rewards[agent] = rewards[agent] + reward if agent in rewards else reward
        return _Answer(
            {**self.observations, **later.observations},
            rewards,
            {**self.terminations, **later.terminations},
            {**self.truncations, **later.truncations},
            {**self.infos, **later.infos},
            later.acting,
        )

    def without(self, agents: Container[Hashable]) -> _Answer:
        *by_agent, acting = self
        observations, rewards, terminations, truncations, infos = (
            {agent: value for agent, value in values.items() if agent not in agents} for values in by_agent
        )
        acting = [agent for agent in acting if agent not in agents]
        return _Answer(observations, rewards, terminations, truncations, infos, acting)


class ParallelSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment must list every agent that can appear in `possible_agents`.")
        self.env, self.length = env, 0
        self._keys = {str(agent): agent for agent in env.possible_agents}
        self._mask_method = find_mask_method(env) or find_mask_method(getattr(env, "aec_env", None))

    @functools.cached_property
    def spaces(self) -> EnvSpaces:  # type: ignore[override]
        observations, infos = self.raw_reset(0)
        state = self._state_space()
        plain = {
            agent: AgentSpaces(self.env.observation_space(agent), self.env.action_space(agent))
            for agent in self.env.possible_agents
        }
        unmasked = [
            agent
            for agent in self.env.agents
            if plain[agent].could_take_mask and not _has_mask(infos.get(agent))
        ]
        has_method = self._can_ask() and gives_masks(lambda: self._method_masks(unmasked))
        masked = self._masks_in_info(plain, observations, infos, has_method)
        agents = {
            str(agent): dataclasses.replace(declared, mask_in_info=masked[agent])
            for agent, declared in plain.items()
        }
        if has_method:
            agents = {
                name: declared.with_mask_from_method() if declared.could_take_mask else declared
                for name, declared in agents.items()
            }
        return EnvSpaces(agents, several_agents=True, state=state, turn_based=isinstance(self.env, InTurns))

    def _can_ask(self) -> bool:
        method = self._mask_method
        return method is not None and (takes(method) or takes(method, "agent"))

    def _method_masks(self, agents: Sequence[Hashable]) -> ByAgent:
        """From `action_masks(agent)`, or from the dict by agent that `action_masks()` gives."""
        assert self._mask_method is not None
        agents = [agent for agent in agents if has_choices(self.env.action_space(agent))]
        if not agents:
            return {}
        if takes(self._mask_method, "agent"):
            return {agent: self._mask_method(agent) for agent in agents}
        masks = self._mask_method()
        if isinstance(self.env, InTurns) and not (isinstance(masks, Mapping) and agents[0] in masks):
            return {agents[0]: masks}
        if not isinstance(masks, Mapping):
            raise UsageError(f"With several agents, `{MASK_METHOD}()` must give a dict by agent name.")
        return {agent: masks.get(agent) for agent in agents}

    def _state_space(self) -> Space[object] | None:
        try:
            state = self.env.state()
        except (NotImplementedError, AttributeError, TypeError):  # not defined, or no method at all
            return None
        if state is None:
            return None
        declared = getattr(self.env, "state_space", None)
        return spaces.Box(-np.inf, np.inf, np.shape(state)) if declared is None else declared

    def _masks_in_info(
        self, agents: dict[Hashable, AgentSpaces], observations: ByAgent, infos: ByAgent, has_method: bool
    ) -> dict[Hashable, bool]:
        """Who has a mask in `info`. That shows only in play, so an episode runs until each kind has acted."""
        found = {
            agent: False
            for agent, declared in agents.items()
            if declared.mask_in_observation or not has_choices(declared.action)
        }
        random = np.random.default_rng(0)
        for _ in range(_LONGEST_WAIT):
            acting = [agent for agent in self.env.agents if agent in observations]
            found = {agent: MASK_KEY in (infos.get(agent) or {}) for agent in acting} | found
            guessed = {
                agent: found[other] for agent in agents for other in found if agents[other] == agents[agent]
            }
            if len(guessed) == len(agents) or not acting:
                break
            asked = self._method_masks(acting) if has_method else {}
            actions = {
                agent: _any_legal(
                    agents[agent], random, observations[agent], infos.get(agent), asked.get(agent)
                )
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
        names = "observations, rewards, terminations, truncations, infos"
        result = five_values(self.env.step(actions), names)
        for name, values in zip(names.split(", "), result, strict=True):
            if not isinstance(values, Mapping):
                raise UsageError(f"With several agents, {name} are a dict by agent name, not {values!r:.80}.")
        observations, rewards, terminations, truncations, infos = result
        return (
            observations,
            rewards,
            _flags(terminations, "termination"),
            _flags(truncations, "truncation"),
            infos,
        )

    def connect(self, interface: Interface) -> None:
        self._interface, self._settings = interface, interface.settings
        self._steps = TeamSteps(interface.teams_codec)
        self._sums = InfoSums(interface)
        self._last_state: RawValue = None
        self._codecs = {self._keys[agent]: codec for agent, codec in interface.teams_codec.agents.items()}
        self._opponents = interface.seating and Opponents(interface.seating, interface.spaces, self._keys)
        if self._opponents:
            self._codecs = self._opponents.codecs | self._codecs
        trained = {agent: codec.spaces for agent, codec in self._codecs.items()}
        self._asked = {
            agent for agent, described in trained.items() if described.mask_from_method and self._can_ask()
        }
        self._unmasked = [agent for agent, described in trained.items() if described.could_take_mask]
        if self._unmasked and self._mask_method and not self._can_ask():
            refuse_unread_mask(interface, UNCALLABLE)

    def reset(self, seed: int) -> RawStep:
        observations, infos = self.raw_reset(seed)
        acting = [agent for agent in observations if agent in self.env.agents]
        self._latest = _Answer(observations, {}, {}, {}, self._with_masks(infos, acting), acting)
        self._sums.begin()
        self.length = 0
        if self._opponents:
            self._opponents.begin(seed)
        answer = self._for_the_learner(self._latest)
        starting = {agent: answer.observations[agent] for agent in answer.acting}
        step, returns = self._steps.begin(starting, answer.infos, self._state(), answer.rewards)
        self._returns = Counter({name: float(value) for name, value in returns.items()})
        return step

    def step(self, action: dict[str, RawValue]) -> RawStep:
        """A held action is let go as soon as an agent leaves or joins, or a mask forbids it."""
        keys = [key for key in self._codecs if str(key) in self._steps.acting]
        actions = self._steps.actions_by_agent(action, keys)
        actions = {
            agent: typed_for(self.env.action_space(agent), chosen) for agent, chosen in actions.items()
        }
        acting, answer = set(self._latest.acting), self._move(actions)
        for _ in range(self._settings.action_repeat - 1):
            ended = any([*answer.terminations.values(), *answer.truncations.values()])
            if ended or set(answer.acting) != acting or not self._all_legal(actions):
                break
            answer = answer.then(self._move(actions))
        *by_agent, remaining = self._for_the_learner(answer)
        observations, rewards, terminations, truncations, infos = by_agent
        step, returns = self._steps.follow(
            observations, rewards, terminations, truncations, infos, self._state(), remaining
        )
        self._returns.update({name: float(value) for name, value in returns.items()})
        return step

    def episode(self) -> Episode:
        """An `info` value is the mean over the learner's agents that have it."""
        seats = self._opponents.seats if self._opponents else set()
        absent = [
            f"return/{team}"
            for team, agents in self._steps.codec.members.items()
            if seats.issuperset(self._keys[agent] for agent in agents)
        ]
        returns = {name: float(value) for name, value in self._returns.items() if name not in absent}
        episode = self._sums.episode(returns, self.length, _by_key(self._infos))
        return (
            episode._replace(info=self._opponents.outcomes() | episode.info) if self._opponents else episode
        )

    def _move(self, actions: ByAgent) -> _Answer:
        """One step of the environment, with the actions of any opponents who are to act."""
        if (opponents := self._opponents) and opponents.seats:
            latest = self._latest
            actions = {**actions, **opponents.act(latest.acting, latest.observations, latest.infos)}
            actions = {agent: actions[agent] for agent in latest.acting}
        observations, rewards, terminations, truncations, infos = self.raw_step(dict(actions))
        self.length += 1
        acting = [
            agent for agent in self.env.agents if not (terminations.get(agent) or truncations.get(agent))
        ]
        infos = self._with_masks(infos, acting)
        if self.length == self._settings.max_episode_steps:
            waiting = self.env.waiting() if isinstance(self.env, InTurns) else {}
            observations = {**waiting, **observations}
            truncations, acting = {**truncations, **dict.fromkeys([*acting, *waiting], True)}, []
        self._latest = _Answer(observations, rewards, terminations, truncations, infos, acting)
        if opponents:
            opponents.note(rewards)
        if self._sums.keys:
            self._sums.add(_by_key(self._latest.without(opponents.seats).infos if opponents else infos))
        return self._latest

    def _for_the_learner(self, answer: _Answer) -> _Answer:
        """`answer` and what follows until the learner is to act, without the opponents' part."""
        if self._opponents and (seats := self._opponents.seats):
            while answer.acting and seats.issuperset(answer.acting):
                answer = answer.then(self._move({}))
            answer = answer.without(seats)
        self._infos = answer.infos
        return answer

    def _state(self) -> Any:
        """Some environments have none once an agent has left. The last then stands in."""
        if not self._steps.codec.state:
            return None
        try:
            self._last_state = copy.copy(self.env.state())
        except Exception as error:
            if self._last_state is None or len(self.env.agents) == len(self._keys):
                raise
            if self.env.agents and self._settings.reads_global_state:
                warn_once(
                    self._interface,
                    f"The environment's `state()` raises {type(error).__name__} once an agent has left, so "
                    "critics and mixers get the last state that it gave. Have it give zeros for that agent.",
                )
        return self._last_state

    def _with_masks(self, infos: ByAgent, acting: Sequence[Hashable]) -> ByAgent:
        """`infos` with the method's masks for those who are to act."""
        for agent in self._unmasked:
            if _has_mask(infos.get(agent)):
                refuse_late_mask(self._interface, str(agent))
        asked = [agent for agent in acting if agent in self._asked]
        if not asked:
            return infos
        infos = dict(infos)
        for agent, mask in self._method_masks(asked).items():
            infos[agent] = with_method_mask(self._codecs[agent], infos.get(agent), mask)
        return infos

    def _all_legal(self, actions: ByAgent) -> bool:
        for agent, action in actions.items():
            codec = self._codecs[agent]
            mask = pack_mask(
                codec, self._latest.observations.get(agent), self._latest.infos.get(agent), acts=False
            )
            if mask is not None and not codec.actions.allows(mask, codec.actions.from_env(action)):
                return False
        return True


def _flags(by_agent: ByAgent, name: str) -> dict[Hashable, bool]:
    return {agent: one_flag(flag, f"The {name} of '{agent}'") for agent, flag in by_agent.items()}


def _has_mask(source: object) -> bool:
    return isinstance(source, Mapping) and MASK_KEY in source


def _by_key(infos: ByAgent) -> Info:
    """Each key's values in the agents' infos, and those that stand beside the agents' own."""
    values = defaultdict(list)
    for key, info in infos.items():
        for name, value in info.items() if isinstance(info, Mapping) else [(key, info)]:
            values[str(name)].append(value)
    return values


def _any_legal(
    agent: AgentSpaces, random: np.random.Generator, observation: Any, info: Any, asked: object
) -> Any:
    """`asked` is the mask that `action_masks` gave, if any."""
    actions = actions_of(agent.action)
    masks = [source[MASK_KEY] for source in (observation, info) if _has_mask(source)]
    if asked is not None:
        masks.append(actions.masks.from_method(asked))
    mask = actions.encode_mask(actions.masks.pack(masks[0])) if masks and actions.layout.counts else None
    key = random.integers(2**32, size=2, dtype=np.uint32)
    return actions.to_env(jax.tree.map(np.asarray, actions.random(key, (), mask)))
