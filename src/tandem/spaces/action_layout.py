"""Between an action space's nested arrays, in the environment's units, and two flat vectors.

Those are its continuous values [..., D], scaled to ±1, and its discrete choices [..., K], counted from 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from tandem.errors import UsageError
from tandem.settings.common import MOST_CHOICES
from tandem.spaces.kinds import is_continuous, open_sides, values_of
from tandem.spaces.nesting import Leaf, leaves, nested
from tandem.types import Array, RawValue, Shape


class ContinuousLeaf:
    """A Box of floats. Without `action_range`, an unbounded entry is neither scaled nor clipped."""

    def __init__(self, leaf: Leaf, action_range: tuple[float, float] | None) -> None:
        self.leaf, self.space, self.size = leaf, leaf.space, math.prod(leaf.space.shape)
        below, above = open_sides(self.space)
        lowest, highest = action_range or (-np.inf, np.inf)
        self.low = np.where(below, lowest, self.space.low).astype(self.space.dtype)
        self.high = np.where(above, highest, self.space.high).astype(self.space.dtype)
        if ((self.low >= self.high) & (below | above)).any():
            raise UsageError(
                f"action_range={action_range} leaves no room within the bounds that '{leaf.name}' has, "
                f"{self.space}: widen it."
            )
        low, high = self.low.astype(np.float64).ravel(), self.high.astype(np.float64).ravel()
        # What ±1 stand for. An open side lies 2 from the other, or 1 from zero.
        start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        end = np.where(np.isfinite(high), high, start + 2)
        self.centre, self.radius = (end + start) / 2, (end - start) / 2
        fixed = self.radius == 0
        self.scaled_low = np.where(np.isfinite(low), np.where(fixed, 0, -1), -np.inf).astype(np.float32)
        self.scaled_high = np.where(np.isfinite(high), np.where(fixed, 0, 1), np.inf).astype(np.float32)

    def to_env(self, values: Array, xp: ModuleType) -> Array:
        """[..., size] to [..., *shape]. Clipping comes last, so rounding cannot leave the space."""
        scaled = (self.centre + self.radius * values).reshape((*values.shape[:-1], *self.space.shape))
        dtype = self.space.dtype if xp is np else jnp.float32
        return xp.asarray(xp.minimum(xp.maximum(scaled.astype(dtype), self.low), self.high))

    def from_env(self, raw: np.ndarray) -> np.ndarray:
        return ((_flat(raw, self.space) - self.centre) / np.where(self.radius > 0, self.radius, 1)).astype(
            np.float32
        )


class DiscreteLeaf:
    """Discrete, MultiDiscrete, MultiBinary, or a Box of integers. Each entry is one choice."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.space = leaf, leaf.space
        self.counts, start = values_of(leaf.space)
        self.size = len(self.counts)
        if max(self.counts, default=0) > MOST_CHOICES or max(map(abs, start), default=0) > 2**30:
            raise UsageError(
                f"'{leaf.name}' is {self.space}, and Tandem chooses among at most {MOST_CHOICES:,} values "
                "for one entry, each below 2**30. Declare a Box of floats, and round it in the environment."
            )
        self.start = np.array(start, np.int32)

    @property
    def names(self) -> list[str]:
        """Of its entries."""
        if not self.space.shape:
            return [self.leaf.name]
        return [f"{self.leaf.name}{list(index)}" for index in np.ndindex(*self.space.shape)]

    def to_env(self, choices: Array, xp: ModuleType) -> Array:
        raw = (choices + self.start).reshape((*choices.shape[:-1], *self.space.shape))
        return raw.astype(self.space.dtype) if xp is np else raw

    def from_env(self, raw: np.ndarray) -> np.ndarray:
        choices = _flat(raw, self.space) - self.start
        if not ((choices >= 0) & (choices < self.counts) & (choices % 1 == 0)).all():
            shown = raw.astype(int) if (raw % 1 == 0).all() else raw
            raise UsageError(f"The {self.leaf.name} {shown} is outside its space, {self.space}.")
        return choices.astype(np.int32)


