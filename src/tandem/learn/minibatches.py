"""Cutting a batch into minibatches of whole units: its sequences, or else its rows."""

from __future__ import annotations

import jax

from tandem.errors import UsageError
from tandem.learn.algorithm import Stage
from tandem.types import Array, Batch, Key, Tree


def units_of(batch: Batch) -> int:
    return len(batch.weight if batch.history is None else batch.history.next_index)


def take_units(tree: Tree, chosen: Array, units: int) -> Tree:
    """The `chosen` sequences or rows of a batch, and of what was prepared from it."""

    def take(leaf: Array) -> Array:
        each = len(leaf) // units
        return leaf.reshape(units, each, *leaf.shape[1:])[chosen].reshape(len(chosen) * each, *leaf.shape[1:])

    return jax.tree.map(take, tree)


def shuffled(key: Key, units: int, stage: Stage) -> Array:
    if units % stage.minibatches:
        raise UsageError(
            f"A batch of {units} rows (or, with memory, sequences: one for each copy of the environment) "
            f"cannot be cut into {stage.minibatches} equal minibatches. Choose a number that divides it."
        )
    orders = jax.vmap(lambda key: jax.random.permutation(key, units))(jax.random.split(key, stage.epochs))
    return orders.reshape(stage.epochs * stage.minibatches, -1)
