"""Lagrange multipliers that hold K costs to their limits.

Stooke et al. 2020, Responsive Safety in Reinforcement Learning by PID Lagrangian Methods. Here the
proportional and integral terms move ln λ, since a task's right λ may be of any size.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tandem.types import Array

_MARGIN = 0.05  # it aims this share below a limit, or else half of its policies would be over
_INTEGRAL_GAIN = _LARGEST_STEP = 0.4
_EXACT_GAIN = 8.0
_SETTLING = 0.85  # the share of that gain which fades over a run whose measurements are rare
# Where measurements are frequent, and where the policy has wholly followed one before the next comes.
_PROPORTIONAL_GAIN = 2.5, 0.15
# The likeliest choice jumps where two values cross, so with a larger gain the cost never stops swinging.
_DISCRETE_PROPORTIONAL_GAIN = 1.0, 0.15
_SMOOTHING = 0.25, 0.6  # what one measurement counts for in the running cost
_SMALL = 0.02  # below this λ moves in equal steps, so that it can reach 0
_FIRST, _LARGEST = 0.3, 100.0


class Multipliers(NamedTuple):
    """Each array is [K], but the last two."""

    integral: Array
    proportional: Array
    cost: Array  # a running mean of an episode's cost
    weights: Array  # λ in the critics' units
    measurements: Array
    measured_at: Array  # the number of updates at the latest

    @classmethod
    def initial(cls, count: int) -> Multipliers:
        zeros, never = np.zeros(count, np.float32), np.zeros((), np.int32)
        return cls(zeros + np.float32(np.log1p(_FIRST / _SMALL)), zeros, zeros, zeros, never, never)


def after_measuring(
    state: Multipliers,
    cost: Array,
    limits: Array,
    pace: Array,
    progress: Array,
    exact: bool = False,
    discrete: bool = False,
) -> Multipliers:
    """Take in an episode's mean `cost` [K].

    `pace`, from 0 to 1, is how far the policy has had time to follow since the last measurement. `progress`
    is the run's. An `exact` cost has next to no noise, so small errors in it can be followed harder.
    `discrete` says that the action is one choice.
    """
    gains = _DISCRETE_PROPORTIONAL_GAIN if discrete else _PROPORTIONAL_GAIN
    gain, smoothing = (fast + pace * (slow - fast) for fast, slow in (gains, _SMOOTHING))
    earlier = jnp.where(state.measurements > 0, state.cost, cost)
    smoothed = earlier + smoothing * (cost - earlier)
    error = _relative_error(cost, earlier, limits)
    if exact:
        step = _INTEGRAL_GAIN * pace * (1 - _SETTLING * progress) * jnp.tanh(_EXACT_GAIN * error)
    else:  # linear in the new cost, so that rare large ones count in full
        step = _INTEGRAL_GAIN * pace * (1 - _SETTLING * progress * pace) * error
    step = jnp.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
    return state._replace(
        integral=jnp.clip(state.integral + step, 0, np.log1p(_LARGEST / _SMALL).item()),
        proportional=gain * _relative_error(smoothed, smoothed, limits),
        cost=smoothed,
        measurements=state.measurements + 1,
    )


def multipliers(state: Multipliers) -> Array:
    """λ [K], for rewards and costs whose returns are of one size."""
    return _SMALL * jnp.expm1(jnp.maximum(state.integral + state.proportional, 0))


def lagrangian(values: Array, weights: Array | None) -> Array:
    """From C rewards' values and K costs', [..., C + K], each reward's Q - Σ λ Q_c: [..., C]."""
    if weights is None:
        return values
    rewards, costs = jnp.split(values, [values.shape[-1] - len(weights)], -1)
    return rewards - jnp.sum(weights * costs, -1, keepdims=True)


def _relative_error(cost: Array, usual: Array, limits: Array) -> Array:
    """Relative to the limit or, far from it or for a limit of 0, to the `usual` cost."""
    aim = limits - _MARGIN * jnp.abs(limits)
    return (cost - aim) / jnp.maximum(jnp.maximum(jnp.abs(limits), jnp.abs(usual)), 1e-12)
