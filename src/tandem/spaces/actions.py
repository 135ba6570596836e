"""The three forms in which policies see an action: a vector in ±1, one index, or `Parts`."""

from __future__ import annotations

import math
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from tandem.settings.common import MOST_CHOICES
from tandem.spaces.action_layout import ActionLayout
from tandem.spaces.action_masks import CombinationMasks, PartMasks, combined
from tandem.spaces.choices import Parts, best_choices
from tandem.types import Array, Key, RawValue, Shape, Tree


class Actions:
    """Every method takes any leading axes, unless it says otherwise."""

    discrete = False  # whether an action is one index
    choices: tuple[int, ...] = ()  # with `Parts`, how many values each choice has

    def __init__(self, layout: ActionLayout) -> None:
        self.layout, self.space, self.size = layout, layout.space, layout.size
        self.masks = PartMasks(layout)

    def blank(self) -> Tree:
        return self._join(np.zeros(self.layout.size, np.float32), np.zeros(len(self.layout.counts), np.int32))

    def to_env(self, action: Tree, xp: ModuleType = np) -> RawValue:
        return self.layout.to_env(*self._split(action), xp)

    def from_env(self, action: RawValue, leading: Shape = ()) -> Tree:
        return self._join(*self.layout.from_env(action, leading))

    def applied(self, action: Tree) -> Tree:
        """The action as the environment gets it, still in the policy's units."""
        return action

    def encode_mask(self, mask: Array) -> Array:
        """A packed mask as models read it. Padding may have no legal action, yet needs finite values."""
        return self.masks.filled(mask)

    def allows(self, mask: Array, action: Tree) -> Array:
        """Whether a packed mask allows one action."""
        choices = self._split(action)[1]
        assert choices is not None
        return self.masks.allows(mask, choices)

    def random(self, key: Key, shape: Shape, mask: Array | None) -> Tree:
        """Uniform over what an encoded `mask` allows."""
        raise NotImplementedError

    def _split(self, action: Tree) -> tuple[Array | None, Array | None]:
        raise NotImplementedError

    def _join(self, values: np.ndarray | None, choices: np.ndarray | None) -> Tree:
        raise NotImplementedError


class ContinuousActions(Actions):
    """One vector of all the values."""

    def applied(self, action: Array) -> Array:
        return self.layout.applied(action)

    def random(self, key: Key, shape: Shape, mask: Array | None) -> Array:
        return jax.random.uniform(key, (*shape, self.size), minval=-1, maxval=1)

    def _split(self, action: Array) -> tuple[Array, None]:
        return action, None

    def _join(self, values: np.ndarray | None, choices: np.ndarray | None) -> np.ndarray | None:
        return values


class DiscreteActions(Actions):
    """Every combination of the choices has its own index."""

    discrete = True

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        self.size = math.prod(layout.counts)
        self._counts = np.array(layout.counts, np.int32)
        self._strides = (self.size // np.cumprod(self._counts)).astype(np.int32)
        if not layout.is_nested:
            self.masks = CombinationMasks(layout)

    def encode_mask(self, mask: Array) -> Array:
        return combined(self.masks.filled(mask), self.masks.counts)

    def allows(self, mask: Array, action: Array) -> Array:
        return combined(mask, self.masks.counts)[action]

    def random(self, key: Key, shape: Shape, mask: Array | None) -> Array:
        scores = jax.random.uniform(key, (*shape, self.size))
        return jnp.argmax(scores if mask is None else jnp.where(mask, scores, -1), -1)

    def _split(self, action: Array) -> tuple[None, Array]:
        index = action[..., None]
        return None, index if len(self._counts) == 1 else index // self._strides % self._counts

    def _join(self, values: np.ndarray | None, choices: np.ndarray | None) -> np.ndarray:
        assert choices is not None
        return np.asarray((choices * self._strides).sum(-1), np.int32)


class PartActions(Actions):
    """Each choice is made apart, so the work grows with the sum of their sizes."""

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        self.choices = layout.counts

    def applied(self, action: Parts) -> Parts:
        values = action.continuous
        return action if values is None else action._replace(continuous=self.layout.applied(values))

    def random(self, key: Key, shape: Shape, mask: Array | None) -> Parts:
        uniform = jax.random.uniform(key, (*shape, self.size + self.masks.size))
        scores = uniform[..., self.size :]
        choices = best_choices(scores if mask is None else jnp.where(mask, scores, -1), self.choices)
        return Parts(2 * uniform[..., : self.size] - 1 if self.size else None, choices)

    def _split(self, action: Parts) -> Parts:
        return action

    def _join(self, values: np.ndarray | None, choices: np.ndarray | None) -> Parts:
        assert choices is not None
        return Parts(values if self.size else None, choices)


def actions_of(
    space: Space[object], action_range: tuple[float, float] | None = None, max_joint: int = MOST_CHOICES
) -> Actions:
    layout = ActionLayout(space, action_range)
    if not layout.counts:
        return ContinuousActions(layout)
    if not layout.size and (len(layout.counts) == 1 or math.prod(layout.counts) <= max_joint):
        return DiscreteActions(layout)
    return PartActions(layout)
