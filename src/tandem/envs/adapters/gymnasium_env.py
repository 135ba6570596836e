"""One agent behind Gymnasium's API."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.envs.adapters.mask_method import UNCALLABLE, find_mask_method, gives_masks, layers, takes
from tandem.envs.episode_info import InfoSums
from tandem.envs.protocol import Simulator
from tandem.errors import UsageError
from tandem.spaces.description import MASK_KEY, ONLY_AGENT, AgentSpaces, EnvSpaces
from tandem.spaces.kinds import paired_entries
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.masks import refuse_late_mask, refuse_unread_mask, with_method_mask
from tandem.spaces.packing import one_flag, pack_observation, pack_step, stand_in_for_none
from tandem.spaces.spec import Interface
from tandem.types import Episode, Info, RawStep, RawValue

STEP_RESULT = "observation, reward, terminated, truncated, info"


def reward_size(env: Any) -> int:
    """MO-Gymnasium's convention: a reward vector is declared by `reward_space`, perhaps within wrappers."""
    for layer in layers(env):
        if any(kind.__name__ == "LinearReward" for kind in type(layer).__mro__):
            break  # MO-Gymnasium's wrapper that makes the rewards one
        if (space := getattr(layer, "reward_space", None)) is not None:
            return math.prod(space.shape)
    return 1


def watches_for_late_mask(interface: Interface, found: EnvSpaces) -> bool:
    """Whether a mask in `step`'s info would be the first that either the policy or the adapter has seen."""
    return all(described.agents[ONLY_AGENT].could_take_mask for described in (interface.spaces, found))


