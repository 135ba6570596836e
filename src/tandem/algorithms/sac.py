"""Soft actor-critic (Haarnoja et al. 2018, Soft Actor-Critic Algorithms and Applications).

With discrete actions, each sampled term is an exact sum over the legal ones (Christodoulou 2019).
Actions with several parts are sampled whole. Their continuous and discrete parts each have a temperature
(Delalleau et al. 2019, Discrete and Continuous Action Representation for Practical RL in Video Games).
The choices learn by the score function, since a critic's slope between one-hot vectors means nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from tandem.algorithms.actor_critic import Networks
from tandem.algorithms.pessimism import lowest
from tandem.algorithms.teams import Team, keys_for, of_reward
from tandem.learn.algorithm import Algorithm, Context, Group, Models, Rescaling
from tandem.nets.heads import PolicyHead, policy_head
from tandem.ops.distributions import Categorical, Distribution, Gaussian, TanhGaussian
from tandem.ops.limits import lagrangian
from tandem.ops.product import (
    PolicyOutput,
    Product,
    choice_entropies,
    gaussian_of,
    sample_choices,
    score_function_term,
    squashed,
    uniform_choices,
)
from tandem.ops.xla import offset_key
from tandem.settings.sac import SAC
from tandem.spaces.choices import Parts
from tandem.spaces.spec import Spec
from tandem.types import Array, Batch, Key, Metrics, Tree, select

_STDDEV_BOUNDS = math.exp(-5), math.exp(2)
_LOG_TEMPERATURE_FLOOR = math.log(1e-6)
_CHOICE_SAMPLES = 4
_TEMPERATURES = "sac/temperature", "sac/discrete_temperature"


class Tried(NamedTuple):
    """The actions that an expectation under the policy runs over: samples, or all the discrete ones."""

    actions: Tree  # [B, 1, D], or `Parts` [B, N], or None for every index
    probs: Array  # [B, N]
    entropy: Array  # [B]; or [B, 2], of the continuous part and of the choices, if there are both


def try_actions(policy: PolicyOutput, key: Key, samples: int = 1) -> Tried:
    """`samples` is for a `Product`'s choices, which all go with one sample of its continuous values."""
    if isinstance(policy, Categorical):
        return Tried(None, policy.probs, policy.entropy())
    if isinstance(policy, Product):
        continuous_key, choice_key = jax.random.split(key)
        choices, entropy = sample_choices(policy, choice_key, samples), choice_entropies(policy).sum(-1)
        probs = jnp.full(choices.shape[:2], 1 / samples)
        if (gaussian := gaussian_of(policy)) is None:
            return Tried(Parts(None, choices), probs, entropy)
        tried = try_actions(gaussian, continuous_key)
        values = jnp.repeat(tried.actions, samples, 1)
        return Tried(Parts(values, choices), probs, jnp.stack([tried.entropy, entropy], -1))
    action, log_prob = TanhGaussian(policy).sample_and_log_prob(key)
    return Tried(action[:, None], jnp.ones((len(action), 1)), -log_prob)


def _total(values: Array) -> Array:
    """[B], from values that are shaped as `Tried.entropy` is."""
    return values.sum(1) if values.ndim > 1 else values


def rescale_temperature(team: Team, temperature: dict[str, Array], factors: Rescaling) -> dict[str, Array]:
    """From far below its floor, α would take much of a run to climb back."""
    log = temperature["log"]
    return {
        "log": jnp.maximum(
            log + jnp.log(of_reward(team.scale(factors))), jnp.minimum(log, _LOG_TEMPERATURE_FLOOR)
        )
    }


