"""The arrays within nested Dict and Tuple spaces."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from gymnasium import Space, spaces

from tandem.types import RawValue

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    name: str  # dotted, as in "action.arm.0"
    space: Any
    path: Path  # the keys that lead to it in a raw value

    def of(self, raw: RawValue) -> RawValue:
        return functools.reduce(operator.getitem, self.path, raw)


def children(space: Space[object]) -> dict[Any, Space[object]] | None:
    """A Dict's parts by sorted key, which is how they are stored, or a Tuple's by index. None for others."""
    if isinstance(space, spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces)}
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves(space: Space[object], name: str, path: Path = ()) -> list[Leaf]:
    parts = children(space)
    if parts is None:
        return [Leaf(name, space, path)]
    return [leaf for key, part in parts.items() for leaf in leaves(part, f"{name}.{key}", (*path, key))]


def nested(space: Space[object], values: Iterator[RawValue]) -> RawValue:
    """A raw value of `space`, from one for each of its `leaves`."""
    parts = children(space)
    if parts is None:
        return next(values)
    filled = {key: nested(part, values) for key, part in parts.items()}
    return filled if isinstance(space, spaces.Dict) else tuple(filled.values())


def row_at(raw: RawValue, index: int) -> RawValue:
    """One row of stacked arrays. A scalar Box of floats gets an array with no axes, as its space demands."""
    if isinstance(raw, dict):
        return {key: row_at(part, index) for key, part in raw.items()}
    if isinstance(raw, tuple):
        return tuple(row_at(part, index) for part in raw)
    return raw[index, ...] if raw.dtype.kind == "f" else raw[index]
