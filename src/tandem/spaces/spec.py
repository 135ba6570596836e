"""What an algorithm's `build` function is told about the task."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from gymnasium import Space

from tandem.errors import UsageError, nearest
from tandem.settings.common import Settings
from tandem.settings.mixins import TeamSettings
from tandem.settings.mpo import gammas_of, is_conditioned
from tandem.settings.names import algorithms_for
from tandem.spaces.agent import AgentCodec
from tandem.spaces.choices import Ranges
from tandem.spaces.description import ONLY_AGENT, EnvSpaces, Logs
from tandem.spaces.kinds import paired_entries
from tandem.spaces.observations import flatten, size_of
from tandem.spaces.rewards import Rewards
from tandem.spaces.seating import Seating, refuse_unfit_for_games, training_seating
from tandem.spaces.teams import TeamsCodec, assign_teams
from tandem.types import Array, Tree

S = TypeVar("S", bound=Settings, covariant=True)
Codec = AgentCodec | TeamsCodec


@dataclass(frozen=True)
class Spec(Generic[S]):
    """A task's sizes and the run's settings, as a `build` function is told them.

    Args:
        settings: The algorithm's.
        state_size: That of `step.state`; 0 if it is None.
        objectives: The reward's parts, if the algorithm keeps them apart.
        teams: With several agents, a Spec for each team. The fields below are then in those.
        agents: A team's members, in the order of its agent axis.
        observation_space: As the environment declares it.
        action_space: Likewise.
        features: The `shape` of each array of `step.observation`, nested as that is.
        discrete: Whether actions are indices.
        action_size: The number of actions if they are discrete, or else of their continuous dimensions.
        choices: For actions with several parts, how many values each discrete one has; otherwise ().
        masked: Whether steps have a `mask`.
        costs: The names of limited costs, which follow the rewards on their last axis.
        logs: What is known of the logs that the run learns or starts from, or None.

    Example:
        def network(spec, key):
            return tandem.nets.MLP(spec.observation_size, spec.action_size, spec.settings, key)
    """

    settings: S
    state_size: int
    objectives: tuple[str, ...] = ()
    teams: dict[str, Spec[S]] = field(default_factory=dict)
    agents: tuple[str, ...] = ()
    observation_space: Space[object] | None = None
    action_space: Space[object] | None = None
    features: Tree = None
    discrete: bool = False
    action_size: int = 0
    choices: tuple[int, ...] = ()
    masked: bool = False
    costs: tuple[str, ...] = ()
    logs: Logs | None = None

    @property
    def observation_size(self) -> int:
        """How many numbers an encoded observation has in all."""
        return size_of(self.features)

    def flatten(self, observation: Tree) -> Array:
        """Join an encoded observation's arrays.

        Args:
            observation: A step's, with any leading axes.

        Returns:
            One vector for each: [..., observation_size].
        """
        return flatten(observation, self.features)


class Interface:
    """An environment's spaces under a run's settings: all that is needed to talk to it."""

    def __init__(self, spaces: EnvSpaces, settings: Settings, algorithm: str = "This algorithm") -> None:
        self.seating = training_seating(spaces, settings)
        fixed = self.seating.fixed if self.seating else {}
        task = replace(spaces, agents={a: own for a, own in spaces.agents.items() if a not in fixed}).task
        if misfit := settings.misfit(task):
            fitting = ", ".join(algorithms_for(task))
            raise UsageError(f"{algorithm} {misfit}. These fit it: {fitting}.{_team_hint(spaces)}")
        self.spaces, self.settings = spaces, settings
        self._built_with = settings
        if settings.action_range and not spaces.task.unbounded:
            raise UsageError(
                "Every action has bounds already, so 'action_range' has no effect: leave it out."
            )
        if getattr(settings, "smoothness", 0) and spaces.task.continuous and not self.scales_actions:
            raise UsageError(
                "'smoothness' weighs a change against the range of actions, and these are unbounded: set "
                "'action_range' too."
            )
        self.rewards = Rewards(spaces.reward_size, settings)
        self.codec: Codec
        if spaces.several_agents:
            for name in ("hindsight", "cost_limits"):
                if getattr(settings, name, None):
                    raise UsageError(
                        f"'{name}' is for one agent, and this environment has several: leave it out."
                    )
            if len(self.rewards.names) > 1 or self.rewards.weights is not None:
                raise UsageError("Several agents cannot have several objectives: give each agent one reward.")
            refuse_unfit_for_games(spaces, settings, self.seating)
            self.codec = codec = TeamsCodec(spaces, settings, fixed)
            teams = {
                name: _spec(team, settings, agents=codec.members[name]) for name, team in codec.teams.items()
            }
            self.spec = Spec(settings, codec.state_size, teams=teams)
        else:
            self.codec = AgentCodec(spaces.agents[ONLY_AGENT], settings, self.rewards.blank())
            objectives = self.rewards.names if self.rewards.apart else ()
            self.spec = _spec(self.codec, settings, objectives=objectives, costs=self.rewards.costs)

    def playing(self, settings: Settings) -> Interface:
        """The same steps, from episodes whose length and figures follow other `settings`."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def against(self, opponent: object, sampled: bool = True) -> Interface:
        """The same steps, from games against that `opponent`. One that is a policy may be `sampled`."""
        if opponent is None and self.seating is None:
            return self
        if not isinstance(self.codec, TeamsCodec) or len(self.spaces.agents) < 2:
            raise UsageError("'opponent' needs several agents, and this environment has one: leave it out.")
        assert isinstance(self._built_with, TeamSettings)
        unplayable = [agent for agent in self.spaces.agents if agent not in self.codec.agents]
        return self.seated(
            Seating.of(assign_teams(self.spaces, self._built_with), opponent, unplayable, sampled)
        )

    def seated(self, seating: Seating | None) -> Interface:
        other = copy.copy(self)
        other.seating = seating
        return other

    def portable(self) -> Callable[[], Interface]:
        """What makes it again in a process that only steps environments."""
        unneeded = ("eval_env", "demonstrations", "eval_opponent")
        built_with, playing = (
            each.replace(**{name: None for name in unneeded if name in each.given})
            for each in (self._built_with, self.settings)
        )
        return functools.partial(_rebuilt, self.spaces, built_with, playing, self.seating)

    @property
    def scales_actions(self) -> bool:
        """Whether there are continuous actions, and ±1 are the bounds of them all."""
        task = self.spaces.task
        return task.continuous and not (task.unbounded and self.settings.action_range is None)

    @property
    def agent_codec(self) -> AgentCodec:
        """`codec`, where there is known to be one agent."""
        assert isinstance(self.codec, AgentCodec)
        return self.codec

    @property
    def teams_codec(self) -> TeamsCodec:
        """`codec`, where there are known to be several."""
        assert isinstance(self.codec, TeamsCodec)
        return self.codec


