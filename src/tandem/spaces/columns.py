"""Observations that were a table's columns, and may be given by those names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np

from tandem.errors import UsageError, nearest
from tandem.spaces.moments import Measured, Moments
from tandem.spaces.observations import Layout, Packed
from tandem.types import Array, RawValue, Shape, Tree


def in_order(raw: RawValue, names: Sequence[str], xp: ModuleType = np) -> RawValue:
    """A mapping by name, a row of a DataFrame or a whole one as [..., columns]. Any other value as it is."""
    if not names or not hasattr(raw, "keys"):
        return raw
    keys = list(raw.keys())
    for name in names:
        if name not in keys:
            raise UsageError(
                f"The observation lacks '{name}'.{nearest(name, map(str, keys))} It needs {list(names)}."
            )
    try:
        return xp.stack([xp.squeeze(xp.asarray(raw[name])) for name in names], -1)
    except (TypeError, ValueError):
        raise UsageError(f"The observation must have one number for each of {list(names)}.") from None


class ByColumn(Layout):
    """A `vector`'s layout, which takes its entries by their `names` too."""

    def __init__(self, vector: Layout, names: Sequence[str]) -> None:
        self._vector, self._names, self.features = vector, names, vector.features

    def blank(self) -> Packed:
        return self._vector.blank()

    def _pack(self, raw: RawValue, xp: ModuleType, leading: Shape) -> Packed:
        return self._vector.pack(in_order(raw, self._names, xp), xp, leading)

    def encode(self, packed: Packed, moments: Mapping[str, Moments]) -> Tree:
        return self._vector.encode(packed, moments)

    def measured(self, packed: Packed, counted: Array) -> dict[str, Measured]:
        return self._vector.measured(packed, counted)

    def readings(self) -> dict[str, str]:
        return self._vector.readings()
