"""The running moments of observations and the scale of returns, which outlast glitches.

Replay stays raw: nothing here alters a stored value, so whatever is clipped today can count tomorrow.
All of this runs inside the compiled cycle. `outliers` judges the rare values that it sets aside.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.algorithm import Rescaling
from tandem.ops.values import gamma_of_each, returns_both_ways
from tandem.settings.common import OnPolicy
from tandem.spaces.moments import Measured, Moments
from tandem.spaces.spec import own_gammas
from tandem.types import Array, Joint, RawStep, Tree, repeated, select

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.learn.learner import LearnerState, NonTrainable

_MARGIN = 30.0  # an outlier is this many standard deviations outside the range so far
_RARE_MARGIN = 1000.0  # the least margin, in its own units, of a feature that has hardly moved yet
LARGEST = 1e15  # the square of a much larger deviation would overflow


class Spread(NamedTuple):
    """What has entered each feature's moments, each [*shape]."""

    samples: Array
    below: Array  # the distance from the mean to the lowest value
    above: Array

    def outside(self, deviation: Array, xp: ModuleType = jnp) -> Array:
        """How far a deviation from the mean lies outside the range."""
        return xp.maximum(deviation - self.above, -deviation - self.below)


def is_rare(moments: Moments, spread: Spread) -> Array:
    """Whether the variance is that of a few events at most, as with a flag or a contact force."""
    return spread.samples * moments.variance <= 2 * (spread.below + spread.above) ** 2


def is_outlier(deviation: Array, moments: Moments, spread: Spread, xp: ModuleType = jnp) -> Array:
    margin = _MARGIN * moments.stddev(xp)
    margin = xp.where(is_rare(moments, spread), xp.maximum(margin, _RARE_MARGIN), margin)
    return (spread.outside(deviation, xp) > margin) & (spread.samples > 0)


def update_moments(moments: Moments, spread: Spread, measured: Measured) -> tuple[Moments, Spread, Array]:
    """Take in samples, by Chan, Golub and LeVeque's pairwise update. Also says if any was an outlier."""
    shape = moments.mean.shape
    deviation = moments.deviation(measured.values, measured.remainder).reshape(-1, *shape)
    counted = measured.counted.reshape(-1, *(1,) * len(shape))
    outlier = counted & is_outlier(deviation, moments, spread)
    entering = counted & ~outlier
    deviation = jnp.where(entering, jnp.clip(deviation, -LARGEST, LARGEST), 0)
    # Stacked, since each reduction is a kernel to compile.
    added, total, squares = jnp.stack([entering, deviation, deviation**2], 1).sum(0)
    any_outlier, below, above = jnp.stack([outlier, -deviation, deviation], 1).max(0)

    samples = spread.samples + added
    shift = total / jnp.maximum(samples, 1)
    variance = (spread.samples * moments.variance + squares) / jnp.maximum(samples, 1) - shift**2
    variance = jnp.where(added > 0, jnp.maximum(variance, 0), moments.variance)
    spread = Spread(
        samples, jnp.maximum(spread.below, below) + shift, jnp.maximum(spread.above, above) - shift
    )
    mean, remainder = moments.mean + shift, None
    if moments.mean_remainder is not None:
        shift += moments.mean_remainder
        mean = moments.mean + shift
        remainder = shift - (mean - moments.mean)
    return Moments(moments.samples + counted.sum(), mean, variance, remainder), spread, any_outlier.any()


def inherited(moments: Moments, spread: Spread) -> Spread:
    """`spread` or, for moments that came with weights and no history, one that suits them."""
    unknown = (spread.samples == 0) & (moments.samples > 0)
    reach = 3 * jnp.sqrt(moments.variance)
    assumed = Spread(moments.samples, reach, reach)
    return Spread(*(jnp.where(unknown, guess, known) for guess, known in zip(assumed, spread, strict=True)))


RETURN_RANGE = 5.0  # the largest return, once scaled. A categorical critic's atoms reach a little further

_OCCASIONS = 4  # on which a size of reward must be seen before it counts in full
_TOGETHER = 16  # so many large rewards in one rollout may be one fault, in every copy or for a while
_HELD_AT = 2.0  # times the largest return
# Times the accepted size. On-policy, what is held back is never sampled again, and a policy may give up
# on a rare prize before it has been seen often enough.
_HELD_ON_POLICY = 300.0
_OPEN_RETURNS = 256  # decisions for which a return is followed forward


class RewardHistory(NamedTuple):
    """With several objectives, each array ends in an axis for them."""

    largest: Array  # [_OCCASIONS] the size of the reward on its largest occasions, in falling order
    accepted: Array  # the largest size that counts in full: the least of those, or 0 before any reward
    recent_peak: Array  # the largest return, fading as its rows grow old

    @classmethod
    def empty(cls, peak: Array) -> RewardHistory:
        return cls(jnp.zeros((_OCCASIONS, *peak.shape)), jnp.zeros(peak.shape), jnp.zeros(peak.shape))


