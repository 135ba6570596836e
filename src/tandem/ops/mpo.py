"""The two steps of MPO, over B states, N candidate actions, K objectives and D action dimensions.

Abdolmaleki et al. 2018, Maximum a Posteriori Policy Optimisation; 2018, Relative Entropy Regularized
Policy Iteration (the decoupled M-step); 2020, A Distributional View on Multi-Objective Policy
Optimization. `shares` [B] weighs the states and sums to one. `log_prior` [B, N] is -ln N for sampled
candidates, and the target policy's log-probability for enumerated ones.
"""

import math

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tandem.ops.distributions import ILLEGAL, Categorical, Gaussian
from tandem.ops.product import Product, choice_kls, weighted_log_prob
from tandem.types import Array, check_shapes

SMALLEST_TEMPERATURE = 1e-6
_BISECTIONS = 10


def action_weights(q: Array, log_prior: Array, temperature: Array) -> Array:
    """The E-step: each objective's improved distribution over the candidates, [B, N, K]."""
    check_shapes(q=(q, "B N K"), log_prior=(log_prior, "B N"), temperature=(temperature, "K"))
    return stop_gradient(jax.nn.softmax(_tilted(q, log_prior, temperature), axis=1))


def temperature_loss(q: Array, log_prior: Array, temperature: Array, budget: Array, shares: Array) -> Array:
    """The E-step's dual, [K]. It is least where `weights_kl` equals the budget."""
    check_shapes(q=(q, "B N K"), log_prior=(log_prior, "B N"), budget=(budget, "K"), shares=(shares, "B"))
    log_normalizer = jax.nn.logsumexp(log_prior[..., None] + stop_gradient(q) / temperature, axis=1)
    return temperature * (budget + _mean(log_normalizer, shares))


def weights_kl(q: Array, log_prior: Array, temperature: Array, shares: Array) -> Array:
    """How far the E-step's weights are from the prior, [K]."""
    tilted = _tilted(q, log_prior, temperature)
    log_weights = jax.nn.log_softmax(tilted, axis=1)
    weights = jnp.exp(log_weights)
    return _mean(
        jnp.sum(jnp.where(weights > 0, weights * (log_weights - log_prior[..., None]), 0), 1), shares
    )


def solve_temperature(q: Array, log_prior: Array, budget: Array, shares: Array) -> Array:
    """The minimiser of `temperature_loss`, [K]: its derivative's root in ln η, bisected then interpolated."""
    # With states on the last axis, the sums over a few candidates vectorise.
    advantage, prior = _advantage(q, log_prior).T, jnp.exp(log_prior).T  # [K, N, B] and [N, B]

    def halve(_: Array, bracket: Array) -> Array:
        """`bracket` [2, 2, K] holds ln η and KL - ε at its lower end, and at its upper."""
        middle = bracket[:, 0].mean(0)
        tilt = advantage * jnp.exp(-middle)[:, None, None]
        weights = prior * jnp.exp(tilt)
        total = jnp.maximum(weights.sum(1), 1e-30)
        excess = jnp.sum(shares * (jnp.sum(weights * tilt, 1) / total - jnp.log(total)), -1) - budget
        return jnp.where(jnp.stack([excess > 0, excess <= 0])[:, None], jnp.stack([middle, excess]), bracket)

    # By Hoeffding's lemma the KL is at most (range of q / η)² / 8, so the root is well below this.
    spread = jnp.max(jnp.where(shares > 0, -advantage, 0), (1, 2))
    highest = jnp.log(jnp.maximum(spread / jnp.sqrt(budget), SMALLEST_TEMPERATURE))
    start = jnp.array(
        [[jnp.full_like(highest, math.log(SMALLEST_TEMPERATURE)), 0 * budget], [highest, -budget]]
    )
    (low, over), (high, under) = jax.lax.fori_loop(0, _BISECTIONS, halve, start)
    return jnp.exp(low + (high - low) * over / jnp.maximum(over - under, 1e-30))


def out_of_bounds_cost(actions: Array) -> Array:
    """An objective that keeps unsquashed actions [B, N, D] near ±1: [B, N]."""
    return -jnp.linalg.norm(actions - jnp.clip(actions, -1, 1), axis=-1)


def fit_gaussian(
    online: Gaussian, target: Gaussian, actions: Array, weights: Array, shares: Array
) -> tuple[Array, dict[str, Array]]:
    """The decoupled M-step: the fit's loss, and the KLs from the target in mean and in σ, each [D].

    Fitting the mean with the old σ, and σ around the old mean, stops σ from collapsing early.
    """
    check_shapes(mean=(online.mean, "B D"), actions=(actions, "B N D"), weights=(weights, "B N"))
    moved = {"mean": Gaussian(online.mean, target.stddev), "stddev": Gaussian(target.mean, online.stddev)}
    likelihood = sum(
        Gaussian(part.mean[:, None], part.stddev[:, None]).log_prob(actions) for part in moved.values()
    )
    kls = {name: _mean(target.kl_by_dimension(part), shares) for name, part in moved.items()}
    return -_mean(jnp.sum(weights * likelihood, 1), shares), kls


def fit_categorical(
    online: Categorical, target: Categorical, weights: Array, shares: Array
) -> tuple[Array, dict[str, Array]]:
    """The M-step over enumerated actions: the fit's loss, and the KL from the target, [1]."""
    check_shapes(logits=(online.logits, "B N"), weights=(weights, "B N"))
    likelihood = jnp.sum(jnp.where(weights > 0, weights * online.log_probs, 0), 1)
    return -_mean(likelihood, shares), {"discrete": _mean(target.kl(online)[:, None], shares)}


def fit_choices(
    online: Product, target: Product, choices: Array, weights: Array, shares: Array
) -> tuple[Array, dict[str, Array]]:
    """The M-step over sampled `choices` [B, N, parts]: the fit's loss, and each part's KL from the target."""
    check_shapes(choices=(choices, "B N P"), weights=(weights, "B N"))
    likelihood = weighted_log_prob(online, choices, weights)
    return -_mean(likelihood, shares), {"discrete": _mean(choice_kls(target, online), shares)}


def _tilted(q: Array, log_prior: Array, temperature: Array) -> Array:
    return log_prior[..., None] + _advantage(q, log_prior) / temperature


def _advantage(q: Array, log_prior: Array) -> Array:
    """q less the best legal candidate's. At a small η, q itself would swamp the prior in float32."""
    legal = log_prior[..., None] > ILLEGAL / 2
    return jnp.where(legal, q - jnp.max(jnp.where(legal, q, -jnp.inf), 1, keepdims=True), 0)


def _mean(values: Array, shares: Array) -> Array:
    return jnp.sum(shares.reshape(-1, *(1,) * (values.ndim - 1)) * values, 0)
