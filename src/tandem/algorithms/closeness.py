"""The setting `closeness`: keeping a policy near the actions in logs, beyond which no critic can be trusted.

A clone of the logged controller says what it did in each state, and how much that varied. That noise is
the measure of near: logs with none are copied, and noisy ones leave room to improve.

Actor-critics also fit the logged actions, weighted by their advantages (Wang et al. 2020, Critic
Regularized Regression). That is an objective beside MPO's E-step (Abdolmaleki et al. 2021, On
Multi-objective Policy Optimization as a Tool for Reinforcement Learning), and a cloning term for SAC and
DDPG (Fujimoto and Gu 2021, A Minimalist Approach to Offline RL). DQN takes only actions that the clone
finds likely (Fujimoto et al. 2019, Benchmarking Batch Deep Reinforcement Learning Algorithms).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tandem.algorithms.teams import Team
from tandem.learn.algorithm import Algorithm, Context, Group, Loss, Models, Stage
from tandem.learn.demonstrated import FLAG
from tandem.learn.offline import COST_ESTIMATE
from tandem.nets.heads import policy_head
from tandem.nets.widened import widened
from tandem.ops.distributions import Distribution, Gaussian
from tandem.ops.limits import lagrangian
from tandem.ops.product import PolicyOutput, Product, choice_log_probs, gaussian_of
from tandem.settings.common import Settings
from tandem.settings.mixins import LogSettings
from tandem.spaces.choices import Parts, continuous_part, end_to_end, in_blocks
from tandem.spaces.spec import Spec, choice_counts
from tandem.types import Array, Batch, EncodedStep, Metrics, Tree

CLONE = "clone"

_NOISE_RANGE = 0.01, 1.0  # of the clone's σ, with actions scaled to ±1
_LARGEST_WEIGHT = 20.0
_REACH = 2.0  # in the clone's σ. Further off, the pull is steep
_STEEP = 10.0
_UNLIKELY = 0.1  # times the clone's likeliest choice
_FADE_OVER, _FADE_TO = 0.4, 1e-3  # online: a share of the schedule, and what is left of the pull by then


def has_clone(spec: Spec[Settings]) -> bool:
    """Offline it does even with a `closeness` of 0, to report how far the policy goes."""
    settings = spec.settings
    return bool(spec.logs and isinstance(settings, LogSettings) and (spec.logs.offline or settings.closeness))


def _fade(spec: Spec[Settings], context: Context) -> Array | float:
    """Online, the policy's own experience takes over from the logs."""
    if spec.logs and spec.logs.offline:
        return 1.0
    return _FADE_TO ** (context.progress / _FADE_OVER)


def _logged_rows(batch: Batch) -> Batch:
    return batch._replace(weight=batch.weight * batch.extras[FLAG]) if batch.extras else batch


def _values_of(action: Tree) -> Array:
    """[B, D] of an action that has a continuous part."""
    values = continuous_part(action)
    assert values is not None
    return values


def _choices_of(action: Tree) -> Array | None:
    """[B, K] of an action in any form."""
    if isinstance(action, Parts):
        return action.choices
    return None if continuous_part(action) is not None else action[..., None]


def _log_probs(policy: object) -> Array:
    """[B, S] of every value of every choice."""
    return choice_log_probs(policy) if isinstance(policy, Product) else policy.log_probs  # type: ignore[attr-defined]


def _choices_log_prob(policy: Any, action: Tree) -> Array:
    return (policy._replace(continuous=None) if isinstance(policy, Product) else policy).log_prob(action)


def _likely(clone: PolicyOutput, spec: Spec[Settings], strictness: Array | float) -> Array:
    """[B, S] the values that the clone gives a fair chance. Its likeliest always has one."""
    blocks = in_blocks(jnp.exp(_log_probs(clone)), choice_counts(spec))
    threshold = jnp.minimum(_UNLIKELY * strictness, 1)
    return end_to_end([block >= threshold * block.max(-1, keepdims=True) for block in blocks])


