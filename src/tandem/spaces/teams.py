"""Several agents as a dict of teams, each of which shares weights along an agent axis."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError, nearest
from tandem.settings.common import Settings
from tandem.settings.mixins import TeamSettings
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import EnvSpaces
from tandem.spaces.observations import Packed, flatten, layout_of, size_of
from tandem.types import Array, EncodedStep, Joint, Key, RawStep, RawValue, T, TimeStep, Tree, select


class TeamsCodec:
    """Translates joint steps, as `AgentCodec` does one agent's. The agents in `without` are left out."""

    def __init__(self, env: EnvSpaces, settings: Settings, without: Container[str] = ()) -> None:
        assert isinstance(settings, TeamSettings)
        self.members = {
            name: own
            for name, agents in assign_teams(env, settings).items()
            if (own := tuple(agent for agent in agents if agent not in without))
        }
        self.turn_based = env.turn_based
        self.team_reward, self.reward_clip = settings.team_reward, settings.reward_clip
        no_reward = np.zeros((), np.float32)
        self.teams = {
            name: AgentCodec(env.agents[agents[0]], settings, no_reward)
            for name, agents in self.members.items()
        }
        # Every agent's codec, one team after another, and where each team is in that order.
        self.agents = {agent: self.teams[name] for name, agents in self.members.items() for agent in agents}
        ends = itertools.accumulate(map(len, self.members.values()))
        self.places = {
            name: slice(end - len(agents), end)
            for (name, agents), end in zip(self.members.items(), ends, strict=True)
        }
        self.state = None if env.state is None else layout_of(env.state, "state", settings)
        joined = sum(
            len(self.members[name]) * (size_of(team.features) + team.state_size)
            for name, team in self.teams.items()
        )
        self.state_size = size_of(self.state.features) if self.state else joined

    def _for_each_agent(self, name: str, tree: T) -> T:
        return jax.tree.map(lambda leaf: np.stack([leaf] * len(self.members[name])), tree)

    def blank(self) -> RawStep:
        teams = {name: self._for_each_agent(name, team.blank()) for name, team in self.teams.items()}
        joint = Joint(
            {name: step._replace(action=None) for name, step in teams.items()},
            {name: step.alive for name, step in teams.items()},
        )
        action = {name: step.action for name, step in teams.items()}
        zero, false = np.zeros((), np.float32), np.zeros((), bool)
        state = self.state.blank() if self.state else None
        return RawStep(TimeStep(joint, state, None, action, zero, zero, false, false))

    def to_env(self, action: Tree, xp: ModuleType = np) -> dict[str, RawValue]:
        """Each team's actions, [..., agents, *shape], in the environment's units."""
        return {name: team.to_env(action[name], xp) for name, team in self.teams.items()}

    def random_action(self, key: Key, step: RawStep) -> dict[str, Tree]:
        return {
            name: team.random_action(jax.random.fold_in(key, index), step.observation.teams[name])
            for index, (name, team) in enumerate(self.teams.items())
        }

    def blank_frames(self) -> dict[str, tuple[Packed, ...]]:
        return {name: self._for_each_agent(name, team.blank_frames()) for name, team in self.teams.items()}

    def stack(self, step: RawStep, frames: Tree) -> tuple[RawStep, Tree]:
        joint = step.observation
        stacked = {name: team.stack(joint.teams[name], frames[name]) for name, team in self.teams.items()}
        joint = joint._replace(teams={name: pair[0] for name, pair in stacked.items()})
        return step._replace(observation=joint), {name: pair[1] for name, pair in stacked.items()}

    def frames_before(self, steps: Sequence[RawStep]) -> dict[str, tuple[Packed, ...]]:
        return {
            name: team.frames_before([step.observation.teams[name] for step in steps])
            for name, team in self.teams.items()
        }

    def measured(self, step: RawStep, counted: Array) -> dict[str, Tree]:
        joint = step.observation
        teams = {
            name: team.measured(joint.teams[name], counted[..., None] & joint.present[name])
            for name, team in self.teams.items()
        }
        return {"teams": teams, "state": self.state.measured(step.state, counted) if self.state else {}}

    def encode(self, moments: Tree, step: RawStep) -> EncodedStep:
        """Absent agents become zeros with every action legal, whatever their padding held."""
        joint, teams = step.observation, {}
        for name, team in self.teams.items():
            encoded = team.encode(moments["teams"][name], joint.teams[name])
            present = joint.present[name]
            mask = None if encoded.mask is None else encoded.mask | ~present[..., None]
            # Flags are combined apart, since onnxruntime cannot select among them.
            flags: dict[str, Tree] = {
                "mask": mask,
                "first": encoded.first & present,
                "alive": encoded.alive & present,
            }
            numbers = encoded._replace(**jax.tree.map(lambda _: None, flags))
            teams[name] = select(present, numbers)._replace(**flags)
        action = step.action and {
            name: select(joint.present[name] & ~teams[name].first, step.action[name]) for name in teams
        }
        state = self._global_state(moments, step, teams)
        return EncodedStep(step._replace(observation=joint._replace(teams=teams), state=state, action=action))

    def _global_state(self, moments: Tree, step: RawStep, teams: Mapping[str, TimeStep]) -> Array | None:
        if self.state:
            if step.state is None:
                return None
            return flatten(self.state.encode(step.state, moments["state"]), self.state.features)
        parts = [flatten(teams[name].observation, team.features) for name, team in self.teams.items()]
        parts += [team.state for team in teams.values() if team.state is not None]
        return jnp.concatenate([p.reshape(*p.shape[:-2], p.shape[-2] * p.shape[-1]) for p in parts], -1)


def assign_teams(env: EnvSpaces, settings: TeamSettings) -> dict[str, tuple[str, ...]]:
    if settings.teams == "separate":
        return {agent: (agent,) for agent in env.agents}
    if isinstance(settings.teams, dict):
        _check_teams(settings.teams, env)
        return dict(sorted(settings.teams.items()))
    alike: dict[str, list[str]] = {}
    for agent, spaces in env.agents.items():
        leader = next((first for first in alike if env.agents[first] == spaces), agent)
        alike.setdefault(leader, []).append(agent)
    # "scout_0" and "scout_1" make the team "scout". The name is a label only: spaces decide the teams.
    labels = {leader: leader.rstrip("0123456789").rstrip("_- ") or leader for leader in alike}
    uses = Counter(labels.values())
    return {
        labels[leader] if uses[labels[leader]] == 1 else leader: tuple(team) for leader, team in alike.items()
    }


def _check_teams(teams: dict[str, tuple[str, ...]], env: EnvSpaces) -> None:
    listed = Counter(agent for team in teams.values() for agent in team)
    for agent in listed:
        if agent not in env.agents:
            known = list(env.agents)
            raise UsageError(f"'teams' names '{agent}', which is not one of {known}.{nearest(agent, known)}")
    for agent in env.agents:
        if listed[agent] != 1:
            fault = "is missing from 'teams'" if not listed[agent] else "is in 'teams' more than once"
            raise UsageError(f"The agent '{agent}' {fault}: put every agent in exactly one team.")
    for name, team in teams.items():
        if not team:
            raise UsageError(f"The team '{name}' has no agents: leave it out of 'teams'.")
        for agent in team[1:]:
            if env.agents[agent] != env.agents[team[0]]:
                raise UsageError(
                    f"In the team '{name}', '{agent}' has other spaces than '{team[0]}', so they cannot "
                    "share weights. Put them in separate teams."
                )
