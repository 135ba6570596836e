"""One agent behind Gymnasium's API, made by id or by the user."""

from __future__ import annotations

import copy
import functools
import importlib.util
import inspect
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tandem.envs.simulator import Simulator, read_info
from tandem.errors import UsageError, import_extra, missing_extra, nearest
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import MASK_KEY, ONLY_AGENT, EnvSpaces
from tandem.spaces.spec import Interface
from tandem.types import Episode, TimeStep

_TRUE, _FALSE = np.True_, np.False_


def make(name: str, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """A Gymnasium or MO-Gymnasium environment by id."""
    maker = gymnasium.make
    if name not in gymnasium.registry and (
        name.startswith("mo-") or importlib.util.find_spec("mo_gymnasium")
    ):
        import_extra("mo_gymnasium", "multi-objective")
    if name in gymnasium.registry and str(gymnasium.registry[name].entry_point).startswith("mo_gymnasium"):
        maker = import_extra("mo_gymnasium", "multi-objective").make
    try:
        return maker(name, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(
            missing_extra("mujoco", "mujoco") if "MuJoCo" in str(error) else str(error)
        ) from None
    except gymnasium.error.DeprecatedEnv as error:
        raise UsageError(str(error)) from None
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        if name in gymnasium.registry:
            raise UsageError(f"The environment '{name}' could not be made: {error}") from None
        raise UsageError(
            f"There is no environment '{name}'.{nearest(name, gymnasium.registry)} Give a Gymnasium id, "
            "dm_control/DOMAIN-TASK, pettingzoo/MODULE, gymnax/NAME, jaxmarl/NAME or file.py:make_env."
        ) from None


def reward_size(env: Any) -> int:
    """MO-Gymnasium's convention: a reward vector is declared by `reward_space`."""
    declared = env.get_wrapper_attr("reward_space") if _has_wrapper_attr(env, "reward_space") else None
    space = declared or getattr(env, "reward_space", None)
    return 1 if space is None else math.prod(space.shape)


def _has_wrapper_attr(env: Any, name: str) -> bool:
    return isinstance(env, gymnasium.Env) and env.has_wrapper_attr(name)


def require_legal_action(mask: np.ndarray | None, agent: str = ONLY_AGENT) -> None:
    if mask is not None and not mask.any():
        who = "The agent" if agent == ONLY_AGENT else f"The agent '{agent}'"
        raise UsageError(
            f"{who} must act, but its '{MASK_KEY}' allows no action. Keep one legal (a no-op, say), "
            "or end its episode."
        )


class EpisodeRecorder:
    """Turns one agent's raw results into packed steps, and adds up its episode."""

    def __init__(self, interface: Interface) -> None:
        assert isinstance(interface.codec, AgentCodec)
        self.codec, self.rewards, self.info_keys = (
            interface.codec,
            interface.rewards,
            interface.settings.info_keys,
        )
        self.length = 0

    def begin(self, observation: Any, info: Mapping[str, Any]) -> TimeStep:
        self.length, self._total, self._pending = 0, 0.0, 0.0
        self._remember(observation, info)
        return self._pack(self.codec.blank_reward, 1.0, _TRUE, _TRUE)

    def add(self, action: Any, reward: Any, observation: Any, info: Mapping[str, Any]) -> None:
        """Take in one environment step."""
        self._pending = self._pending + self.rewards.parts(self._observation, action, reward, observation)
        self.length += 1
        self._remember(observation, info)

    def end_decision(self, discount: float, ended: bool) -> TimeStep:
        """The step that the results since the last one amount to."""
        parts, self._pending = self._pending, 0.0
        self._total = self._total + parts
        return self._pack(self.rewards.learnt(parts), discount, _FALSE, _FALSE if ended else _TRUE)

    def episode(self) -> Episode:
        total = np.broadcast_to(self._total, len(self.rewards.names))
        return Episode(self.rewards.logged(total), self.length, read_info(self._info, self.info_keys))

    def _remember(self, observation: Any, info: Mapping[str, Any]) -> None:
        # A RewardObjective sees this again after the environment may have changed it in place.
        self._observation = copy.deepcopy(observation) if self.rewards.added else observation
        self._info = info

    def _pack(self, reward: Any, discount: float, first: np.bool_, alive: np.bool_) -> TimeStep:
        info = self._info
        if not alive and self.codec.masked and MASK_KEY not in info:
            info = {MASK_KEY: np.ones(self.codec.actions.size, bool)}  # a final step need not have one
        observation, state, mask = self.codec.pack(self._observation, info)
        if alive:
            require_legal_action(mask)
        return TimeStep(observation, state, mask, None, reward, np.float32(discount), first, alive)


class GymSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.spaces = self._describe()

    def _describe(self) -> EnvSpaces:
        _, info = self.raw_reset(0)
        return EnvSpaces.single(
            self.env.observation_space, self.env.action_space, MASK_KEY in info, reward_size(self.env)
        )

    def raw_reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        kind: Any = type(self.env)
        if not {"seed", "kwargs"} & _reset_parameters(kind):
            raise UsageError(
                "The environment's `reset` takes no seed. "
                "Define it as `reset(self, *, seed=None, options=None)`."
            )
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise UsageError(
                "The environment's `reset` must return (observation, info), as Gymnasium's does."
            )
        return result

    def raw_step(self, action: Any) -> tuple[Any, Any, float, bool, Mapping[str, Any]]:
        """The observation, reward and discount, whether the episode has ended, and `info`."""
        result = self.env.step(action)
        if len(result) != 5:
            raise UsageError(
                "The environment's `step` must return (observation, reward, terminated, truncated, info), "
                f"as Gymnasium's does, but it returned {len(result)} values."
            )
        observation, reward, terminated, truncated, info = result
        return observation, reward, 0.0 if terminated else 1.0, bool(terminated or truncated), info

    def connect(self, interface: Interface) -> None:
        self._recorder, self._repeat = EpisodeRecorder(interface), interface.settings.action_repeat
        self.length = 0

    def reset(self, seed: int) -> TimeStep:
        self.length = 0
        return self._recorder.begin(*self.raw_reset(seed))

    def step(self, action: Any) -> TimeStep:
        discount = 1.0
        for _ in range(self._repeat):
            observation, reward, own_discount, ended, info = self.raw_step(action)
            self._recorder.add(action, reward, observation, info)
            discount *= own_discount
            if ended:
                break
        self.length = self._recorder.length
        return self._recorder.end_decision(discount, ended)

    def episode(self) -> Episode:
        return self._recorder.episode()


@functools.cache
def _reset_parameters(kind: Any) -> frozenset[str]:
    parameters = inspect.signature(kind.reset).parameters.values()
    return frozenset("kwargs" if p.kind is p.VAR_KEYWORD else p.name for p in parameters)
