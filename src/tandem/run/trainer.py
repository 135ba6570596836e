"""The training loop. Logs, evaluations, callbacks and stops all happen between cycles."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any

from tandem.errors import RunError, UsageError, nearest
from tandem.learn.live import live_values, with_changes
from tandem.run.evaluation import Evaluator, means
from tandem.run.folder import RunFolder
from tandem.run.inspection import Inspector
from tandem.run.interrupts import Interrupts
from tandem.run.logbook import Logbook
from tandem.run.policy_file import save_policy
from tandem.run.progress import ProgressDisplay
from tandem.run.runtime import Runtime
from tandem.run.seeds import Stream


class Trainer:
    def __init__(
        self, runtime: Runtime, evaluator: Evaluator | None, folder: RunFolder, about: Mapping[str, Any]
    ) -> None:
        self.runtime, self.evaluator, self.folder, self.about = runtime, evaluator, folder, about
        self.actor, self.settings = runtime.cycle.actor, runtime.settings
        self.logbook = Logbook(folder)
        self.changes: dict[str, Any] = {}  # live settings, as callbacks have set them
        self.seconds = 0.0
        self.best: float | None = None
        self.stopping = False
        self._inspector = Inspector(runtime.cycle) if self.settings.histograms else None
        horizon = self.settings.schedule_steps or self.settings.steps
        self._log_every = self.settings.log_every or -(-horizon // 50)
        self._eval_every = (self.settings.eval_every or -(-horizon // 10)) if evaluator else 0

    def train(self, callback: Callable[[dict[str, Any]], None]) -> None:
        title = f"{self.about['algorithm']} on {self.about['env_label']}"
        display = ProgressDisplay(title, self.runtime.steps, self.settings.steps, self.settings.progress)
        with Interrupts() as interrupts, contextlib.closing(self.logbook), contextlib.closing(display):
            try:
                while self.runtime.steps < self.settings.steps and not (self.stopping or interrupts.received):
                    self._advance(display, callback)
            except BaseException:
                with contextlib.suppress(RunError):
                    self._save_policies()
                raise
            self._save_policies()

    def set(self, changes: dict[str, Any]) -> None:
        changed = with_changes(self.settings, self.changes | changes)
        self.runtime.set_live(live_values(changed, self.actor.interface.spec))
        self.changes |= {name: getattr(changed, name) for name in changes}

    def _advance(self, display: ProgressDisplay, callback: Callable[[dict[str, Any]], None]) -> None:
        before, started = self.runtime.steps, time.perf_counter()
        next_log, next_eval = (
            self._next_multiple(before, every) for every in (self._log_every, self._eval_every)
        )
        self.logbook.note(self.runtime.advance(min(next_log, next_eval)))
        self.seconds += time.perf_counter() - started
        steps = self.runtime.steps
        display.advance(steps)
        if steps >= min(next_log, next_eval):
            row = self._log(evaluate=steps >= next_eval)
            display.log(row)
            callback(row)

    def _next_multiple(self, steps: int, every: int) -> int:
        return min((steps // every + 1) * every, self.settings.steps) if every else self.settings.steps

    def _log(self, evaluate: bool) -> dict[str, Any]:
        runtime, settings = self.runtime, self.settings
        values = {"step": runtime.steps, "time": self.seconds, "updates": int(runtime.state.learner.updates)}
        evaluated = evaluate and self.evaluator is not None
        if evaluate and self.evaluator:
            episodes = self.evaluator.play(
                runtime.weights, settings.eval_episodes, settings.seed, Stream.EVALUATION_EPISODES
            )
            values |= {f"eval/{name}": value for name, value in means(episodes).items()}
        if self._inspector and values["updates"]:
            arrays, norms = self._inspector.inspect(runtime.state)
            self.logbook.write_histograms(arrays, runtime.steps)
            values |= norms
        row = self.logbook.write(values)
        self._keep_if_best(row, evaluated)
        return row

    def _keep_if_best(self, row: Mapping[str, Any], evaluated: bool) -> None:
        metric = self.settings.best_metric or "eval/return"
        if metric not in row and f"eval/{metric}" in row:
            metric = f"eval/{metric}"
        if self.settings.best_metric and evaluated and metric not in row and metric.startswith("eval/"):
            raise UsageError(f"best_metric '{metric}' is not among the metrics.{nearest(metric, row)}")
        if row.get(metric) is not None and (self.best is None or row[metric] >= self.best):
            self.best = row[metric]
            self._save_policy("best")

    def _save_policies(self) -> None:
        self._save_policy("final")
        if self.best is None:  # nothing has been scored, so the latest is the best that is known
            self._save_policy("best")

    def _save_policy(self, checkpoint: str | int) -> None:
        save_policy(
            self.folder,
            checkpoint,
            self.actor,
            self.runtime.weights,
            {**self.about, "step": self.runtime.steps},
        )