def build(spec: Spec[SAC], key: Key) -> Algorithm:
    settings = spec.settings

    def head(team: Team, key: Key) -> PolicyHead:
        return policy_head(team.torso.size, team.spec, key, 0.8, _STDDEV_BOUNDS)

    def view(team: Team, policy: PolicyOutput, mask: Array | None, context: Context) -> Distribution:
        return squashed(policy)

    networks = Networks(spec, key, head)
    teams, critics = networks.teams, networks.critics

    def temperature(team: Team, models: Models, context: Context) -> Array:
        if settings.temperature is None:
            return jnp.exp(models[team.label("temperature")]["log"])
        return settings.temperature / of_reward(team.scale(context))

    def wanted_entropy(team: Team, policy: PolicyOutput, context: Context) -> Array:
        if isinstance(policy, Categorical):
            return context.settings.target_entropy_share * policy.uniform().entropy()
        continuous = context.settings.target_entropy * team.spec.action_size
        if isinstance(policy, Gaussian):
            return continuous
        discrete = context.settings.target_entropy_share * uniform_choices(policy).entropy()
        both = jnp.stack([jnp.full_like(discrete, continuous), discrete], -1)
        return both if team.spec.action_size else discrete

    def others_at(models: Models, batch: Batch, at_next_step: bool, key: Key) -> Sequence[Array | None]:
        def policy_of(team: Team) -> Distribution:
            features = models[team.label("torso")].over(team.batch(batch))[at_next_step]
            mask = team.step(batch.next_step if at_next_step else batch.step).mask
            return squashed(models[team.label("policy")](*team.rows((features, mask))))

        return critics.others(
            policy_of, critics.acting(batch, at_next_step), offset_key(key, 0, 1 + at_next_step)
        )

    def next_values(
        team: Team, models: Models, batch: Batch, others: Array | None, context: Context, key: Key
    ) -> tuple[tuple[Array, Array], Array]:
        """The target critics' outputs and their probabilities, and the entropy's bonus: each by row."""
        torso, own, rows = team.label("torso"), team.batch(batch), team.batch_of_rows(batch)
        features, next_features = team.rows(models[torso].over(own))
        seen, weight = (next_features, rows.next_step.mask), rows.discount
        if team.shares_reward:  # the team's return goes on after an agent's death, but its entropy does not
            weight *= team.rows(team.goes_on(batch))
        if settings.n_step > 1 and rows.inner_discounts is not None:
            # One state's entropy stands for that of each state within the return: the last one's or,
            # as nothing is done there after a termination, the first one's.
            seen = select(weight > 0, seen, (features, rows.step.mask))
            weight += rows.inner_discounts
        tried = try_actions(models[team.label("policy")](*seen), key)
        inputs = critics.inputs(team, context.targets[torso].over(own)[1], batch.next_step, others)
        raw = context.targets[team.label("critic")].at_candidates(inputs, tried.actions)
        bonus = _total((weight * temperature(team, models, context)[..., None] * tried.entropy.T).T)
        return (networks.worst(raw, networks.value.mean(raw)), tried.probs), bonus

    def prepare(models: Models, batch: Batch, context: Context) -> dict[str, object]:
        action_key, target_key = jax.random.split(context.key)
        now, later = (others_at(models, batch, at_next_step, action_key) for at_next_step in (False, True))
        results = [
            next_values(team, models, batch, others, context, key)
            for team, others, key in zip(teams, later, keys_for(teams, action_key), strict=True)
        ]
        following, bonuses = zip(*results, strict=True)
        others = {team.label("others"): each for team, each in zip(teams, now, strict=True)}
        return networks.team_targets(batch, following, target_key, bonuses) | others

    def policy_loss(
        team: Team, policy: PolicyOutput, models: Models, batch: Batch, context: Context
    ) -> tuple[Array, Metrics]:
        policy, rows = team.rows(policy), team.batch_of_rows(batch)
        tried, alpha = try_actions(policy, context.key, _CHOICE_SAMPLES), temperature(team, models, context)
        features = models[team.label("torso")].over(team.batch(batch))[0]
        inputs = stop_gradient(
            critics.inputs(team, features, batch.step, context.prepared[team.label("others")])
        )
        values = networks.value.mean(models[team.label("critic")].at_candidates(inputs, tried.actions))
        values = lagrangian(values, context.cost_weights)
        # The gradient of `min` looks for an equal value, and is NaN if XLA has rounded the two otherwise.
        q = lowest(values[..., None], values)[..., 0, 0]
        loss = -rows.mean(jnp.sum(tried.probs * q, 1) + _total(stop_gradient(alpha) * tried.entropy))
        if isinstance(policy, Product):
            loss -= rows.mean(score_function_term(policy, tried.actions.choices, q))
        if settings.temperature is None:
            loss += rows.mean(
                _total(alpha * stop_gradient(tried.entropy - wanted_entropy(team, policy, context)))
            )
        temperatures = zip(
            _TEMPERATURES, jnp.atleast_1d(alpha * of_reward(team.scale(context))), strict=False
        )
        return loss, team.labelled({"policy/entropy": rows.mean(_total(tried.entropy)), **dict(temperatures)})

    def duals(team: Team) -> dict[str, Group]:
        if settings.temperature is not None:
            return {}
        shape = (2,) if team.spec.choices and team.spec.action_size else ()
        start = {"log": np.full(shape, math.log(settings.initial_temperature), np.float32)}
        rescale = functools.partial(rescale_temperature, team)
        return {
            "temperature": Group(start, lr="dual_lr", dual=True, every=settings.policy_every, rescale=rescale)
        }

    return networks.algorithm(prepare, policy_loss, view, policy_target=None, duals=duals)
