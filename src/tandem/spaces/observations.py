"""Observations in three forms.

Raw is what the environment gives. Packed is a flat dict of arrays by dotted name, in the raw units,
and is what replay stores. Encoded has the raw nesting again, as float32 that is ready for a network.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError
from tandem.spaces.description import unsupported
from tandem.spaces.moments import Moments
from tandem.types import Array, Tree, select

Packed = dict[str, Any]
_SMALLEST_IMAGE = 16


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

    def pack(self, raw: Any, xp: ModuleType = np) -> Packed:
        """Copy one raw observation. `xp` is NumPy, or `jax.numpy` inside a compiled environment."""
        raise NotImplementedError

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        raise NotImplementedError

    def measured(self, packed: Packed, counted: Any) -> dict[str, tuple[Array, Any]]:
        """The arrays that have running moments, each with the flags of the entries that count."""
        return {}


class _Leaf(Layout):
    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        self.name, self.shape, self.dtype = name, shape, np.dtype(dtype)

    def blank(self) -> Packed:
        return {self.name: np.zeros(self.shape, self.dtype)}

    def pack(self, raw: Any, xp: ModuleType = np) -> Packed:
        try:
            value = xp.array(raw, self.dtype)
        except (TypeError, ValueError):
            raise UsageError(
                f"'{self.name}' should be an array of shape {self.shape}, not {raw!r:.80}."
            ) from None
        if value.shape != self.shape:
            if value.size != 1 or math.prod(self.shape) != 1:
                raise UsageError(f"'{self.name}' has shape {value.shape}, but its space has {self.shape}.")
            value = value.reshape(self.shape)
        return {self.name: value}


class _Numbers(_Leaf):
    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any, standardized: bool) -> None:
        super().__init__(name, shape, dtype)
        self.standardized = standardized
        self.features = Feature(shape or (1,))

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        value = jnp.asarray(packed[self.name], jnp.float32)
        if self.name in moments:
            value = moments[self.name].standardize(value)
        return value if self.shape else value[..., None]

    def measured(self, packed: Packed, counted: Any) -> dict[str, tuple[Array, Any]]:
        return {self.name: (packed[self.name], counted)} if self.standardized else {}


class _Image(_Leaf):
    def __init__(self, name: str, space: spaces.Box, dtype: Any) -> None:
        super().__init__(name, space.shape, dtype)
        self.low, self.high = float(space.low.min()), float(space.high.max())
        self.channels_first = len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])
        shape = (*space.shape[1:], space.shape[0]) if self.channels_first else (*space.shape, 1)[:3]
        self.features = Feature(shape, image=True)

    @staticmethod
    def fits(space: spaces.Box) -> bool:
        sides = sorted(space.shape)[-2:]
        pictorial = len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)
        return pictorial and min(sides) >= _SMALLEST_IMAGE and space.is_bounded()

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Array:
        value = (jnp.asarray(packed[self.name], jnp.float32) - self.low) / ((self.high - self.low) or 1)
        if self.channels_first:
            return jnp.moveaxis(value, -3, -1)
        return value if len(self.shape) == 3 else value[..., None]


class _Choices(_Leaf):
    """Discrete and MultiDiscrete, as joined one-hot vectors."""

    def __init__(self, name: str, counts: np.ndarray, start: np.ndarray) -> None:
        super().__init__(name, counts.shape, np.int32)
        self.counts, self.start = counts.ravel().tolist(), start.ravel().tolist()
        self.lowest, self.highest = start, start + counts - 1
        self.features = Feature((sum(self.counts),))

    def pack(self, raw: Any, xp: ModuleType = np) -> Packed:
        packed = super().pack(raw, xp)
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


class _Nested(Layout):
    """Dict and Tuple."""

    def __init__(self, name: str, parts: dict[Any, Layout], is_tuple: bool) -> None:
        self.name, self.parts, self.is_tuple = name, parts, is_tuple
        self.features = self._nest({key: part.features for key, part in parts.items()})

    def _nest(self, values: dict[Any, Any]) -> Tree:
        return tuple(values.values()) if self.is_tuple else values

    def blank(self) -> Packed:
        return {name: value for part in self.parts.values() for name, value in part.blank().items()}

    def pack(self, raw: Any, xp: ModuleType = np) -> Packed:
        packed: Packed = {}
        for key, part in self.parts.items():
            try:
                value = raw[key]
            except (KeyError, IndexError, TypeError):
                raise UsageError(
                    f"'{self.name}' lacks the key {key!r}; it needs {list(self.parts)}."
                ) from None
            packed |= part.pack(value, xp)
        return packed

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        return self._nest({key: part.encode(packed, moments) for key, part in self.parts.items()})

    def measured(self, packed: Packed, counted: Any) -> dict[str, tuple[Array, Any]]:
        return {k: v for part in self.parts.values() for k, v in part.measured(packed, counted).items()}


class _Padded(Layout):
    """A Sequence, encoded as {"items": [limit, ...] zero past its end, "mask": [limit]}."""

    def __init__(self, name: str, space: spaces.Sequence, limit: int) -> None:
        self.name, self.mask, self.limit, self.space = name, f"{name}.mask", limit, space
        self.item = layout_of(space.feature_space, f"{name}.items", limit)
        items = jax.tree.map(lambda feature: Feature((limit, *feature.shape)), self.item.features)
        self.features = {"items": items, "mask": Feature((limit,))}

    def blank(self) -> Packed:
        items = {name: np.stack([value] * self.limit) for name, value in self.item.blank().items()}
        return items | {self.mask: np.zeros(self.limit, bool)}

    def pack(self, raw: Any, xp: ModuleType = np) -> Packed:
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

    def measured(self, packed: Packed, counted: Any) -> dict[str, tuple[Array, Any]]:
        return self.item.measured(packed, counted[..., None] & packed[self.mask])


def layout_of(space: Space[Any], name: str, max_items: int | None = None) -> Layout:
    match space:
        case spaces.Box():
            dtype = np.uint8 if space.dtype == np.uint8 else np.float32
            return (
                _Image(name, space, dtype) if _Image.fits(space) else _Numbers(name, space.shape, dtype, True)
            )
        case spaces.MultiBinary():
            return _Numbers(name, space.shape, np.int8, standardized=False)
        case spaces.Discrete():
            return _Choices(name, np.asarray(space.n), np.asarray(space.start))
        case spaces.MultiDiscrete():
            return _Choices(name, space.nvec, space.start)
        case spaces.Dict():
            parts = {key: layout_of(space[key], f"{name}.{key}", max_items) for key in sorted(space.spaces)}
            return _Nested(name, parts, is_tuple=False)
        case spaces.Tuple():
            items = {i: layout_of(part, f"{name}.{i}", max_items) for i, part in enumerate(space.spaces)}
            return _Nested(name, items, is_tuple=True)
        case spaces.Sequence():
            if max_items is None:
                raise UsageError(f"'{name}' is a Sequence: set max_items to the most items that it can hold.")
            return _Padded(name, space, max_items)
    raise unsupported(space, f"'{name}'")


def flatten(encoded: Tree, features: Tree) -> Array:
    """Join an encoded observation's arrays into one vector: [..., size]."""
    parts = [
        value.reshape(*value.shape[: value.ndim - len(feature.shape)], feature.size)
        for value, feature in zip(jax.tree.leaves(encoded), jax.tree.leaves(features), strict=True)
    ]
    return jnp.concatenate(parts, -1)


def size_of(features: Tree) -> int:
    return sum(feature.size for feature in jax.tree.leaves(features))
