"""Which critic a target reads."""

import jax.numpy as jnp
import numpy as np
import pytest

from tandem.algorithms.pessimism import has_dense_rewards, in_turn
from tandem.types import Batch

RARE, SPREAD = np.arange(100) < 5, np.linspace(0, 1, 100)


def batch_of(reward, weight=1.0):
    fields = dict.fromkeys(Batch._fields)
    return Batch(**fields | {"reward": jnp.float32(reward), "weight": jnp.ones(100) * weight})


@pytest.mark.parametrize("offset", [0, -1, 0.1, 1000])
def test_only_rewards_that_most_rows_share_in_are_dense(offset):
    rewards = np.stack([RARE, SPREAD, ~RARE, 0 * SPREAD], 1) + offset
    assert has_dense_rewards(batch_of(rewards)).tolist() == [False, True, True, False]


def test_padding_is_no_reward():
    weight = np.arange(100) < 50
    assert not has_dense_rewards(batch_of(np.where(weight, 1 + RARE, 0), weight))


def test_critics_take_rows_in_turn():
    raw = jnp.arange(3.0).reshape(3, 1, 1, 1, 1) + jnp.zeros((3, 5, 1, 1, 1))
    assert in_turn(raw).ravel().tolist() == [0, 1, 2, 0, 1]
