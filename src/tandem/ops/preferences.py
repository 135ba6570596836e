"""Preferences over K objectives: points on the simplex, and what one makes of a vector of returns.

Returns are measured on the front's own scale, from 0 at its worst to 1 at its best in each objective.
A preference names a line across the front (Das and Dennis 1998, Normal-Boundary Intersection), and utility
is a soft minimum along it (Lin et al. 2024, Smooth Tchebycheff Scalarization).
"""

import math

import jax
import jax.numpy as jnp

from tandem.types import Array, Key, check_shapes

_CORNER_SHARE = 0.2  # of draws. The corners set the scale for all the others, so they must be learnt well


def draw_preferences(key: Key, rows: int, objectives: int) -> Array:
    """[rows, K]: uniform on the simplex, but for a share that favour one objective alone."""
    uniform = jax.random.uniform(key, (rows, 1 + objectives), jnp.float32, minval=1e-7)
    gaps = -jnp.log(uniform[:, 1:]) + 1e-7
    gaps = jnp.where(uniform[:, :1] < _CORNER_SHARE, gaps == gaps.max(-1, keepdims=True), gaps)
    return gaps / gaps.sum(-1, keepdims=True)


def as_shares(preference: Array) -> Array:
    """[..., K] summing to 1. An ONNX file cannot refuse, so a negative counts as 0, and zeros as equal."""
    preference = jnp.maximum(preference, 1e-30)
    return preference / preference.sum(-1, keepdims=True)


def as_features(preference: Array) -> Array:
    """[..., K], with about the mean and spread of standardised observations."""
    return preference * preference.shape[-1] - 1


def on_front_scale(returns: Array, corners: Array, shares: Array) -> Array:
    """`returns` [B, N, K] of N actions, from 0 to 1 between the front's ends.

    `corners` [B, K, K] are the returns of each preference that favours one objective alone. A row's own
    give the middle, so that a lucky start counts for nothing. The width is a mean by the rows' `shares`.
    """
    check_shapes(returns=(returns, "B N K"), corners=(corners, "B K K"), shares=(shares, "B"))
    best, worst = corners.max(1), corners.min(1)
    # Before the ends have come apart, or if the objectives agree, one action's effect is the scale.
    widths = jnp.maximum(best - worst, returns.std(1))
    width = jnp.maximum(jnp.sum(shares[:, None] * widths, 0), 1e-12)
    return 0.5 + (returns - (best + worst)[:, None] / 2) / width


def utility(scaled: Array, preference: Array, sharpness: Array) -> Array:
    """[B, N] from `scaled` returns z [B, N, K]: -ln Σ w exp(-β (z - c w)) / β, with β the `sharpness` [B].

    At β = 0 it is the weighted sum. As β grows it follows the objective that is furthest behind its aim
    c w, which reaches concave parts too. With two objectives z₁ - z₂ is then w₁ - w₂, which is linear in the
    distance along the front. More objectives have smaller shares, for which c = √(K / 2) makes up.
    """
    check_shapes(scaled=(scaled, "B N K"), preference=(preference, "B K"), sharpness=(sharpness, "B"))
    aim = math.sqrt(preference.shape[-1] / 2) * preference[:, None]
    behind = jnp.log(preference[:, None]) + sharpness[:, None, None] * (aim - scaled)
    return -jax.nn.logsumexp(behind, -1) / sharpness[:, None]
