"""The running moments of observations, which leave outliers out."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp

from tandem.spaces.moments import Measured, Moments
from tandem.types import Array

_MARGIN = 30.0  # an outlier is this many standard deviations outside the range so far
_RARE_MARGIN = 1000.0  # the least margin, in its own units, of a feature that has hardly moved yet
LARGEST = 1e15  # the square of a much larger deviation would overflow


class Spread(NamedTuple):
    """What has entered each feature's moments, each [*shape]."""

    samples: Array
    below: Array  # the distance from the mean to the lowest value
    above: Array

    def outside(self, deviation: Array, xp: ModuleType = jnp) -> Array:
        """How far a deviation from the mean lies outside the range."""
        return xp.maximum(deviation - self.above, -deviation - self.below)


def is_rare(moments: Moments, spread: Spread) -> Array:
    """Whether the variance is that of a few events at most, as with a flag or a contact force."""
    return spread.samples * moments.variance <= 2 * (spread.below + spread.above) ** 2


def is_outlier(deviation: Array, moments: Moments, spread: Spread, xp: ModuleType = jnp) -> Array:
    margin = _MARGIN * moments.stddev(xp)
    margin = xp.where(is_rare(moments, spread), xp.maximum(margin, _RARE_MARGIN), margin)
    return (spread.outside(deviation, xp) > margin) & (spread.samples > 0)


def update_moments(moments: Moments, spread: Spread, measured: Measured) -> tuple[Moments, Spread, Array]:
    """Take in samples, by Chan, Golub and LeVeque's pairwise update. Also says if any was an outlier."""
    shape = moments.mean.shape
    deviation = moments.deviation(measured.values, measured.remainder).reshape(-1, *shape)
    counted = measured.counted.reshape(-1, *(1,) * len(shape))
    outlier = counted & is_outlier(deviation, moments, spread)
    entering = counted & ~outlier
    deviation = jnp.where(entering, jnp.clip(deviation, -LARGEST, LARGEST), 0)
    # Stacked, since each reduction is a kernel to compile.
    added, total, squares = jnp.stack([entering, deviation, deviation**2], 1).sum(0)
    any_outlier, below, above = jnp.stack([outlier, -deviation, deviation], 1).max(0)

    samples = spread.samples + added
    shift = total / jnp.maximum(samples, 1)
    variance = (spread.samples * moments.variance + squares) / jnp.maximum(samples, 1) - shift**2
    variance = jnp.where(added > 0, jnp.maximum(variance, 0), moments.variance)
    spread = Spread(
        samples, jnp.maximum(spread.below, below) + shift, jnp.maximum(spread.above, above) - shift
    )
    mean, remainder = moments.mean + shift, None
    if moments.mean_remainder is not None:
        shift += moments.mean_remainder
        mean = moments.mean + shift
        remainder = shift - (mean - moments.mean)
    return Moments(moments.samples + counted.sum(), mean, variance, remainder), spread, any_outlier.any()


def inherited(moments: Moments, spread: Spread) -> Spread:
    """`spread` or, for moments that came with weights and no history, one that suits them."""
    unknown = (spread.samples == 0) & (moments.samples > 0)
    reach = 3 * jnp.sqrt(moments.variance)
    assumed = Spread(moments.samples, reach, reach)
    return Spread(*(jnp.where(unknown, guess, known) for guess, known in zip(assumed, spread, strict=True)))
