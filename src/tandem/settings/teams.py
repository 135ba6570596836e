"""What the settings share of the families that can control several agents."""

from __future__ import annotations

from typing import Literal

from tandem.settings.common import Task
from tandem.settings.mixins import TeamSettings
from tandem.settings.opponents import OpponentSettings
from tandem.settings.schema import setting

CriticView = Literal["own", "global"]
NEEDS_SEVERAL = "needs several agents, and this environment has one"

PLAIN: dict[str, object] = {
    "normalize_observations": False,
    "normalize_returns": False,
    "layer_norm": "off",
    "lr_schedule": "constant",
    "gamma": 0.99,
    "num_envs": 1,
}


class Teamwork(OpponentSettings, TeamSettings):
    """What the built-in team algorithms share."""

    rewards: Literal["individual", "team"] = setting(
        "individual",
        "Whose reward an agent learns from: its own, or all agents' as `team_reward` combines them.",
    )

    def team_misfit(self, task: Task, centralised: bool) -> str | None:
        """For `Settings.misfit`. A `centralised` algorithm reads all the agents' steps together."""
        if centralised and not task.several_agents:
            return NEEDS_SEVERAL
        if centralised and task.turn_based:
            return "learns from steps in which all the agents act at once, and this game is turn-based"
        return None


class TeamCritics(Teamwork):
    """Mixed into the settings of the MPO family and SAC."""

    critic_view: CriticView = setting(
        "own",
        "What a critic sees: its agent's observation and action, or the state and all actions too.",
    )


def one_agents_preset(name: str, for_teams: str) -> str:
    return (
        f"This is the reference preset of '{name}', which is for one agent, and the environment has several. "
        f"For the settings published for teams, use the algorithm '{for_teams}'."
    )
