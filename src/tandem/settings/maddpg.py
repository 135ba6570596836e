"""Settings of MADDPG and MAD4PG."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tandem.settings.actor_critic import AS_PUBLISHED
from tandem.settings.common import Task
from tandem.settings.ddpg import DDPG
from tandem.settings.schema import setting
from tandem.settings.teams import NEEDS_SEVERAL, CriticView, Teamwork

# The code of Lowe et al. 2017, which warms up for a batch of episodes of 25 steps.
_MADDPG = AS_PUBLISHED | {
    "hidden": (64, 64),
    "layer_norm": "off",
    "gamma": 0.95,
    "n_step": 1,
    "lr": 1e-2,
    "max_grad_norm": 0.5,
    "clip_by": "tensor",
    "tau": 0.01,
    "batch_size": 1024,
    "learning_starts": 1024 * 25,
    "update_every": 100,
    "updates_per_decision": 1 / 100,
}


class MADDPG(DDPG, Teamwork):
    """Deterministic policy gradients for several agents, with MAD4PG as its variant.

    Example:
        tandem.train(tandem.MADDPG(rewards="team"), "pettingzoo/mpe2.simple_spread_v4")
    """

    critic_view: CriticView = setting(
        "global", "What a critic sees: its agent's observation and action, or the state and all actions too."
    )

    @classmethod
    def preset_values(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        values = super().preset_values(chosen) | {"novelty": 0.0}
        if chosen["preset"] == "fast":
            values |= {"hidden": (64, 64), "num_envs": 16, "update_every": 256, "updates_per_decision": 0.125}
        return values if chosen["preset"] == "reference" else values | {"gamma": 0.95}

    @classmethod
    def published(cls, chosen: Mapping[str, Any]) -> dict[str, object]:
        if chosen["critic"] != "scalar":
            return super().published(chosen) | {"saturation_penalty": 1e-3}
        if chosen["buffer_size"] is None:
            return _MADDPG
        return _MADDPG | {"learning_starts": min(_MADDPG["learning_starts"], chosen["buffer_size"])}

    @property
    def reads_global_state(self) -> bool:
        return self.critic_view == "global"

    def misfit(self, task: Task) -> str | None:
        if not task.several_agents:
            return NEEDS_SEVERAL
        if misfit := self.team_misfit(task, self.reads_global_state):
            return misfit
        if task.mixed:
            return "needs each agent's action to be all continuous or all discrete"
        if task.combinations > self.max_joint_actions:
            return (
                f"makes one choice among an agent's actions, and there are {task.combinations:,}, more than "
                f"max_joint_actions={self.max_joint_actions}"
            )
        return self._lacks_range(task)
