"""Fitted Q evaluation, with standard errors (Le et al. 2019, Batch Policy Learning under Constraints).

Networks learn features of the values. The last layer is then solved exactly (Lagoudakis and Parr 2003,
Least-Squares Policy Iteration), which says how much each transition moves the result (Duan et al. 2020,
Minimax-Optimal Off-Policy Evaluation with Linear Function Approximation).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from tandem.nets.layers import MLP, Linear, split
from tandem.ops.xla import float32_products
from tandem.settings.common import Settings
from tandem.types import Array, Key, Tree

_WIDTH, _BATCH, _RATE = 64, 128, 3e-3
_TARGET_RATE = 0.05
_RIDGE = 0.05  # against the weakest signal that on-policy data could give


class Network(eqx.Module):
    body: MLP
    head: Linear

    def __init__(self, inputs: int, outputs: int, key: Key) -> None:
        body_key, head_key = split(key)
        self.body = MLP(
            inputs, _WIDTH, Settings(hidden=(_WIDTH,), layer_norm="first", activation="elu"), body_key
        )
        self.head = Linear(_WIDTH, outputs, head_key, 0.1)

    def features(self, inputs: Array) -> Array:
        return jax.nn.silu(self.body(inputs))

    def __call__(self, inputs: Array) -> Array:
        return self.head(self.features(inputs))


Loss = Callable[[Network, Network, Tree], Array]  # of a network, its slowly moving copy, and some rows


@eqx.filter_jit
def trained(network: Network, loss: Loss, rows: Tree, updates: int, key: Key) -> Network:
    optimizer = optax.adam(optax.cosine_decay_schedule(_RATE, updates, 0.02))

    def update(state: Tree, chosen: Array) -> tuple[Tree, None]:
        network, target, moments = state
        gradient = jax.grad(loss)(network, target, jax.tree.map(lambda leaf: leaf[chosen], rows))
        change, moments = optimizer.update(gradient, moments)
        network = eqx.apply_updates(network, change)
        return (network, optax.incremental_update(network, target, _TARGET_RATE), moments), None

    draws = jax.random.randint(key, (updates, _BATCH), 0, len(jax.tree.leaves(rows)[0]))
    return jax.lax.scan(update, (network, network, optimizer.init(network)), draws)[0][0]


class Transitions(NamedTuple):
    """N of them, with C rewards and costs. `inputs` are a state's or, for Q, a state's and an action's."""

    inputs: Array  # [N, I]
    reward: Array  # [N, C]
    discount: Array  # [N] γ included
    following: Array  # [N, I] what the next value is read at
    start: Array  # [N, I] what this state's value is read at


class Fit(NamedTuple):
    value: np.ndarray  # [C]
    influence: np.ndarray  # [N, C] each transition's part in the value's error


@float32_products()
def fit_value(transitions: Transitions, starts: np.ndarray, updates: int, key: Key) -> Fit:
    """The mean value of the states that `starts` [N] flags."""
    inputs, reward, discount, following, start = transitions
    horizon = 1 / (1 - discount.mean(dtype=float))
    centre = reward.mean(0, dtype=float) * horizon
    scale = reward.std(0, dtype=float) * np.sqrt(horizon) + np.abs(centre) * discount.std(dtype=float)
    # For values that are centred and scaled.
    reward = ((reward - centre * (1 - discount[:, None])) / np.where(scale > 0, scale, 1)).astype(np.float32)
    network = Network(inputs.shape[1], reward.shape[1], key)
    network = trained(network, _temporal_difference, (inputs, reward, discount, following), updates, key)

    (here, value), (after, next_value), (first, first_value) = (
        _read(network, x) for x in (inputs, following, start[starts])
    )
    variances, axes = np.linalg.eigh(here.T @ here / len(here))
    kept = variances > 1e-9 * variances[-1]
    here, after, first = (x @ (axes[:, kept] / np.sqrt(variances[kept])) for x in (here, after, first))
    change = here - discount[:, None] * after
    system = here.T @ change / len(here)
    # Where the data say little, the network's own last layer stands.
    inverse = np.linalg.solve(system.T @ system + (_RIDGE / horizon) ** 2 * np.eye(len(system)), system.T)
    errors = reward + discount[:, None] * next_value - value
    correction = inverse @ (here.T @ errors) / len(here)
    errors, first_value = errors - change @ correction, first_value + first @ correction

    visits = here @ (first.mean(0) @ inverse) / len(here)  # the policy's, discounted, to each transition
    influence = visits[:, None] * errors
    influence[starts] += (first_value - first_value.mean(0)) / len(first)
    return Fit(centre + scale * first_value.mean(0), scale * influence)


def _temporal_difference(network: Network, target: Network, rows: Tree) -> Array:
    inputs, reward, discount, following = rows
    return jnp.mean((network(inputs) - reward - discount[:, None] * target(following)) ** 2)


def _read(network: Network, inputs: Array) -> tuple[np.ndarray, np.ndarray]:
    """Features with a constant, [N, F], and values, in float64."""
    features = np.asarray(eqx.filter_jit(Network.features)(network, inputs), float)
    values = features @ np.asarray(network.head.weight, float) + np.asarray(network.head.bias)
    return np.concatenate([features, np.ones((len(features), 1))], 1), values
