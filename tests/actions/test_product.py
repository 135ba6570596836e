"""The maths of actions with several parts, against sums that are worked out part by part."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tandem.ops import Gaussian, Product, mpo
from tandem.ops.product import action_vector, branches, categoricals, sample_choices, score_function_term
from tandem.spaces.choices import Parts

COUNTS = (2, 2, 3)
MASK = np.array([[1, 1, 1, 1, 1, 0, 1]], bool)
KEY = jax.random.PRNGKey(0)


def product(weights, mean, stddev):
    gaussian = Gaussian(jnp.array([mean]), jnp.array([stddev]))
    return Product(gaussian, categoricals(jnp.log(jnp.array([weights])), MASK, COUNTS))


# Once the mask has removed a value: 1/4 and 3/4; 1/2 and 1/2; 1/5, 0 and 4/5.
P = product([1.0, 3, 2, 2, 1, 9, 4], mean=[0.5, -1.0], stddev=[2.0, 0.5])
Q = product([1.0, 1, 1, 4, 1, 1, 1], mean=[0.0, 0.0], stddev=[1.0, 1.0])


def test_log_probabilities_add():
    action = Parts(jnp.array([[1.0, 0.0]]), jnp.array([[1, 0, 2]]))
    density = stats.norm(0.5, 2).logpdf(1) + stats.norm(-1, 0.5).logpdf(0)
    assert P.log_prob(action)[0] == pytest.approx(density + math.log(3 / 4 * 1 / 2 * 4 / 5), rel=1e-5)


def test_entropies_add():
    discrete = stats.entropy([1, 3]) + math.log(2) + stats.entropy([1, 4])
    continuous = stats.norm(0, 2).entropy() + stats.norm(0, 0.5).entropy()
    assert P.entropy()[0] == pytest.approx(discrete + continuous, rel=1e-5)


def test_kls_add():
    discrete = stats.entropy([1, 3], [1, 1]) + stats.entropy([1, 1], [1, 4]) + stats.entropy([1, 4], [1, 1])
    continuous = (-math.log(2) + (4 + 0.25) / 2 - 0.5) + (math.log(2) + (0.25 + 1) / 2 - 0.5)
    assert P.kl(Q)[0] == pytest.approx(discrete + continuous, rel=1e-5)


def test_samples_are_independent_and_legal():
    samples = np.asarray(sample_choices(P, KEY, 20_000))[0]
    for choices in itertools.product(*map(range, COUNTS)):
        expected = [1 / 4, 3 / 4][choices[0]] / 2 * [1 / 5, 0, 4 / 5][choices[2]]
        assert (samples == choices).all(1).mean() == pytest.approx(expected, abs=0.012 if expected else 0)
    assert P.mode().choices.tolist() == [[1, 0, 2]]


def test_the_score_function_gives_the_gradient_of_a_mean_value():
    values = np.random.default_rng(0).normal(size=COUNTS).astype(np.float32)

    def exact(logits):
        pairs, (triple,) = (block.probs[0] for block in categoricals(logits, MASK, COUNTS))
        return jnp.einsum("a,b,c,abc", *pairs, triple, values)

    def estimated(logits):
        policy = Product(None, categoricals(jnp.repeat(logits, 20_000, 0), MASK, COUNTS))
        choices = sample_choices(policy, KEY, 2)
        return score_function_term(policy, choices, jnp.asarray(values)[*choices.transpose(2, 0, 1)]).mean()

    logits = jnp.linspace(-1, 1, 7)[None]
    expected = jax.grad(exact)(logits)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(jax.grad(estimated)(logits), expected, atol=0.01)


def test_a_critic_reads_values_joined_to_one_hot_vectors():
    action = Parts(jnp.array([0.25, -3.0]), jnp.array([1, 0, 2]))
    assert action_vector(action, COUNTS).tolist() == [0.25, -1, 0, 1, 1, 0, 0, 0, 1]


def test_the_m_step_fits_weighted_samples_and_limits_each_part():
    choices, weights = jnp.array([[[1, 0, 2], [0, 0, 0]]]), jnp.array([[0.75, 0.25]])
    loss, kls = mpo.fit_choices(P, Q, choices, weights, jnp.ones(1))
    assert loss == pytest.approx(-0.75 * math.log(3 / 10) - 0.25 * math.log(1 / 40), rel=1e-5)
    expected = [stats.entropy([1, 1], [1, 3]), stats.entropy([1, 4], [1, 1]), stats.entropy([1, 1], [1, 4])]
    np.testing.assert_allclose(kls["discrete"], expected, rtol=1e-5)


def test_branches_share_a_state_s_value():
    pairs, triple = branches(jnp.array([10.0, 1, 3, 0, 0, 6, 0, 0]), COUNTS)
    assert pairs.tolist() == [[9, 11], [10, 10]] and triple.tolist() == [[14, 8, 8]]
