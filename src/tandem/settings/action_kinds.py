"""The built-in algorithms' settings that act on only one kind of action."""

from __future__ import annotations

from tandem.settings.common import Settings, Task

_CONTINUOUS = (
    *("noise", "noise_correlation", "target_noise", "target_noise_clip", "target_entropy"),
    *("initial_stddev", "stddev_range", "prior_stddev", "squashed", "mirrored"),
    *("epsilon_mean", "epsilon_stddev", "epsilon_penalty"),
)
_DISCRETE = ("epsilon_discrete", "target_entropy_share")
_SAMPLED = ("action_samples", "per_dimension")  # MPO weighs every value of one choice, and samples none


def action_cautions(settings: Settings, task: Task) -> list[str]:
    """A warning for each setting that was changed in vain. Released programs set them, so none is refused."""
    sampled = task.continuous or task.combinations > settings.max_joint_actions
    needs = [
        (_CONTINUOUS, task.continuous, "continuous actions"),
        (_DISCRETE, task.discrete, "discrete actions"),
        (_SAMPLED, sampled, "continuous actions or choices that are drawn apart"),
    ]
    return [
        f"'{name}' has no effect without {needed}, and this environment has none: leave it out."
        for names, present, needed in needs
        for name in names
        if not present and settings.is_changed(name)
    ]
