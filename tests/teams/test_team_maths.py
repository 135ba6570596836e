import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem.nets.mixers import MonotonicMixer
from tandem.ops import ppo
from tandem.ops.distributions import Categorical, EpsilonGreedy
from tandem.ops.teams import (
    double_q,
    mean_over_agents,
    others_actions,
    straight_through_gumbel,
    with_stand_ins,
)

KEY = np.array([0, 1], np.uint32)


@jax.jit
def mixer_slopes(mixer, values, state):
    return jax.grad(lambda q: mixer(q, state).sum())(values)


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 100), st.floats(0.01, 10))
def test_no_agents_gain_lowers_the_mixed_value(seed, input_size, weight_size):
    random = np.random.default_rng(seed)

    def draw(size, shape):
        return random.normal(0, size, shape).astype(np.float32)

    mixer = jax.tree.map(lambda leaf: draw(weight_size, leaf.shape), MonotonicMixer(3, 4, 8, 8, KEY))
    slopes = np.asarray(mixer_slopes(mixer, draw(input_size, (32, 3)), draw(input_size, (32, 4))))
    assert (slopes >= 0).all() and (slopes > 0).any()


def test_exploration_and_targets_obey_the_mask():
    policy = EpsilonGreedy(np.array([5.0, 1, 0]), 0.2, np.array([False, True, True]))
    np.testing.assert_allclose(policy.probs, [0, 0.9, 0.1], atol=1e-6)
    next_q = np.array([100.0, 1])
    assert 0.9 * double_q(next_q, next_q, np.array([False, True])) == pytest.approx(0.9)


def test_the_online_network_chooses_and_the_target_values():
    assert double_q(np.array([0.0, 1]), np.array([7.0, 3]), None) == 3


def test_advantages_stop_at_final_observations():
    # Two steps, a final observation full of rubbish, then the next episode's first step.
    errors, discounts = np.array([1, 2, np.nan, 8.0]), np.array([0.5, 0.5, np.nan, 0.5])
    counted = np.array([True, True, False, True])
    np.testing.assert_allclose(ppo.advantages(errors, discounts, counted, 0.5), [1.5, 2, 0, 8])


def test_advantages_are_standardised_over_live_entries():
    counted = np.array([True, False, True])
    np.testing.assert_allclose(ppo.standardize(np.array([1, np.nan, 3.0]), counted), [-1, 0, 1], atol=1e-4)
    assert not ppo.standardize(np.full(3, 5.0), counted).any()
    assert not ppo.standardize(np.full(3, 5.0), np.zeros(3, bool)).any()


def test_clipping_removes_gains_but_not_losses():
    ratio, advantage = np.array([2, 2, 0.5, 0.5]), np.array([1, -1, 1, -1.0])
    np.testing.assert_allclose(ppo.clipped_surrogate(ratio, advantage, 0.2), [1.2, -2, 0.5, -0.8], rtol=1e-6)
    value, old, target = np.array([1, -1, 21.0]), np.zeros(3), np.ones(3)
    np.testing.assert_allclose(ppo.value_loss(value, old, target, 0.2), [0.32, 2, 150], rtol=1e-6)
    np.testing.assert_allclose(ppo.value_loss(value, old, target, None), [0, 2, 150], rtol=1e-6)


def test_a_few_legal_actions_among_1400_give_finite_gradients():
    mask = np.arange(1400) < np.array([[1], [2], [3]])
    logits = np.random.default_rng(0).normal(0, 30, mask.shape).astype(np.float32)

    def terms(logits):
        policy, sample = Categorical(logits, mask), straight_through_gumbel(logits, mask, KEY)
        total = policy.entropy() + policy.kl(policy.uniform()) + sample @ np.arange(1400.0)
        return total.sum(), sample

    (total, sample), gradient = jax.jit(jax.value_and_grad(terms, has_aux=True))(logits)
    assert np.isfinite(total) and np.isfinite(gradient).all()
    assert not gradient[~mask].any() and not sample[~mask].any()
    assert (np.sort(sample)[:, -2:] == [0, 1]).all()


def test_absent_agents_take_no_part_in_the_teams_value():
    values = [np.array([[np.nan, 2], [1, 3.0]]), np.array([[4.0], [np.nan]])]
    counts = [~np.isnan(own) for own in values]
    np.testing.assert_allclose(mean_over_agents(values, counts), [3, 2])
    assert [own.tolist() for own in with_stand_ins(values, counts)] == [[[2, 2], [1, 3]], [[4], [1]]]


def test_a_critic_sees_the_other_live_agents_actions():
    actions = [np.array([[[1, 2.0], [3, 4]]]), np.array([[[5.0], [6]]])]
    pair, other = others_actions(actions, [np.array([[True, True]]), np.array([[True, False]])])
    assert pair[0].tolist() == [[0, 0, 3, 4, 5, 0], [1, 2, 0, 0, 5, 0]]
    assert other[0].tolist() == [[1, 2, 3, 4, 0, 0], [1, 2, 3, 4, 5, 0]]
