"""The scale of returns, in which a very large reward counts only once it has recurred."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tandem.ops.values import returns_both_ways
from tandem.types import Array, select

RETURN_RANGE = 5.0  # the largest return, once scaled. A categorical critic's atoms reach a little further

_OCCASIONS = 4  # on which a size of reward must be seen before it counts in full
_TOGETHER = 16  # so many large rewards in one rollout may be one fault, in every copy or for a while
HELD_AT = 2.0  # times the largest return
# Times the accepted size. On-policy, what is held back is never sampled again, and a policy may give up
# on a rare prize before it has been seen often enough.
HELD_ON_POLICY = 300.0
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
    held_at: float = HELD_AT,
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
        bound=jnp.maximum(HELD_AT * new_peak, held_at * accepted),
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
