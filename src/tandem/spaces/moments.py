"""Running means and variances (Chan, Golub and LeVeque's pairwise update)."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tandem.types import Array, select

LARGEST_DEVIATION = 10.0


class Moments(NamedTuple):
    samples: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Moments:
        return cls(np.zeros((), np.float32), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def add(self, values: Array, counted: Array) -> Moments:
        """Take in `values` [..., *shape] where `counted` [...] is true."""
        axes = tuple(range(counted.ndim))
        added = counted.sum().astype(jnp.float32)
        shift = select(counted, values - self.mean).sum(axes) / jnp.maximum(added, 1)
        variance = select(counted, (values - self.mean - shift) ** 2).sum(axes) / jnp.maximum(added, 1)
        share = added / jnp.maximum(self.samples + added, 1)
        merged = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Moments(self.samples + added, self.mean + share * shift, merged)

    def standardize(self, values: Array) -> Array:
        # The floor follows the mean, since a constant feature's variance is only rounding error.
        stddev = jnp.maximum(jnp.sqrt(self.variance), 1e-5 * jnp.abs(self.mean) + 1e-8)
        return jnp.clip((values - self.mean) / stddev, -LARGEST_DEVIATION, LARGEST_DEVIATION)
