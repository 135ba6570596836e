"""Proximal policy optimisation: PPO, IPPO and MAPPO, which differ only in what the critic sees.

Schulman et al. 2017, Proximal Policy Optimization Algorithms; Yu et al. 2022, The Surprising
Effectiveness of PPO in Cooperative Multi-Agent Games.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from tandem.algorithms.kl_control import KLControl
from tandem.algorithms.smoothness import require_continuous, smoothness_loss
from tandem.algorithms.teams import Team, assemble, critic_input, of_reward, teams_of
from tandem.learn.algorithm import Algorithm, Context, Group, Loss, Models, Stage
from tandem.nets.heads import policy_head
from tandem.nets.layers import MLP, split
from tandem.nets.torso import read_state
from tandem.ops import ppo
from tandem.ops.limits import lagrangian
from tandem.ops.teams import mean_over_agents
from tandem.settings.ppo import PPO
from tandem.spaces.spec import Spec
from tandem.types import Array, Batch, EncodedStep, Key, Metrics


class Estimate(NamedTuple):
    """What is fixed before the epochs, each [B, agents]. With limits, values have a last axis for costs."""

    value: Array
    target: Array
    advantage: Array  # standardised


def lambda_return(batch: Batch, value: Array, next_value: Array, context: Context) -> Array:
    """The target y = A + V for each row of a rollout, which lies one copy after another."""
    discount, weight = batch.discount, batch.weight
    if value.ndim > weight.ndim:
        discount, weight = discount[..., None], weight[..., None]
    errors = batch.reward + discount * next_value - value
    errors, discounts, counted = (
        x.reshape(-1, context.settings.rollout_length, *x.shape[1:]).swapaxes(0, 1)
        for x in (errors, discount, weight > 0)
    )
    advantages = ppo.advantages(errors, discounts, counted, context.settings.gae_lambda)
    return value + advantages.swapaxes(0, 1).reshape(value.shape)


def build(spec: Spec[PPO], key: Key) -> Algorithm:
    require_continuous(spec)
    settings, teams = spec.settings, teams_of(spec, key)
    centralised = settings.critic_view == "global"
    controls = {team.label("ppo"): KLControl(settings, team) for team in teams if settings.target_kl}

    def value_of(team: Team, models: Models, features: Array, step: EncodedStep) -> Array:
        state = [read_state(settings, step.state)[:, None]] if centralised else []
        values = models[team.label("critic")](critic_input(features, team.step(step)), *state)
        return values if spec.costs else values[..., 0]

    def advantage(gain: Array, team_batch: Batch, context: Context) -> Array:
        if spec.costs:
            gain = lagrangian(gain, context.cost_weights)[..., 0]
        return ppo.standardize(gain, team_batch.weight > 0)

    def prepare(models: Models, batch: Batch, context: Context) -> dict[str, Estimate]:
        batches = [team.batch(batch) for team in teams]
        values, next_values = [], []
        for team, team_batch in zip(teams, batches, strict=True):
            features, next_features = models[team.label("torso")].over(team_batch)
            values.append(value_of(team, models, features, batch.step))
            next_values.append(value_of(team, models, next_features, batch.next_step))
        if teams[0].shares_reward:
            # One return for all, from the mean of the agents' values, so that it carries on past a death.
            value = mean_over_agents(values, [team_batch.step.alive for team_batch in batches])
            next_value = mean_over_agents(next_values, [team.goes_on(batch) for team in teams])
            shared = lambda_return(batch, value, next_value, context)[:, None]
            targets: list[Array] = [
                jnp.broadcast_to(shared, team_batch.weight.shape) for team_batch in batches
            ]
        else:
            targets = [
                lambda_return(*inputs, context) for inputs in zip(batches, values, next_values, strict=True)
            ]
        return {
            team.label("ppo"): Estimate(value, target, advantage(target - value, team_batch, context))
            for team, team_batch, value, target in zip(teams, batches, values, targets, strict=True)
        }

    def features_for(network: str, features: Array) -> Array:
        return features if settings.encoder_trained_by in (network, "both") else stop_gradient(features)

    def loss(team: Team, models: Models, batch: Batch, context: Context) -> tuple[Array, Metrics]:
        """The policy's and the critic's losses as one, so that the torso runs once for both."""
        team_batch, live = team.batch(batch), context.settings
        old = context.prepared[team.label("ppo")]
        features, _ = models[team.label("torso")].over(team_batch)
        policy = models[team.label("policy")](features_for("policy", features), team_batch.step.mask)
        log_ratio = jnp.where(
            team_batch.weight > 0, policy.log_prob(team_batch.action) - team.part(batch.extras), 0
        )
        ratio, entropy = jnp.exp(log_ratio), team_batch.mean(policy.entropy())
        surrogate = team_batch.mean(ppo.clipped_surrogate(ratio, old.advantage, live.clip))
        value = value_of(team, models, features_for("critic", features), batch.step)
        errors = ppo.value_loss(value, old.value, old.target, settings.value_clip)
        if spec.costs:
            errors, value = errors.sum(-1), value[..., 0]
        critic_loss = team_batch.mean(errors)
        extra, extra_metrics = team.extra_losses(policy, team_batch, context)
        rough, rough_metrics = smoothness_loss(
            team,
            lambda features, mask: models[team.label("policy")](features_for("policy", features), mask),
            models[team.label("torso")],
            batch,
        )
        metrics = {
            "policy/entropy": entropy,
            "policy/kl": team_batch.mean(ratio - 1 - log_ratio),
            "policy/clipped": team_batch.mean(jnp.abs(ratio - 1) > live.clip),
            "critic/loss": critic_loss,
            "critic/value": team_batch.mean(value) * of_reward(team.scale(context)),
        }
        total = extra + rough - surrogate - live.entropy_weight * entropy + live.value_weight * critic_loss
        if control := controls.get(team.label("ppo")):
            term, control_metrics = control.loss(models, metrics["policy/kl"], context)
            total, metrics = total + term, {**metrics, **control_metrics}
        return total, team.labelled(metrics) | extra_metrics | rough_metrics

    groups: dict[str, Group] = {}
    losses = {}
    for team in teams:
        policy_key, critic_key = split(team.key)
        start = settings.initial_stddev
        # With clipped actions, the entropy bonus alone would raise σ without end.
        policy = policy_head(team.torso.size, team.spec, policy_key, start, bounds=(start / 50, start * 2.5))
        inputs = team.torso.size + team.spec.state_size + centralised * spec.state_size
        critic = MLP(
            inputs, 1 + len(spec.costs), settings, critic_key, hidden=settings.critic_hidden, gain=0.1
        )
        adam = functools.partial(Group, direction=optax.scale_by_adam(eps=1e-5))
        torso_lr = "critic_lr" if settings.encoder_trained_by == "critic" else "policy_lr"
        team_groups = team.labelled(
            {
                "torso": adam(team.torso, lr=torso_lr),
                "policy": adam(policy, lr="policy_lr"),
                "critic": adam(critic, lr="critic_lr", rescale=team.rescale),
            }
        )
        if control := controls.get(team.label("ppo")):
            team_groups = control.over(team_groups)
        groups |= team_groups
        losses[team.label("ppo")] = Loss(functools.partial(loss, team), tuple(team_groups))
    algorithm = assemble(
        teams, groups, losses, "policy", lambda team, head, features, mask, context: head(features, mask)
    )
    return dataclasses.replace(
        algorithm,
        prepare=prepare,
        plan=[Stage(tuple(losses), settings.epochs, settings.minibatches)],
        record=lambda models, step, policy, action, context: policy.log_prob(action),
    )
