import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tandem.nets.cells import Cell


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("rows", [(3,), (3, 2)], ids=["one agent", "a team"])
def test_a_sequence_has_the_outputs_and_gradients_of_its_steps_one_by_one(kind, rows):
    rng, cell = np.random.default_rng(0), Cell(kind, 5, 4, np.zeros(2, np.uint32))
    inputs, weights = rng.normal(size=(6, *rows, 5)), rng.normal(size=(6, *rows, 4))
    memory, first = rng.normal(size=(*rows, cell.memory_size)), rng.random((6, *rows)) < 0.3

    def at_once(cell, inputs, memory):
        return jnp.sum(weights * cell.over(inputs, first, memory))

    def one_by_one(cell, inputs, memory):
        total = 0
        for now, cleared, weight in zip(inputs, first, weights, strict=True):
            output, memory = cell(cell.gates(now), jnp.where(cleared[..., None], 0, memory))
            total += jnp.sum(weight * output)
        return total

    ours, plain = (
        jax.jit(jax.value_and_grad(f, (0, 1, 2)))(cell, inputs, memory) for f in (at_once, one_by_one)
    )
    for got, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
        assert np.abs(expected).max() > 0.01
        np.testing.assert_allclose(got, expected, atol=1e-5)
