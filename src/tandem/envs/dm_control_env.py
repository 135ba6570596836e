"""The DeepMind Control Suite, and any other `dm_env.Environment`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.envs.gymnasium_env import GymSimulator
from tandem.envs.rendering import choose_mujoco_renderer
from tandem.errors import UsageError, import_extra, nearest
from tandem.spaces.description import EnvSpaces


def make(name: str, **task_kwargs: Any) -> Any:
    """`name` is DOMAIN-TASK."""
    choose_mujoco_renderer()
    suite = import_extra("dm_control.suite", "dm-control")
    tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
    if name not in tasks:
        raise UsageError(
            f"dm_control has no task '{name}'.{nearest(name, tasks)} Tasks are named DOMAIN-TASK."
        )
    return suite.load(*tasks[name], task_kwargs=task_kwargs)


class DmSimulator(GymSimulator):
    def _describe(self) -> EnvSpaces:
        size = int(np.prod(self.env.reward_spec().shape))
        return EnvSpaces.single(
            _space(self.env.observation_spec()), _space(self.env.action_spec()), reward_size=size
        )

    def raw_reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        for owner in (getattr(self.env, "task", None), self.env):  # the suite's generator, or Composer's
            random = getattr(owner, "random", None) or getattr(owner, "random_state", None)
            if isinstance(random, np.random.RandomState):
                random.seed(seed)
        return self.env.reset().observation, {}

    def raw_step(self, action: Any) -> tuple[Any, Any, float, bool, Mapping[str, Any]]:
        step = self.env.step(action)
        return step.observation, step.reward, step.discount, step.last(), {}

    def render(self) -> np.ndarray:
        return self.env.physics.render(camera_id=0)


def _space(spec: Any) -> Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(part) for key, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part) for part in spec])
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values)
    if spec.dtype == np.uint8 and not hasattr(spec, "minimum"):
        return spaces.Box(0, 255, spec.shape, np.uint8)
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    dtype = spec.dtype if hasattr(spec, "minimum") else np.float64
    return spaces.Box(np.full(spec.shape, low, dtype), np.full(spec.shape, high, dtype), spec.shape, dtype)
