"""What the dicts of PettingZoo's parallel API mean: who is to act, who waits, who has just left, and how."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Mapping

import jax
import numpy as np

from tandem.errors import UsageError, nearest
from tandem.spaces.agent import Observed
from tandem.spaces.nesting import row_at
from tandem.spaces.packing import Presence, pack_joint_step, pack_observation
from tandem.spaces.teams import TeamsCodec
from tandem.types import Array, Info, RawStep, RawValue

# By the environment's own keys for its agents, which need not be strings.
ByAgent = Mapping[Hashable, RawValue]


class TeamSteps:
    """Follows one copy's episodes. Steps are unbatched NumPy, with `action` left None.

    In a turn-based game, a player is absent while it waits. Its rewards are kept for its next step.
    """

    def __init__(self, codec: TeamsCodec) -> None:
        self.codec = codec
        self.acting: set[str] = set()  # the agents that are alive in the latest step
        self._waiting: set[str] = set()  # the players that have moved, and are to move again later
        self._owed: dict[str, float] = {}
        self._observed: dict[str, Observed] = {}
        self._places = {
            agent: (team, index)
            for team, agents in codec.members.items()
            for index, agent in enumerate(agents)
        }

    @classmethod
    def at(cls, codec: TeamsCodec, step: RawStep) -> TeamSteps:
        """To follow on from `step`, where agents act at once."""
        steps = cls(codec)
        for agent, own in steps.acting_at(step).items():
            steps.acting.add(agent)
            steps._observed[agent] = Observed(*own[:3])
        return steps

    def acting_at(self, step: RawStep) -> dict[str, RawStep]:
        """The own steps of the agents that are alive in an unbatched one."""
        teams = step.observation.teams
        return {
            agent: jax.tree.map(operator.itemgetter(index), teams[team])
            for agent, (team, index) in self._places.items()
            if teams[team].alive[index]
        }

    def begin(
        self, observations: ByAgent, infos: ByAgent, state: RawValue, rewards: ByAgent | None = None
    ) -> tuple[RawStep, dict[str, Array]]:
        """An episode's first step, in which every agent that has an observation is alive; as for `follow`.

        `rewards` are those that opponents' moves have brought before it.
        """
        self.acting, self._waiting, self._owed = set(), set(), {}
        return self._pack(observations, rewards or {}, infos, state, _names(observations), set(), first=True)

    def follow(
        self,
        observations: ByAgent,
        rewards: ByAgent,
        terminations: ByAgent,
        truncations: ByAgent,
        infos: ByAgent,
        state: RawValue,
        remaining: Iterable[Hashable],
    ) -> tuple[RawStep, dict[str, Array]]:
        """The next step, and what it adds to each logged return. The episode ends when no agent is left.

        Those that go on are the `remaining` that have not ended. One that vanishes with neither flag counts
        as terminated.
        """
        observations = {agent: raw for agent, raw in observations.items() if raw is not None}
        terminated = _names(agent for agent, flag in terminations.items() if flag)
        cut_off = _names(agent for agent, flag in truncations.items() if flag) - terminated
        alive = _names(remaining) - terminated - cut_off
        self.acting |= self._waiting
        self._waiting = (
            self.acting - alive - terminated - cut_off if self.codec.turn_based and alive else set()
        )
        self.acting -= self._waiting
        return self._pack(observations, rewards, infos, state, alive, cut_off & self.acting, first=False)

    def actions_by_agent(self, actions: Mapping[str, RawValue], agents: Iterable[Hashable]) -> ByAgent:
        """Each of `agents`' part of `codec.to_env(action)`, which is [agents, ...] for each team."""
        places = {agent: self._places[str(agent)] for agent in agents}
        return {agent: row_at(actions[team], index) for agent, (team, index) in places.items()}

    def _pack(
        self,
        observations: ByAgent,
        rewards: ByAgent,
        infos: ByAgent,
        state: RawValue,
        alive: set[str],
        cut_off: set[str],
        first: bool,
    ) -> tuple[RawStep, dict[str, Array]]:
        if unseen := alive - _names(observations):
            raise UsageError(f"The agent '{min(unseen)}' must act, but has no observation: give it one.")
        if self.codec.state is not None and state is None:
            raise UsageError("This environment has a global state, and got none: pass it with each step.")
        # An agent that leaves with no final observation has its last one again.
        observed = {agent: self._observed[agent] for agent in self.acting}
        for key, observation in observations.items():
            if (agent := str(key)) in alive or agent in self.acting:
                observed[agent] = self._observe(agent, observation, infos.get(key), acts=agent in alive)
        numbers = {self._known(agent): reward_of(reward, agent) for agent, reward in rewards.items()}
        for agent, owed in self._owed.items():
            numbers[agent] = numbers.get(agent, 0) + owed
        self._owed = {agent: numbers.pop(agent, 0) for agent in self._waiting}
        packed = pack_joint_step(
            self.codec,
            observed,
            state,
            np.array([numbers.get(agent, 0) for agent in self.codec.agents], np.float32),
            Presence(self._flags(self.acting), self._flags(alive), self._flags(alive | cut_off)),
            discount=bool(alive or cut_off),
            first=first,
            alive=bool(alive),
        )
        self.acting = alive
        self._observed |= observed
        return packed

    def _observe(self, agent: str, observation: RawValue, info: Info | None, acts: bool) -> Observed:
        codec = self.codec.agents[self._known(agent)]
        try:
            return pack_observation(codec, observation, info, acts)
        except UsageError as error:
            raise UsageError(f"For the agent '{agent}': {error}") from None

    def _flags(self, chosen: set[str]) -> np.ndarray:
        return np.array([agent in chosen for agent in self.codec.agents])

    def _known(self, agent: Hashable) -> str:
        if str(agent) not in self._places:
            known = list(self._places)
            raise UsageError(f"There is no agent '{agent}': they are {known}.{nearest(str(agent), known)}")
        return str(agent)


def _names(agents: Iterable[Hashable]) -> set[str]:
    return set(map(str, agents))


def reward_of(reward: object, agent: Hashable) -> float:
    try:
        return float(np.asarray(reward, float).reshape(()))
    except (TypeError, ValueError):
        raise UsageError(f"The reward of '{agent}' is {reward!r:.80}: give each agent one number.") from None
