"""Raw values that come several at once: as a list, or stacked as Gymnasium's vector environments do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import Space, spaces

from tandem.errors import UsageError


def rows_of(batch: Any, space: Space[Any] | None, name: str) -> Sequence[Any]:
    """A batch as its members. Keys that the space lacks are dropped, and those that the batch lacks too."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        keys = [key for key in space.spaces if key in batch]
        if not keys:
            raise UsageError(f"'{name}' has none of the keys {list(space.spaces)}.")
        columns = {f"{name}.{key}": rows_of(batch[key], space[key], f"{name}.{key}") for key in keys}
        return [dict(zip(keys, row, strict=True)) for row in _side_by_side(columns)]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        parts = enumerate(zip(batch, space.spaces, strict=False))
        return _side_by_side({f"{name}.{i}": rows_of(part, own, f"{name}.{i}") for i, (part, own) in parts})
    if isinstance(batch, Mapping | str) or not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0:
        raise UsageError(f"'{name}' should be a list, or an array with a leading axis, not {batch!r:.80}.")
    return batch


def _side_by_side(columns: Mapping[str, Sequence[Any]]) -> list[tuple[Any, ...]]:
    require_equal_lengths(columns)
    return list(zip(*columns.values(), strict=True))


def require_equal_lengths(columns: Mapping[str, Any]) -> None:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"These need the same number of rows, but have {lengths}.")
