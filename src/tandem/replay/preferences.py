"""What a conditioned run reads beside each transition: a preference, and how its episode began.

Every objective's reward is stored, so any step can teach any preference.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from tandem.ops.preferences import draw_preferences
from tandem.ops.values import held
from tandem.ops.xla import offset_key
from tandem.replay.ring import Ring
from tandem.types import Array, Key, select

_KEPT = 0.25  # the share of rows that keep the preference that they were played with
SHORT_EPISODE = 64  # decisions. An episode that terminates within these is judged as a whole


def relabel(ring: Ring, position: Array, column: Array, key: Key) -> tuple[Array, Array]:
    """A preference [B, K] for each transition, and whether it is the one that was played."""
    played = ring.read(ring.rows.carry.preference, position + 1, column)
    assert played is not None
    # A demonstration was played with none, and has zeros.
    kept = (jax.random.uniform(key, position.shape) < _KEPT) & (played.sum(-1) > 0)
    return select(kept, played, draw_preferences(offset_key(key, 0, 1), *played.shape)), kept


def episode_so_far(
    ring: Ring, position: Array, column: Array, gamma: Array, bound: Array | None
) -> tuple[Array, Array, Array]:
    """For the rows [B] of short episodes: the decisions before each, and their discounted rewards [B, K].

    The third result says which rows those are.
    """
    steps, ages = ring.rows.step, np.arange(SHORT_EPISODE)[:, None]
    began, rewards = ring.read((steps.first, steps.reward), position - ages, column)
    began &= ring.holds(position - ages, column)
    age = jnp.argmax(began, 0)
    # The last row of its episode, if that is near. One that is past the latest reads as the latest.
    left = jnp.argmax(ring.read(steps.first | ~steps.alive, position + 1 + ages, column), 0) + 1
    last = ring.read(steps, position + left, column)
    short = began.any(0) & ~last.first & (last.discount == 0) & (age + left <= SHORT_EPISODE)
    factors = jnp.where(ages < age, gamma ** jnp.maximum(age - 1 - ages, 0), 0)
    return age, jnp.sum(factors[..., None] * select(ages < age, held(rewards, bound)), 0), short
