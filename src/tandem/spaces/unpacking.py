"""From a packed step back to the observation that the environment gave, for a user's function to read."""

from __future__ import annotations

import jax
import numpy as np
from gymnasium import Space, spaces

from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import MASK_KEY
from tandem.spaces.nesting import children, leaves, nested
from tandem.spaces.observations import Packed, rejoined
from tandem.types import RawStep, RawValue


def raw_observation(codec: AgentCodec, step: RawStep) -> RawValue:
    """Of one unbatched step, by a codec that hides no key from the policy."""
    space, packed = codec.spaces.observation, rejoined(step.observation)
    if not (isinstance(space, spaces.Dict) and MASK_KEY in space.spaces):
        return _unpacked(space, "observation", packed)
    raw = {
        key: _unpacked(part, f"observation.{key}", packed) for key, part in space.items() if key != MASK_KEY
    }
    return raw | {MASK_KEY: _mask_as(space[MASK_KEY], np.asarray(step.mask))}


def _unpacked(space: Space[object], name: str, packed: Packed) -> RawValue:
    if (parts := children(space)) is not None:
        values = {key: _unpacked(part, f"{name}.{key}", packed) for key, part in parts.items()}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    if isinstance(space, spaces.Sequence):
        within = {key: value for key, value in packed.items() if key.startswith(f"{name}.items")}
        stacked = _unpacked(space.feature_space, f"{name}.items", within)
        count = int(packed[f"{name}.mask"].sum())
        if space.stack:
            return jax.tree.map(lambda leaf: leaf[:count], stacked)
        return tuple(jax.tree.map(lambda leaf, item=item: leaf[item], stacked) for item in range(count))
    value = np.array(packed[name], space.dtype)
    return value[()] if isinstance(space, spaces.Discrete) else value


def _mask_as(space: Space[object], flags: np.ndarray) -> RawValue:
    """Nested as its `space` is, if that has as many flags."""
    parts = [leaf.space for leaf in leaves(space, MASK_KEY)]
    edges = np.cumsum([np.prod(part.shape, dtype=int) for part in parts])
    if edges[-1] != flags.size:
        return flags
    pieces = zip(np.split(flags, edges[:-1]), parts, strict=True)
    return nested(space, (piece.reshape(part.shape).astype(part.dtype) for piece, part in pieces))
