"""Goals replaced, as they are sampled, by ones that were reached later in the same episode.

Andrychowicz et al. 2017, Hindsight Experience Replay: the strategy "future", with k = 4.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.replay.ring import Ring
from tandem.spaces.goals import ACHIEVED, DESIRED, SUCCESS, UNKNOWN, GoalFunction, GoalRules, Goals
from tandem.spaces.notices import warn_once
from tandem.spaces.observations import Packed
from tandem.types import Array, Key, RawStep, select

if TYPE_CHECKING:
    from tandem.learn.actor import Actor

_SHARE = 0.8
_FARTHEST = 128  # decisions ahead. The discount leaves little of a goal that is farther
_ROWS_TO_JUDGE = 5000  # before `compute_reward` is compared with the stored rewards


class Verdict(NamedTuple):
    """What the environment says of pairs of goals."""

    reward: Array
    terminated: Array


class Hindsight:
    def __init__(self, goals: Goals, rules: GoalRules) -> None:
        self.goals, self._rules = goals, rules
        self._rows = self._mismatches = 0
        self.reward_at_goal = self._try_rules()

    def draw(self, ring: Ring, position: Array, column: Array, key: Key) -> Relabelling:
        """New goals for the transitions that start at `position` [B]."""
        ahead = ring.starts_transition(position + np.arange(_FARTHEST)[:, None], column)
        left = jnp.where(ahead.all(0), _FARTHEST, jnp.argmin(ahead, 0))
        chance, place = jax.random.uniform(key, (2, len(position)))
        later = ring.read(ring.rows.step, position + 1 + (place * left).astype(jnp.int32), column)
        return Relabelling(self, chance < _SHARE, self.goals.read(later, ACHIEVED))

    def judge(self, arrivals: RawStep, new: Packed) -> Verdict:
        """[3, n, B]: for each arrival's `new` goal, its own, and the goal that it has achieved."""
        achieved, own = (self.goals.read(arrivals, key) for key in (ACHIEVED, DESIRED))
        rows = 3, *arrivals.reward.shape

        def joined(*parts: Array) -> Array:
            return jnp.stack(parts).reshape(-1, *parts[0].shape[2:])

        pairs = [jax.tree.map(joined, *goals) for goals in ([achieved] * 3, [new, own, achieved])]
        if self._rules.compiled:
            verdict = self._ask(pairs[0][""], pairs[1][""])
        else:
            shapes = Verdict(*(np.zeros(np.prod(rows), kind) for kind in (np.float32, bool)))
            stored = jnp.where(arrivals.first, jnp.nan, arrivals.reward)
            verdict = jax.pure_callback(self._ask_on_host, shapes, *pairs, stored)
        return Verdict(*(part.reshape(rows) for part in verdict))

    def was_goals_ending(self, arrivals: RawStep, verdict: Verdict) -> Array:
        """[n, B] whether an ending there came of the arrival's own goal, and so would not come of another."""
        if self._rules.compute_terminated is not None:
            return verdict.terminated[1]
        success = arrivals.state[SUCCESS]
        return jnp.where(success == UNKNOWN, verdict.reward[1] >= verdict.reward[2], success == 1)

    def with_rewards_to_come(self, rows: RawStep) -> RawStep:
        """A rollout [T, copies] for the scale of returns, which must allow for rewards that it never had."""
        reward, ends = self.reward_at_goal
        ticks = np.arange(len(rows.reward))[:, None] == 0 if ends else True
        return rows._replace(
            reward=jnp.where(ticks & (jnp.abs(rows.reward) < abs(reward)), reward, rows.reward)
        )

    def _ask(self, achieved: Array, desired: Array) -> Verdict:
        xp, count = jnp if self._rules.compiled else np, len(achieved)
        infos: object = {} if self._rules.compiled else np.full(count, {})

        def answer(name: str, function: GoalFunction | None) -> Array:
            if function is None:
                return xp.zeros(count)
            try:
                result = xp.asarray(function(achieved, desired, infos))
                if name == "compute_terminated" and xp is np and not result.ndim:
                    # Gymnasium-Robotics' own takes batches for rewards only.
                    result = np.array([function(*goals, {}) for goals in zip(achieved, desired, strict=True)])
            except Exception as error:
                raise UsageError(
                    f"`{name}` failed on a batch of {count} goals: {error!r}. For hindsight it must take "
                    "arrays with a row for each goal, and read nothing from `info`, which is not kept."
                ) from error
            if result.size != count:
                raise UsageError(
                    f"`{name}` gave the shape {result.shape} for a batch of {count} goals. For hindsight it "
                    "must give one value for each: reduce with axis=-1."
                )
            return result.reshape(count)

        reward = answer("compute_reward", self._rules.compute_reward)
        terminated = answer("compute_terminated", self._rules.compute_terminated)
        return Verdict(reward.astype(np.float32), terminated.astype(bool))

    def _ask_on_host(self, achieved: Packed, desired: Packed, stored: Array) -> Verdict:
        verdict = self._ask(self.goals.unpacked(achieved), self.goals.unpacked(desired))
        if self._rows < _ROWS_TO_JUDGE:
            self._compare(np.asarray(stored).ravel(), verdict.reward.reshape(3, -1)[1])
        return verdict

    def _compare(self, stored: Array, computed: Array) -> None:
        known = ~np.isnan(stored)
        differs = known & ~np.isclose(stored, computed, rtol=1e-3, atol=1e-5)
        self._rows, self._mismatches = self._rows + known.sum(), self._mismatches + differs.sum()
        if self._mismatches > _ROWS_TO_JUDGE / 2 and differs.any():
            warn_once(
                self,
                f"In most steps the reward is not what `compute_reward` gives: {stored[differs][0]:.4g} "
                f"against {computed[differs][0]:.4g}, say. Hindsight keeps the difference, as if no goal "
                "changed it. If a wrapper changes rewards or goals, give it a `compute_reward` of its own.",
            )

    def _try_rules(self) -> tuple[float, bool]:
        """Refuse methods that cannot take batches. Gives the reward at a goal, and whether that ends it."""
        space = copy.deepcopy(self.goals.space)
        space.seed(0)
        # An odd number of rows that no axis of a goal has, so that reducing the wrong one shows.
        goals = np.stack([space.sample() for _ in range(2 * max(space.shape or [1]) + 1)])
        verdict = self._ask(goals, goals.copy())
        return float(np.median(np.nan_to_num(verdict.reward))), bool(verdict.terminated.all())


