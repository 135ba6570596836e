"""Recurrent cells, for one step and for whole sequences."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp

from tandem.nets.layers import Linear, split
from tandem.ops.xla import product
from tandem.types import Array, Key, Tree, select


class Cell(eqx.Module):
    """A GRU (Cho et al. 2014) or an LSTM (Hochreiter and Schmidhuber 1997).

    Its memory is one array, of which the first `size` entries are the output.
    """

    read: Linear
    recur: Linear
    kind: str = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, kind: str, inputs: int, size: int, key: Key) -> None:
        gates = {"gru": 3, "lstm": 4}[kind]
        read_key, recur_key = split(key)
        self.read = Linear(inputs, gates * size, read_key)
        self.recur = Linear(size, gates * size, recur_key)
        self.kind, self.size = kind, size

    @property
    def memory_size(self) -> int:
        return self.size if self.kind == "gru" else 2 * self.size

    def gates(self, inputs: Array) -> list[Array]:
        """The inputs' part of each gate. Cut apart inside a scan, they would take twice as long on a CPU."""
        return self._by_gate(self.read(inputs))

    def __call__(self, gates: list[Array], memory: Array) -> tuple[Array, Array]:
        """The output and the next memory."""
        memory = self._advance(self._preactivations(gates, memory), memory)
        return memory[..., : self.size], memory

    def over(self, inputs: Array, first: Array, memory: Array) -> Array:
        """The outputs along a first axis of time, with memory cleared where `first`."""
        return _memories(self, inputs, first, memory)[..., : self.size]

    def _by_gate(self, values: Array) -> list[Array]:
        return list(jnp.split(values, values.shape[-1] // self.size, -1))

    def _products(self, layer: Linear, inputs: Array) -> list[Array]:
        """One for each gate. On a CPU, a whole sequence's joint product is slow to cut apart."""
        return [product(inputs, weight) for weight in self._by_gate(layer.weight)]

    def _biased(self, layer: Linear, products: list[Array]) -> list[Array]:
        return list(map(jnp.add, products, self._by_gate(layer.bias)))

    def _preactivations(self, read: list[Array], memory: Array) -> list[Array]:
        return self._combine(read, self._by_gate(self.recur(memory[..., : self.size])))

    def _combine(self, read: list[Array], recalled: list[Array]) -> list[Array]:
        """Each gate's sum. A GRU's candidate stays in two parts, since only one of them is reset."""
        if self.kind == "gru":
            return [*map(jnp.add, read[:2], recalled[:2]), read[2], recalled[2]]
        return list(map(jnp.add, read, recalled))

    def _advance(self, preactivations: list[Array], memory: Array) -> Array:
        """The part with no weights. Both cells start out inclined to remember."""
        if self.kind == "gru":
            reset, keep, fresh, old = preactivations
            keep = jax.nn.sigmoid(keep + 1)
            return keep * memory + (1 - keep) * jnp.tanh(fresh + jax.nn.sigmoid(reset) * old)
        write, keep, fresh, show = preactivations
        cell = jax.nn.sigmoid(keep + 1) * memory[..., self.size :] + jax.nn.sigmoid(write) * jnp.tanh(fresh)
        return jnp.concatenate([jax.nn.sigmoid(show) * jnp.tanh(cell), cell], -1)


_Saved = tuple[Cell, Array, Array, Array, list[Array]]


@jax.custom_vjp
def _memories(cell: Cell, inputs: Array, first: Array, memory: Array) -> Array:
    return _forward(cell, inputs, first, memory)[0]


def _forward(cell: Cell, inputs: Array, first: Array, memory: Array) -> tuple[Array, _Saved]:
    def step(memory: Array, now: tuple[list[Array], Array]) -> tuple[Array, Tree]:
        products, cleared = now
        before = select(~cleared, memory)
        # Added before the scan, the bias would cost another pass over the whole sequence.
        preactivations = cell._preactivations(cell._biased(cell.read, products), before)
        memory = cell._advance(preactivations, before)
        return memory, (memory, before, preactivations)

    steps = cell._products(cell.read, inputs), first
    _, (memories, before, preactivations) = jax.lax.scan(step, memory, steps)
    # Made again from `memories`, `before` would be cleared one element at a time, inside its transpose.
    return memories, (cell, inputs, first, before, preactivations)


def _backward(saved: _Saved, cotangents: Array) -> tuple[Cell, Array, None, Array]:
    """Backpropagation through time, with the weights' gradients taken once rather than at every step."""
    cell, inputs, first, before, preactivations = saved
    # Preactivations are affine in the memory, so any point will do.
    read, memory = cell.gates(inputs[0]), before[0]
    _, to_memory = jax.vjp(lambda memory: cell._preactivations(read, memory), memory)

    def step(later: Array, now: Tree) -> Tree:
        cotangent, cleared, *point = now
        of_preactivations, direct = jax.vjp(cell._advance, *point)[1](later + cotangent)
        return select(~cleared, direct + to_memory(of_preactivations)[0]), of_preactivations

    def at_once(cell: Cell, inputs: Array) -> list[Array]:
        layers = (cell.read, inputs), (cell.recur, before[..., : cell.size])
        return cell._combine(*(cell._biased(layer, cell._products(layer, x)) for layer, x in layers))

    steps = cotangents, first, preactivations, before
    of_memory, of_preactivations = jax.lax.scan(step, jnp.zeros_like(memory), steps, reverse=True)
    of_cell, of_inputs = jax.vjp(at_once, cell, inputs)[1](of_preactivations)
    return of_cell, of_inputs, None, of_memory


_memories.defvjp(_forward, _backward)
