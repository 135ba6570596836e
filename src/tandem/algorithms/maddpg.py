"""Deterministic policy gradients with centralised critics: MADDPG and MAD4PG.

Lowe et al. 2017, Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments. Critics read
every action as a vector: scaled to ±1, or one-hot.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tandem.algorithms.actor_critic import Networks
from tandem.algorithms.critics import value_head
from tandem.algorithms.ddpg import ascent_loss, with_noise
from tandem.algorithms.pessimism import lowest
from tandem.algorithms.teams import Team, critic_input
from tandem.learn.algorithm import (
    Algorithm,
    Context,
    Models,
    Target,
)
from tandem.nets.heads import POLICY_GAIN
from tandem.nets.layers import MLP, split
from tandem.ops.teams import others_actions, straight_through_gumbel, with_stand_ins
from tandem.settings.maddpg import MADDPG
from tandem.spaces.spec import Spec
from tandem.types import Array, Batch, EncodedStep, Key, Metrics


def as_vector(team: Team, action: Array) -> Array:
    return jax.nn.one_hot(action, team.spec.action_size) if team.spec.discrete else jnp.clip(action, -1, 1)


class TeamPolicy(MLP):
    """Gives logits, or actions before their tanh."""

    def __init__(self, team: Team, key: Key) -> None:
        super().__init__(team.torso.size, team.spec.action_size, team.spec.settings, key, gain=POLICY_GAIN)

    def __call__(self, features: Array, mask: Array | None = None) -> Array:  # type: ignore[override]
        return super().__call__(features)


class JointCritics:
    """A `CriticKind` that may read the global state and every agent's action. It is a list of networks."""

    def __init__(self, spec: Spec[MADDPG], teams: Sequence[Team]) -> None:
        self.spec, self.teams = spec, teams
        self.centralised = spec.settings.critic_view == "global"

    def make(self, team: Team, key: Key) -> list[MLP]:
        settings = self.spec.settings
        inputs = team.torso.size + team.spec.state_size + team.spec.action_size
        if self.centralised:
            inputs += self.spec.state_size + sum(len(t.spec.agents) * t.spec.action_size for t in self.teams)
        return [
            MLP(
                inputs,
                value_head(settings).size,
                settings,
                critic_key,
                hidden=settings.critic_hidden,
                gain=0.1,
            )
            for critic_key in split(key, settings.critics)
        ]

    def members(self, critics: list[MLP]) -> list[MLP]:
        return list(critics)

    def replayed(self, critics: Sequence[MLP], team: Team, features: Array, batch: Batch) -> Array:
        return self.evaluate(critics, team, batch.step, features, *self.replayed_actions(team, batch))

    def evaluate(
        self,
        critics: Sequence[MLP],
        team: Team,
        step: EncodedStep,
        features: Array,
        action: Array,
        others: Array,
    ) -> Array:
        """Raw outputs [M, B, agents, 1, P] at each agent's own `action`."""
        parts = [critic_input(features, team.step(step)), action]
        if self.centralised:
            parts = [jnp.concatenate([*parts, others], -1), step.state[:, None]]
        return jnp.stack([critic(*parts) for critic in critics])[..., None, :]

    def replayed_actions(self, team: Team, batch: Batch) -> tuple[Array, Array]:
        """The team's replayed actions, and its agents' view of the others'."""
        actions = [as_vector(other, other.part(batch.action)) for other in self.teams]
        others = others_actions(actions, [other.step(batch.step).alive for other in self.teams])
        index = self.teams.index(team)
        return actions[index], others[index]


def _target_action(team: Team, features: Array, mask: Array | None, key: Key, context: Context) -> Array:
    output, live = context.targets[team.label("policy")](features), context.settings
    action = with_noise(team, output, mask, context).mode()
    if not team.spec.discrete:
        noise = live.target_noise * jax.random.normal(key, action.shape)
        action += jnp.clip(noise, -live.target_noise_clip, live.target_noise_clip)
    return as_vector(team, action)


def build(spec: Spec[MADDPG], key: Key) -> Algorithm:
    settings = spec.settings
    networks = Networks(spec, key, TeamPolicy, functools.partial(JointCritics, spec))
    teams, critics = networks.teams, JointCritics(spec, networks.teams)

    def prepare(models: Models, batch: Batch, context: Context) -> dict[str, object]:
        targets = context.targets
        noise_keys, target_keys = jax.random.split(context.key, (2, len(teams)))
        batches = [team.batch(batch) for team in teams]
        going_on = [team.goes_on(batch) for team in teams]
        features, actions = [], []
        for team, team_batch, noise_key in zip(teams, batches, noise_keys, strict=True):
            features.append(targets[team.label("torso")].over(team_batch)[1])
            actions.append(_target_action(team, features[-1], team_batch.next_step.mask, noise_key, context))
        lowests = []
        for team, *inputs in zip(teams, features, actions, others_actions(actions, going_on), strict=True):
            raw = critics.evaluate(targets[team.label("critic")], team, batch.next_step, *inputs)
            lowests.append(lowest(raw, networks.value.mean(raw)))
        following = with_stand_ins(lowests, going_on) if teams[0].shares_reward else lowests
        return {
            team.label("target"): networks.target(
                team_batch, raw[:, :, None], jnp.ones(raw.shape[:3]), target_key
            )
            for team, team_batch, raw, target_key in zip(teams, batches, following, target_keys, strict=True)
        }

    def policy_loss(
        team: Team, output: Array, models: Models, batch: Batch, context: Context
    ) -> tuple[Array, Metrics]:
        """Each agent ascends its critic through its own action. The others' stay as they were replayed."""
        team_batch = team.batch(batch)
        _, others = critics.replayed_actions(team, batch)
        features = stop_gradient(models[team.label("torso")].over(team_batch)[0])

        def value(action: Array) -> Array:
            first = models[team.label("critic")][:1]
            return networks.value.mean(critics.evaluate(first, team, batch.step, features, action, others)[0])

        if team.spec.discrete:
            action = straight_through_gumbel(output, team_batch.step.mask, context.key)
        else:
            action = jnp.tanh(output)
        ascent = ascent_loss(value, action, settings.action_gradient_clip)
        penalty = context.settings.saturation_penalty * jnp.mean(output**2, -1)
        return team_batch.mean(ascent + penalty), {}

    target = Target(every=settings.target_every * settings.policy_every)
    return networks.algorithm(prepare, policy_loss, with_noise, policy_target=target, critic_target=target)
