"""What MPO, DDPG, SAC and MADDPG share: for each team a torso, a policy and critics.

A team's rows R are [B] for one agent, and [B, agents] for several. Values have an objective axis C
throughout, of size 1 unless objectives are kept apart or there are limited costs, which come last.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from tandem.algorithms.closeness import CLONE, cloning_loss, has_clone, spread_loss, with_clone
from tandem.algorithms.critics import AgentCritics, CriticKind, value_head
from tandem.algorithms.novelty import with_explorer
from tandem.algorithms.pessimism import lowest
from tandem.algorithms.smoothness import require_continuous, smoothness_loss
from tandem.algorithms.teams import Team, assemble, critic_input, keys_for, row_errors, teams_of
from tandem.learn.algorithm import (
    Algorithm,
    Context,
    Exploration,
    Group,
    Loss,
    LossOutput,
    Models,
    Rescaling,
    Stage,
    Target,
)
from tandem.nets.layers import rescaled, split
from tandem.nets.widened import widened
from tandem.ops.distributions import ByTeam, Distribution, Gaussian, TanhGaussian
from tandem.ops.product import Product, sample_choices
from tandem.ops.teams import with_stand_ins
from tandem.ops.values import ScalarValue
from tandem.settings.actor_critic import ActorCritic
from tandem.spaces.choices import Parts
from tandem.spaces.spec import Spec, continuous_size, reward_count, value_endings
from tandem.types import Array, Batch, EncodedStep, Key, Metrics, Shape, T, Tree, team_step

Output = TypeVar("Output")  # of a policy's network


class Networks:
    """Each team's three groups, and the parts of an algorithm that don't vary with the family.

    `head(team, key)` makes a policy's network, which reads features and a mask. `critics(teams)` gives
    the kind of critics, by default `AgentCritics`.
    """

    def __init__(
        self,
        spec: Spec[ActorCritic],
        key: Key,
        head: Callable[[Team, Key], eqx.Module],
        critics: Callable[[Sequence[Team]], CriticKind] | None = None,
    ) -> None:
        require_continuous(spec)
        self.spec = spec
        self.settings = spec.settings
        self.value = value_head(spec.settings)
        self._is_reward = np.arange(len(value_endings(spec))) < reward_count(spec)
        if spec.teams:
            self.teams = teams_of(spec, key)
            keys = [split(team.key) for team in self.teams]
        else:
            self.teams = [Team(None, spec, key)]
            keys = [split(key, 3)[1:]]  # the torso has the first
        self.critics = AgentCritics(spec, self.teams)
        self._kind: CriticKind = critics(self.teams) if critics else self.critics
        self._policies, self._critics = {}, {}
        for team, (policy_key, critic_key) in zip(self.teams, keys, strict=True):
            squashed = getattr(self.settings, "squashed", True)
            self._policies[team] = widened(
                head(team, policy_key), team.torso.size, team.spec, policy_key, squashed
            )
            self._critics[team] = self._kind.make(team, critic_key)

    def worst(self, raw: Array, values: Array) -> Array:
        """`lowest` for rewards, and the highest for costs."""
        return lowest(raw, jnp.where(self._is_reward, values, -values) if self.spec.costs else values)

    def target(
        self, batch: Batch, next_raw: Array, probs: Array, key: Key, bonus: Array | float = 0.0
    ) -> tuple[object, Array]:
        """A team's regression target and its mean, for `prepare` to return as the team's "target".

        `batch` is the team's own. `next_raw` [*R, N, C, P] are outputs at next actions with `probs` [*R, N].
        `bonus` [B] is added to the reward.
        """
        rows = batch.weight.shape
        discount = batch.discount if batch.objective_discounts is None else batch.objective_discounts
        next_raw, probs, discount = _flat(rows, (next_raw, probs, discount))
        bonus = jnp.reshape(bonus, (-1, 1))
        if self.spec.costs:
            bonus *= self._is_reward
        reward = batch.reward.reshape(len(discount), -1) + bonus
        expected = ScalarValue().target(self.value.mean(next_raw)[..., None], probs, reward, discount, key)
        return _unflat(rows, (self.value.target(next_raw, probs, reward, discount, key), expected))

    def team_targets(
        self,
        batch: Batch,
        following: Sequence[tuple[Array, Array]],
        key: Key,
        bonuses: Sequence[Array | float] | None = None,
    ) -> dict[str, object]:
        """Each team's "target", from `next_raw` and `probs` as for `target`, but with one axis of rows."""
        teams = self.teams
        raws, probs = zip(
            *(team.by_agent(pair) for team, pair in zip(teams, following, strict=True)), strict=True
        )
        if teams[0].shares_reward:
            going_on, most = [team.goes_on(batch) for team in teams], max(each.shape[2] for each in probs)

            def padded(x: Array) -> Array:  # teams may have different numbers of candidates
                return jnp.pad(x, [(0, most - size if axis == 2 else 0) for axis, size in enumerate(x.shape)])

            raws, probs = (tuple(with_stand_ins([*map(padded, each)], going_on)) for each in (raws, probs))
            # Where nobody goes on they are all zero, and a distribution of returns must still have its mass.
            probs = tuple(jnp.asarray(each).at[:, :, 0].add(1 - each.sum(2)) for each in probs)
        inputs = zip(teams, raws, probs, keys_for(teams, key), bonuses or [0.0] * len(teams), strict=True)
        return {
            team.label("target"): self.target(team.batch(batch), raw, chances, key, bonus)
            for team, raw, chances, key, bonus in inputs
        }

    def critic_loss(self, models: Models, batch: Batch, context: Context) -> LossOutput:
        batches = [team.batch(batch) for team in self.teams]
        total, errors = jnp.zeros(()), []
        metrics: Metrics = {}
        for team, team_batch in zip(self.teams, batches, strict=True):
            rows = team_batch.weight.shape
            target, expected = context.prepared[team.label("target")]
            target = _flat(rows, target)
            features, _ = models[team.label("torso")].over(team_batch)
            raw = self._kind.replayed(models[team.label("critic")], team, features, batch)  # [M, *R, C, P]
            losses = _unflat(
                rows, sum((self.value.loss(_flat(rows, one), target) for one in raw), jnp.zeros(()))
            )
            total += team_batch.mean(losses.mean(-1))
            values = self.value.mean(raw)
            errors.append(jnp.abs(expected - values).mean((0, -1)))

            mean_by_objective = jax.vmap(team_batch.mean, -1)
            diagnosed = _unflat(rows, self.value.diagnose(target))
            reported = {f"critic/{name}": team_batch.mean(figures) for name, figures in diagnosed.items()}
            reported |= self.by_objective("critic/q", mean_by_objective(values.mean(0) * team.scale(context)))
            if self.spec.teams or len(self._is_reward) > 1:  # or else it is `loss/critic`
                reported |= self.by_objective("critic/loss", mean_by_objective(losses))
            metrics |= team.labelled(reported)
        return LossOutput(total, metrics, row_errors(errors, batches))

    def by_objective(self, name: str, values: Array, objectives: tuple[str, ...] | None = None) -> Metrics:
        """`values` are for `objectives` or else for all that critics predict."""
        spec = dataclasses.replace(self.spec, objectives=objectives, costs=()) if objectives else self.spec
        return {name + ending: value for ending, value in zip(value_endings(spec), values, strict=True)}

    def algorithm(
        self,
        prepare: Callable[[Models, Batch, Context], Mapping[str, object]],
        policy_loss: Callable[[Team, Output, Models, Batch, Context], tuple[Array, Metrics]],
        view: Callable[[Team, Output, Array | None, Context], Distribution],
        *,
        policy_target: Target | None,
        critic_target: Target = Target(),  # noqa: B008
        duals: Callable[[Team], Mapping[str, Group]] = lambda team: {},
        at_next_step: bool = False,
        fits_likelihood: bool = False,
        plan: Sequence[Stage] = (),
    ) -> Algorithm:
        """Put the algorithm together.

        `policy_loss` trains the team's `duals` too. It is given the policy's output at the batch's steps
        or, with `at_next_step`, on the target torso's features of its next steps. That loss is in the values'
        units, unless it `fits_likelihood`. `view` turns such an output and its mask into a distribution.
        """
        settings = self.settings

        def whole_policy_loss(
            team: Team, models: Models, batch: Batch, context: Context
        ) -> tuple[Array, Metrics]:
            team_batch = team.batch(batch)
            torso = team.label("torso")
            policy = models[team.label("policy")]
            mask = team_batch.step.mask
            output = fitted = policy(models[torso].over(team_batch)[0], mask)
            if at_next_step:
                fitted = policy(context.targets[torso].over(team_batch)[1], team_batch.next_step.mask)
            loss, metrics = policy_loss(team, fitted, models, batch, context)
            extra, extra_metrics = team.extra_losses(view(team, output, mask, context), team_batch, context)
            rough, rough_metrics = smoothness_loss(
                team,
                lambda features, mask: view(team, policy(features, mask), mask, context),
                models[torso],
                batch,
            )
            loss, metrics = loss + extra + rough, metrics | extra_metrics | rough_metrics
            if not has_clone(self.spec):
                return loss, metrics
            features = stop_gradient(models[torso].over(batch)[0])
            clone = stop_gradient(models[CLONE](features, mask))

            def value_of(action: Tree) -> Array:
                return self.value.mean(models["critic"](critic_input(features, batch.step), action)).mean(0)

            near, near_metrics = cloning_loss(
                self.spec,
                view(team, output, mask, context),
                clone,
                value_of,
                batch,
                context,
                not fits_likelihood,
            )
            if fits_likelihood:
                near += spread_loss(self.spec, output, clone, batch, context)
            return loss + near, metrics | near_metrics

        def trained_by(team: Team, network: str) -> list[str]:
            with_torso = settings.encoder_trained_by in (network, "both")
            return [team.label(name) for name in ([network, "torso"] if with_torso else [network])]

        # A torso that the policy alone trains must rest when the policy does, or momentum would move it.
        torso_every = settings.policy_every if settings.encoder_trained_by == "policy" else 1
        torso_lr = "policy_lr" if settings.encoder_trained_by == "policy" else "critic_lr"
        groups: dict[str, Group] = {}
        dual_groups = {team: team.labelled(duals(team)) for team in self.teams}
        losses = {
            "critic": Loss(
                self.critic_loss, [name for team in self.teams for name in trained_by(team, "critic")]
            )
        }
        for team in self.teams:
            torso = Group(team.torso, lr=torso_lr, every=torso_every, target=critic_target)
            policy = Group(
                self._policies[team], lr="policy_lr", every=settings.policy_every, target=policy_target
            )
            rescale = functools.partial(self._rescale_critics, team)
            critic = Group(self._critics[team], lr="critic_lr", target=critic_target, rescale=rescale)
            groups |= team.labelled({"torso": torso, "policy": policy, "critic": critic})
            trained = [*trained_by(team, "policy"), *dual_groups[team]]
            losses[team.label("policy")] = Loss(functools.partial(whole_policy_loss, team), trained)
        algorithm = assemble(
            self.teams,
            groups | {name: group for each in dual_groups.values() for name, group in each.items()},
            losses,
            "policy",
            lambda team, head, features, mask, context: view(team, head(features, mask), mask, context),
        )
        algorithm = dataclasses.replace(
            algorithm, prepare=prepare, plan=plan, explore=_exploration(self.spec)
        )
        return with_explorer(
            with_clone(algorithm, self.teams[0]),
            self.spec,
            self.teams[0].key,
            lambda models, batch, context: context.prepared["target"][1],
        )

    def _rescale_critics(self, team: Team, critics: T, factors: Rescaling) -> T:
        members = [
            rescaled(member, team.scale(factors), self.value) for member in self._kind.members(critics)
        ]
        return eqx.tree_at(self._kind.members, critics, members)


