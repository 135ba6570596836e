import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from tandem.algorithms.mpo_duals import ClippedMultipliers, LogMultipliers, dual_group
from tandem.ops import mpo
from tandem.ops.distributions import Categorical, Gaussian

ONE = np.ones(1, np.float32)
Q = np.array([[[0.0], [1.0], [2.0]]], np.float32)


@pytest.mark.parametrize(
    ("prior", "weights", "dual"),
    [([1 / 3] * 3, (0.0900, 0.2447, 0.6652), 1.4090), ([0.5, 0.3, 0.2], (0.1790, 0.2919, 0.5291), 1.1272)],
)
def test_e_step_on_worked_values(prior, weights, dual):
    log_prior = np.log([prior], dtype=np.float32)
    np.testing.assert_allclose(jax.jit(mpo.action_weights)(Q, log_prior, ONE).ravel(), weights, atol=1e-4)
    np.testing.assert_allclose(
        jax.jit(mpo.temperature_loss)(Q, log_prior, ONE, 0.1 * ONE, ONE), dual, atol=1e-4
    )


def test_the_kls_run_from_the_target_and_keep_mean_and_spread_apart():
    online, target = Gaussian(0.6 * ONE[None], 0.8 * ONE[None]), Gaussian(0.2 * ONE[None], 0.5 * ONE[None])
    _, kls = jax.jit(mpo.fit_gaussian)(online, target, np.zeros((1, 2, 1)), np.full((1, 2), 0.5), ONE)
    np.testing.assert_allclose([kls["mean"][0], kls["stddev"][0]], [0.32, 0.1653], atol=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("uniform", [True, False])
def test_solved_temperature_agrees_with_scipy(scale, uniform):
    rng = np.random.default_rng(0)
    q = (scale * (5 + rng.normal(size=(32, 8, 2)))).astype(np.float32)
    log_prior = special.log_softmax(rng.normal(size=(32, 8)) * (not uniform), 1).astype(np.float32)
    budgets, shares = np.array([0.1, 0.01], np.float32), rng.dirichlet(np.ones(32)).astype(np.float32)
    solved = jax.jit(mpo.solve_temperature)(q, log_prior, budgets, shares)
    for k, budget in enumerate(budgets):

        def dual(log_eta, k=k, budget=budget):
            eta = np.exp(log_eta)
            prior = special.log_softmax(log_prior.astype(float), 1)
            return eta * (
                float(budget)
                + shares / shares.sum(dtype=float) @ special.logsumexp(prior + q[..., k] / eta, 1)
            )

        best = optimize.minimize_scalar(
            dual, bounds=(np.log(1e-6), 20), method="bounded", options={"xatol": 1e-8}
        )
        assert solved[k] == pytest.approx(np.exp(best.x), rel=1e-3)


def test_with_no_root_the_temperature_takes_its_bound_and_equal_values_keep_the_prior():
    log_prior = np.log([[0.5, 0.3, 0.2]], dtype=np.float32)
    solved = jax.jit(mpo.solve_temperature)(0 * Q + 100, log_prior, 0.1 * ONE, ONE)
    assert solved[0] == pytest.approx(1e-6, rel=1e-3)
    weights = jax.jit(mpo.action_weights)(0 * Q + 100, log_prior, solved)
    np.testing.assert_allclose(weights.ravel(), [0.5, 0.3, 0.2], atol=1e-6)


def test_categorical_steps_stay_finite_with_few_of_many_actions_legal():
    rng = np.random.default_rng(0)
    mask = np.zeros((3, 1400), bool)
    mask[0, 7] = mask[1, [0, 1399]] = mask[2, [3, 4, 900]] = True
    logits, old, q = rng.normal(size=(3, 3, 1400)).astype(np.float32)
    q = np.where(mask, q, 1e4)[..., None]  # an illegal action's value is never trained
    shares = np.full(3, 1 / 3, np.float32)

    def loss(logits):
        policy, target = Categorical(logits, mask), Categorical(old, mask)
        temperature = mpo.solve_temperature(q, target.log_probs, 10 * ONE, shares)
        weights = mpo.action_weights(q, target.log_probs, temperature)[..., 0]
        fit, kls = mpo.fit_categorical(policy, target, weights, shares)
        return fit + kls["discrete"][0] + policy.entropy().sum(), weights

    (value, weights), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(logits)
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert not np.asarray(gradient)[~mask].any() and not np.asarray(weights)[~mask].any()
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)


def test_clipped_multipliers_ascend_then_weigh():
    rule = ClippedMultipliers({"mean": 10.0}, {"mean": 1.0})
    raw, kl = np.array([0.2, 0.2, 0.2], np.float32), np.array([0.03, 0.5, 0.0], np.float32)
    expected = [0.2, 1.0, 0.0]
    np.testing.assert_allclose(rule.weigh("mean", raw, kl, 0.03)[0], expected, atol=1e-6)
    gradient = jax.grad(lambda raw: rule.weigh("mean", raw, kl, 0.03)[1])(raw)
    np.testing.assert_allclose(raw - gradient, expected, atol=1e-6)


def test_log_multipliers_rise_only_over_budget():
    gradient = jax.grad(lambda raw: LogMultipliers().weigh("mean", raw, jnp.array([0.0, 0.2, 9.0]), 0.1)[1])(
        jnp.zeros(3)
    )
    np.testing.assert_allclose(gradient, [1, -1, -3])


def test_stored_duals_have_a_floor():
    assert dual_group({}, 1).project({"raw": np.array([-30.0, 2.0])})["raw"].tolist() == [-18, 2]
