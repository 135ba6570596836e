"""Deep reinforcement learning on JAX. Names are imported on first use, so `tandem --help` needs no JAX."""

import importlib
from typing import Any

_MODULES = {
    "tandem.agent.agent": ["Agent"],
    "tandem.data.dataset": ["Dataset"],
    "tandem.evidence.estimate": ["estimate"],
    "tandem.evidence.evaluate": ["evaluate"],
    "tandem.diagnostics.check": ["check"],
    "tandem.policy": ["Policy", "load"],
    "tandem.builder.recipe": ["with_settings"],
    "tandem.training.run": ["Run"],
    "tandem.sweeps.sweep": ["sweep"],
    "tandem.training.train": ["train"],
    "tandem.envs.jax_env": ["JaxEnv"],
    "tandem.errors": ["RunError", "UsageError"],
    "tandem.learn.algorithm": ["Algorithm", "Context", "Exploration", "Group", "Loss", "Stage", "Target"],
    "tandem.report.pareto": ["pareto"],
    "tandem.report.plot": ["plot"],
    "tandem.settings.ddpg": ["DDPG"],
    "tandem.settings.maddpg": ["MADDPG"],
    "tandem.settings.mpo": ["MPO"],
    "tandem.settings.ppo": ["PPO"],
    "tandem.settings.q_learning": ["QLearning"],
    "tandem.settings.sac": ["SAC"],
    "tandem.settings.common": ["OffPolicy", "OnPolicy"],
    "tandem.settings.mixins": ["TeamSettings"],
    "tandem.settings.objectives": ["QValueObjective", "RewardObjective"],
    "tandem.settings.schema": ["setting"],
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
