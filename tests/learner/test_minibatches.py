"""Each epoch sees every unit once, in minibatches that are as mixed as a true shuffle's."""

import numpy as np
import pytest

from tandem.learn.algorithm import Stage
from tandem.learn.minibatches import shuffled

KEY = np.array([3, 4], np.uint32)


@pytest.mark.parametrize(("units", "minibatches"), [(2, 2), (7, 7), (15, 3), (4096, 16)])
def test_each_epoch_is_a_permutation(units, minibatches):
    chosen = np.asarray(shuffled(KEY, units, Stage(["loss"], 5, minibatches)))
    assert chosen.shape == (5 * minibatches, units // minibatches)
    np.testing.assert_array_equal(np.sort(chosen.reshape(5, units)), np.tile(np.arange(units), (5, 1)))


def test_any_two_units_share_a_minibatch_as_often_as_chance_has_it():
    units, minibatches, epochs = 32, 4, 4000
    chosen = np.asarray(shuffled(KEY, units, Stage(["loss"], epochs, minibatches)))
    member = (chosen[..., None] == np.arange(units)).sum(1)  # [steps, units]
    together = (member.T @ member)[~np.eye(units, dtype=bool)] / epochs
    np.testing.assert_allclose(together, (units / minibatches - 1) / (units - 1), atol=0.035)
    np.testing.assert_allclose(member[::minibatches].mean(0), 1 / minibatches, atol=0.035)