class ActionLayout:
    def __init__(self, space: Space[object], action_range: tuple[float, float] | None = None) -> None:
        self.space, self.leaves = space, leaves(space, "action")
        self.parts = [
            ContinuousLeaf(leaf, action_range) if is_continuous(leaf.space) else DiscreteLeaf(leaf)
            for leaf in self.leaves
        ]
        self.continuous = [part for part in self.parts if isinstance(part, ContinuousLeaf)]
        self.discrete = [part for part in self.parts if isinstance(part, DiscreteLeaf)]
        self.size = sum(part.size for part in self.continuous)
        self.counts = tuple(count for part in self.discrete for count in part.counts)
        if not (self.size or self.counts):
            raise UsageError(f"The action space {space} is empty: give it at least one part.")
        self.is_nested = bool(self.leaves[0].path)
        places = _places(self.continuous) | _places(self.discrete)
        self._places = [places[part] for part in self.parts]
        # Dividing a density by this turns it from scaled units into the environment's.
        self.log_volume = sum(float(np.log(part.radius[part.radius > 0]).sum()) for part in self.continuous)

    def to_env(self, values: Array | None, choices: Array | None, xp: ModuleType) -> RawValue:
        raws = []
        for part, place in zip(self.parts, self._places, strict=True):
            flat = values if isinstance(part, ContinuousLeaf) else choices
            assert flat is not None
            raws.append(part.to_env(flat[..., place], xp))
        return nested(self.space, iter(raws)) if self.is_nested else raws[0]

    def from_env(self, raw: RawValue, leading: Shape) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The values and the choices of one action or, if `leading` is (rows,), of stacked ones."""

        def joined(parts: Sequence[ContinuousLeaf | DiscreteLeaf]) -> np.ndarray | None:
            arrays = [part.from_env(array_of(part.leaf, raw, leading)) for part in parts]
            return np.concatenate(arrays, -1) if arrays else None

        return joined(self.continuous), joined(self.discrete)

    def applied(self, values: Array) -> Array:
        """Continuous values as the environment gets them, still scaled."""
        low = np.concatenate([part.scaled_low for part in self.continuous])
        return jnp.clip(values, low, np.concatenate([part.scaled_high for part in self.continuous]))


def holds_actions(outer: Space[object], inner: Space[object]) -> bool:
    """Whether the spaces are nested and shaped alike, and every action of `inner` is one of `outer`'s."""
    big, small = ActionLayout(outer).parts, ActionLayout(inner).parts
    if [(p.leaf.path, type(p), p.space.shape) for p in big] != [
        (p.leaf.path, type(p), p.space.shape) for p in small
    ]:
        return False

    def bounds(part: ContinuousLeaf | DiscreteLeaf) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(part, DiscreteLeaf):
            return part.start, part.start + part.counts - 1
        return part.low.astype(np.float32), part.high.astype(np.float32)

    pairs = zip(map(bounds, big), map(bounds, small), strict=True)
    return all((low <= least).all() and (most <= high).all() for (low, high), (least, most) in pairs)


def array_of(leaf: Leaf, raw: RawValue, leading: Shape = ()) -> np.ndarray:
    """One leaf of a raw action that the user gave, in float64: [*leading, *shape]."""
    try:
        given = leaf.of(raw)
    except (KeyError, IndexError, TypeError):
        raise UsageError(f"The action {raw!r:.80} lacks its part '{leaf.name}'.") from None
    shape = leading + leaf.space.shape
    try:
        array = np.asarray(given, np.float64)
        array = array.reshape(shape) if array.size == 1 and not leading else array
    except (TypeError, ValueError):
        array = None
    if array is not None and array.shape == shape:
        return array
    if leading and array is not None:
        name = leaf.name.replace("action", "actions", 1)
        raise UsageError(f"'{name}' has shape {array.shape}, but {leading[0]} observations need {shape}.")
    raise UsageError(f"The {leaf.name} {given!r:.80} does not have the shape of its space, {leaf.space}.")


def _places(parts: Sequence[ContinuousLeaf | DiscreteLeaf]) -> dict[ContinuousLeaf | DiscreteLeaf, slice]:
    edges = itertools.accumulate((part.size for part in parts), initial=0)
    return {part: slice(*ends) for part, ends in zip(parts, itertools.pairwise(edges), strict=True)}


def _flat(raw: np.ndarray, space: Space[object]) -> np.ndarray:
    shape = space.shape or ()
    return raw.reshape(*raw.shape[: raw.ndim - len(shape)], math.prod(shape))
