"""Environments that were written for the old package `gym`, which Shimmy converts."""

from __future__ import annotations

import inspect
from typing import Any

from tandem.envs.adapters.mask_method import layers
from tandem.errors import import_extra


def has_old_spaces(env: Any) -> bool:
    kinds = (type(space) for space in (env.observation_space, env.action_space))
    return all(any(base.__module__.startswith("gym.") for base in kind.__mro__) for kind in kinds)


def converted(env: Any) -> Any:
    """Before gym 0.26, `reset` took no seed and `step` gave four values."""
    import_extra("shimmy", "gym")
    from shimmy.openai_gym_compatibility import GymV21CompatibilityV0, GymV26CompatibilityV0

    *_, innermost = layers(env)
    if "seed" in inspect.signature(innermost.reset).parameters:
        return GymV26CompatibilityV0(env=env)
    if not hasattr(env, "seed"):  # it has no way to be seeded, which `tandem check` reports if it matters
        env.seed = lambda seed: None
    return GymV21CompatibilityV0(env=env)