def hindsight_for(actor: Actor) -> Hindsight:
    goals = actor.interface.agent_codec.goals
    assert goals is not None and actor.goal_rules is not None
    return Hindsight(goals, actor.goal_rules())


class Relabelling(NamedTuple):
    """The goals that were drawn for one batch."""

    hindsight: Hindsight
    chosen: Array  # [B] the rows that get a new goal
    goal: Packed  # [B]

    def steps(self, steps: RawStep) -> RawStep:
        """Unstacked steps [B], with their new goals."""
        goals = self.hindsight.goals
        return goals.with_desired(steps, select(self.chosen, self.goal, goals.read(steps, DESIRED)))

    def arrivals(self, arrivals: RawStep) -> RawStep:
        """The steps [n, B] of returns, with the rewards and discounts that the new goals would have had.

        Whatever a reward held beyond `compute_reward`, such as the cost of a crash, stays in it.
        """
        new: Packed = {
            end: jnp.broadcast_to(part, (len(arrivals.reward), *part.shape))
            for end, part in self.goal.items()
        }
        verdict = self.hindsight.judge(arrivals, new)
        reward = arrivals.reward - verdict.reward[1] + verdict.reward[0]
        undone = (arrivals.discount == 0) & self.hindsight.was_goals_ending(arrivals, verdict)
        discount = jnp.where(verdict.terminated[0], 0, jnp.where(undone, 1, arrivals.discount))
        return arrivals._replace(
            reward=jnp.where(self.chosen, reward, arrivals.reward),
            discount=jnp.where(self.chosen, discount, arrivals.discount),
        )
