"""Settings of the MPO family."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from tandem.errors import UsageError
from tandem.settings.actor_critic import ACME, FEWER_STEPS, ONE_CRITIC, ActorCritic
from tandem.settings.common import Settings, Task
from tandem.settings.mixins import LimitSettings
from tandem.settings.objectives import QValueObjective
from tandem.settings.schema import Count, Fraction, NonNegative, Positive, setting
from tandem.settings.teams import TeamCritics

_EXACT_DUAL_SAMPLES = 64


def _exact_dual_steps(samples: int) -> dict[str, object]:
    """The published rates, caps and clip assume a fit divided by the number of samples. Ours is a sum."""
    return {
        "multiplier_rates": tuple(samples * rate for rate in (1.0, 100.0, 10.0)),
        "multiplier_caps": tuple(samples * cap for cap in (0.1, 10.0, 1.0)),
        "max_grad_norm": 0.1 * samples,
    }


class MPO(LimitSettings, ActorCritic, TeamCritics):
    """Maximum a posteriori policy optimisation, with DMPO, MoG-MPO and MO-MPO as its variants.

    Example:
        tandem.train(tandem.MPO(critic="categorical"), "Pendulum-v1", steps=15_000)
    """

    multi_objective: bool = setting(False, "Give each objective its own critic and KL budget.")
    conditioned: bool = setting(False, "With mo-mpo, learn one policy for all preferences.")
    kl_budgets: tuple[Positive, ...] | dict[str, Positive] | None = setting(
        None,
        "The preference: each objective's ε, in order or by name. By default, `epsilon` for each.",
        live=True,
        per_objective=True,
    )
    gammas: dict[str, Fraction] | None = setting(
        None, 'With mo-mpo, discounts of their own for some objectives, e.g. {"energy": 0}.'
    )
    epsilon: Positive = setting(0.3, "The E-step's KL budget.", live=True)
    epsilon_mean: Positive = setting(0.02, "The KL budget of the policy's mean.", live=True)
    epsilon_stddev: Positive = setting(0.01, "The KL budget of the policy's spread.", live=True)
    epsilon_discrete: Positive = setting(0.02, "The KL budget of a discrete policy.", live=True)
    epsilon_penalty: Positive | None = setting(None, "The KL budget of a penalty on actions out of bounds.")
    per_dimension: bool = setting(True, "Constrain each action dimension apart, rather than their sum.")
    action_samples: Annotated[int, msgspec.Meta(ge=2)] = setting(4, "Actions that the E-step weighs (N).")
    mirrored: bool = setting(True, "Sample those actions in pairs, on opposite sides of the mean.")
    bootstrap: Literal["sample", "mean", "shared"] = setting(
        "sample",
        "Evaluate the next state by one sampled action (for one choice, the expectation), by the mean or "
        "likeliest action, or by the E-step's own samples. "
        "`shared` moves the E-step to the next state, so episodes' first states are not fitted.",
    )
    pessimism: Literal["always", "dense"] = setting(
        "always", "When targets use the lowest critic: always, or only in batches whose rewards are dense."
    )
    squashed: bool = setting(True, "Pass the Gaussian through tanh, rather than clip it.")
    initial_stddev: Positive = setting(0.8, "The policy's first σ.")
    stddev_range: tuple[Positive, Positive] | None = setting((0.1, 1.5), "A floor and a cap for σ.")
    prior_weight: NonNegative = setting(0.1, "The pull toward a broad policy (κ).", live=True)
    prior_stddev: Positive = setting(1.0, "That broad policy's σ, for continuous actions.")
    temperature: Literal["solved", "learnt"] = setting("solved", "Solve for η on each batch, or learn it.")
    multipliers: Literal["log", "softplus", "clipped"] = setting(
        "log", "How the KL multipliers move: in log space, as published, or by clipped ascent (exact dual)."
    )
    m_steps: Count = setting(1, "Policy steps for each E-step; by default 5 with clipped multipliers.")
    multiplier_rates: tuple[Positive, Positive, Positive] = setting(
        (1.0, 100.0, 10.0),
        "Clipped multipliers' step sizes (ρ): for the mean, the spread, a discrete policy.",
    )
    multiplier_caps: tuple[Positive, Positive, Positive] = setting(
        (10.0, 100.0, 10.0), "Clipped multipliers' largest values, in the same order."
    )
    dual_lr: NonNegative = setting(0.03, "The learning rate of the temperature and multipliers.", live=True)
    policy_target_every: Count | None = setting(None, "The policy target's own period.")
    act_with_target: bool = setting(False, "Act with the target policy and encoder.")

    @classmethod
    def preset_values(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        exact_dual = {"m_steps": 5} if chosen["multipliers"] == "clipped" else {}
        clipped = {} if chosen["squashed"] else {"epsilon_penalty": 1e-3}
        by_preset: dict[str, dict[str, object]] = {
            "fast": {"pessimism": "dense"},
            "sample-efficient": ONE_CRITIC,
        }
        tuned = FEWER_STEPS | {"lr": 2e-3, "tau": 0.1} | by_preset.get(str(chosen["preset"]), {})
        # Values are the deterministic policy's, or a mixture of two ends would beat a concave middle.
        conditioned = {"bootstrap": "mean"} if chosen["conditioned"] else {}
        return tuned | exact_dual | clipped | super().preset_values(chosen) | conditioned

    @classmethod
    def published(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        values: dict[str, object] = ACME | {
            "epsilon": 0.1,
            "epsilon_mean": 2.5e-3,
            "epsilon_stddev": 1e-6,
            "epsilon_discrete": 2.5e-3,
            "epsilon_penalty": None if chosen["multi_objective"] else 1e-3,
            "action_samples": 20,
            "mirrored": False,
            "bootstrap": "shared",
            "squashed": False,
            "initial_stddev": 0.7,
            "stddev_range": None,
            "prior_weight": 0.0,
            "temperature": "learnt",
            "multipliers": "softplus",
            "dual_lr": 0.01,
            "act_with_target": True,
        }
        if chosen["critic"] == "mixture":
            values |= {"epsilon_mean": 3e-3, "mixture_samples": 128, "mixture_scale": 1e-3}
        if chosen["multi_objective"]:
            values |= {
                "epsilon_mean": 1e-3,
                "batch_size": 512,
                "target_every": 200,
                "updates_per_decision": 1 / 32,
            }
        if chosen["multipliers"] == "clipped":
            values |= {
                "temperature": "solved",
                "bootstrap": "sample",
                "action_samples": _EXACT_DUAL_SAMPLES,
                "per_dimension": False,
                "epsilon_mean": 0.01,
                "epsilon_stddev": 1e-4,
                "epsilon_discrete": 0.01,
                "epsilon_penalty": None,
                "batch_size": 64,
                "tau": 0.005,
                "target_every": 1,
            }
            values |= _exact_dual_steps(_EXACT_DUAL_SAMPLES)
        return values

    @classmethod
    def dependent_values(cls, settled: Mapping[str, Any]) -> dict[str, object]:
        values = super().dependent_values(settled)
        if settled["squashed"]:
            values["epsilon_penalty"] = None  # no action is out of bounds
        if settled["preset"] == "reference" and settled["multipliers"] == "clipped":
            values |= _exact_dual_steps(settled["action_samples"])
        return values

    def validate(self) -> None:
        super().validate()
        self.refuse_without(
            self.multi_objective, "the algorithm mo-mpo", "kl_budgets", "conditioned", "gammas"
        )
        if self.conditioned:
            self._refuse_beside_conditioned()
        self.refuse_without(self.critics > 1, "critics=2 or more", "pessimism")
        clipped = self.multipliers == "clipped"
        self.refuse_without(clipped, "multipliers='clipped'", "multiplier_rates", "multiplier_caps")
        self.refuse_without(not self.squashed, "squashed=False", "epsilon_penalty")
        if self.bootstrap == "shared" and self.encoder_trained_by == "policy":
            raise UsageError(
                "With bootstrap='shared' the policy reads the target encoder, and cannot train it."
            )
        if self.multi_objective and self.reward_weights is not None:
            raise UsageError("mo-mpo takes its preference from 'kl_budgets': leave 'reward_weights' out.")
        if self.stddev_range and not self.stddev_range[0] < self.initial_stddev < self.stddev_range[1]:
            raise UsageError(
                f"initial_stddev={self.initial_stddev} must lie inside stddev_range={self.stddev_range}."
            )

    def _refuse_beside_conditioned(self) -> None:
        scored = any(isinstance(objective, QValueObjective) for objective in self.objectives)
        reasons = {
            "'kl_budgets'": (self.kl_budgets, "the preference is then given to the trained policy"),
            "'gammas'": (self.gammas, "a trade-off compares returns over one horizon"),
            "'cost_limits'": (self.cost_limits, "one multiplier would not hold a limit at every preference"),
            "a QValueObjective": (scored, "it has no return to trade off, as a RewardObjective has"),
            "bootstrap='shared'": (
                self.bootstrap == "shared",
                "an episode's first choice would not be learnt",
            ),
        }
        for name, (chosen, reason) in reasons.items():
            if chosen:
                raise UsageError(f"'conditioned' cannot go with {name}, since {reason}: leave one out.")

    @property
    def keeps_objectives_apart(self) -> bool:
        return self.multi_objective

    @property
    def reads_global_state(self) -> bool:
        return self.critic_view == "global"

    def cautions(self, several_agents: bool) -> list[str]:
        warnings = super().cautions(several_agents)
        if self.is_changed("prior_stddev") and not self.prior_weight:  # which is live, and may yet rise
            warnings.append("'prior_stddev' has no effect while prior_weight=0: set that too.")
        return warnings

    def misfit(self, task: Task) -> str | None:
        if self.multi_objective and task.several_agents:
            return "trades off one agent's objectives, and this environment has several agents"
        return self.team_misfit(task, self.reads_global_state) or super().misfit(task)


def is_conditioned(settings: Settings) -> bool:
    return isinstance(settings, MPO) and settings.conditioned


def gammas_of(settings: Settings) -> dict[str, float]:
    return (settings.gammas if isinstance(settings, MPO) else None) or {}
