"""Recurrent cells, and how they run over a batch's sequences."""

from __future__ import annotations

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp

from tandem.nets.layers import Linear, split
from tandem.types import Array, History, Key, TimeStep, Tree, select


class Cell(eqx.Module):
    """A GRU (Cho et al. 2014) or an LSTM (Hochreiter and Schmidhuber 1997), with one array as memory.

    `gates` does not depend on the memory, so it runs on a whole sequence at once.
    """

    read: Linear
    recur: Linear
    kind: str = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, kind: str, inputs: int, size: int, key: Key) -> None:
        gates = {"gru": 3, "lstm": 4}[kind]
        read_key, recur_key = split(key)
        self.read, self.recur = Linear(inputs, gates * size, read_key), Linear(size, gates * size, recur_key)
        self.kind, self.size = kind, size

    @property
    def memory_size(self) -> int:
        return self.size if self.kind == "gru" else 2 * self.size

    def gates(self, inputs: Array) -> list[Array]:
        """The inputs' part of each gate. Cut apart inside a scan, they would take twice as long on a CPU."""
        return jnp.split(self.read(inputs), len(self.read.bias) // self.size, -1)

    def __call__(self, gates: list[Array], memory: Array) -> tuple[Array, Array]:
        """The output and the next memory. Both cells start out inclined to remember."""
        if self.kind == "gru":
            reset, keep, fresh = gates
            old_reset, old_keep, old = jnp.split(self.recur(memory), 3, -1)
            keep = jax.nn.sigmoid(keep + old_keep + 1)
            output = keep * memory + (1 - keep) * jnp.tanh(fresh + jax.nn.sigmoid(reset + old_reset) * old)
            return output, output
        output, cell = jnp.split(memory, 2, -1)
        write, keep, fresh, show = map(jnp.add, gates, jnp.split(self.recur(output), 4, -1))
        cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(fresh)
        output = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return output, jnp.concatenate([output, cell], -1)


def unroll(
    history: History, read: Callable[[TimeStep], Tree], recur: Callable[[Tree, Tree], tuple[Tree, Tree]]
) -> tuple[Tree, Tree]:
    """A model's outputs at a batch's steps and at its next steps, each with the batch's rows.

    `read(steps)` does what needs no memory, for all steps at once. `recur(read, memory)` returns one
    step's output and the next memory. Memory is cleared where `first`, and burn-in gives no gradient
    (Kapturowski et al. 2019, Recurrent Experience Replay in Distributed RL).
    """

    def advance(memory: Tree, inputs: tuple[Tree, Array]) -> tuple[Tree, Tree]:
        output, memory = recur(inputs[0], select(~inputs[1], memory))
        return memory, output

    def warm(memory: Tree, inputs: tuple[Tree, Array, Array]) -> tuple[Tree, None]:
        return select(inputs[2], advance(memory, inputs[:2])[0], memory), None

    def time_major(tree: Tree) -> Tree:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    memory = history.memory
    if history.stored.shape[1]:
        steps = time_major(history.burn_in)
        memory, _ = jax.lax.scan(warm, memory, (read(steps), steps.first, history.stored.T))
    steps = time_major(history.steps)
    _, outputs = jax.lax.scan(advance, jax.lax.stop_gradient(memory), (read(steps), steps.first))

    windows, length = history.next_index.shape
    outputs = time_major(outputs)
    now = jax.tree.map(lambda x: x[:, :length], outputs)
    following = jax.tree.map(lambda x: x[jnp.arange(windows)[:, None], history.next_index], outputs)
    return jax.tree.map(lambda x: x.reshape(windows * length, *x.shape[2:]), (now, following))