def with_clone(algorithm: Algorithm, team: Team) -> Algorithm:
    """`algorithm`, with a clone if it learns from logs. The clone reads the torso, and does not train it."""
    spec = team.spec
    if not has_clone(spec):
        return algorithm

    def loss(models: Models, batch: Batch, context: Context) -> tuple[Array, Metrics]:
        batch = _logged_rows(batch)
        clone = models[CLONE](stop_gradient(models["torso"].over(batch)[0]), batch.step.mask)
        total, metrics = jnp.zeros(()), {}
        if (gaussian := gaussian_of(clone)) is not None:
            logged = _values_of(batch.action)
            # The mean is fitted alike everywhere, or it would give up wherever σ had grown.
            squares = (logged - gaussian.mean) ** 2
            spread = -Gaussian(stop_gradient(gaussian.mean), gaussian.stddev).log_prob(logged)
            usual = stop_gradient(jax.vmap(batch.mean, 1)(squares)) + _NOISE_RANGE[0] ** 2
            total += batch.mean(0.5 * jnp.sum(squares / usual, -1) + spread)
            metrics["logs/noise"] = batch.mean(jnp.abs(logged - gaussian.mean).mean(-1)) / 2
        if choice_counts(spec):
            total -= batch.mean(_choices_log_prob(clone, batch.action))
        return total, metrics

    head = policy_head(team.torso.size, spec, team.key, 0.3, _NOISE_RANGE)
    group = Group(widened(head, team.torso.size, spec, team.key, squashed=False))
    algorithm = dataclasses.replace(algorithm, groups={**algorithm.groups, CLONE: group})
    if not (spec.logs and spec.logs.rows):  # it came with `start_from`, and there is nothing more to fit
        return algorithm
    first, *later = algorithm.plan or [Stage(list(algorithm.losses))]
    return dataclasses.replace(
        algorithm,
        losses={**algorithm.losses, CLONE: Loss(loss, CLONE)},
        plan=[dataclasses.replace(first, losses=[*first.losses, CLONE]), *later],
    )


def distance_metrics(chosen: Tree, batch: Batch) -> Metrics:
    """How far the `chosen` actions are from the logged ones: as a share of their range, and of choices."""
    metrics: Metrics = {}
    if (values := continuous_part(chosen)) is not None:
        distances = jnp.abs(jnp.clip(values, -1, 1) - _values_of(batch.action))
        metrics["logs/distance"] = batch.mean(distances.mean(-1)) / 2
    if (choices := _choices_of(chosen)) is not None:
        metrics["logs/other_choices"] = batch.mean(jnp.mean(choices != _choices_of(batch.action), -1))
    return metrics


def cloning_loss(
    spec: Spec[Settings],
    policy: Distribution,
    clone: PolicyOutput,
    value_of: Callable[[Tree], Array],
    batch: Batch,
    context: Context,
    in_values: bool,
) -> tuple[Array, Metrics]:
    """The term for an actor-critic's policy, and its metrics. `value_of` gives [B, C] for an action a row.

    It is a log-likelihood or, `in_values`, that times a typical advantage. The published 1 / mean |Q| would
    make a policy timid wherever rewards have a large constant part.
    """
    batch, chosen, closeness = _logged_rows(batch), policy.mode(), context.settings.closeness
    logged_values = stop_gradient(value_of(batch.action))
    metrics = distance_metrics(chosen, batch)
    if spec.costs and spec.logs and spec.logs.offline:
        metrics |= _estimated_costs(spec, stop_gradient(value_of(chosen)) - logged_values, batch, context)
    if not closeness:
        return jnp.zeros(()), metrics
    gains = logged_values - stop_gradient(value_of(clone.mode()))
    advantage = lagrangian(gains, context.cost_weights).mean(-1)
    size = batch.mean(jnp.abs(logged_values[:, 0]))
    typical = batch.mean(jnp.abs(advantage)) + 1e-4 * size + 1e-8
    weight = jnp.exp(jnp.minimum(advantage / (closeness * typical), jnp.log(_LARGEST_WEIGHT)))
    weight /= batch.mean(weight) + 1e-8

    loss = jnp.zeros(())
    if (gaussian := gaussian_of(clone)) is not None:
        values, variance = _values_of(chosen), gaussian.stddev**2
        variance += 0.1 * jax.vmap(batch.mean, 1)(variance)  # or a few states would have all the say
        fit = weight[:, None] * (values - _values_of(batch.action)) ** 2
        beyond = jax.nn.relu(jnp.abs(values - gaussian.mean) - _REACH / closeness * gaussian.stddev)
        pull = batch.mean(0.5 * jnp.sum((closeness * fit + _STEEP * beyond**2) / variance, -1))
        loss += pull * typical if in_values else pull
    if choice_counts(spec):
        pull = -closeness * batch.mean(weight * _choices_log_prob(policy, batch.action))
        likely = jnp.where(_likely(clone, spec, closeness), jnp.exp(_log_probs(policy)), 0)
        stray = [-jnp.log(block.sum(-1) + 1e-8).sum(-1) for block in in_blocks(likely, choice_counts(spec))]
        barrier = _STEEP * batch.mean(sum(stray[1:], stray[0]))
        loss += pull * typical + barrier * (typical + 0.01 * size) if in_values else pull + barrier
    return _fade(spec, context) * loss, metrics