class OpenReturns(NamedTuple):
    """The returns that each copy's next rewards will add to."""

    sums: Array  # [_OPEN_RETURNS, copies, ...] from each of the latest rows
    discounts: Array  # what the next reward is multiplied by in each

    @classmethod
    def empty(cls, past: Array) -> OpenReturns:
        zeros = jnp.zeros((_OPEN_RETURNS, *past.shape))
        return cls(zeros, zeros)


class RewardStream(NamedTuple):
    """A rollout's rewards, each [T, copies, ...]: with an axis for agents, for objectives, or neither."""

    reward: Array
    discount: Array  # the environment's own, with no axis for objectives
    counted: Array  # likewise


class ReturnScale(NamedTuple):
    """One reward's statistics after a rollout."""

    peak: Array  # the size of return that is scaled to RETURN_RANGE; 0 until there has been a reward
    bound: Array  # what rewards are held to as they are sampled; 0 for none
    factor: Array  # what keeps a scaled value the same in the reward's units, now that `peak` has moved
    surprising: Array  # [] the largest reward has risen, or the accepted size has fallen
    history: RewardHistory
    past_returns: Array
    open_returns: OpenReturns


def return_scale(peak: Array) -> Array:
    return jnp.where(peak > 0, peak / RETURN_RANGE, 1)


def update_return_scale(
    peak: Array,
    history: RewardHistory,
    past: Array,
    open_returns: OpenReturns,
    stream: RewardStream,
    gamma: Array,
    half_life: float,
    held_at: float = _HELD_AT,
) -> ReturnScale:
    """Take in a rollout's rewards. `past` holds each copy's discounted sum of earlier ones.

    The peak is the largest return of rewards clipped to the accepted size. It rises at once, and falls
    by half every `half_life` rollouts while returns stay far below it. Rewards of up to `held_at`
    times the accepted size are never held back.
    """
    unknown = history.accepted == 0  # then any peak came with weights, and no history
    history = RewardHistory(*(jnp.where(unknown, peak, known) for known in history))
    rewards = select(stream.counted, stream.reward)
    ranked = _largest_occasions(rewards, peak.shape)
    largest = -jnp.sort(-jnp.concatenate([history.largest, ranked]), 0)[:_OCCASIONS]
    accepted = jnp.min(jnp.where(largest > 0, largest, largest[0]), 0)
    # The accepted size can fall only at first, if an early reward turns out to have been unusual.
    shrink = jnp.where(accepted < history.accepted, accepted / history.accepted, 1)

    # Sums run on through time limits, as values do. Forward ones are the returns; past ones reach further.
    counted, discount = (x.reshape(x.shape + (1,) * peak.ndim) for x in (stream.counted, stream.discount))
    discounts = jnp.where(counted, gamma * discount, 1)
    backward, sums, factors = returns_both_ways(
        past * shrink, jnp.clip(rewards, -accepted, accepted), discounts
    )
    sums = jnp.concatenate([open_returns.sums * shrink + open_returns.discounts * sums[0], sums])
    factors = jnp.concatenate([open_returns.discounts * factors[0], factors])
    latest = jnp.abs(jnp.concatenate([backward, sums])).reshape(-1, *peak.shape).max(0)

    fading = jnp.where(ranked[0] > 0, 0.5 ** (1 / half_life), 1)  # a dry spell says nothing of the scale
    recent_peak = jnp.maximum(history.recent_peak * shrink * fading, latest)
    new_peak = jnp.clip(peak * shrink, recent_peak, 2 * recent_peak)
    return ReturnScale(
        peak=new_peak,
        bound=jnp.maximum(_HELD_AT * new_peak, held_at * accepted),
        # What was learnt with no reward, or from an unusual one, is not worth keeping.
        factor=jnp.where(peak > 0, peak * shrink / new_peak, 1),
        surprising=jnp.any((largest[0] > history.largest[0]) | (shrink < 1)),
        history=RewardHistory(largest, accepted, recent_peak),
        past_returns=backward[-1] * discounts[-1],
        open_returns=OpenReturns(sums[-_OPEN_RETURNS:], factors[-_OPEN_RETURNS:]),
    )


def _largest_occasions(rewards: Array, objectives: tuple[int, ...]) -> Array:
    """The sizes of a rollout's largest reward and each _TOGETHER-th after it: [occasions, *objectives]."""
    rows = rewards.shape[0] * rewards.shape[1]
    # What several agents get at once is one occasion.
    sizes = jnp.abs(rewards).reshape(rows, -1, objectives[0] if objectives else 1).max(1)
    ranked, _ = jax.lax.top_k(sizes.T, min((_OCCASIONS - 1) * _TOGETHER + 1, rows))
    return ranked.T[::_TOGETHER].reshape(-1, *objectives)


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
        held_at=_HELD_ON_POLICY if isinstance(settings, OnPolicy) else _HELD_AT,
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
