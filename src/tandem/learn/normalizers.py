"""Keeps the moments of observations and the scale of returns up to date, for every agent and objective.

Replay stays raw: nothing here alters a stored value, so whatever is clipped today can count tomorrow.
All of this runs inside the compiled cycle. `outliers` judges the rare values that it sets aside.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.algorithm import Rescaling
from tandem.learn.return_scale import (
    HELD_AT,
    HELD_ON_POLICY,
    OpenReturns,
    RewardHistory,
    RewardStream,
    update_return_scale,
)
from tandem.learn.running_moments import Spread, inherited, update_moments
from tandem.ops.values import gamma_of_each
from tandem.settings.common import OnPolicy
from tandem.spaces.moments import Measured, Moments
from tandem.spaces.spec import own_gammas
from tandem.types import Array, Joint, RawStep, Tree, repeated

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.learn.learner import LearnerState, NonTrainable

RECENT = 256  # samples that are kept


class OutlierWatch(NamedTuple):
    """One array's watches. It is stored in float32, so exact values have a first axis of two parts."""

    recent: np.ndarray  # [2, RECENT, *shape] the latest samples that were reviewed, oldest first
    kept: np.ndarray  # [] how many of those there are
    samples: np.ndarray  # [*shape] since each watch was opened; 0 where none is open
    suspect: np.ndarray  # [2, *shape] the farthest value under each
    suspect_step: np.ndarray  # [*shape]
    restarts: np.ndarray  # [*shape]
    reported: np.ndarray  # []

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> OutlierWatch:
        counters = np.zeros(shape, np.int32)
        recent, suspect = np.zeros((2, RECENT, *shape), np.float32), np.zeros((2, *shape), np.float32)
        return cls(recent, np.zeros((), np.int32), counters, suspect, counters, counters, np.zeros((), bool))


class LargestReward(NamedTuple):
    """The largest reward so far, with an axis for any objectives."""

    value: np.ndarray
    step: np.ndarray
    final: np.ndarray  # it ended an episode
    reported: np.ndarray  # []

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> LargestReward:
        return cls(
            np.zeros(shape, np.float32), np.zeros(shape, np.int32), np.zeros(shape, bool), np.zeros((), bool)
        )


_ROLLOUTS_REMEMBERED = 8  # on-policy, the half-life of the largest return
_ROWS_REMEMBERED = 1_000_000  # off-policy, unless replay's size is given


class Statistics(NamedTuple):
    """What the normalisers keep beside the learner's state. Zeros mean that nothing has been seen."""

    spreads: Tree  # for each of `moments`
    watches: Tree
    rewards: Tree  # a RewardHistory for each of `return_peaks`
    largest_rewards: Tree
    past_returns: Tree  # [copies] for each of those
    open_returns: Tree
    unreviewed: dict[str, Array]  # whether the latest rollout's "observations" and "rewards" need a review
    episode_costs: Array | None = None  # [copies, costs] so far in each present episode, with limits

    @classmethod
    def empty(cls, actor: Actor, non_trainable: NonTrainable, copies: int) -> Statistics:
        blank, peaks = actor.codec.blank(), non_trainable.return_peaks
        teams = blank.observation.teams if isinstance(blank.observation, Joint) else {}
        rewards = {"reward": blank.reward, "teams": {name: team.reward for name, team in teams.items()}}
        past = repeated(rewards, copies)
        return cls(
            spreads=for_each_array(
                lambda moments: Spread(*[jnp.zeros(moments.mean.shape)] * 3), non_trainable.moments
            ),
            watches=for_each_array(
                lambda moments: OutlierWatch.empty(moments.mean.shape), non_trainable.moments
            ),
            rewards=jax.tree.map(RewardHistory.empty, peaks),
            largest_rewards=jax.tree.map(lambda peak: LargestReward.empty(peak.shape), peaks),
            past_returns=past,
            open_returns=jax.tree.map(OpenReturns.empty, past),
            unreviewed={"observations": jnp.array(False), "rewards": jnp.array(False)},
            episode_costs=non_trainable.limits and jnp.zeros((copies, len(non_trainable.limits.cost))),
        )

    @property
    def needs_review(self) -> Array:
        return self.unreviewed["observations"] | self.unreviewed["rewards"]


