"""From each agent's value to the team's."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp

from tandem.nets.layers import ACTIVATIONS, Linear, split
from tandem.ops.shapes import check_shapes
from tandem.types import Array, Key


class MonotonicMixer(eqx.Module):
    """F = |w2| · ELU(|W1| q + b1) + b2, where the global state gives the weights and biases.

    F never falls as an agent's value rises, so the agents' own best actions are the team's best too
    (Rashid et al. 2018, QMIX: Monotonic Value Function Factorisation for Deep Multi-Agent RL).
    """

    first_weights: tuple[Linear, Linear]
    first_bias: Linear
    second_weights: tuple[Linear, Linear]
    second_bias: tuple[Linear, Linear]

    def __init__(self, agents: int, state_size: int, width: int, hypernet_width: int, key: Key) -> None:
        def two_layers(hidden: int, outputs: int, key: Key) -> tuple[Linear, Linear]:
            hidden_key, output_key = split(key)
            return Linear(state_size, hidden, hidden_key), Linear(hidden, outputs, output_key)

        keys = split(key, 4)
        self.first_weights = two_layers(hypernet_width, agents * width, keys[0])
        self.first_bias = Linear(state_size, width, keys[1])
        self.second_weights = two_layers(hypernet_width, width, keys[2])
        self.second_bias = two_layers(width, 1, keys[3])

    def __call__(self, values: Array, state: Array) -> Array:
        """`values` [B, agents] and `state` [B, S] to [B]."""
        check_shapes(values=(values, "B A"), state=(state, "B S"))

        def from_state(layers: tuple[Linear, Linear]) -> Array:
            return layers[1](jax.nn.relu(layers[0](state)))

        weights = jnp.abs(from_state(self.first_weights)).reshape(*values.shape, -1)
        hidden = ACTIVATIONS["elu"](jnp.sum(values[..., None] * weights, 1) + self.first_bias(state))
        return (
            jnp.sum(hidden * jnp.abs(from_state(self.second_weights)), 1) + from_state(self.second_bias)[:, 0]
        )
