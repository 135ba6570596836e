"""The settings under which an environment is played with no algorithm behind it."""

from __future__ import annotations

from tandem.settings.common import OffPolicy, Settings, Task
from tandem.settings.mixins import LimitSettings, TeamSettings, cost_limits_of
from tandem.settings.schema import setting

MOST_ITEMS = 1024  # of a Sequence observation, where no run's `max_items` says
# What decides how an episode goes and how it is scored.
_OF_EPISODES = (
    *("action_repeat", "max_episode_steps", "max_items", "objectives", "reward_weights", "reward_clip"),
    *("info_keys", "info_sums", "num_envs", "jit", "progress"),
    *("subprocesses", "env_timeout", "max_restarts"),
)


class Playing(OffPolicy, TeamSettings, LimitSettings):
    """They fit every task."""

    several_rewards: bool = setting(False, "Whether the reward's parts are scored apart.")

    @classmethod
    def like(cls, settings: Settings) -> Playing:
        names = [*_OF_EPISODES, *(["team_reward"] if isinstance(settings, TeamSettings) else [])]
        return cls(
            **{name: getattr(settings, name) for name in names}, cost_limits=cost_limits_of(settings) or None
        )

    def misfit(self, task: Task) -> None:
        return None

    @property
    def keeps_objectives_apart(self) -> bool:
        return self.several_rewards
