"""Dense layers. Weights are drawn with NumPy, which saves compiling a program for each shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tandem.ops.values import ScalarValue, ValueHead
from tandem.ops.xla import product
from tandem.settings.common import Settings
from tandem.types import Array, Key

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    # expm1, which jax.nn.elu uses, takes twice as long as exp on a CPU.
    "elu": lambda x: jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1),
    "tanh": jnp.tanh,
}


def generator(key: Key) -> np.random.Generator:
    typed = isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return np.random.default_rng(np.asarray(jax.random.key_data(key) if typed else key))


def split(key: Key, count: int = 2) -> list[Key]:
    """Split a key as `jax.random.split` does, for building networks, with nothing to compile.

    Args:
        key: Raw or typed, but not traced.
        count: How many to make.

    Returns:
        Raw keys.

    Example:
        policy_key, critic_key = tandem.nets.split(key)
    """
    return list(generator(key).integers(2**32, size=(count, 2), dtype=np.uint32))


def uniform_weights(key: Key, shape: tuple[int, ...], fan_in: int, gain: float = 1.0) -> np.ndarray:
    limit = gain / math.sqrt(max(fan_in, 1))
    return generator(key).uniform(-limit, limit, shape).astype(np.float32)


class Linear(eqx.Module):
    weight: Array  # [inputs, outputs]
    bias: Array

    def __init__(self, inputs: int, outputs: int, key: Key, gain: float = 1.0) -> None:
        weight_key, bias_key = split(key)
        self.weight = jax.device_put(uniform_weights(weight_key, (inputs, outputs), inputs, gain))
        self.bias = jax.device_put(uniform_weights(bias_key, (outputs,), inputs, gain))

    def __call__(self, *parts: Array) -> Array:
        """The layer on `parts` joined along the last axis; their leading axes broadcast.

        A part with fewer rows is multiplied before it is broadcast, so a state's features cost the
        same for N actions as for one. A layer that narrows takes its parts apart too, since summing
        their products is then less work than joining them.
        """
        narrows = self.weight.shape[1] < self.weight.shape[0]
        if len(parts) == 1 or (len({part.shape[:-1] for part in parts}) == 1 and not narrows):
            return product(jnp.concatenate(parts, -1), self.weight) + self.bias
        edges = np.cumsum([part.shape[-1] for part in parts])[:-1]
        blocks = jnp.split(self.weight, edges)
        return sum((product(part, block) for part, block in zip(parts, blocks, strict=True)), self.bias)


class LayerNorm(eqx.Module):
    scale: Array
    shift: Array

    def __init__(self, size: int) -> None:
        self.scale = jax.device_put(np.ones(size, np.float32))
        self.shift = jax.device_put(np.zeros(size, np.float32))

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return (
            centred * jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + 1e-5) * self.scale + self.shift
        )


class MLP(eqx.Module):
    """Hidden layers, then a linear output. Call it on one array, or on several to join along the last axis.

    Args:
        inputs: The size of the input.
        outputs: The size of the output.
        settings: Give `hidden`, `activation` and `layer_norm`.
        key: For its first weights.
        hidden: Widths in place of the setting's.
        gain: The size of the output layer's first weights, relative to the usual.

    Example:
        q = tandem.nets.MLP(3 + 1, 1, spec.settings, key)
        values = q(jnp.ones((8, 3)), jnp.zeros((8, 1)))
    """

    layers: list[Linear]
    norms: list[LayerNorm]
    activations: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        settings: Settings,
        key: Key,
        *,
        hidden: Sequence[int] | None = None,
        gain: float = 1.0,
    ) -> None:
        hidden = settings.hidden if hidden is None else hidden
        sizes, keys = [inputs, *hidden], split(key, len(hidden) + 1)
        self.layers = [Linear(sizes[i], width, keys[i]) for i, width in enumerate(hidden)]
        self.layers.append(Linear(sizes[-1], outputs, keys[-1], gain))
        normalized = {"off": 0, "first": 1, "first-tanh": 1, "all": len(hidden)}[settings.layer_norm]
        self.norms = [LayerNorm(width) for width in hidden[:normalized]]
        first = "tanh" if settings.layer_norm == "first-tanh" else settings.activation
        self.activations = (first, *[settings.activation] * len(hidden))[: len(hidden)]

    def __call__(self, *parts: Array) -> Array:
        x = self.layers[0](*parts)
        for index, activation in enumerate(self.activations):
            x = self.norms[index](x) if index < len(self.norms) else x
            x = self.layers[index + 1](ACTIVATIONS[activation](x))
        return x


def rescaled(network: MLP, factor: Array, head: ValueHead = ScalarValue()) -> MLP:  # noqa: B008
    """`factor` is [] or [C]. The outputs are `head`'s, for C objectives, for any number of actions."""
    factor = jnp.atleast_1d(factor)

    def changed(outputs: Array, bias: bool) -> Array:
        raw = outputs.reshape(*outputs.shape[:-1], -1, len(factor), head.size)
        return head.rescale(raw, factor, bias).reshape(outputs.shape)

    return eqx.tree_at(lambda mlp: mlp.layers[-1], network, with_outputs_changed(network.layers[-1], changed))


def with_outputs_changed(layer: Linear, change: Callable[[Array, bool], Array]) -> Linear:
    parts = change(layer.weight, False), change(layer.bias, True)
    return eqx.tree_at(lambda linear: (linear.weight, linear.bias), layer, parts)
