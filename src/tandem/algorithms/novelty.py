"""Exploration for rare rewards: a second policy, which seeks states that replay has few of.

The explorer learns from the same batches as the algorithm, but never sees a reward. So a cost on moving
cannot stop it, and the algorithm's own values hold no bonus (Whitney et al. 2021, Decoupled Exploration
and Exploitation Policies). Its bonus is the distance to a state's nearest neighbour (Liu and Abbeel
2021, Behavior From the Void). It gives way once the algorithm's values tell states apart.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient

from tandem.errors import UsageError
from tandem.learn.algorithm import Algorithm, Context, Exploration, Group, Loss, Models, Rescaling, Stage
from tandem.learn.return_scale import RETURN_RANGE
from tandem.nets.layers import MLP
from tandem.ops.distributions import Distribution, legal_only, pick
from tandem.ops.product import branches, masks_in_blocks, mean_over_choices
from tandem.ops.xla import offset_key
from tandem.settings.common import Settings
from tandem.spaces.choices import (
    Parts,
    best_choices,
    choices_in_blocks,
    continuous_part,
    end_to_end,
)
from tandem.spaces.spec import Spec, action_vector_size, choice_counts, continuous_size, reward_count
from tandem.types import Array, Batch, EncodedStep, Key, Metrics, Tree, branch, row_shares, select

EXPLORER = "explorer"
FADE = "explorer_fade"  # this group is the running spread of the algorithm's values, [objectives]
TaskValues = Callable[[Models, Batch, Context], Array]  # the algorithm's values, [B, objectives]

_HIDDEN = (64, 64)
_LEVELS = np.array([-1, 0, 1], np.float32)  # what the explorer chooses from, in each continuous dimension
_JITTER = 0.3  # the largest noise on those, so that critics see the actions in between
_RANDOM_SHARE = 0.1  # of discrete actions
_MOST_NEIGHBOURS = 256  # to search, so that the work grows only in step with a large batch
_LARGEST_BONUS = 4.0  # times the mean
_BONUS_SCALE = 0.1  # gives values of about the size of scaled returns
_LARGEST_VALUE = 20.0  # so that they cannot run away, though they have no target network
_HELD_PRIZE = 1.5 * RETURN_RANGE  # above every scaled return that counts in full
_SPREAD_RATE = 0.002  # of the running mean, for each update
_INFORMATIVE = 0.3  # the spread of scaled values at which the explorer stops
_BEYOND_DOUBT = 0.45  # where rewards are only small costs, a young critic's errors spread values up to 0.35
_FADE_FROM, _FADE_TO = 0.5, 0.8  # shares of the schedule, so that any run ends on the algorithm's own actions


class ExplorerQ(eqx.Module):
    """Q(s, a) = V(s) + the mean over an action's parts of A(s, level), which is cheap to maximise.

    A choice's levels are its values. Continuous dimensions have three each (Seyde et al. 2023, Solving
    Continuous Control via Q-learning), and a replayed action takes its value from the two nearest.
    """

    network: MLP
    dimensions: int = eqx.field(static=True)
    choices: tuple[int, ...] = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)

    def __init__(self, inputs: int, spec: Spec[Settings], key: Key) -> None:
        self.dimensions = continuous_size(spec)
        self.choices = choice_counts(spec)
        self.discrete = spec.discrete
        outputs = 1 + len(_LEVELS) * self.dimensions + sum(self.choices)
        self.network = MLP(inputs, outputs, spec.settings, key, hidden=_HIDDEN, gain=0.1)

    def __call__(self, features: Array) -> tuple[list[Array], list[Array]]:
        """From [B, F], each level's value, in blocks [B, parts, levels]: of dimensions, and of choices."""
        outputs, edge = self.network(features), 1 + len(_LEVELS) * self.dimensions
        of_choices = jnp.concatenate([outputs[:, :1], outputs[:, edge:]], -1)
        continuous = branches(outputs[:, :edge], [len(_LEVELS)] * self.dimensions)
        return continuous, branches(of_choices, self.choices)

    def taken(self, features: Array, action: Tree) -> Array:
        continuous, discrete = self(features)
        values: list[Array] = []
        if (scaled := continuous_part(action)) is not None:
            shares = jnp.maximum(1 - jnp.abs(jnp.clip(scaled, -1, 1)[..., None] - _LEVELS), 0)
            values.append(jnp.sum(shares * continuous[0], -1))
        if discrete:
            choices = action[:, None] if self.discrete else action.choices
            values += map(pick, discrete, choices_in_blocks(choices, self.choices))
        return mean_over_choices(values)

    def best(self, features: Array, mask: Array | None) -> Array:
        continuous, discrete = self(features)
        legal = map(legal_only, discrete, masks_in_blocks(mask, self.choices))
        return mean_over_choices([block.max(-1) for block in (*continuous, *legal)])

    def act(self, features: Array, mask: Array | None, uniform: Array) -> Tree:
        """The best action, with some noise. `uniform` is [B, 1 + the action vector's size], from 0 to 1."""
        continuous, discrete = self(features)
        jitter, scores = jnp.split(uniform[:, 1:], [self.dimensions], -1)
        values = None
        if continuous:
            values = jnp.clip(jnp.argmax(continuous[0], -1) - 1 + _JITTER * (2 * jitter - 1), -1, 1)
        if not discrete:
            return values
        ranks = legal_only(jnp.where(uniform[:, :1] < _RANDOM_SHARE, scores, end_to_end(discrete)), mask)
        choices = best_choices(ranks, self.choices)
        return choices[:, 0] if self.discrete else Parts(values, choices)


