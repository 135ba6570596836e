"""Settings of PPO, IPPO and MAPPO."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from tandem.errors import UsageError
from tandem.settings.actor_critic import check_extra_losses
from tandem.settings.common import MANY_COPIES, OnPolicy, Task, Widths
from tandem.settings.mixins import DecaySettings, LimitSettings, SmoothnessSettings
from tandem.settings.schema import Count, Fraction, NonNegative, Positive, setting
from tandem.settings.teams import PLAIN, CriticView, Teamwork, one_agents_preset

_MOST_MINIBATCHES = 16  # by default, with many copies

# The others' exploration makes long returns noisy, and a critic of the whole state can stand in for them.
_CENTRAL = {"gamma": 0.95, "gae_lambda": 0.5, "hidden": (128, 128), "lr": 1e-3, "batch_size": 512}

# Stable-Baselines3's defaults. Its half of a squared error is our critic's loss at a `value_weight` of 1.
_PPO = PLAIN | {
    "activation": "tanh",
    "lr": 3e-4,
    "rollout_length": 2048,
    "batch_size": 64,
    "epochs": 10,
    "entropy_weight": 0.0,
    "initial_stddev": 1.0,
}


# Yu et al. 2022, The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games.
_MAPPO: dict[str, object] = {
    "normalize_observations": False,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "value_clip": 0.2,
    "lr": 5e-4,
    "lr_schedule": "constant",
    "max_grad_norm": 10.0,
    "layer_norm": "all",
    "input_norm": True,
    "recurrent": True,
    "epochs": 15,
    "rollout_length": 400,
}


class PPO(DecaySettings, LimitSettings, SmoothnessSettings, OnPolicy, Teamwork):
    """Proximal policy optimisation: PPO for one agent; IPPO and MAPPO for several.

    Example:
        tandem.train(tandem.PPO(epochs=8), "CartPole-v1", steps=50_000)
    """

    critic_view: CriticView = setting(
        "own", "What a critic sees: its agent's observation (IPPO), or the global state too (MAPPO)."
    )
    batch_size: Count = setting(
        256,
        "Rows of a rollout in a minibatch (per worker), rounded up to divide it; with memory, whole copies.",
    )
    epochs: Count = setting(4, "Passes over each rollout.")
    gae_lambda: Fraction = setting(0.95, "How far advantages look ahead (λ).", live=True)
    clip: Positive = setting(0.2, "How far the probability ratio may move from 1.", live=True)
    target_kl: Positive | None = setting(
        None, "End an update once a minibatch's KL from the policy that acted is over 1.5 times this."
    )
    adaptive_lr: bool = setting(
        False,
        "Raise and lower the rates to keep the KL near `target_kl`, by default 0.01, and never stop early.",
    )
    value_clip: Positive | None = setting(
        None, "How far a value may move in an update, in the critic's units."
    )
    entropy_weight: NonNegative = setting(
        0.01,
        "The weight of the entropy bonus (β). More for mixed actions, MAPPO and games.",
        live=True,
    )
    value_weight: NonNegative = setting(1.0, "The weight of the critic's loss.", live=True)
    initial_stddev: Positive = setting(0.6, "A continuous policy's first σ, with actions scaled to ±1.")
    input_norm: bool = setting(
        False,
        "Apply LayerNorm to the observation's features and to the global state, if they number 3 or more.",
    )
    critic_hidden: Widths | None = setting(None, "The critics' layer widths; by default `hidden`.")
    policy_lr: NonNegative | None = setting(None, "The policies' own learning rate.", live=True)
    critic_lr: NonNegative | None = setting(None, "The critics' own learning rate.", live=True)
    encoder_trained_by: Literal["critic", "policy", "both"] = setting(
        "both", "Which loss trains the encoder and memory."
    )
    extra_losses: Any = setting(None, "Python only: terms added to the policy's loss, by name.")

    @classmethod
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, object]:
        central = chosen["critic_view"] == "global"
        rows = 2048 if central and chosen["preset"] == "fast" else 1024
        values: dict[str, object] = {
            "hidden": (64, 64),
            "lr": 2e-3,
            "max_grad_norm": 0.5,
            # Rollouts keep their size when there are fewer copies.
            "rollout_length": min(max(rows // chosen["num_envs"], 16), 128 if chosen["recurrent"] else rows),
        }
        if central and chosen["preset"] != "reference":
            values |= _CENTRAL
        if chosen["preset"] == "sample-efficient":
            values |= {"epochs": 10, "lr": 1e-3, "batch_size": 128}
        if chosen["preset"] == "reference":
            values |= _MAPPO if cls._is_for_teams(chosen["critic_view"]) else _PPO
        return values

    @classmethod
    def _is_for_teams(cls, critic_view: str) -> bool:
        return critic_view == "global"

    @classmethod
    def dependent_values(cls, settled: Mapping[str, Any]) -> dict[str, object]:
        rows = settled["num_envs"] * settled["rollout_length"]
        values: dict[str, object] = {}
        if settled["preset"] == "reference":
            if cls._is_for_teams(settled["critic_view"]):
                values["batch_size"] = rows  # one minibatch
        elif settled["num_envs"] > MANY_COPIES:
            values["batch_size"] = max(settled["batch_size"], rows // _MOST_MINIBATCHES)
        if settled["adaptive_lr"]:
            values |= {"target_kl": 0.01, "lr_schedule": "constant"}
        return values

    def cautions(self, several_agents: bool) -> list[str]:
        if several_agents and self.preset == "reference" and not self._is_for_teams(self.critic_view):
            return [*super().cautions(several_agents), one_agents_preset("ppo", "ippo")]
        return super().cautions(several_agents)

    def validate(self) -> None:
        super().validate()
        check_extra_losses(self.extra_losses)
        if self.adaptive_lr and self.target_kl is None:
            raise UsageError("'adaptive_lr' needs a 'target_kl': give one, or leave it out for 0.01.")

    @property
    def reads_global_state(self) -> bool:
        return self.critic_view == "global"

    def misfit(self, task: Task) -> str | None:
        return self.team_misfit(task, self.critic_view == "global")

    @property
    def minibatches(self) -> int:
        """The most equal parts of one worker's rollout that each have `batch_size` rows or more."""
        rows = self.num_envs * self.rollout_length
        units = self.num_envs if self.recurrent else rows
        return max(count for count in range(1, max(rows // self.batch_size, 1) + 1) if units % count == 0)


class IPPO(PPO):
    """What the name ippo stands for: PPO's settings, with the `reference` preset of teams."""

    @classmethod
    def _is_for_teams(cls, critic_view: str) -> bool:
        return True
