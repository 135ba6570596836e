"""A policy that was learnt within a narrow range of actions, going on in a wider one."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from tandem.nets.layers import MLP
from tandem.ops.distributions import Gaussian
from tandem.ops.product import Product
from tandem.settings.common import Settings
from tandem.spaces.choices import Ranges, centres_and_radii
from tandem.spaces.spec import Spec, narrow_range
from tandem.types import Array, Key, Tree


class Widened(eqx.Module):
    """At first it gives exactly the raw actions that its `head` gave. A `residual` learns to go beyond them.

    Silver et al. 2018, Residual Policy Learning.
    """

    head: Tree
    residual: MLP
    ranges: Ranges = eqx.field(static=True)
    squashed: bool = eqx.field(static=True)  # whether tanh is still to be applied to the output

    def __call__(self, features: Array, mask: Array | None = None) -> Tree:
        output = self.head(features, mask)
        if isinstance(output, Product):
            return output._replace(continuous=self._moved(output.continuous, features))
        return self._moved(output, features)

    def _moved(self, output: Tree, features: Array) -> Tree:
        centre, radius = centres_and_radii(self.ranges)
        mean = output.mean if isinstance(output, Gaussian) else output
        if self.squashed:
            action = jnp.clip(centre + radius * jnp.tanh(mean), np.float32(-1 + 1e-6), np.float32(1 - 1e-6))
            mean = 0.5 * jnp.log((1 + action) / (1 - action))
        else:  # clipped as its old bounds did, with the gradient let through
            mean = centre + radius * (mean + stop_gradient(jnp.clip(mean, -1, 1) - mean))
        mean += radius * self.residual(features)
        return Gaussian(mean, radius * output.stddev) if isinstance(output, Gaussian) else mean


def widened(head: Tree, inputs: int, spec: Spec[Settings], key: Key, squashed: bool) -> Tree:
    """`head`, which reads that many `inputs`, as it is unless the run starts from a narrower range."""
    if not (ranges := narrow_range(spec)):
        return head
    return Widened(head, MLP(inputs, len(ranges), spec.settings, key, gain=0), ranges, squashed)
