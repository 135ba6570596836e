"""One agent's packed steps: their shapes, and how they are stacked and encoded for networks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tandem.errors import UsageError, nearest
from tandem.settings.common import Settings, wants_hindsight
from tandem.spaces.actions import actions_of
from tandem.spaces.columns import ByColumn
from tandem.spaces.description import MASK_KEY, AgentSpaces
from tandem.spaces.goals import Goals, pack_success
from tandem.spaces.moments import Measured, Moments
from tandem.spaces.observations import Feature, Layout, Packed, flatten, layout_of, size_of
from tandem.types import Array, EncodedStep, Key, RawStep, RawValue, TimeStep, Tree, select


class Observed(NamedTuple):
    """The fields of a step that come from one agent's observation and `info`."""

    observation: Packed
    state: Packed | None
    mask: Array | None


class AgentCodec:
    """Translates one agent's steps, with any leading axes."""

    def __init__(self, agent: AgentSpaces, settings: Settings, blank_reward: np.ndarray) -> None:
        self.spaces, self.blank_reward = agent, blank_reward
        self.frames = settings.frame_stack
        self.actions = actions_of(agent.action, settings.action_range, settings.max_joint_actions)
        self.masked = agent.mask_in_info or agent.mask_in_observation
        if self.masked and not self.actions.layout.counts:
            raise UsageError(f"'{MASK_KEY}' needs discrete actions, but the action space is {agent.action}.")
        self.visible, self.hidden = _split(agent, settings)
        self.goals = Goals(agent.observation) if wants_hindsight(settings) else None
        self.features = jax.tree.map(
            lambda feature: Feature((*feature.shape[:-1], feature.shape[-1] * self.frames), feature.image),
            self.visible.features,
        )
        self.state_size = size_of(self.hidden.features) if self.hidden else 0
        self.blank_observed = Observed(*self.blank()[:3])

    def blank(self) -> RawStep:
        """A packed step of zeros, from which no action is taken."""
        state = self.hidden.blank() if self.hidden else None
        step = TimeStep(
            observation=self.visible.blank(),
            state=(state or {}) | pack_success(None) if self.goals else state,
            mask=np.ones(self.actions.masks.size, bool) if self.masked else None,
            action=self.actions.blank(),
            reward=self.blank_reward,
            discount=np.zeros((), np.float32),
            first=np.zeros((), bool),
            alive=np.zeros((), bool),
        )
        return RawStep(step)

    def to_env(self, action: Tree, xp: ModuleType = np) -> RawValue:
        return self.actions.to_env(action, xp)

    def random_action(self, key: Key, step: RawStep) -> Tree:
        mask = None if step.mask is None else self.actions.encode_mask(step.mask)
        return self.actions.random(key, step.first.shape, mask)

    def blank_frames(self) -> tuple[Packed, ...]:
        return (self.visible.blank(),) * (self.frames - 1)

    def stack(self, step: RawStep, frames: Tree) -> tuple[RawStep, Tree]:
        """The step with a tuple of frames, oldest first, as its observation; and the frames to keep."""
        stacked = (*(select(step.first, step.observation, frame) for frame in frames), step.observation)
        return step._replace(observation=stacked), stacked[1:]

    def frames_before(self, steps: Sequence[RawStep]) -> tuple[Packed, ...]:
        """What `stack` takes with the first of `steps`, which run back in time, one for each frame."""
        frames, began = [steps[0].observation], steps[0].first
        for step in steps[1:]:
            frames.append(select(began, frames[-1], step.observation))
            began = began | step.first
        return tuple(frames[:0:-1])

    def measured(self, step: RawStep, counted: Array) -> dict[str, Measured]:
        """The arrays of packed steps that have moments, nested as those are. `counted` flags the steps."""
        hidden = self.hidden.measured(step.state, counted) if self.hidden else {}
        measured = self.visible.measured(step.observation, counted) | hidden
        return self.goals.widened(measured, counted.ndim) if self.goals else measured

    def encode(self, moments: Mapping[str, Moments], step: RawStep) -> EncodedStep:
        """A stacked step as networks read it. `state` becomes one vector, or stays None."""
        frames = [self.visible.encode(frame, moments) for frame in step.observation]
        observation = jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), *frames)
        state = None
        if self.hidden and step.state is not None:
            state = flatten(self.hidden.encode(step.state, moments), self.hidden.features)
        mask = None if step.mask is None else self.actions.encode_mask(step.mask)
        return EncodedStep(step._replace(observation=observation, state=state, mask=mask))


def _split(agent: AgentSpaces, settings: Settings) -> tuple[Layout, Layout | None]:
    """The layouts of what the policy sees, and of what only critics see."""
    space, hidden = agent.observation, settings.critic_only
    if not isinstance(space, spaces.Dict):
        if hidden:
            raise UsageError(f"'critic_only' needs a Dict observation, but the space is {space}.")
        whole = layout_of(space, "observation", settings)
        return ByColumn(
            whole, agent.logs.observations
        ) if agent.logs and agent.logs.observations else whole, None
    for key in hidden:
        if key not in space.spaces:
            keys = list(space.spaces)
            raise UsageError(f"'critic_only' names '{key}', which is not one of {keys}.{nearest(key, keys)}")
    visible = [key for key in space.spaces if key not in hidden and key != MASK_KEY]
    if not visible:
        raise UsageError("The policy would see nothing: leave at least one key out of 'critic_only'.")

    def layout(keys: Sequence[str]) -> Layout:
        return layout_of(spaces.Dict({key: space[key] for key in keys}), "observation", settings)

    return layout(visible), layout(hidden) if hidden else None
