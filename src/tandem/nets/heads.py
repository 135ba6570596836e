"""Networks on top of a torso's features: policies, and critics of actions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from tandem.nets.layers import MLP, split
from tandem.ops.distributions import Categorical, Gaussian
from tandem.ops.product import Product, action_vector, categoricals
from tandem.settings.common import Settings
from tandem.spaces.choices import Ranges
from tandem.spaces.spec import Spec, action_vector_size, narrow_range
from tandem.types import Array, Key, Tree

# Policies start out nearly the same in every state.
POLICY_GAIN = 0.01


class GaussianHead(eqx.Module):
    """From features [..., inputs] to a diagonal `Gaussian` over actions.

    Args:
        inputs: The size of the features.
        spec: Gives the action's size and the layers' settings.
        key: For its first weights.
        initial: The first σ.
        bounds: A floor and a cap for σ.

    Example:
        action = tandem.nets.GaussianHead(3, spec, key)(jnp.ones((8, 3))).mode()
    """

    network: MLP
    initial: float = eqx.field(static=True)
    bounds: tuple[float, float] | None = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        spec: Spec[Settings],
        key: Key,
        initial: float = 0.7,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        self.network = MLP(inputs, 2 * spec.action_size, spec.settings, key, gain=POLICY_GAIN)
        self.initial, self.bounds = initial, bounds

    def __call__(self, features: Array, mask: None = None) -> Gaussian:
        return _gaussian(self.network(features), self.initial, self.bounds)


def _gaussian(outputs: Array, initial: float, bounds: tuple[float, float] | None) -> Gaussian:
    mean, raw = jnp.split(outputs, 2, -1)
    if bounds is None:
        return Gaussian(mean, initial * jax.nn.softplus(raw) / math.log(2) + 1e-6)
    low, high, start = math.log(bounds[0]), math.log(bounds[1]), math.log(initial)
    offset = math.log((start - low) / (high - start))
    return Gaussian(mean, jnp.exp(low + (high - low) * jax.nn.sigmoid(raw + offset)))


class CategoricalHead(eqx.Module):
    """From features [..., inputs] and a mask to a `Categorical` over actions.

    Args:
        inputs: The size of the features.
        spec: Gives the number of actions and the layers' settings.
        key: For its first weights.

    Example:
        probs = tandem.nets.CategoricalHead(3, spec, key)(jnp.ones((8, 3)), mask=None).probs
    """

    network: MLP

    def __init__(self, inputs: int, spec: Spec[Settings], key: Key) -> None:
        self.network = MLP(inputs, spec.action_size, spec.settings, key, gain=POLICY_GAIN)

    def __call__(self, features: Array, mask: Array | None = None) -> Categorical:
        return Categorical(self.network(features), mask)


class ProductHead(eqx.Module):
    """From features [..., inputs] and a mask to a `Product`, for actions with several parts.

    It reads the mask too, since the best value of one part may depend on what is left of another.

    Args:
        inputs: The size of the features.
        spec: Gives the action's parts and the layers' settings.
        key: For its first weights.
        initial: The first σ.
        bounds: A floor and a cap for σ.

    Example:
        head = tandem.nets.ProductHead(3, spec, key) if spec.choices else None
    """

    network: MLP
    choices: tuple[int, ...] = eqx.field(static=True)
    initial: float = eqx.field(static=True)
    bounds: tuple[float, float] | None = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        spec: Spec[Settings],
        key: Key,
        initial: float = 0.7,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        values = sum(spec.choices)
        sizes = inputs + values * spec.masked, values + 2 * spec.action_size
        self.network = MLP(*sizes, spec.settings, key, gain=POLICY_GAIN)
        self.choices, self.initial, self.bounds = spec.choices, initial, bounds

    def __call__(self, features: Array, mask: Array | None = None) -> Product:
        outputs = (
            self.network(features) if mask is None else self.network(features, (~mask).astype(jnp.float32))
        )
        logits, rest = outputs[..., : sum(self.choices)], outputs[..., sum(self.choices) :]
        gaussian = _gaussian(rest, self.initial, self.bounds) if rest.shape[-1] else None
        return Product(gaussian, categoricals(logits, mask, self.choices))


PolicyHead = GaussianHead | CategoricalHead | ProductHead


def policy_head(
    inputs: int, spec: Spec[Settings], key: Key, initial: float, bounds: tuple[float, float] | None
) -> PolicyHead:
    """The stochastic policy that fits the actions. `initial` and `bounds` are for any σ."""
    if spec.discrete:
        return CategoricalHead(inputs, spec, key)
    return (ProductHead if spec.choices else GaussianHead)(inputs, spec, key, initial, bounds)


class Critics(eqx.Module):
    """M separate Q-functions, from features [B, inputs] and an action for each to [M, B, *outputs].

    Args:
        inputs: The size of the features.
        spec: Gives the kind and size of actions, and the layers' settings.
        key: For their first weights.
        count: M.
        outputs: The shape of what each gives for an action.
        hidden: Widths in place of the setting's.

    Example:
        lowest = tandem.nets.Critics(3, spec, key)(jnp.ones((8, 3)), jnp.zeros((8, 1))).min(0)
    """

    members: list[MLP]
    outputs: tuple[int, ...] = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    choices: tuple[int, ...] = eqx.field(static=True)
    ranges: Ranges = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        spec: Spec[Settings],
        key: Key,
        count: int = 2,
        outputs: tuple[int, ...] = (),
        hidden: Sequence[int] | None = None,
    ) -> None:
        self.outputs, self.discrete, self.choices = outputs, spec.discrete, spec.choices
        self.ranges = narrow_range(spec)
        size = math.prod(outputs)
        sizes = (
            (inputs, spec.action_size * size) if spec.discrete else (inputs + action_vector_size(spec), size)
        )
        self.members = [MLP(*sizes, spec.settings, key, hidden=hidden, gain=0.1) for key in split(key, count)]

    def __call__(self, features: Array, action: Tree) -> Array:
        """At one action for each row of `features` [B, F]: [M, B, *outputs]."""
        if not self.discrete:
            return self._evaluate(features, action_vector(action, self.choices, self.ranges))
        values = self.at_candidates(features, None)
        chosen = action[:, None] == jnp.arange(values.shape[2])
        return jnp.sum(jnp.where(chosen.reshape(chosen.shape + (1,) * len(self.outputs)), values, 0), 2)

    def at_candidates(self, features: Array, actions: Tree) -> Array:
        """Evaluate N actions in each state.

        Args:
            features: [B, inputs].
            actions: [B, N, D], or parts that each start with [B, N], or None for every discrete action.

        Returns:
            [M, B, N, *outputs].
        """
        if actions is not None:
            return self._evaluate(features[:, None], action_vector(actions, self.choices, self.ranges))
        return jnp.stack(
            [member(features).reshape(len(features), -1, *self.outputs) for member in self.members]
        )

    def first(self) -> Critics:
        """Take the first critic alone.

        Returns:
            Critics with M = 1.
        """
        return eqx.tree_at(lambda critics: critics.members, self, self.members[:1])

    def _evaluate(self, features: Array, action: Array) -> Array:
        shape = (*action.shape[:-1], *self.outputs)
        return jnp.stack([member(features, action).reshape(shape) for member in self.members])