def spread_loss(
    spec: Spec[Settings], output: object, clone: PolicyOutput, batch: Batch, context: Context
) -> Array:
    """Draws MPO's σ to the logs' noise, so that its candidate actions are ones that the critic has seen."""
    gaussian, logged = gaussian_of(output), gaussian_of(clone)
    if gaussian is None or logged is None or not context.settings.closeness:
        return jnp.zeros(())
    ratio = jnp.log(gaussian.stddev / logged.stddev)
    return _fade(spec, context) * _logged_rows(batch).mean(jnp.sum(ratio**2, -1))


def _estimated_costs(spec: Spec[Settings], gains: Array, batch: Batch, context: Context) -> Metrics:
    """An episode's cost: the logs' own, and what the policy's action adds to the value at each of its steps.

    That is the performance difference lemma (Kakade and Langford 2002), in which a critic's bias cancels.
    """
    assert spec.logs is not None
    added = (jax.vmap(batch.mean, 1)(gains) * context.return_scale)[-len(spec.costs) :]
    costs = spec.logs.episode_length * (jnp.array(spec.logs.mean_costs) + added)
    return {COST_ESTIMATE + name: cost for name, cost in zip(spec.costs, costs, strict=True)}


def with_likely_actions(
    algorithm: Algorithm,
    team: Team,
    greedy: Callable[[Team, Tree, Array, Array | None, Context], Distribution],
) -> Algorithm:
    """Q-learning that acts, and takes its targets, among the actions that its clone finds likely.

    `greedy` is its view, as `assemble` takes that.
    """
    spec, (name, own) = team.spec, next(iter(algorithm.losses.items()))
    if not has_clone(spec):
        return algorithm

    def narrowed(models: Models, features: Array, step: EncodedStep, context: Context) -> EncodedStep:
        strictness = context.settings.closeness * _fade(spec, context)
        likely = _likely(stop_gradient(models[CLONE](features, step.mask)), spec, strictness)
        return step._replace(mask=likely if step.mask is None else likely & step.mask)

    def policy(
        models: Models, step: EncodedStep, memory: Tree, context: Context
    ) -> tuple[Distribution, Tree]:
        step = narrowed(models, models["torso"](step, memory)[0], step, context)
        return algorithm.policy(models, step, memory, context)

    def loss(models: Models, batch: Batch, context: Context) -> Any:
        features, next_features = stop_gradient(models["torso"].over(batch))
        following = narrowed(models, next_features, batch.next_step, context)
        value, metrics, *priority = own.fn(models, batch._replace(next_step=following), context)
        if spec.logs and spec.logs.rows:
            mask = narrowed(models, features, batch.step, context).mask
            chosen = greedy(team, models["q"], features, mask, context).mode()
            metrics = {**metrics, **distance_metrics(chosen, _logged_rows(batch))}
        return value, metrics, *priority

    losses, acts_with = {name: Loss(loss, own.trains)}, [*algorithm.acts_with, CLONE]
    return with_clone(dataclasses.replace(algorithm, losses=losses, policy=policy, acts_with=acts_with), team)