def _rebuilt(
    spaces: EnvSpaces, built_with: Settings, playing: Settings, seating: Seating | None
) -> Interface:
    return Interface(spaces, built_with).playing(playing).seated(seating)


def _team_hint(spaces: EnvSpaces) -> str:
    agent = next(iter(spaces.agents.values()))
    if spaces.several_agents or not paired_entries(agent.observation, agent.action):
        return ""
    return " If its Tuple spaces have an entry for each agent, set several_agents=True."


def reward_count(spec: Spec[Settings]) -> int:
    """How many of the values that critics predict are of rewards. Those of costs follow."""
    return max(len(spec.objectives), 1)


def traded_off(spec: Spec[Settings]) -> tuple[str, ...]:
    """The objectives that a conditioned policy takes a preference over; none for any other policy."""
    return spec.objectives if is_conditioned(spec.settings) else ()


def own_gammas(spec: Spec[Settings]) -> tuple[float, ...]:
    """The setting `gammas` for each value that critics predict, with NaN for `gamma`. Empty without it."""
    given = gammas_of(spec.settings)
    for name in given.keys() - set(spec.objectives):
        raise UsageError(
            f"'gammas' names '{name}', which is not one of the rewards {list(spec.objectives)}."
            f"{nearest(name, spec.objectives)}"
        )
    rewards = [given.get(name, math.nan) for name in spec.objectives]
    return (*rewards, *[math.nan] * len(spec.costs)) if given else ()


def value_endings(spec: Spec[Settings]) -> list[str]:
    """What ends a metric's name, for each value that critics predict."""
    rewards = [f"/{name}" for name in spec.objectives] if len(spec.objectives) > 1 else [""]
    return [*rewards, *(f"/cost/{name}" for name in spec.costs)]


def narrow_range(spec: Spec[Settings]) -> Ranges:
    """Where the actions of the policy that a run starts from lie within ±1. Empty if they reach that."""
    return spec.logs.narrow_range if spec.logs else ()


def choice_counts(spec: Spec[Settings]) -> tuple[int, ...]:
    """How many values each of an action's choices has, where an index is one choice."""
    return (spec.action_size,) if spec.discrete else spec.choices


def continuous_size(spec: Spec[Settings]) -> int:
    return 0 if spec.discrete else spec.action_size


def action_vector_size(spec: Spec[Settings]) -> int:
    """That of an action as networks read it, with its choices one-hot."""
    return spec.action_size + sum(spec.choices)


def _spec(codec: AgentCodec, settings: Settings, **more: Any) -> Spec[Settings]:
    return Spec(
        settings,
        codec.state_size,
        observation_space=codec.spaces.observation,
        action_space=codec.spaces.action,
        features=codec.features,
        discrete=codec.actions.discrete,
        action_size=codec.actions.size,
        choices=codec.actions.choices,
        masked=codec.masked,
        logs=codec.spaces.logs,
        **more,
    )
