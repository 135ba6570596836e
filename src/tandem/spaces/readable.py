"""Leaving out the keys of a Dict observation that no network can read, such as text."""

from __future__ import annotations

from gymnasium import Space, spaces

from tandem.spaces.kinds import ArraySpace
from tandem.spaces.nesting import leaves


def readable(space: Space[object], name: str = "observation") -> tuple[Space[object], list[str]]:
    """The space without those keys, and a description of each. One with nothing else is left as it is."""
    if not isinstance(space, spaces.Dict) or _can_read(space):
        return space, []
    kept, unread = {}, []
    for key, part in space.spaces.items():
        rest, within = readable(part, f"{name}.{key}")
        if _can_read(rest):
            kept[key] = rest
            unread += within
        else:
            unread.append(f"'{name}.{key}' ({type(part).__name__})")
    return (spaces.Dict(kept), unread) if kept else (space, [])


def _can_read(space: Space[object]) -> bool:
    return all(
        _can_read(part.feature_space) if isinstance(part, spaces.Sequence) else isinstance(part, ArraySpace)
        for _, part, _ in leaves(space, "")
    )
