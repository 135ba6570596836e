"""Fixed opponents. They play inside each copy of the environment, and the learner sees empty seats."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol

import jax
import numpy as np
from gymnasium import spaces

from tandem.envs import user_code
from tandem.envs.adapters.gymnasium_env import typed_for
from tandem.errors import UsageError, naming
from tandem.settings.opponents import RANDOM
from tandem.settings.playing import MOST_ITEMS, Playing
from tandem.settings.storage import NotStored, code_name
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import EnvSpaces
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.seating import Seating
from tandem.spaces.team_steps import ByAgent, reward_of
from tandem.types import Array, Info, RawValue


class Opponent(Protocol):
    """Plays one seat of one copy."""

    def begin(self, seed: int) -> None: ...

    def act(self, observation: RawValue, info: Info | None, reward: float) -> RawValue:
        """`reward` is what the seat has had since its last decision."""


class Opponents:
    """Those of one copy. `keys` gives the environment's own key for each agent's name.

    An episode's seed decides all that they draw, so it can be played again on resuming.
    """

    def __init__(self, seating: Seating, env: EnvSpaces, keys: Mapping[str, Hashable]) -> None:
        self._seating, self._keys = seating, keys
        given = {**seating.fixed, **seating.rotating}
        plain, no_reward = Playing(max_items=MOST_ITEMS), np.zeros((), np.float32)
        self.codecs = {keys[agent]: AgentCodec(env.agents[agent], plain, no_reward) for agent in given}
        self._names = {
            agent: f"The opponent {_name_of(each)}, playing '{agent}'" for agent, each in given.items()
        }
        self._players: dict[str, Opponent] = {}
        for agent, each in given.items():
            with naming(self._names[agent]):
                self._players[agent] = _open(each, agent, self.codecs[keys[agent]], seating.sampled)
        self.seats: set[Hashable] = set()  # those that they play in this episode

    def begin(self, seed: int) -> None:
        agents = self._seating.opponents(seed)
        self.seats = {self._keys[agent] for agent in agents}
        self._returns: Counter[str] = Counter()
        self._shown: Counter[str] = Counter()  # each opponent's return as of its last decision
        for index, agent in enumerate(agents):
            # Not the seed itself, from which the environment may deal its cards.
            self._players[agent].begin(int(np.random.SeedSequence([seed, index, 1]).generate_state(1)[0]))

    def act(self, acting: Iterable[Hashable], observations: ByAgent, infos: ByAgent) -> ByAgent:
        """The actions of those among `acting` that they play."""
        actions = {}
        for key in filter(self.seats.__contains__, acting):
            agent, codec = str(key), self.codecs[key]
            reward, self._shown[agent] = self._returns[agent] - self._shown[agent], self._returns[agent]
            with naming(self._names[agent]):
                action = self._players[agent].act(observations[key], infos.get(key), reward)
                _require_legal(codec, action, pack_mask(codec, observations[key], infos.get(key)))
            actions[key] = typed_for(codec.spaces.action, action)
        return actions

    def note(self, rewards: ByAgent) -> None:
        """Every agent's, after each step."""
        self._returns.update({str(agent): reward_of(reward, agent) for agent, reward in rewards.items()})

    def outcomes(self) -> dict[str, float]:
        return self._seating.outcomes(self._returns, [*map(str, self.seats)])


class _Random:
    def __init__(self, codec: AgentCodec) -> None:
        self._codec, self._space = codec, copy.deepcopy(codec.spaces.action)

    def begin(self, seed: int) -> None:
        self._space.seed(seed)

    def act(self, observation: RawValue, info: Info | None, reward: float) -> RawValue:
        mask, actions, random = (
            pack_mask(self._codec, observation, info),
            self._codec.actions,
            self._space.np_random,
        )
        if mask is None:
            return self._space.sample()
        if isinstance(self._space, spaces.Discrete):  # a hundred times as fast as the general way
            legal = np.flatnonzero(mask)
            return self._space.start + legal[random.integers(len(legal))]
        key = random.integers(2**32, size=2, dtype=np.uint32)
        return actions.to_env(jax.tree.map(np.asarray, actions.random(key, (), actions.encode_mask(mask))))


class _Function:
    def __init__(self, function: Any) -> None:
        self._given = copy.deepcopy(function)  # an object may keep something for its episode

    def begin(self, seed: int) -> None:
        self._function = user_code.restarted(self._given)

    def act(self, observation: RawValue, info: Info | None, reward: float) -> RawValue:
        return self._function(observation, info or {})


def _open(given: Any, agent: str, codec: AgentCodec, sampled: bool) -> Opponent:
    if given == RANDOM:
        return _Random(codec)
    if isinstance(given, NotStored):
        raise UsageError(
            "it is your own code, which a run does not store. Name it with --opponent (opponent=)."
        )
    if isinstance(given, str) and user_code.is_reference(given):
        given = user_code.load_reference(given)
    if callable(given):
        return _Function(given)
    from tandem.policy_opponent import PolicyOpponent

    return PolicyOpponent(given, agent, codec.spaces, sampled)


def _name_of(given: object) -> str:
    return f"'{os.fspath(given) if isinstance(given, str | os.PathLike) else code_name(given)}'"


def _require_legal(codec: AgentCodec, action: RawValue, mask: Array | None) -> None:
    scaled = codec.actions.from_env(action)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(scaled)):
        raise UsageError(f"its action is {action!r:.80}. It must give finite numbers.")
    if mask is not None and not codec.actions.allows(mask, scaled):
        legal = (
            f": the legal ones are {np.flatnonzero(mask).tolist()!s:.200}"
            if codec.spaces.action.shape == ()
            else ""
        )
        raise UsageError(
            f"its action {action!s:.80} is illegal there{legal}. It must obey the 'action_mask'."
        )
