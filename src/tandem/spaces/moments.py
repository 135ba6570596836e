"""The mean and variance by which one array of an observation is standardised."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from tandem.types import Array

LARGEST_DEVIATION = 10.0


class Measured(NamedTuple):
    """Samples of one array of an observation.

    JAX works in float32, so a 64-bit number is the sum of two: its rounded value and a `remainder`.
    """

    values: Array  # [..., *shape]
    remainder: Array | None
    counted: Array  # [...] false for padding


class Moments(NamedTuple):
    samples: Array  # []
    mean: Array  # [*shape]
    variance: Array
    mean_remainder: Array | None  # for 64-bit observations

    @classmethod
    def empty(cls, example: Measured) -> Moments:
        zeros = np.zeros(example.values.shape[example.counted.ndim :], np.float32)
        remainder = None if example.remainder is None else zeros
        return cls(np.zeros((), np.float32), zeros, zeros + 1, remainder)

    def deviation(self, values: ArrayLike, remainder: ArrayLike | None = None) -> Array:
        """How far values are above the mean. The large parts cancel first, so the small ones survive."""
        deviation = jnp.asarray(values, jnp.float32) - self.mean
        if remainder is None or self.mean_remainder is None:
            return deviation
        return deviation + (remainder - self.mean_remainder)

    def stddev(self, xp: ModuleType = jnp) -> Array:
        """It has a floor that follows the mean, since a constant feature's variance is rounding error."""
        stddev, size = xp.sqrt(self.variance), xp.abs(self.mean)
        floored = xp.maximum(stddev, 1e-5 * size + 1e-8)
        if self.mean_remainder is None:
            return floored
        return xp.where(stddev > 1e-13 * size + 1e-8, stddev, floored)

    def standardize(self, values: ArrayLike, remainder: ArrayLike | None = None) -> Array:
        standard = self.deviation(values, remainder) / self.stddev()
        return jnp.clip(standard, -LARGEST_DEVIATION, LARGEST_DEVIATION)
