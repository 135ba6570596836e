"""What the training loop drives: something that advances a cycle at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from tandem.errors import RunError
from tandem.learn.learner import Conditions, Parameters
from tandem.run.actor import Weights
from tandem.run.collector import Collector
from tandem.run.compilation import Compiled
from tandem.run.cycle import Cycle, Report, TrainState, with_conditions
from tandem.run.seeds import Stream, key_for
from tandem.types import Episode, Rollout


class Advance(NamedTuple):
    """What happened in one call of `Runtime.advance`."""

    totals: dict[str, np.ndarray]  # each metric's sum and count
    episodes: list[Episode]
    metrics: dict[str, float]  # logged as they are


class Runtime:
    """Holds the learner's state, and `weights`, the latest snapshot that is known to be finite."""

    def __init__(self, cycle: Cycle, start: tuple[Parameters, Conditions] | None = None) -> None:
        self.cycle, self.settings, self.steps = cycle, cycle.settings, 0
        parameters, conditions = start or (
            cycle.learner.initial_parameters(),
            cycle.actor.initial_conditions(),
        )

        def init(
            parameters: Parameters, conditions: Conditions, key: np.ndarray
        ) -> tuple[TrainState, Weights]:
            state = cycle.init(parameters, conditions, key)
            # Copied, so that no two leaves share a buffer when the state is donated.
            return jax.tree.map(jax.numpy.copy, (state, cycle.actor.weights_of(state.learner)))

        self.state: TrainState
        self.weights: Weights
        self.state, self.weights = Compiled(init, self.settings)(
            parameters, conditions, key_for(self.settings.seed, Stream.LEARN)
        )

    def advance(self, until: int) -> Advance:
        """Run one cycle, or several if the last of them is the first to reach `until` steps."""
        raise NotImplementedError

    def call_envs(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        raise NotImplementedError

    def collection_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """What a checkpoint needs beside `state`, `weights` and `steps`: arrays by name, and JSON."""
        raise NotImplementedError

    def restore_collection(self, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def set_live(self, live: dict[str, np.ndarray]) -> None:
        self.state = with_conditions(self.state, live=jax.device_put(jax.tree.map(np.copy, live)))
        self.weights = self.weights._replace(
            conditions=self.weights.conditions._replace(live=jax.device_put(live))
        )

    def accept(self, report: Report) -> dict[str, np.ndarray]:
        """Adopt a cycle's weights and return its totals, or stop the run if anything has overflowed."""
        totals = {name: np.asarray(total) for name, total in report.totals.items()}
        faults = [
            *(
                f"The loss '{name[5:]}' became {total[0]}"
                for name, total in totals.items()
                if name.startswith("loss/") and not np.isfinite(total[0])
            ),
            *(
                f"The parameters of '{name}' stopped being finite"
                for name, finite in report.finite.items()
                if not finite
            ),
        ]
        if faults:
            raise RunError(
                f"{faults[0]} by step {self.steps}. Lower 'lr', set 'max_grad_norm', or check the rewards' size."
            )
        self.weights = report.weights
        return totals


class CollectingRuntime(Runtime):
    """Learns from a collector's rollouts.

    With `overlap`, each rollout is learnt from while the next is collected. The lag is always exactly
    one cycle, however long either takes, so runs stay repeatable.
    """

    def __init__(
        self, cycle: Cycle, collector: Collector, start: tuple[Parameters, Conditions] | None = None
    ) -> None:
        super().__init__(cycle, start)
        self.collector = collector
        self.pending: Rollout | None = None
        self._run = Compiled(cycle.run, self.settings, donate=[0])
        self._thread = ThreadPoolExecutor(1, "tandem-learner")

    def advance(self, until: int) -> Advance:
        learning = (
            self._thread.submit(self._learn, self.pending) if self.pending and self.settings.jit else None
        )
        try:
            harvest = self.collector.collect(self.weights, self.cycle.feed.ticks)
        finally:
            report = learning.result() if learning else None
        self.steps += int(harvest.rollout.steps)
        if not getattr(self.settings, "overlap", False):
            report = self._learn(harvest.rollout)
        else:
            if self.pending and not learning:  # eager, in this thread, where a debugger can stop
                report = self._learn(self.pending)
            self.pending = harvest.rollout
        return Advance(self.accept(report) if report else {}, harvest.episodes, harvest.metrics)

    def _learn(self, rollout: Rollout) -> Report:
        self.state, report = self._run(self.state, rollout)
        return jax.block_until_ready(report)

    def call_envs(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self.collector.call(method, args, kwargs)

    def close(self) -> None:
        self._thread.shutdown()
        self.collector.close()
