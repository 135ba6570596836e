"""The user's own Gymnasium `VectorEnv`, under any of its three autoreset modes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from tandem.envs.copies import stack_steps
from tandem.envs.gymnasium_env import EpisodeRecorder, reward_size
from tandem.envs.simulator import Seeds, Tick
from tandem.errors import UsageError
from tandem.spaces.description import MASK_KEY, EnvSpaces
from tandem.spaces.spec import Interface
from tandem.types import TimeStep, Tree


class GymVector:
    """A `VectorEnv` seeds only its first episodes, and cannot hold one copy still while others step."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.count = env, env.num_envs
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        _, info = env.reset(seed=0)
        self.spaces = EnvSpaces.single(
            env.single_observation_space, env.single_action_space, MASK_KEY in info, reward_size(env)
        )

    def connect(self, interface: Interface, seeds: Seeds) -> GymVector:
        if interface.settings.action_repeat != 1:
            raise UsageError(
                "'action_repeat' cannot apply to a VectorEnv: pass a function that makes one copy instead."
            )
        self._codec, self._seed = interface.codec, seeds(0, 0)
        self._recorders = [EpisodeRecorder(interface) for _ in range(self.count)]
        self._latest: list[TimeStep] = []
        self._waiting: dict[int, TimeStep] = {}  # first steps of episodes that began as another ended
        return self

    def step(self, action: Tree) -> Tick:
        if not self._latest:
            self._waiting = self._begin(*self.env.reset(seed=self._seed), range(self.count))
            self._latest = list(self._waiting.values())
        if self._waiting:
            written = np.isin(np.arange(self.count), list(self._waiting))
            self._latest = [self._waiting.pop(index, step) for index, step in enumerate(self._latest)]
            return Tick(stack_steps(self._latest, action), written, 0, [])

        raw_action: Any = self._codec.to_env(action)
        batch, rewards, terminated, truncated, infos = self.env.step(raw_action)
        observations = list(iterate(self.env.observation_space, batch))
        acting = [index for index, step in enumerate(self._latest) if step.alive]
        ended = [index for index in acting if terminated[index] or truncated[index]]
        restarted = self._begin(batch, infos, set(range(self.count)) - set(acting))
        for index in acting:
            observation, info = observations[index], _info_of(infos, index)
            if index in ended and self._mode == AutoresetMode.SAME_STEP:
                observation, info = info["final_obs"], info.get("final_info", {})
            self._recorders[index].add(raw_action[index], rewards[index], observation, info)
            self._latest[index] = self._recorders[index].end_decision(
                0.0 if terminated[index] else 1.0, index in ended
            )
        self._latest = [restarted.get(index, step) for index, step in enumerate(self._latest)]
        episodes = [(index, self._recorders[index].episode()) for index in ended]

        if ended and self._mode == AutoresetMode.DISABLED:
            batch, infos = self.env.reset(options={"reset_mask": np.isin(np.arange(self.count), ended)})
        if self._mode != AutoresetMode.NEXT_STEP:
            self._waiting = self._begin(batch, infos, ended)
        return Tick(stack_steps(self._latest, action), np.ones(self.count, bool), len(acting), episodes)

    def _begin(self, batch: Any, infos: Mapping[str, Any], copies: Any) -> dict[int, TimeStep]:
        observations = list(iterate(self.env.observation_space, batch)) if copies else []
        return {
            index: self._recorders[index].begin(observations[index], _info_of(infos, index))
            for index in copies
        }

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        env: Any = self.env.unwrapped
        return (
            list(env.call(method, *args, **kwargs))
            if hasattr(env, "call")
            else [getattr(env, method)(*args, **kwargs)]
        )

    def close(self) -> None:
        self.env.close()


def _info_of(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One copy's `info`, out of Gymnasium's dict of arrays with a `_key` flag beside each."""
    own = {}
    for key, values in infos.items():
        flags = infos.get(f"_{key}")
        if not key.startswith("_") and (flags is None or flags[index]):
            own[key] = (
                _info_of(values, index)
                if isinstance(values, Mapping)
                else values[index]
                if np.ndim(values)
                else values
            )
    return own
