"""Deep reinforcement learning on JAX. Names are imported on first use, so `tandem --help` needs no JAX."""

import importlib
from typing import Any

_MODULES = {
    "tandem.api.agent": ["Agent"],
    "tandem.api.check": ["check"],
    "tandem.api.policy": ["Policy", "load"],
    "tandem.api.recipe": ["with_settings"],
    "tandem.api.run": ["Run"],
    "tandem.api.sweeps.sweep": ["sweep"],
    "tandem.api.train": ["train"],
    "tandem.envs.compiled": ["JaxEnv"],
    "tandem.errors": ["RunError", "UsageError"],
    "tandem.learn.algorithm": ["Algorithm", "Context", "Exploration", "Group", "Loss", "Stage", "Target"],
    "tandem.report.pareto": ["pareto"],
    "tandem.report.plot": ["plot"],
    "tandem.settings.actor_critic": ["DDPG", "MPO", "SAC"],
    "tandem.settings.common": ["OffPolicy", "OnPolicy", "TeamSettings"],
    "tandem.settings.objectives": ["QValueObjective", "RewardObjective"],
    "tandem.settings.schema": ["setting"],
    "tandem.settings.teams": ["MADDPG", "PPO", "QLearning"],
    "tandem.spaces.spec": ["Spec"],
    "tandem.types": ["Batch", "TimeStep"],
}
_HOME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name in ("nets", "ops"):
        return importlib.import_module(f"tandem.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'tandem' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOME[name]), name)


def __dir__() -> list[str]:
    return __all__