# Maps a function over each array's `Moments`, and over whatever other trees hold in their places.
for_each_array = functools.partial(jax.tree.map, is_leaf=lambda part: isinstance(part, Moments))


def measure_observations(
    actor: Actor, learner: LearnerState, statistics: Statistics, rows: RawStep, written: Array
) -> tuple[LearnerState, Statistics]:
    """Take in a rollout's steps, [T, copies]."""

    def update(moments: Moments, spread: Spread, watch: OutlierWatch, measured: Measured) -> tuple[Tree, ...]:
        watching = (moments.samples < RECENT) | jnp.any(watch.samples > 0)
        moments, spread, any_outlier = update_moments(moments, inherited(moments, spread), measured)
        return moments, spread, watching | any_outlier

    old = learner.non_trainable.moments
    measured = actor.codec.measured(rows, written)
    results = for_each_array(update, old, statistics.spreads, statistics.watches, measured)
    moments, spreads, flags = (
        for_each_array(lambda _, result, i=i: result[i], old, results) for i in range(3)
    )
    unreviewed = statistics.unreviewed | {"observations": _any(flags)}
    learner = learner._replace(non_trainable=learner.non_trainable._replace(moments=moments))
    return learner, statistics._replace(spreads=spreads, unreviewed=unreviewed)


def measure_rewards(
    actor: Actor, learner: LearnerState, statistics: Statistics, rows: RawStep, written: Array
) -> tuple[LearnerState, Statistics]:
    """Likewise, for the scale of returns. What has been learnt keeps its value in the reward's units."""
    non_trainable, settings, peaks = learner.non_trainable, actor.settings, learner.non_trainable.return_peaks
    update = functools.partial(
        update_return_scale,
        gamma=gamma_of_each(own_gammas(actor.interface.spec), non_trainable.live["gamma"]),
        half_life=_half_life(actor, written),
        held_at=HELD_ON_POLICY if isinstance(settings, OnPolicy) else HELD_AT,
    )
    kept = statistics.rewards, statistics.past_returns, statistics.open_returns
    results = jax.tree.map(update, peaks, *kept, reward_streams(rows, written))

    def part(name: str) -> Tree:
        return jax.tree.map(lambda _, result: getattr(result, name), peaks, results)

    statistics = statistics._replace(
        rewards=part("history"),
        past_returns=part("past_returns"),
        open_returns=part("open_returns"),
        unreviewed=statistics.unreviewed | {"rewards": _any(part("surprising"))},
    )
    if not settings.normalize_returns:
        return learner, statistics

    # Untrained networks and first temperatures are meant for whatever the scale is when learning starts.
    trained = (learner.updates > 0) | (settings.start_from is not None)
    factors = jax.tree.map(lambda factor: jnp.where(trained, factor, 1), part("factor"))
    rescaling = Rescaling(factors["reward"], factors["teams"])
    non_trainable = non_trainable._replace(
        return_peaks=part("peak"),
        reward_bounds=part("bound"),
        scale_growth=non_trainable.scale_growth - jnp.log(factors["reward"]).mean(),
    )
    learner = learner._replace(
        parameters=actor.learner.rescale(learner.parameters, rescaling),
        targets=actor.learner.rescale(learner.targets, rescaling),
        non_trainable=non_trainable,
    )
    return learner, statistics


def reward_streams(rows: RawStep, written: Array) -> Tree:
    """A rollout's rewards, nested as `return_peaks` is."""
    teams = {}
    if isinstance(rows.observation, Joint):
        for name, team in rows.observation.teams.items():
            counted = written[..., None] & rows.observation.present[name] & ~team.first
            teams[name] = RewardStream(team.reward, team.discount, counted)
    return {"reward": RewardStream(rows.reward, rows.discount, written & ~rows.first), "teams": teams}


def _any(flags: Tree) -> Array:
    return jax.tree.reduce(jnp.logical_or, flags, jnp.array(False))


def _half_life(actor: Actor, written: Array) -> float:
    """In rollouts. A return must stay within a critic's reach for as long as its rows are learnt from."""
    if isinstance(actor.settings, OnPolicy):
        return _ROLLOUTS_REMEMBERED
    return (getattr(actor.settings, "buffer_size", None) or _ROWS_REMEMBERED) / written.size
