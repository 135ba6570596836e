"""Observations in three forms.

Raw is what the environment gives. Packed is a flat dict of arrays by dotted name, in the raw units,
and is what replay stores. Encoded has the raw nesting again, as float32 that is ready for a network.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike

from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.spaces.batches import is_listed
from tandem.spaces.images import SMALLEST_PICTURE, ImageAxes, is_image
from tandem.spaces.kinds import unsupported
from tandem.spaces.moments import Measured, Moments
from tandem.types import Array, RawValue, Shape, Tree, select, stack

Packed = dict[str, Array]
_REMAINDER = ".remainder"  # ends the name of what float32 rounds off a 64-bit array


_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Feature:
    """The shape of one encoded array. Images are [height, width, channels]."""

    shape: tuple[int, ...]
    image: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout:
    """How one part of an observation space is packed and encoded."""

    features: Tree  # a Feature for each encoded array

    def blank(self) -> Packed:
        raise NotImplementedError

    def pack(self, raw: RawValue, xp: ModuleType = np, leading: Shape = ()) -> Packed:
        """Copy one raw observation or, if `leading` is (rows,), a batch that is stacked or listed.

        `xp` is NumPy, or `jax.numpy` inside a compiled environment.
        """
        if leading and is_listed(raw):
            return stack([self._pack(row, xp, ()) for row in raw])
        return self._pack(raw, xp, leading)

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        raise NotImplementedError

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        raise NotImplementedError

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        """The arrays that have running moments. `counted` flags the observations that count."""
        return {}

    def readings(self) -> dict[str, str]:
        """How networks read each array, in words."""
        raise NotImplementedError


class _Leaf(Layout):
    def __init__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.name, self.shape, self.dtype = name, shape, np.dtype(dtype)

    def blank(self) -> Packed:
        return {self.name: np.zeros(self.shape, self.dtype)}

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        return {self.name: self._array(raw, self.dtype, xp, leading)}

    def _array(self, raw: RawValue, dtype: DTypeLike | None, xp: ModuleType, leading: Shape) -> Array:
        try:
            value = xp.array(raw, dtype)
        except (TypeError, ValueError):
            raise UsageError(
                f"'{self.name}' should be an array of shape {self.shape}, not {raw!r:.80}."
            ) from None
        shape = leading + self.shape
        if value.shape == shape:
            return value
        found, wanted = ([size for size in sizes if size != 1] for sizes in (value.shape, shape))
        if found == wanted:  # a vector that came as a row, say
            return value.reshape(shape)
        batch = f", so {leading[0]} of them need {shape}" if leading else ""
        raise UsageError(f"'{self.name}' has shape {value.shape}, but its space has {self.shape}{batch}.")


class _Numbers(_Leaf):
    def __init__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, standardized: bool) -> None:
        super().__init__(name, shape, dtype)
        self.standardized, self.remainder = standardized, name + _REMAINDER
        self.features = Feature(shape or (1,))

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        value: Array = jnp.asarray(packed[self.name], jnp.float32)
        if self.name in moments:
            value = moments[self.name].standardize(value, packed.get(self.remainder))
        return value if self.shape else value[..., None]

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        if not self.standardized:
            return {}
        return {self.name: Measured(packed[self.name], packed.get(self.remainder), counted)}

    def readings(self) -> dict[str, str]:
        count = math.prod(self.shape)
        numbers = "1 number" if count == 1 else f"{count} numbers"
        return {self.name: f"{numbers}, {'standardised' if self.standardized else 'as given'}"}


class _WideNumbers(_Numbers):
    """Numbers with more digits than float32 has. Each is kept as the sum of two, until it is centred."""

    def blank(self) -> Packed:
        return {name: np.zeros(self.shape, np.float32) for name in (self.name, self.remainder)}

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        exact = self._array(raw, np.float64 if xp is np else None, xp, leading)
        nearest = exact.astype(np.float32)
        remainder = xp.asarray(exact - nearest.astype(exact.dtype), np.float32)
        return {self.name: nearest, self.remainder: remainder}

    def readings(self) -> dict[str, str]:
        return {self.name: f"{super().readings()[self.name]} in double precision"}


class _WholeNumbers(_Numbers):
    """Integers with few values, as numbers and one-hot too. A network can then tell neighbours far apart."""

    def __init__(self, name: str, space: spaces.Box, standardized: bool) -> None:
        super().__init__(name, space.shape, np.float32, standardized)
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        self.values = [np.arange(low, high + 1, dtype=np.float32) for low, high in bounds]
        self.features = Feature((len(self.values) + sum(map(len, self.values)),))

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        given = jnp.asarray(packed[self.name])
        flat = (*given.shape[: given.ndim - len(self.shape)], len(self.values))
        flags = [given.reshape(flat)[..., i : i + 1] == values for i, values in enumerate(self.values)]
        numbers = super().encode(packed, moments).reshape(flat)
        return jnp.concatenate([numbers, *(flag.astype(jnp.float32) for flag in flags)], -1)

    def readings(self) -> dict[str, str]:
        return {self.name: f"{super().readings()[self.name]} and one-hot"}


def has_few_values(space: Space[object], most: int) -> bool:
    """Whether it is a Box of integers whose one-hot vectors have at `most` so many entries in all."""
    if not isinstance(space, spaces.Box) or space.low.dtype.kind not in "iu" or not space.is_bounded():
        return False
    low, high = space.low.astype(float), space.high.astype(float)
    return bool((high - low + 1).sum() <= most and np.abs([low, high]).max() < _EXACT_IN_FLOAT32)


class _Image(_Leaf):
    """Standardised channel by channel, so that convolutions see the same thing alike in every place."""

    def __init__(self, name: str, space: spaces.Box, dtype: DTypeLike, standardized: bool) -> None:
        super().__init__(name, space.shape, dtype)
        self.axes, self.standardized = ImageAxes(space.shape), standardized
        self.features = Feature(self.axes.channels_last_shape, image=True)
        self.low, self.high = 0.0, 1.0
        if space.is_bounded() and min(sorted(space.shape)[-2:]) >= SMALLEST_PICTURE:
            self.low, self.high = float(space.low.min()), float(space.high.max())

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        value = self.axes.to_channels_last(jnp.asarray(packed[self.name], jnp.float32))
        if self.name in moments:
            return moments[self.name].standardize(value)
        return (value - self.low) / ((self.high - self.low) or 1)

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        if not self.standardized:
            return {}
        pixels = self.axes.to_channels_last(packed[self.name])
        xp = pixels.__array_namespace__()
        return {
            self.name: Measured(pixels, None, xp.broadcast_to(counted[..., None, None], pixels.shape[:-1]))
        }

    def readings(self) -> dict[str, str]:
        height, width, channels = self.features.shape
        scaling = "standardised by channel" if self.standardized else "not standardised"
        return {self.name: f"convolutions over {height} x {width} with {channels} channel(s), {scaling}"}


class _Choices(_Leaf):
    """Discrete and MultiDiscrete, as joined one-hot vectors."""

    def __init__(self, name: str, counts: np.ndarray, start: np.ndarray) -> None:
        super().__init__(name, counts.shape, np.int32)
        self.counts, self.start = counts.ravel().tolist(), start.ravel().tolist()
        self.lowest, self.highest = start, start + counts - 1
        self.features = Feature((sum(self.counts),))

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        packed = super()._pack(raw, xp, leading)
        value = packed[self.name]
        if xp is np and ((value < self.lowest) | (value > self.highest)).any():
            raise UsageError(f"'{self.name}' is {raw}, outside its space: {self.lowest} to {self.highest}.")
        return packed

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        value = jnp.asarray(packed[self.name])
        value = value.reshape(*value.shape[: value.ndim - len(self.shape)], len(self.counts))
        parts = [
            value[..., i : i + 1] == np.arange(start, start + count, dtype=np.int32)
            for i, (count, start) in enumerate(zip(self.counts, self.start, strict=True))
        ]
        return jnp.concatenate(parts, -1).astype(jnp.float32)

    def readings(self) -> dict[str, str]:
        return {self.name: f"one-hot, {sum(self.counts)} inputs"}


class _Nested(Layout):
    """Dict and Tuple."""

    def __init__(self, name: str, parts: Mapping[str | int, Layout], is_tuple: bool) -> None:
        self.name, self.parts, self.is_tuple = name, parts, is_tuple
        self.features = self._nest({key: part.features for key, part in parts.items()})

    def _nest(self, values: Mapping[str | int, object]) -> Tree:
        return tuple(values.values()) if self.is_tuple else values

    def blank(self) -> Packed:
        return {name: value for part in self.parts.values() for name, value in part.blank().items()}

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        packed: Packed = {}
        for key, part in self.parts.items():
            try:
                value = raw[key]
            except (KeyError, IndexError, TypeError):
                raise UsageError(
                    f"'{self.name}' lacks the key {key!r}; it needs {list(self.parts)}."
                ) from None
            packed |= part.pack(value, xp, leading)
        return packed

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        return self._nest({key: part.encode(packed, moments) for key, part in self.parts.items()})

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        return {k: v for part in self.parts.values() for k, v in part.measured(packed, counted).items()}

    def readings(self) -> dict[str, str]:
        return {name: words for part in self.parts.values() for name, words in part.readings().items()}


class _Padded(Layout):
    """A Sequence, encoded as {"items": [limit, ...] zero past its end, "mask": [limit]}."""

    def __init__(self, name: str, space: spaces.Sequence, limit: int, settings: Settings) -> None:
        self.name = name
        self.mask = f"{name}.mask"
        self.limit = limit
        self.space = space
        self.item = layout_of(space.feature_space, f"{name}.items", settings)
        items = jax.tree.map(lambda feature: Feature((limit, *feature.shape)), self.item.features)
        self.features = {"items": items, "mask": Feature((limit,))}

    def blank(self) -> Packed:
        items: Packed = {name: np.stack([value] * self.limit) for name, value in self.item.blank().items()}
        return items | {self.mask: np.zeros(self.limit, bool)}

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        if leading:  # sequences differ in length, so a batch of them is never one array
            return stack([self._pack(row, xp, ()) for row in raw])
        if self.space.stack:
            raw = [jax.tree.map(lambda x, i=i: x[i], raw) for i in range(len(jax.tree.leaves(raw)[0]))]
        if len(raw) > self.limit:
            raise UsageError(f"'{self.name}' has {len(raw)} items: raise max_items, which is {self.limit}.")
        packed = self.blank()
        packed[self.mask][: len(raw)] = True
        for index, item in enumerate(raw):
            for name, value in self.item.pack(item).items():
                packed[name][index] = value
        return packed

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        mask = jnp.asarray(packed[self.mask], bool)
        return {"items": select(mask, self.item.encode(packed, moments)), "mask": mask.astype(jnp.float32)}

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        return self.item.measured(packed, counted[..., None] & packed[self.mask])

    def readings(self) -> dict[str, str]:
        return {name: f"a padded list; each item: {words}" for name, words in self.item.readings().items()}


def layout_of(space: Space[object], name: str, settings: Settings) -> Layout:
    match space:
        case spaces.Box():
            return _box_layout(space, name, settings)
        case spaces.MultiBinary():
            return _Numbers(name, space.shape, np.int8, standardized=False)
        case spaces.Discrete():
            return _Choices(name, np.asarray(space.n), np.asarray(space.start))
        case spaces.MultiDiscrete():
            return _Choices(name, space.nvec, space.start)
        case spaces.Dict():
            parts: dict[str | int, Layout] = {
                key: layout_of(space[key], f"{name}.{key}", settings) for key in sorted(space.spaces)
            }
            return _Nested(name, parts, is_tuple=False)
        case spaces.Tuple():
            parts = {i: layout_of(part, f"{name}.{i}", settings) for i, part in enumerate(space.spaces)}
            return _Nested(name, parts, is_tuple=True)
        case spaces.Sequence():
            if settings.max_items is None:
                raise UsageError(f"'{name}' is a Sequence: set max_items to the most items that it can hold.")
            return _Padded(name, space, settings.max_items, settings)
    raise unsupported(space, f"'{name}'")


def _box_layout(space: spaces.Box, name: str, settings: Settings) -> Layout:
    dtype = np.uint8 if space.dtype == np.uint8 else np.float32
    standardized = settings.normalize_observations
    if is_image(space, settings.images):
        return _Image(name, space, dtype, standardized and settings.images == "auto")
    if settings.one_hot_up_to and has_few_values(space, settings.one_hot_up_to):
        return _WholeNumbers(name, space, standardized)
    wide = not np.can_cast(space.dtype, np.float32)
    if wide and standardized and settings.double_precision:
        return _WideNumbers(name, space.shape, dtype, standardized)
    return _Numbers(name, space.shape, dtype, standardized)


def rounded(packed: Packed) -> Packed:
    """A packed observation without its remainders, so as float32 holds it."""
    remainders = {name + _REMAINDER for name in packed}
    return {name: value for name, value in packed.items() if name not in remainders}


def rejoined(packed: Packed) -> Packed:
    """A packed observation with each remainder added to its array, in float64."""
    return {
        name: np.add(value, packed[name + _REMAINDER], dtype=float) if name + _REMAINDER in packed else value
        for name, value in rounded(packed).items()
    }


def flatten(encoded: Tree, features: Tree) -> Array:
    """Join an encoded observation's arrays into one vector: [..., size]."""
    parts = [
        value.reshape(*value.shape[: value.ndim - len(feature.shape)], feature.size)
        for value, feature in zip(jax.tree.leaves(encoded), jax.tree.leaves(features), strict=True)
    ]
    return jnp.concatenate(parts, -1)


def size_of(features: Tree) -> int:
    return sum(feature.size for feature in jax.tree.leaves(features))
