"""Actions with several parts, as policies see them: D continuous values, and K discrete choices.

Arrays with an entry for each value of each choice, such as logits and masks, hold them end to end: [..., S].
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tandem.types import Array, Tree

Ranges = tuple[tuple[float, float], ...]  # the lowest and highest value of each continuous dimension


class Parts(NamedTuple):
    continuous: Array | None  # [..., D] scaled to ±1; None if D is 0
    choices: Array  # [..., K] each an index from 0


def continuous_part(action: Tree) -> Array | None:
    """[..., D] of an action in any of its forms, or None if it has no such part."""
    if isinstance(action, Parts):
        return action.continuous
    return action if action.dtype.kind == "f" else None


def centres_and_radii(ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """Each is [D]."""
    low, high = np.array(ranges).T
    return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


def block_shapes(counts: Sequence[int]) -> list[tuple[int, int]]:
    """Neighbouring choices with as many values make a block of (choices, values), computed as one array."""
    return [(len(list(run)), count) for count, run in itertools.groupby(counts)]


def in_blocks(flat: Array, counts: Sequence[int]) -> list[Array]:
    """From [..., S] to [..., choices, values] for each block."""
    blocks, start = [], 0
    for choices, values in block_shapes(counts):
        blocks.append(flat[..., start : start + choices * values].reshape(*flat.shape[:-1], choices, values))
        start += choices * values
    return blocks


def end_to_end(blocks: Sequence[Array], xp: ModuleType = jnp) -> Array:
    """The inverse of `in_blocks`."""
    return xp.concatenate([b.reshape(*b.shape[:-2], b.shape[-2] * b.shape[-1]) for b in blocks], -1)


def best_choices(scores: Array, counts: Sequence[int]) -> Array:
    """From [..., S] to [..., K]: each choice's value with the highest score."""
    return jnp.concatenate([jnp.argmax(block, -1) for block in in_blocks(scores, counts)], -1)


def choices_in_blocks(choices: Array, counts: Sequence[int]) -> list[Array]:
    """From [..., K] to [..., choices] for each block."""
    edges = itertools.accumulate((size for size, _ in block_shapes(counts)), initial=0)
    return [choices[..., start:end] for start, end in itertools.pairwise(edges)]
