"""Whether logs cover what a policy would do, and where it would go."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from tandem.evidence.fitted_values import Network, trained
from tandem.ops.xla import float32_products
from tandem.types import Array, Key, Tree

_UPDATES = 4000
_FAR = 3.0  # standard deviations of the logged action in that state
_MEDIAN = 0.6745  # of a standard normal's size
_RARE = 0.1  # times the chance that a choice would have at random
_LEAST_NOISE = 0.01  # of an action's standard deviation over all states
_LANDMARKS, _NEIGHBOURS, _SPARSEST = 2000, 10, 0.03


def at_the_edge(states: np.ndarray) -> np.ndarray:
    """[N] flags the few `states` that have the least company. Beyond them, nothing was logged."""
    landmarks = states[np.random.default_rng(0).permutation(len(states))[:_LANDMARKS]]
    distances = KDTree(landmarks).query(states, [min(_NEIGHBOURS, len(landmarks))])[0][:, 0]
    return distances > np.quantile(distances, 1 - _SPARSEST)


@float32_products()
def untried(states: Array, logged: Array, chosen: Array, counts: tuple[int, ...], key: Key) -> float:
    """The share of `chosen` actions that are unlike any that a clone of the logged controller takes there.

    Actions are [N, A]: standardised values, and then choices with those `counts`, one-hot.
    """
    size = logged.shape[1] - sum(counts)
    edges = np.cumsum([size, size, *counts])[:-1]

    def clone(network: Network, states: Array) -> tuple[Array, Array, Array]:
        mean, spread, *logits = jnp.split(network(states), edges, -1)
        log_probs = [jax.nn.log_softmax(part) for part in logits]
        return mean, jnp.exp(spread) + _LEAST_NOISE, jnp.concatenate([mean[:, :0], *log_probs], -1)

    def loss(network: Network, _: Network, rows: Tree) -> Array:
        (mean, stddev, log_probs), actions = clone(network, rows[0]), rows[1]
        surprise = 0.5 * ((actions[:, :size] - mean) / stddev) ** 2 + jnp.log(stddev)
        # Seitzer et al. 2022's weights, without which the mean gives up wherever σ has grown.
        return jnp.sum(jax.lax.stop_gradient(stddev) * surprise) - jnp.sum(actions[:, size:] * log_probs)

    # On the rows that it was fitted to, a clone would take their noise for the controller's rule.
    order = np.random.default_rng(0).permutation(len(states))
    fitted, held = order[len(order) // 4 :], order[: len(order) // 4 + 1]
    network = Network(states.shape[1], 2 * size + sum(counts), key)
    network = trained(network, loss, (states[fitted], logged[fitted]), _UPDATES, key)
    mean, stddev, log_probs = jax.device_get(jax.jit(clone)(network, states[held]))
    stddev = stddev * np.maximum(np.median(np.abs(logged[held, :size] - mean) / stddev, 0) / _MEDIAN, 1)
    far = np.abs(chosen[held, :size] - mean) > _FAR * stddev
    rare = (chosen[held, size:] > 0) & (np.exp(log_probs) < _RARE / np.repeat(counts, counts))
    return float(np.concatenate([far, rare], 1).any(1).mean())
