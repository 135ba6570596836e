"""The DeepMind Control Suite, and any other `dm_env.Environment`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.envs.adapters.gymnasium_env import GymSimulator
from tandem.envs.rendering import choose_mujoco_renderer
from tandem.errors import UsageError, import_extra, nearest
from tandem.spaces.description import NO_BOUND, ONLY_AGENT, AgentSpaces, EnvSpaces
from tandem.spaces.kinds import is_continuous
from tandem.spaces.spec import Interface
from tandem.types import Info

_FLATTENED = "observations"  # the one key of an environment made with `flat_observation`


def make(name: str, **task_kwargs: object) -> Any:
    """`name` is DOMAIN-TASK."""
    choose_mujoco_renderer()
    suite = import_extra("dm_control.suite", "dm-control")
    tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
    if name not in tasks:
        raise UsageError(
            f"dm_control has no task '{name}'.{nearest(name, tasks)} Tasks are named DOMAIN-TASK."
        )
    # Some tasks draw their model as they are made, and all copies must get the same one.
    return suite.load(*tasks[name], task_kwargs={"random": 0} | task_kwargs)


class DmSimulator(GymSimulator):
    def _describe(self) -> EnvSpaces:
        size = int(np.prod(self.env.reward_spec().shape))
        agent = AgentSpaces(_space(self.env.observation_spec()), _action_space(self.env.action_spec()))
        if agent.could_take_mask and self._mask_method:
            self.raw_reset(0)
        return EnvSpaces({ONLY_AGENT: self._with_mask_method(agent)}, reward_size=size)

    def raw_reset(self, seed: int) -> tuple[Any, Info]:
        for owner in (getattr(self.env, "task", None), self.env):  # the suite's generator, or Composer's
            random = getattr(owner, "random", None) or getattr(owner, "random_state", None)
            if isinstance(random, np.random.RandomState):
                random.seed(seed)
        return _time_step(self.env.reset(), "reset").observation, {}

    def connect(self, interface: Interface) -> None:
        super().connect(interface)
        self._may_skip_observations = not interface.rewards.added and _is_plain_suite_task(self.env)

    def raw_step(self, action: object) -> tuple[Any, Any, float, bool, Info]:
        settings = self._interface.settings
        held = self.length % settings.action_repeat and self.length != settings.max_episode_steps
        if held and self._may_skip_observations:
            step = _step_unobserved(self.env, action)
        else:
            step = _time_step(self.env.step(action), "step")
        return step.observation, step.reward, step.discount, step.last(), {}

    def render(self) -> np.ndarray:
        return self.env.physics.render(camera_id=0)


def _is_plain_suite_task(env: Any) -> bool:
    """The suite's observations only read the physics. Those of a wrapper or another task may keep state."""
    return (
        type(env).__module__ == "dm_control.rl.control"
        and type(env.task).__module__.startswith("dm_control.suite.")
        and "get_observation" not in vars(env.task)
        and _FLATTENED not in env.observation_spec()
    )


def _step_unobserved(env: Any, action: object) -> Any:
    """A step whose observation is computed only if the episode ends there."""
    env.task.get_observation = lambda physics: {}
    try:
        step = env.step(action)
    finally:
        del env.task.get_observation
    return step._replace(observation=env.task.get_observation(env.physics)) if step.last() else step


def _time_step(result: object, method: str) -> Any:
    if not hasattr(result, "observation"):
        raise UsageError(
            f"The environment's `{method}` must return a dm_env.TimeStep, but it returned {result!r:.80}."
        )
    return result


def _action_space(spec: Any) -> Space[object]:
    space = _space(spec)
    if not (isinstance(space, spaces.Box) and is_continuous(space)):
        return space
    low, high = (
        np.where(space.low == -NO_BOUND, -np.inf, space.low),
        np.where(space.high == NO_BOUND, np.inf, space.high),
    )
    return spaces.Box(low, high, space.shape, space.dtype.type)


def _space(spec: Any) -> Space[object]:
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
