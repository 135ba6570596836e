"""Settings of SAC."""

from __future__ import annotations

from collections.abc import Mapping

from tandem.settings.actor_critic import ONE_CRITIC, ONE_STEP, TWO_LAYERS, ActorCritic
from tandem.settings.common import Task
from tandem.settings.mixins import LimitSettings
from tandem.settings.schema import Fraction, NonNegative, Positive, setting
from tandem.settings.teams import TeamCritics


class SAC(LimitSettings, ActorCritic, TeamCritics):
    """Soft actor-critic, for continuous or discrete actions.

    Example:
        tandem.train(tandem.SAC(n_step=1, lr=3e-4), "Pendulum-v1", steps=20_000)
    """

    temperature: NonNegative | None = setting(
        None, "A fixed entropy weight α, in the reward's units; by default α is learnt."
    )
    initial_temperature: Positive = setting(0.02, "Where a learnt α starts, in the critic's units.")
    target_entropy: float = setting(-1.0, "The entropy to hold, for each action dimension.", live=True)
    target_entropy_share: Fraction = setting(
        0.5, "With discrete actions, the entropy to hold as a share of the largest possible.", live=True
    )
    dual_lr: NonNegative = setting(3e-3, "The temperature's learning rate.", live=True)

    @classmethod
    def preset_values(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        tuned = ONE_STEP | ONE_CRITIC | {"policy_every": 1, "lr": 2e-3, "lr_final": 0.3}
        return super().preset_values(chosen) | (tuned if chosen["preset"] == "sample-efficient" else {})

    @classmethod
    def published(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        entropy = {"initial_temperature": 1.0, "target_entropy_share": 0.89, "dual_lr": 3e-4}
        return TWO_LAYERS | entropy | {"learning_starts": 5000, "policy_every": 1}

    def validate(self) -> None:
        super().validate()
        learnt = ("initial_temperature", "target_entropy", "target_entropy_share", "dual_lr")
        self.refuse_without(self.temperature is None, "a learnt temperature (temperature=None)", *learnt)

    @property
    def reads_global_state(self) -> bool:
        return self.critic_view == "global"

    def misfit(self, task: Task) -> str | None:
        return self.team_misfit(task, self.reads_global_state) or super().misfit(task)
