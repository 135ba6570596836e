"""The cycle of a run with no environment. Its replay holds logs, and its steps are updates."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from tandem.learn.cycle import Cycle, Report, TrainState, with_non_trainable
from tandem.learn.learner import Totals
from tandem.learn.limits import follow_costs
from tandem.types import Rollout

COST_ESTIMATE = "limit/estimate/"  # starts the metrics by which a loss says what an episode would cost


class OfflineCycle(Cycle):
    def run(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Report]:
        """`rollout` has no rows, only the number of updates as its `steps`."""
        state = with_non_trainable(state, steps=state.learner.non_trainable.steps + rollout.steps)
        state, totals = self.catch_up(state._replace(updates_due=rollout.steps.astype(np.float32)))
        if costs := self.actor.interface.spec.costs:
            sums, counts = jnp.stack([totals.pop(COST_ESTIMATE + name, jnp.zeros(2)) for name in costs], 1)
            estimate = sums / jnp.maximum(counts, 1)
            learner = follow_costs(
                self.actor.interface.spec,
                state.learner,
                state.statistics,
                estimate,
                counts[0] > 0,
                exact=True,
            )
            state = state._replace(learner=learner)
        return state, self.report(state, totals)

    def rollout_totals(self, state: TrainState) -> Totals:
        return {}
