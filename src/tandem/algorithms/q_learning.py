"""Double Q-learning: DQN, IQL, VDN and QMIX, which differ only in how agents' values are mixed.

Mnih et al. 2015, Human-level control through deep reinforcement learning; Tan 1993, Multi-Agent
Reinforcement Learning: Independent vs. Cooperative Agents; Sunehag et al. 2018, Value-Decomposition
Networks; Rashid et al. 2018, QMIX.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from tandem.algorithms.closeness import with_likely_actions
from tandem.algorithms.novelty import with_explorer
from tandem.algorithms.teams import Team, assemble, row_errors, teams_of
from tandem.learn.algorithm import Algorithm, Context, Group, Loss, LossOutput, Models, Target
from tandem.nets.layers import MLP, split
from tandem.nets.mixers import MonotonicMixer, rescaled_mixer
from tandem.ops.distributions import EpsilonGreedy, pick
from tandem.ops.product import Product, branches, masks_in_blocks, mean_over_choices
from tandem.ops.teams import double_q, joined, with_stand_ins
from tandem.settings.q_learning import QLearning
from tandem.spaces.choices import choices_in_blocks
from tandem.spaces.spec import Spec
from tandem.types import Array, Batch, Key


def agent_values(team: Team, models: Models, team_batch: Batch, context: Context) -> tuple[Array, Array]:
    """Each agent's value of the action that it took, and the target's value of its next step.

    Both are taken here, not in `prepare`, so that one pass of the online memory serves both.
    """
    torso, q = team.label("torso"), team.label("q")
    values, next_values = models[torso].over(team_batch, models[q])
    _, target = context.targets[torso].over(team_batch, context.targets[q])
    action, mask, counts = team_batch.action, team_batch.next_step.mask, team.spec.choices
    if not counts:
        return pick(values, action), double_q(stop_gradient(next_values), target, mask)
    taken = map(pick, branches(values, counts), choices_in_blocks(action.choices, counts))
    online = branches(stop_gradient(next_values), counts)
    following = map(double_q, online, branches(target, counts), masks_in_blocks(mask, counts))
    return mean_over_choices(list(taken)), mean_over_choices(list(following))


def epsilon_greedy(
    team: Team, q: MLP, features: Array, mask: Array | None, context: Context
) -> EpsilonGreedy | Product:
    """With several choices, each is random or not by itself."""
    if not (counts := team.spec.choices):
        return EpsilonGreedy(q(features), epsilon(context), mask)
    blocks = zip(branches(q(features), counts), masks_in_blocks(mask, counts), strict=True)
    return Product(None, tuple(EpsilonGreedy(values, epsilon(context), legal) for values, legal in blocks))


def epsilon(context: Context) -> Array:
    live = context.settings
    fallen = context.total_steps / (
        live.epsilon_steps or min((live.schedule_steps or live.steps) / 5, 100_000)
    )
    return live.epsilon + (live.epsilon_start - live.epsilon) * jnp.maximum(1 - fallen, 0)


def build(spec: Spec[QLearning], key: Key) -> Algorithm:
    settings = spec.settings
    teams_key, mixer_key = split(key)
    teams = teams_of(spec, teams_key)

    def values(
        models: Models, batch: Batch, context: Context
    ) -> tuple[list[Batch], Sequence[Array], Sequence[Array]]:
        batches = [team.batch(batch) for team in teams]
        pairs = [
            agent_values(team, models, team_batch, context)
            for team, team_batch in zip(teams, batches, strict=True)
        ]
        return batches, [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def independent_loss(models: Models, batch: Batch, context: Context) -> LossOutput:
        batches, taken, following = values(models, batch, context)
        if teams[0].shares_reward:
            following = with_stand_ins(following, [team.goes_on(batch) for team in teams])
        loss = jnp.zeros(())
        errors = []
        metrics = {"policy/epsilon": epsilon(context)}
        for team, team_batch, q, value in zip(teams, batches, taken, following, strict=True):
            errors.append(team_batch.reward + team_batch.discount * value - q)
            loss += team_batch.mean(errors[-1] ** 2)
            metrics[team.label("critic/q")] = team_batch.mean(q) * team.scale(context)
        return LossOutput(loss, metrics, row_errors(errors, batches))

    def mix(models: Models, values: Array, state: Array) -> Array:
        return models["mixer"](values, state) if "mixer" in models else values.sum(1)

    def mixed_loss(models: Models, batch: Batch, context: Context) -> LossOutput:
        batches, taken, following = values(models, batch, context)
        q = mix(models, joined(taken, [team_batch.step.alive for team_batch in batches]), batch.step.state)
        going_on = joined(following, [team.goes_on(batch) for team in teams])
        error = batch.reward + batch.discount * mix(context.targets, going_on, batch.next_step.state) - q
        metrics = {"critic/q": batch.mean(q) * context.return_scale, "policy/epsilon": epsilon(context)}
        return LossOutput(batch.mean(error**2), metrics, jnp.abs(error))

    rmsprop = optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False)
    direction = rmsprop if settings.optimizer == "rmsprop" else optax.scale_by_adam()
    groups = {}
    for team in teams:
        outputs = 1 + sum(team.spec.choices) if team.spec.choices else team.spec.action_size
        q = MLP(team.torso.size, outputs, settings, team.key, gain=0.1)
        rescale = None if settings.mixer == "monotonic" else team.rescale  # that mixer sets the units
        groups[team.label("torso")] = Group(team.torso, direction=direction, target=Target())
        groups[team.label("q")] = Group(q, direction=direction, target=Target(), rescale=rescale)
    if settings.mixer == "monotonic":
        agents = sum(len(team.spec.agents) for team in teams)
        mixer = MonotonicMixer(
            agents, spec.state_size, settings.mixer_width, settings.hypernet_width, mixer_key
        )
        slowed = optax.chain(direction, optax.scale(settings.mixer_lr_share))
        groups["mixer"] = Group(
            mixer,
            direction=slowed,
            target=Target(),
            rescale=lambda model, factors: rescaled_mixer(model, factors.return_scale),
        )
    loss = Loss(independent_loss if settings.mixer == "none" else mixed_loss, tuple(groups))
    algorithm = assemble(teams, groups, {"q": loss}, "q", epsilon_greedy)
    algorithm = with_likely_actions(algorithm, teams[0], epsilon_greedy)

    def next_values(models: Models, batch: Batch, context: Context) -> Array:
        return agent_values(teams[0], models, batch, context)[1][:, None]

    return with_explorer(algorithm, spec, mixer_key, next_values)
