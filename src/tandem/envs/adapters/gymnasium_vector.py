"""The user's own Gymnasium `VectorEnv`, under any of its three autoreset modes.

Its arrays are packed whole. A copy is taken alone only as its episode ends, or for what is a Python object
already or must be given to one, such as a `RewardObjective`.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Dict
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from tandem.envs.adapters.batched_simulators import PRIVILEGED_KEYS, BatchedSimulator
from tandem.envs.adapters.gymnasium_env import (
    STEP_RESULT,
    five_values,
    observation_and_info,
    reward_size,
    typed_for,
    watches_for_late_mask,
)
from tandem.envs.adapters.mask_method import MASK_METHOD, UNCALLABLE, find_mask_method, gives_masks, takes
from tandem.envs.adapters.tensors import AsNumpy, first_tensor
from tandem.envs.adapters.vector_info import CopyInfo, VectorSums, final_observations, last_info, row_of
from tandem.envs.calls import Call
from tandem.envs.copies import with_action
from tandem.envs.protocol import BatchStep, Seeds
from tandem.errors import UsageError, naming
from tandem.process.watchdog import GRACE_SECONDS, Watch, unwatched
from tandem.spaces.agent import Observed
from tandem.spaces.batches import flags_of, is_listed
from tandem.spaces.description import MASK_KEY, ONLY_AGENT, AgentSpaces, EnvSpaces
from tandem.spaces.goals import SUCCESS
from tandem.spaces.masks import refuse_late_mask, refuse_unread_mask, with_method_mask
from tandem.spaces.nesting import row_at
from tandem.spaces.notices import warn_once
from tandem.spaces.packing import pack_observation, pack_step
from tandem.spaces.spec import Interface
from tandem.types import Episode, Info, RawValue, Tree, repeated, select

_NO_FINALS = (
    "This environment resets a copy within the step that ends its episode (AutoresetMode.SAME_STEP), but "
    "gives no info['final_obs']"
)


class GymVector:
    """A `VectorEnv` seeds only its first episodes, and cannot hold one copy still while others step."""

    def __init__(self, env: VectorEnv[object, object, object]) -> None:
        self.count, self._mode = env.num_envs, _autoreset_mode(env)
        self._watch: Watch = unwatched
        observations, info = observation_and_info(env.reset(seed=0))
        self.env = env if (tensor := first_tensor(observations)) is None else AsNumpy(env, tensor)
        agent = AgentSpaces(env.single_observation_space, env.single_action_space, MASK_KEY in info)
        self._mask_method = method = _mask_method(env) if agent.could_take_mask else None
        if method and takes(method) and gives_masks(method):
            agent = agent.with_mask_from_method()
        self.spaces = EnvSpaces({ONLY_AGENT: agent}, reward_size=reward_size(env))

    @property
    def defaults(self) -> dict[str, object]:
        """The settings that its kind of simulator implies."""
        space = self.env.single_observation_space
        if not (isinstance(self.env.unwrapped, BatchedSimulator) and isinstance(space, Dict)):
            return {}
        privileged = tuple(key for key in PRIVILEGED_KEYS if key in space.spaces)
        return {"critic_only": privileged} if 0 < len(privileged) < len(space) else {}

    @property
    def needs_action(self) -> bool:
        return self._started and not self._waiting.any()

    def connect(self, interface: Interface, seeds: Seeds, watch: Watch = unwatched) -> GymVector:
        if interface.settings.action_repeat != 1:
            raise UsageError(
                "'action_repeat' cannot apply to a VectorEnv: pass a function that makes one copy instead."
            )
        if interface.settings.max_episode_steps and not self._resets_single_copies():
            raise UsageError(
                f"'max_episode_steps' cannot apply to a {type(self.env).__name__}, which may not be able to "
                "reset one copy alone. Pass a function that makes one copy, or give it its own limit."
            )
        self._interface, self._codec = interface, interface.agent_codec
        self._watch, self._seed = watch, seeds(0, 0)
        self._started, self._ticks = False, 0
        self._latest = repeated(self._codec.blank()._replace(action=None), self.count)
        # Copies that were reset as their episode ended, and the first steps that they are yet to show.
        self._waiting = np.zeros(self.count, bool)
        self._first_steps = self._latest
        self._lengths = np.zeros(self.count, int)
        self._earned = np.zeros((self.count, len(interface.rewards.names)))
        self._sums = VectorSums(interface, self.count)
        self._infos: Info = {}
        self._was_reset = np.zeros(self.count, bool)  # within the latest step
        self._observations: list[RawValue] = []  # each copy's latest, if a `RewardObjective` will read it
        has_method = self.spaces.agents[ONLY_AGENT].mask_from_method
        self._asks_for_masks = has_method and interface.spaces.agents[ONLY_AGENT].masked
        self._unmasked = watches_for_late_mask(interface, self.spaces)
        if self._unmasked and self._mask_method and not takes(self._mask_method):
            refuse_unread_mask(interface, UNCALLABLE)
        return self

    def reseed(self, seeds: Seeds) -> None:
        """Before the first step, take up the seeds of a resumed run."""
        self._seed = seeds(0, 0)

    def step(self, action: Tree) -> BatchStep:
        """A copy that waits shows its first step in a call of its own, in which no other moves."""
        if not self._started:
            self._started = True
            self._reset(np.ones(self.count, bool), seed=self._seed)
        if self._waiting.any():
            written, self._waiting = self._waiting, np.zeros(self.count, bool)
            self._latest = select(written, self._first_steps, self._latest, np)
            self._begin_episodes(written)
            return BatchStep(with_action(self._latest, action), written, 0, [])

        acting = np.asarray(self._latest.alive)  # the others are reset by this step
        raw_action = typed_for(self.env.single_action_space, self._codec.to_env(action))
        result = self._watch(self.env.step, 0)(raw_action)
        observations, rewards, terminated, truncated, self._infos = five_values(result, STEP_RESULT)
        terminated = acting & flags_of(terminated, "terminated", self.count)
        ended = terminated | (acting & flags_of(truncated, "truncated", self.count))
        self._was_reset = was_reset = ended & (self._mode == AutoresetMode.SAME_STEP)
        finals = self._final_observations()
        self._refuse_late_masks(acting & ~ended)

        parts = self._reward_parts(acting, raw_action, rewards, observations, finals)
        self._count_step(acting, parts)
        reward = self._interface.rewards.learnt(parts, self._sums.add_step(self._infos, acting, was_reset))
        alive = ~ended & (self._lengths != self._interface.settings.max_episode_steps)
        self._ticks += 1
        with naming(f"At step {self._ticks} of the copies"):
            observed = self._observe(observations, self._infos, acts=alive | was_reset)
        if was_reset.any():
            self._hold_back(was_reset, observed)
            observed = self._with_finals(observed, finals)
        self._latest = pack_step(observed, reward, ~terminated, ~acting, alive)
        episodes = [(index, self._episode(index)) for index in np.flatnonzero(~alive).tolist()]

        resets_itself = ended & (self._mode != AutoresetMode.DISABLED)
        if (to_reset := ~alive & ~resets_itself).any():
            self._reset(to_reset, options={"reset_mask": to_reset.copy()})
        return BatchStep(
            with_action(self._latest, action), np.ones(self.count, bool), int(acting.sum()), episodes
        )

    def episodes_as_long_as(self, length: int) -> list[tuple[int, Episode]]:
        """Those in progress, so far, each with its copy."""
        overdue = np.flatnonzero(self._latest.alive & (self._lengths >= length))
        return [(index, self._episode(index)) for index in overdue.tolist()]

    def _reset(self, copies: np.ndarray, **arguments: Any) -> None:
        observations, infos = self._watch(self.env.reset, 0)(**arguments)
        self._hold_back(copies, self._observe(observations, infos, acts=copies))

    def _hold_back(self, copies: np.ndarray, observed: Observed) -> None:
        everyone = np.ones(self.count, bool)
        no_reward = np.zeros_like(self._latest.reward)
        steps = pack_step(observed, no_reward, discount=everyone, first=everyone, alive=everyone)
        self._first_steps = select(copies, steps, self._first_steps, np)
        self._waiting = self._waiting | copies

    def _observe(self, observations: RawValue, infos: Info, acts: np.ndarray) -> Observed:
        if self._interface.rewards.added:
            self._observations = copy.deepcopy(list(iterate(self.env.observation_space, observations)))
        if self._asks_for_masks:
            infos = {MASK_KEY: self._method_masks()}
        return pack_observation(self._codec, observations, infos, acts, leading=(self.count,))

    def _method_masks(self) -> RawValue:
        assert self._mask_method is not None
        masks: RawValue = self._watch(self._mask_method, 0)()
        if isinstance(masks, Mapping):
            return masks
        if masks is None or len(masks) != self.count:
            raise UsageError(f"`{MASK_METHOD}()` must give a mask for each of the {self.count} copies.")
        if isinstance(masks, np.ndarray) and not is_listed(masks):
            return self._codec.actions.masks.from_method(masks, leading=(self.count,))
        return [with_method_mask(self._codec, None, mask)[MASK_KEY] for mask in masks]

    def _final_observations(self) -> RawValue:
        """Of the copies that were reset within the step. None if there are none, or it gives none."""
        if not self._was_reset.any():
            return None
        finals = final_observations(self._infos)
        listed = (
            [finals[index] for index in np.flatnonzero(self._was_reset)] if is_listed(finals) else [finals]
        )
        if not any(final is None for final in listed):
            return finals
        if self._codec.goals or self._interface.rewards.added:
            needer = "'hindsight'" if self._codec.goals else "a RewardObjective"
            raise UsageError(
                f"{_NO_FINALS}, which {needer} needs. Put each episode's last observation there."
            )
        warn_once(
            self._interface,
            f"{_NO_FINALS}. The observation before stands in for it, so the value at a time limit is that "
            "of one step earlier. To be exact, put each episode's last observation there.",
        )
        return None

    def _with_finals(self, observed: Observed, finals: RawValue) -> Observed:
        """`observed`, which may be changed in place."""
        if finals is None:
            before = Observed(self._latest.observation, self._latest.state, self._latest.mask)
            return select(self._was_reset, before, observed, np)
        if not is_listed(finals):
            unmasked = {key: self._infos[key] for key in [SUCCESS] if key in self._infos}
            infos: RawValue = self._infos.get("final_info")
            with naming("info['final_obs']"):
                packed = pack_observation(
                    self._codec,
                    finals,
                    infos if isinstance(infos, Mapping) else unmasked,
                    False,
                    np,
                    (self.count,),
                )
            return select(self._was_reset, packed, observed, np)
        for index in np.flatnonzero(self._was_reset).tolist():
            info = last_info(self._infos, index, was_reset=True)
            final = pack_observation(self._codec, finals[index], info, acts=False)
            for rows, row in zip(jax.tree.leaves(observed), jax.tree.leaves(final), strict=True):
                rows[index] = row
        return observed

    def _reward_parts(
        self,
        acting: np.ndarray,
        action: RawValue,
        reward: RawValue,
        observations: RawValue,
        finals: RawValue,
    ) -> np.ndarray:
        """[copies, parts], with zeros for those that did not act."""
        rewards = self._interface.rewards
        if not rewards.added:
            return np.where(acting[:, None], rewards.given_parts(reward, leading=(self.count,)), 0)
        parts = np.zeros_like(self._earned)
        for index, following in enumerate(iterate(self.env.observation_space, observations)):
            if acting[index]:
                following = row_of(finals, index) if self._was_reset[index] else following
                parts[index] = rewards.parts(
                    self._observations[index], row_at(action, index), reward[index], following
                )
        return parts

    def _begin_episodes(self, copies: np.ndarray) -> None:
        self._lengths[copies] = 0
        self._earned[copies] = 0
        self._sums.begin_copies(copies)

    def _count_step(self, acting: np.ndarray, parts: np.ndarray) -> None:
        self._begin_episodes(~acting)
        self._lengths += acting
        self._earned += parts

    def _episode(self, index: int) -> Episode:
        returns = self._interface.rewards.logged(self._earned[index])
        info = last_info(self._infos, index, self._was_reset[index])
        return self._sums.episode_of(index, returns, int(self._lengths[index]), info)

    def _refuse_late_masks(self, going_on: np.ndarray) -> None:
        if self._unmasked and self._infos.get(MASK_KEY) is not None:
            infos = (CopyInfo(self._infos, index) for index in np.flatnonzero(going_on).tolist())
            if any(info.get(MASK_KEY) is not None for info in infos):
                refuse_late_mask(self._interface)

    def _resets_single_copies(self) -> bool:
        """Only Gymnasium's own two promise to in every mode, and some of its wrappers cannot."""
        return self._mode == AutoresetMode.DISABLED or isinstance(self.env, SyncVectorEnv | AsyncVectorEnv)

    def call(self, call: Call) -> list[object]:
        env = self.env.unwrapped
        if hasattr(env, "call"):
            return list(self._watch(env.call, GRACE_SECONDS)(call.method, *call.args, **call.kwargs))
        return [self._watch(getattr(env, call.method), GRACE_SECONDS)(*call.args, **call.kwargs)]

    def close(self) -> None:
        self._watch(self.env.close, 0)()


def _autoreset_mode(env: VectorEnv[object, object, object]) -> AutoresetMode:
    """Gymnasium 1.1.0 writes the mode into metadata that instances share, so an attribute comes first."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if env.metadata is not env.unwrapped.metadata and "autoreset_mode" in env.metadata:
        return AutoresetMode(declared)  # a wrapper has a mode of its own
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _mask_method(env: VectorEnv[object, object, object]) -> Callable[..., object] | None:
    """What gives every copy's mask: the batch's own method, or else that of each copy."""
    inner = env.unwrapped
    if (method := find_mask_method(env)) or not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return method
    with contextlib.suppress(AttributeError):  # copies that are no subclass of Gymnasium's Env
        # Asked first, since a missing attribute would end an AsyncVectorEnv's processes.
        if all(inner.call("has_wrapper_attr", MASK_METHOD)):
            return functools.partial(inner.call, MASK_METHOD)
    return None