def _mean(values: Array, weight: Array) -> Array:
    """Of [B, ...] over B. It is no product, since `bfloat16` would round one."""
    return jnp.sum(values.T * row_shares(weight), -1)


def novelty_bonus(features: Array, counted: Array, sequence: int = 1) -> Array:
    """[B], with a mean of 0: how far each of `features` [B, F] is from its nearest neighbour among them.

    Each run of `sequence` rows is one stretch of an episode, so those are not each other's neighbours.
    """
    stretch = np.arange(len(features)) // sequence
    searched = slice(None, None, math.ceil(len(features) / _MOST_NEIGHBOURS))
    sizes = jnp.sum(features**2, -1)
    products = jnp.matmul(features, features[searched].T, precision="highest")
    squares = sizes[:, None] + sizes[searched] - 2 * products
    is_neighbour = counted[searched] & (stretch[:, None] != stretch[searched])
    nearest = jnp.min(jnp.where(is_neighbour, squares, jnp.inf), 1)
    distance = jnp.sqrt(jnp.where(counted & jnp.isfinite(nearest), jnp.maximum(nearest, 0), 0))
    relative = jnp.minimum(distance / jnp.maximum(_mean(distance, counted), 1e-6), _LARGEST_BONUS)
    return relative - _mean(relative, counted)


def next_spread(spread: Array, values: Array, weight: Array, scaled: bool) -> Array:
    """Move the running `spread` [objectives] toward the mean absolute deviation of `values` [B, objectives].

    Values may be flat because the task is solved. So it falls only while a few states stand above the
    rest, as they do when a prize has been seen and then lost, or while it is a doubtful one among costs.
    Unless returns are `scaled` already, it is as if the largest value were RETURN_RANGE.
    """
    values = select(weight > 0, values)
    if not scaled:
        values *= RETURN_RANGE / jnp.maximum(jnp.abs(values).max(0), 1e-6)
    mean = _mean(values, weight)
    deviations = values - mean
    change = jnp.minimum(_mean(jnp.abs(deviations), weight), 2 * _INFORMATIVE) - spread
    may_fall = (_mean(deviations**3, weight) > 0) | ((mean < 0) & (spread < _BEYOND_DOUBT))
    return spread + _SPREAD_RATE * jnp.where(may_fall, change, jnp.maximum(change, 0))


def share_of_decisions(models: Models, context: Context) -> Array:
    """The share that the explorer takes now. It goes on while any objective's values are flat."""
    by_values = jnp.clip(2 - 2 * models[FADE].min() / _INFORMATIVE, 0, 1)
    by_time = jnp.clip((_FADE_TO - context.progress) / (_FADE_TO - _FADE_FROM), 0, 1)
    return context.settings.novelty * by_values * by_time


class Turn(NamedTuple):
    """One copy's state of exploration."""

    own: Tree  # the algorithm's
    draw: Array  # uniform in [0, 1). The explorer acts while this is below its share


