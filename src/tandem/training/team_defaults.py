"""The defaults for several agents, and for games."""

from __future__ import annotations

from collections.abc import Mapping

from tandem.errors import UsageError
from tandem.settings.common import Settings, Task
from tandem.settings.mixins import NoveltySettings
from tandem.settings.opponents import SELF, OpponentSettings, opponents_of
from tandem.settings.ppo import PPO
from tandem.settings.teams import TeamCritics

_CENTRAL_ENTROPY_WEIGHT = 0.03  # with less, a team settles on its first tactic that mostly works
_GAME_EVALUATIONS = 100  # episodes. Ten cannot tell 70% of wins from 90%
# With less entropy, a policy for a game with hidden information cycles instead of settling on its odds.
_GAME_PPO = {"num_envs": 64, "rollout_length": 16, "entropy_weight": 0.2}
# A board has more to read than the default network holds. A move's worth shows within the next few, and
# the rest of a long game only adds noise.
_BOARD_PPO = {"hidden": (256,), "image_features": 256, "lr": 1e-3, "gamma": 0.9, "gae_lambda": 0.4}


def team_defaults(settings: Settings, task: Task, sees_a_board: bool) -> dict[str, object]:
    """It refuses the settings of teams and games where there are none."""
    defaults = _opponent_defaults(settings, task) if isinstance(settings, OpponentSettings) else {}
    if not task.several_agents:
        if isinstance(settings, TeamCritics):
            settings.refuse_unless_default("several agents", "teams", "team_reward", "rewards")
        return defaults
    if isinstance(settings, NoveltySettings):
        defaults["novelty"] = 0.0  # the explorer is for one agent
    if settings.preset == "reference":
        return defaults
    if isinstance(settings, TeamCritics):
        defaults |= {"gamma": 0.99 if task.turn_based else 0.95}
    if isinstance(settings, PPO) and settings.critic_view == "global" and not task.continuous:
        defaults["entropy_weight"] = _CENTRAL_ENTROPY_WEIGHT
    if task.turn_based and isinstance(settings, PPO):
        defaults |= _GAME_PPO | (_BOARD_PPO if sees_a_board else {})
    return defaults


def _opponent_defaults(settings: OpponentSettings, task: Task) -> dict[str, object]:
    if task.agents < 2:
        settings.refuse_unless_default(
            "another agent", "opponent", "eval_opponent", "pool_size", "pool_share"
        )
        return {}
    defaults: dict[str, object] = {"opponent": SELF} if task.is_game else {}
    opponent = settings.given.get("opponent", defaults.get("opponent"))
    if SELF not in (opponent.values() if isinstance(opponent, Mapping) else [opponent]):
        for name in () if settings.is_restored else ("pool_size", "pool_share"):
            if name in settings.given:
                raise UsageError(
                    f"'{name}' has no effect without opponent='{SELF}': set that, or leave it out."
                )
    if task.is_game or opponents_of(settings):
        defaults["eval_episodes"] = _GAME_EVALUATIONS
    return defaults
