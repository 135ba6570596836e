"""Settings of DDPG, TD3 and D4PG."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tandem.settings.actor_critic import ACME, AS_PUBLISHED, ONE_STEP, TWO_LAYERS, ActorCritic
from tandem.settings.common import Task
from tandem.settings.schema import Count, NonNegative, Positive, setting

# Lillicrap et al. 2016. Their Ornstein-Uhlenbeck noise (θ 0.15, σ 0.2) keeps 1 - θ of itself at each
# step, so its spread settles at σ / √(1 - (1 - θ)²).
_DDPG_PAPER = AS_PUBLISHED | {
    "hidden": (400, 300),
    "layer_norm": "off",
    "n_step": 1,
    "lr": 1e-3,
    "policy_lr": 1e-4,
    "tau": 0.001,
    "batch_size": 64,
    "updates_per_decision": 1.0,
    "noise": 0.38,
    "noise_correlation": 0.85,
}


class DDPG(ActorCritic):
    """Deterministic policy gradients, with TD3 and D4PG as its variants.

    Example:
        td3 = tandem.DDPG(critics=2, policy_every=2, target_noise=0.2)
    """

    critics: Count = setting(1, "How many critics; targets use the lowest.")
    noise: NonNegative = setting(0.3, "The exploration noise's σ, with actions scaled to ±1.", live=True)
    target_noise: NonNegative = setting(0.0, "The σ of noise on the target's action.", live=True)
    target_noise_clip: NonNegative = setting(0.5, "The largest size of that noise.", live=True)
    action_gradient_clip: Positive | None = setting(None, "Clip each sample's dQ/da to this norm.")
    saturation_penalty: NonNegative = setting(
        1e-3, "The weight of a penalty on the policy's raw outputs, which keeps tanh responsive.", live=True
    )

    @classmethod
    def preset_values(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        return super().preset_values(chosen) | (ONE_STEP if chosen["preset"] == "sample-efficient" else {})

    @classmethod
    def published(cls, chosen: Mapping[str, Any]) -> dict[str, object]:
        if chosen["critic"] != "scalar":
            return ACME | {"noise": 0.3, "saturation_penalty": 0.0}
        if chosen["critics"] > 1 or chosen["policy_every"] > 1 or chosen["target_noise"]:  # TD3's changes
            return TWO_LAYERS | {"noise": 0.1, "learning_starts": 25_000, "saturation_penalty": 0.0}
        return _DDPG_PAPER | {"saturation_penalty": 0.0}

    def cautions(self, several_agents: bool) -> list[str]:
        if "lr" in self.given and self.policy_lr is not None and "policy_lr" not in self.given:
            return [
                *super().cautions(several_agents),
                f"'lr' sets only the critic's rate, since this preset has policy_lr={self.policy_lr:g}. "
                "Give 'policy_lr' too; None makes it follow 'lr'.",
            ]
        return super().cautions(several_agents)

    def misfit(self, task: Task) -> str | None:
        if task.discrete and not task.several_agents:
            return "needs continuous actions"
        return super().misfit(task)