def with_explorer(algorithm: Algorithm, spec: Spec[Settings], key: Key, task_values: TaskValues) -> Algorithm:
    """`algorithm`, with an explorer if the setting `novelty` asks for one. It reads the torso's encoder."""
    settings = spec.settings
    if not getattr(settings, "novelty", 0) or (spec.teams and "novelty" not in settings.given):
        return algorithm
    if spec.teams:
        raise UsageError("'novelty' explores for one agent, and this environment has several: leave it out.")

    rewards = reward_count(spec)  # limited costs have no say

    def rescale_fade(fade: Array, factors: Rescaling) -> Array:
        """A spread that came of small costs counts for little once a prize has been seen."""
        return fade * jnp.atleast_1d(factors.return_scale)[:rewards]

    def features_of(models: Models, step: EncodedStep) -> Array:
        return stop_gradient(models["torso"].encoder(step.observation))

    def explorer_loss(models: Models, batch: Batch, context: Context) -> Array:
        following = features_of(models, batch.next_step)
        sequence = 1 if batch.history is None else batch.history.next_index.shape[1]
        bonus = _BONUS_SCALE * novelty_bonus(following, batch.weight > 0, sequence)
        value = stop_gradient(models[EXPLORER]).best(following, batch.next_step.mask)
        value = jnp.clip(value, -_LARGEST_VALUE, _LARGEST_VALUE)
        # An ending is worth an average state, so that the explorer neither seeks nor shuns one.
        goes_on = batch.discount > 0
        average = _mean(select(goes_on, value), batch.weight * goes_on)
        target = bonus + jnp.where(goes_on, batch.discount * value, context.settings.gamma * average)
        q = models[EXPLORER].taken(features_of(models, batch.step), batch.action)
        return batch.mean(0.5 * (target - q) ** 2)

    def fade_loss(models: Models, batch: Batch, context: Context) -> tuple[Array, Metrics]:
        values, scaled = task_values(models, batch, context)[:, :rewards], settings.normalize_returns
        spread = stop_gradient(next_spread(models[FADE], values, batch.weight, scaled))
        if scaled:
            # A prize is held back, like a glitch, until it has been seen again: so go on looking.
            held = jnp.any(batch.reward.reshape(len(values), -1)[:, :rewards] > _HELD_PRIZE, 0)
            spread = jnp.where(held & (models[FADE] < _INFORMATIVE), 0, spread)
        metrics = {"novelty/share": share_of_decisions(models, context), "novelty/value_spread": spread.min()}
        return 0.5 * jnp.sum((models[FADE] - spread) ** 2), metrics  # a plain step of size 1 stores `spread`

    own = algorithm.explore or Exploration(
        lambda models, step, policy, state, context: (policy.sample(context.key), state)
    )

    def explore(
        models: Models, step: EncodedStep, policy: Distribution, turn: Turn, context: Context
    ) -> tuple[Tree, Turn]:
        action, state = own.fn(models, step, policy, turn.own, context)
        share = share_of_decisions(models, context)

        def take_turns() -> tuple[Tree, Array]:
            # One draw for all, since each is slow to compile.
            key = offset_key(context.key, 0, 2**31)
            uniform = jax.random.uniform(key, (len(step.first), 3 + action_vector_size(spec)), jnp.float32)
            # A turn lasts two horizons on average, so each policy also starts from where the other got to.
            ended = step.first | (uniform[:, 0] < (1 - context.settings.gamma) / 2)
            draw = jnp.where(ended, uniform[:, 1], turn.draw)
            novel = models[EXPLORER].act(features_of(models, step), step.mask, uniform[:, 2:])
            novel = jax.tree.map(lambda part, like: part.astype(like.dtype), novel, action)
            return select(draw < share, novel, action), draw

        action, draw = branch(share > 0, take_turns, lambda: (action, turn.draw))
        return action, Turn(state, draw)

    explorer = ExplorerQ(algorithm.groups["torso"].model.encoder.size, spec, key)
    groups = {
        EXPLORER: Group(explorer, when=lambda models, context: share_of_decisions(models, context) > 0),
        FADE: Group(np.zeros(rewards, np.float32), optax.sgd(1.0), rescale=rescale_fade),
    }
    losses = {EXPLORER: Loss(explorer_loss, EXPLORER), FADE: Loss(fade_loss, FADE)}
    first, *later = algorithm.plan or [Stage(list(algorithm.losses))]
    return dataclasses.replace(
        algorithm,
        groups={**algorithm.groups, **groups},
        losses={**algorithm.losses, **losses},
        plan=[dataclasses.replace(first, losses=[*first.losses, *losses]), *later],
        explore=Exploration(explore, Turn(own.state, np.zeros((), np.float32))),
        explores_with=list(groups),
    )
