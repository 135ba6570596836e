"""Who sits where: which agents the learner plays in an episode, and who plays the rest."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tandem.errors import UsageError, nearest
from tandem.settings.common import Settings
from tandem.settings.mixins import TeamSettings
from tandem.settings.opponents import SELF, training_opponent
from tandem.spaces.description import EnvSpaces
from tandem.spaces.teams import assign_teams

OUTCOMES = ("wins", "draws", "losses")

Members = Mapping[str, tuple[str, ...]]  # the agents of each team or side


@dataclass(frozen=True)
class Seating:
    """A side wins or loses together. The sides are the teams or, if there is only one, its agents."""

    sides: Members
    fixed: Mapping[str, object] = field(default_factory=dict)  # by agent, its opponent in every episode
    rotating: Mapping[str, object] = field(default_factory=dict)  # likewise, but for the learner's one side
    pooled: tuple[str, ...] = ()  # the agents that a past policy may play
    sampled: bool = True  # whether an opponent that is a policy draws its actions

    @classmethod
    def of(
        cls, teams: Members, opponent: object, unplayable: Collection[str] = (), sampled: bool = True
    ) -> Seating:
        """`teams` has every agent. The learner has no network for the `unplayable` ones."""
        agents = [agent for members in teams.values() for agent in members]
        sides = dict(teams) if len(teams) > 1 else {agent: (agent,) for agent in agents}
        if isinstance(opponent, Mapping):
            named = _by_agent(opponent, teams, agents)
        else:
            named = {} if opponent is None else dict.fromkeys(unplayable or agents, opponent)
        others = {agent: each for agent, each in named.items() if each != SELF}
        for agent in sorted(set(unplayable) - others.keys()):
            raise UsageError(f"This policy never learnt to play '{agent}': name an opponent for that seat.")
        if len(others) == len(agents):
            fixed = {agent: others.pop(agent) for agent in unplayable}
            return cls(sides, fixed, others, (), sampled)
        return cls(sides, others, {}, tuple(agent for agent in named if agent not in others), sampled)

    @property
    def own_sides(self) -> list[str]:
        """Those in which the learner has an agent."""
        return [side for side, agents in self.sides.items() if set(agents) - self.fixed.keys()]

    @property
    def has_pool(self) -> bool:
        return bool(self.pooled) and len(self.own_sides) > 1

    def opponents(self, seed: int) -> dict[str, object]:
        """By agent, in the episode that has this seed. Successive seeds give the learner successive sides."""
        own = self.own_sides
        ours = self.sides[own[seed % len(own)]]
        return {**self.fixed, **{agent: each for agent, each in self.rotating.items() if agent not in ours}}

    def outcomes(self, returns: Mapping[str, float], opposed: Collection[str]) -> dict[str, float]:
        """An episode's "wins/<side>" and so on, each 0 or 1, from every agent's return.

        A side wins if its agents' mean return is the highest, and draws if that is shared. Where opponents
        played the `opposed` agents, "wins" and so on are the means over the learner's sides.
        """
        scores = {
            side: sum(returns.get(agent, 0.0) for agent in agents) / len(agents)
            for side, agents in self.sides.items()
        }
        ours = [side for side, agents in self.sides.items() if set(agents) - set(opposed)]
        figures = {}
        for side in ours:
            lead = scores[side] - max(score for other, score in scores.items() if other != side)
            for name, happened in zip(OUTCOMES, (lead > 0, lead == 0, lead < 0), strict=True):
                figures[f"{name}/{side}"] = float(happened)
        totals = {name: sum(figures[f"{name}/{side}"] for side in ours) / len(ours) for name in OUTCOMES}
        return totals | figures if opposed else figures


def training_seating(spaces: EnvSpaces, settings: Settings) -> Seating | None:
    """None where nobody plays against anybody."""
    opponent = training_opponent(settings)
    if len(spaces.agents) < 2 or not isinstance(settings, TeamSettings):
        return None
    return Seating.of(assign_teams(spaces, settings), opponent) if opponent or spaces.turn_based else None


def refuse_unfit_for_games(spaces: EnvSpaces, settings: Settings, seating: Seating | None) -> None:
    shares_reward = getattr(settings, "rewards", None) == "team"
    if spaces.turn_based:
        reasons = {
            "action_repeat": (settings.action_repeat > 1, "no move can be held"),
            "rewards": (shares_reward, "each player learns from its own"),
            "team_reward": (getattr(settings, "team_reward", None) == "mean", "players share no steps"),
        }
        for name, (chosen, reason) in reasons.items():
            if chosen:
                raise UsageError(f"'{name}' is not for a turn-based game, where {reason}: leave it out.")
    if shares_reward and seating and seating.has_pool:
        raise UsageError(
            "In self-play the sides compete, but here all would learn from the sum of their rewards. Use an "
            "algorithm with rewards='individual', such as iql or mappo, or a fixed 'opponent'."
        )


def _by_agent(opponents: Mapping[object, object], teams: Members, agents: list[str]) -> dict[str, object]:
    """An agent's own entry beats its team's. A team may bear an agent's name, which then means the agent."""
    given = {str(name): each for name, each in opponents.items()}
    known = list(dict.fromkeys([*teams, *agents]))
    for name in sorted(given.keys() - set(known)):
        raise UsageError(
            f"An opponent is given for '{name}', which is no team or agent: they are {known}."
            f"{nearest(name, known)}"
        )
    by_team = {agent: each for name, each in given.items() if name not in agents for agent in teams[name]}
    return by_team | {name: each for name, each in given.items() if name in agents}
