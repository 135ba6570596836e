"""Settings of the families that can control several agents: Q-learning, PPO and MADDPG."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from tandem.errors import UsageError
from tandem.settings.actor_critic import DDPG, check_extra_losses
from tandem.settings.common import OffPolicy, OnPolicy, Task, TeamSettings, Widths
from tandem.settings.schema import Count, Fraction, NonNegative, Positive, setting

CriticView = Literal["own", "global"]
_NEEDS_SEVERAL = "needs several agents, and this environment has one"
_NEEDS_DISCRETE = "needs discrete actions for every agent"


class Teamwork(TeamSettings):
    """What the built-in team algorithms share."""

    rewards: Literal["individual", "team"] = setting(
        "individual",
        "Whose reward an agent learns from: its own, or all agents' as `team_reward` combines them.",
    )


class QLearning(OffPolicy, Teamwork):
    """Double Q-learning: DQN for one agent; IQL, VDN and QMIX for several."""

    mixer: Literal["none", "sum", "monotonic"] = setting(
        "none", "How agents' values make the team's: not at all (IQL), a sum (VDN), or a network (QMIX)."
    )
    mixer_width: Count = setting(32, "The monotonic mixer's hidden width.")
    hypernet_width: Count = setting(64, "The hidden width of the networks that give that mixer its weights.")
    mixer_lr_share: NonNegative = setting(
        0.15, "The monotonic mixer's rate as a share of `lr`. One that outruns the agents can diverge."
    )
    optimizer: Literal["adam", "rmsprop"] = setting("adam", "Every network's optimiser.")
    epsilon: Fraction = setting(0.05, "The chance of a random action, once it has fallen.", live=True)
    epsilon_start: Fraction = setting(1.0, "That chance as the run starts.", live=True)
    epsilon_steps: Count | None = setting(
        None, "Steps over which it falls; by default a fifth of `schedule_steps`, or 100,000 if that is less."
    )

    @classmethod
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {
            "hidden": (64, 64),
            "batch_size": 128,
            "n_step": 3,
            "num_envs": 16,
            "update_every": 256,
            "updates_per_decision": 0.125,
            "lr": 2e-3,
            "tau": 0.02,
            "max_grad_norm": 10.0,
        }
        if chosen["mixer"] != "none":
            values |= {"rewards": "team", "gamma": 0.9, "updates_per_decision": 1 / 32}
        if chosen["preset"] == "sample-efficient":
            values |= {"hidden": (128, 128), "num_envs": 4, "update_every": 64, "updates_per_decision": 0.5}
            values["lr"] = 1e-3
        if chosen["preset"] == "reference":
            # PyMARL's, which counts in episodes: here, in episodes of 64 steps.
            values |= {
                "normalize_observations": False,
                "normalize_returns": False,
                "gamma": 0.99,
                "n_step": 1,
                "num_envs": 1,
                "hidden": (),
                "layer_norm": "off",
                "optimizer": "rmsprop",
                "mixer_lr_share": 1.0,
                "lr": 5e-4,
                "lr_schedule": "constant",
                "tau": 1.0,
                "target_every": 200,
                "buffer_size": 5000 * 64,
                "learning_starts": 32 * 64,
                "epsilon_steps": 50_000,
                "update_every": 64,
                "updates_per_decision": 1 / 64,
                "batch_size": 32 * 64,
                "recurrent": True,
                "sequence_length": 64,
            }
        return values

    def validate(self) -> None:
        super().validate()
        monotonic = ("mixer_width", "hypernet_width", "mixer_lr_share")
        self.refuse_without(self.mixer == "monotonic", "mixer='monotonic' (qmix)", *monotonic)
        if self.mixer != "none" and self.rewards != "team":
            raise UsageError("A mixer learns the team's value: leave 'rewards' out, or use iql.")

    def misfit(self, task: Task) -> str | None:
        if task.continuous:
            return _NEEDS_DISCRETE if task.several_agents else "needs discrete actions"
        return _NEEDS_SEVERAL if self.mixer != "none" and not task.several_agents else None


class PPO(OnPolicy, Teamwork):
    """Proximal policy optimisation: PPO for one agent; IPPO and MAPPO for several."""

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
    value_clip: Positive | None = setting(
        None, "How far a value may move in an update, in the critic's units."
    )
    entropy_weight: NonNegative = setting(0.01, "The weight of the entropy bonus (β).", live=True)
    value_weight: NonNegative = setting(1.0, "The weight of the critic's loss.", live=True)
    initial_stddev: Positive = setting(0.6, "A continuous policy's first σ, with actions scaled to ±1.")
    critic_hidden: Widths | None = setting(None, "The critics' layer widths; by default `hidden`.")
    policy_lr: NonNegative | None = setting(None, "The policies' own learning rate.", live=True)
    critic_lr: NonNegative | None = setting(None, "The critics' own learning rate.", live=True)
    encoder_trained_by: Literal["critic", "policy", "both"] = setting(
        "both", "Which loss trains the encoder and memory."
    )
    extra_losses: Any = setting(None, "Python only: terms added to the policy's loss, by name.")

    @classmethod
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        copies = chosen["num_envs"]
        values: dict[str, Any] = {
            "hidden": (64, 64),
            "lr": 2e-3,
            "max_grad_norm": 0.5,
            # Rollouts keep their size when there are fewer copies.
            "rollout_length": min(max(1024 // copies, 16), 128 if chosen["recurrent"] else 1024),
        }
        if chosen["critic_view"] == "global":
            values |= {"gamma": 0.95, "gae_lambda": 0.9}  # the others' exploration makes long returns noisy
        if chosen["preset"] == "sample-efficient":
            values |= {"epochs": 10, "lr": 1e-3, "batch_size": 128}
        if chosen["preset"] == "reference":
            # Yu et al. 2022, The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games.
            length = 400
            values |= {
                "normalize_observations": False,
                "gamma": 0.99,
                "gae_lambda": 0.95,
                "value_clip": 0.2,
                "lr": 5e-4,
                "lr_schedule": "constant",
                "max_grad_norm": 10.0,
                "layer_norm": "all",
                "epochs": 15,
                "rollout_length": length,
                "batch_size": length * copies,
            }
        return values

    def validate(self) -> None:
        super().validate()
        check_extra_losses(self.extra_losses)

    def misfit(self, task: Task) -> str | None:
        return _NEEDS_SEVERAL if self.critic_view == "global" and not task.several_agents else None

    @property
    def minibatches(self) -> int:
        """The most equal parts of one worker's rollout that each have `batch_size` rows or more."""
        rows = self.num_envs * self.rollout_length
        units = self.num_envs if self.recurrent else rows
        return max(count for count in range(1, max(rows // self.batch_size, 1) + 1) if units % count == 0)


class MADDPG(DDPG, Teamwork):
    """Deterministic policy gradients for several agents, with MAD4PG as its variant."""

    critic_view: CriticView = setting(
        "global", "What a critic sees: its agent's observation and action, or the state and all actions too."
    )

    @classmethod
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().preset_values(chosen)
        if chosen["preset"] == "fast":
            values |= {"hidden": (64, 64), "num_envs": 16, "update_every": 256, "updates_per_decision": 0.125}
        return values if chosen["preset"] == "reference" else values | {"gamma": 0.95}

    @classmethod
    def published(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().published({**chosen, "critic": "categorical"}) | {"saturation_penalty": 1e-3}

    def misfit(self, task: Task) -> str | None:
        return None if task.several_agents else _NEEDS_SEVERAL