def _flat(rows: Shape, tree: T) -> T:
    """From [*R, ...] to one axis of rows, as the value heads want it."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(rows) :]), tree)


def _unflat(rows: Shape, tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf.reshape(*rows, *leaf.shape[1:]), tree)


def _exploration(spec: Spec[ActorCritic]) -> Exploration | None:
    """Discrete actions are simply sampled."""
    if not spec.teams:
        size = continuous_size(spec)
        return Exploration(correlated_noise, np.zeros(size, np.float32)) if size else None

    def explore(
        models: Models, step: EncodedStep, policy: ByTeam, noise: dict[str, Array], context: Context
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        choice_key, *keys = jax.random.split(context.key, len(spec.teams) + 1)
        actions, next_noise = policy.sample(choice_key), {}
        for name, key in zip(sorted(noise), keys, strict=False):
            team_context = dataclasses.replace(context, key=key)
            actions[name], next_noise[name] = correlated_noise(
                models, team_step(step, name), policy.teams[name], noise[name], team_context
            )
        return actions, next_noise

    continuous = {name: team for name, team in spec.teams.items() if continuous_size(team)}
    noise = {
        name: np.zeros((len(team.agents), team.action_size), np.float32) for name, team in continuous.items()
    }
    return Exploration(explore, noise)


def correlated_noise(
    models: Models, step: EncodedStep, policy: Distribution, noise: Array, context: Context
) -> tuple[Tree, Array]:
    """Standard normal noise at every step, but remembering some of the last, which explores further."""
    if isinstance(policy, Product) and policy.continuous is not None:
        noise_key, choice_key = jax.random.split(context.key)
        noise_context = dataclasses.replace(context, key=noise_key)
        values, noise = correlated_noise(models, step, policy.continuous, noise, noise_context)
        return Parts(values, sample_choices(policy, choice_key, 1)[..., 0, :]), noise
    assert isinstance(policy, Gaussian | TanhGaussian)
    kept = jnp.where(step.first[..., None], 0, context.settings.noise_correlation)
    noise = kept * noise + jnp.sqrt(1 - kept**2) * jax.random.normal(context.key, noise.shape)
    return policy.from_noise(noise), noise
