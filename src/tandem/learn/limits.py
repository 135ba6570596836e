"""The setting `cost_limits` in the cycle: measuring what episodes cost, and moving the multipliers.

A limit must hold for the deterministic policy, and noise can make a cost higher or lower. So one of
training's episodes in four is a trial, played without noise, and only those are measured.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.normalizers import Statistics
from tandem.learn.return_scale import return_scale
from tandem.ops import limits
from tandem.settings.common import OnPolicy, Settings
from tandem.settings.mixins import cost_limits_of
from tandem.spaces.spec import Spec
from tandem.types import Array, Row, Trial, select

if TYPE_CHECKING:
    from tandem.learn.learner import LearnerState, NonTrainable, Totals

_TRIAL_EVERY = 4
# About how many updates a policy takes to follow a new multiplier.
_RESPONSE_OFF_POLICY, _RESPONSE_ON_POLICY = 200, 5


def first_trials(copies: int) -> Trial:
    """The copies take turns."""
    return Trial(np.arange(copies, dtype=np.int32) % _TRIAL_EVERY, np.zeros(copies, bool))


def next_trial(trial: Trial, first: Array, warming_up: Array) -> Trial:
    """For the decision at a step that may be an episode's `first`."""
    running = jnp.where(first, trial.wait == 0, trial.running) & ~warming_up
    return Trial((trial.wait - first) % _TRIAL_EVERY, running)


def measure_trials(
    spec: Spec[Settings], learner: LearnerState, statistics: Statistics, rows: Row, written: Array
) -> tuple[LearnerState, Statistics]:
    """Take in a rollout [T, copies], and move the multipliers if any trial has ended in it."""
    assert statistics.episode_costs is not None and rows.carry.trial is not None
    step, count = rows.step, statistics.episode_costs.shape[1]

    def add(sums: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        sums = select(~row[0], sums + row[1])
        return sums, sums

    costs = select(written, step.reward[..., -count:])
    latest, sums = jax.lax.scan(add, statistics.episode_costs, (written & step.first, costs))
    ended = written & ~step.first & ~step.alive & rows.carry.trial.running
    mean = select(ended, sums).sum((0, 1)) / jnp.maximum(ended.sum(), 1)
    statistics = statistics._replace(episode_costs=latest)
    return follow_costs(spec, learner, statistics, mean, jnp.any(ended)), statistics


def follow_costs(
    spec: Spec[Settings],
    learner: LearnerState,
    statistics: Statistics,
    cost: Array,
    known: Array,
    exact: bool = False,
) -> LearnerState:
    """`learner` with multipliers that have heard of an episode's mean `cost` [K], if that is `known`.

    An `exact` cost is a smooth estimate, and not a few episodes' measurement.
    """
    settings = spec.settings
    non_trainable, bounds = learner.non_trainable, np.array([*cost_limits_of(settings).values()], np.float32)
    state = non_trainable.limits
    assert state is not None
    response = _RESPONSE_ON_POLICY if isinstance(settings, OnPolicy) else _RESPONSE_OFF_POLICY
    pace = jnp.minimum((learner.updates - state.measured_at) / response, 1).astype(jnp.float32)
    progress = jnp.minimum(non_trainable.steps / (settings.schedule_steps or settings.steps), 1).astype(
        jnp.float32
    )
    moved = limits.after_measuring(state, cost, bounds, pace, progress, exact, spec.discrete)._replace(
        measured_at=learner.updates
    )
    state = select(known, moved, state)
    # Without `normalize_returns`, the critics' units are the environment's.
    sizes = statistics.rewards["reward"].recent_peak / return_scale(non_trainable.return_peaks["reward"])
    rewards, costs = jnp.split(jnp.where(sizes > 0, sizes, 1), [len(sizes) - len(bounds)])
    state = state._replace(weights=limits.multipliers(state) * rewards.mean() / costs)
    return learner._replace(non_trainable=non_trainable._replace(limits=state))


def limit_totals(settings: Settings, non_trainable: NonTrainable) -> Totals:
    """Each multiplier, in units of reward for one of cost; and the cost that it follows."""
    if (state := non_trainable.limits) is None:
        return {}
    scales = return_scale(non_trainable.return_peaks["reward"])
    rewards, costs = jnp.split(scales, [len(scales) - len(state.cost)])
    prices, known = state.weights * rewards.mean() / costs, state.measurements > 0
    totals: Totals = {}
    for name, price, cost in zip(cost_limits_of(settings), prices, state.cost, strict=True):
        totals[f"limit/multiplier/{name}"] = jnp.stack([price, 1])
        totals[f"limit/cost/{name}"] = jnp.stack([cost, known])
    return totals
