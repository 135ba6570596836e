"""Which of M critics a target reads.

The lowest curbs overestimates (Fujimoto et al. 2018). It also buries rare rewards, on whose worth the critics
disagree for long.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from tandem.types import Array, Batch, select

_DENSE = 0.25  # the share of a batch's rewards that are above their mean


def lowest(raw: Array, values: Array) -> Array:
    """Of outputs [M, B, N, C, P], those of the critic whose `values` [M, B, N or 1, C] are lowest."""
    best, least = raw[0], values[0]
    for other, value in zip(raw[1:], values[1:], strict=True):
        best, least = jnp.where((value < least)[..., None], other, best), jnp.minimum(value, least)
    return best


def in_turn(raw: Array) -> Array:
    """Of outputs [M, B, N, C, P], each critic's for every M-th row: their mean, whatever they predict."""
    turn = np.arange(raw.shape[1]) % len(raw)
    chosen = raw[0]
    for index in range(1, len(raw)):
        chosen = select(turn == index, raw[index], chosen)
    return chosen


def has_dense_rewards(batch: Batch) -> Array:
    """[C]. A rare prize leaves few rows above the mean, whatever is added to every reward."""

    def share_above_mean(reward: Array) -> Array:
        # Measured from the lowest, so that equal rewards are exactly their mean.
        excess = reward - jnp.min(jnp.where(batch.weight > 0, reward, jnp.inf))
        return batch.mean(excess > batch.mean(excess))

    return jax.vmap(share_above_mean, 1)(batch.reward.reshape(len(batch.weight), -1)) > _DENSE