class GymSimulator(Simulator):
    def __init__(self, env: object) -> None:
        self.env, self._mask_method = env, find_mask_method(env)
        self.spaces = self._describe()
        agent = self.spaces.agents[ONLY_AGENT]
        self._could_be_agents = (
            paired_entries(agent.observation, agent.action) if self.spaces.reward_size == 1 else 0
        )

    def _describe(self) -> EnvSpaces:
        _, info = self.raw_reset(0)
        agent = AgentSpaces(self.env.observation_space, self.env.action_space, MASK_KEY in info)
        return EnvSpaces({ONLY_AGENT: self._with_mask_method(agent)}, reward_size=reward_size(self.env))

    def _with_mask_method(self, agent: AgentSpaces) -> AgentSpaces:
        method = self._mask_method
        if agent.could_take_mask and method and takes(method) and gives_masks(method):
            return agent.with_mask_from_method()
        return agent

    def raw_reset(self, seed: int) -> tuple[Any, Info]:
        kind: Any = type(self.env)
        if not {"seed", "kwargs"} & _reset_parameters(kind):
            raise UsageError(
                "The environment's `reset` takes no seed. "
                "Define it as `reset(self, *, seed=None, options=None)`."
            )
        return observation_and_info(self.env.reset(seed=seed))

    def raw_step(self, action: object) -> tuple[Any, Any, float, bool, Info]:
        """The observation, reward and discount, whether the episode has ended, and `info`."""
        observation, reward, terminated, truncated, info = five_values(self.env.step(action), STEP_RESULT)
        if self._could_be_agents > 1 and np.size(reward) == self._could_be_agents:
            raise UsageError(
                f"The reward is {reward!r:.80}, and the spaces are Tuples of as many entries. If those are "
                "agents, set several_agents=True. If the rewards are objectives, declare a `reward_space`."
            )
        terminated = one_flag(terminated, "`terminated`")
        truncated = one_flag(truncated, "`truncated`")
        info = info if isinstance(info, Mapping) else {}
        return observation, reward, 0.0 if terminated else 1.0, terminated or truncated, info

    def connect(self, interface: Interface) -> None:
        self._interface, self._codec = interface, interface.agent_codec
        self._sums = InfoSums(interface)
        self.length = 0
        self._agent = self.spaces.agents[ONLY_AGENT]
        self._asks_for_masks = self._agent.mask_from_method and self._codec.masked
        self._unmasked = watches_for_late_mask(interface, self.spaces)
        if self._unmasked and self._mask_method and not takes(self._mask_method):
            refuse_unread_mask(interface, UNCALLABLE)

    def reset(self, seed: int) -> RawStep:
        self.length = 0
        self._earned = np.zeros(len(self._interface.rewards.names))
        self._sums.begin()
        observation, info = self.raw_reset(seed)
        self._remember(observation, self._with_mask(info))
        observed = pack_observation(self._codec, observation, self._info)
        return pack_step(observed, self._codec.blank_reward, discount=1.0, first=True, alive=True)

    def step(self, action: RawValue) -> RawStep:
        """A held action is let go as soon as the mask forbids it."""
        settings, rewards = self._interface.settings, self._interface.rewards
        action = typed_for(self._agent.action, action)
        parts, discount = np.zeros(len(rewards.names)), 1.0
        costs = np.zeros(len(rewards.costs))
        for repeat in range(settings.action_repeat):
            if repeat and not self._allows(action):
                break
            self.length += 1
            observation, reward, step_discount, ended, info = self.raw_step(action)
            if observation is None:
                observation = stand_in_for_none(self._codec, self._observation, terminated=not step_discount)
            if not ended:
                info = self._with_mask(info)
            elif step_discount and self._asks_for_masks:
                # A time limit bootstraps from the legal actions, if the method still answers there.
                with contextlib.suppress(Exception):
                    info = self._with_mask(info)
            parts += rewards.parts(self._observation, action, reward, observation)
            discount *= step_discount
            if self._sums.keys:
                costs += self._sums.add(info)
            self._remember(observation, info)
            ended = ended or self.length == settings.max_episode_steps
            if ended:
                break
        self._earned += parts
        observed = pack_observation(self._codec, self._observation, self._info, acts=not ended)
        return pack_step(observed, rewards.learnt(parts, costs), discount, first=False, alive=not ended)

    def episode(self) -> Episode:
        returns = self._interface.rewards.logged(self._earned)
        return self._sums.episode(returns, self.length, self._info)

    def _remember(self, observation: RawValue, info: Info) -> None:
        # A RewardObjective sees this again after the environment may have changed it in place.
        self._observation = copy.deepcopy(observation) if self._interface.rewards.added else observation
        self._info = info

    def _allows(self, action: RawValue) -> bool:
        mask = pack_mask(self._codec, self._observation, self._info, acts=False)
        actions = self._codec.actions
        return mask is None or bool(actions.allows(mask, actions.from_env(action)))

    def _with_mask(self, info: Info) -> Info:
        if self._unmasked and info.get(MASK_KEY) is not None:
            refuse_late_mask(self._interface)
        if not self._asks_for_masks:
            return info
        assert self._mask_method is not None
        return with_method_mask(self._codec, info, self._mask_method())


@functools.cache
def _reset_parameters(kind: Any) -> frozenset[str]:
    parameters = inspect.signature(kind.reset).parameters.values()
    return frozenset("kwargs" if p.kind is p.VAR_KEYWORD else p.name for p in parameters)


def five_values(result: object, names: str) -> Sequence[Any]:
    """The result of `step`, which is to hold `names`."""
    if isinstance(result, tuple | list) and len(result) == 5:
        return result
    given = f"{len(result)} values" if isinstance(result, tuple | list) else f"{result!r:.80}"
    raise UsageError(f"The environment's `step` must return ({names}), but it returned {given}.")


def observation_and_info(result: object) -> tuple[Any, Info]:
    """The result of Gymnasium's `reset`."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise UsageError("The environment's `reset` must return (observation, info), as Gymnasium's does.")
    return result


def typed_for(space: Space[object], action: Any) -> Any:
    """A Discrete action in the environment's own integer type, which a stored policy may not know."""
    differs = isinstance(space, spaces.Discrete) and getattr(action, "dtype", None) != space.dtype
    return np.asarray(action, space.dtype).reshape(())[()] if differs else action
