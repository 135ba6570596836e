"""The training loop. Logs, evaluations, callbacks, checkpoints and stops all happen between cycles."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, Protocol

from tandem.builder.recipe import Recipe
from tandem.collection.evaluation import EvaluationLimits, means
from tandem.collection.source import Snapshot, SourceLost
from tandem.envs import user_code
from tandem.envs.calls import Call
from tandem.errors import RunError
from tandem.learn.actor import Weights
from tandem.learn.compilation import Compiled
from tandem.learn.live import live_values, with_changes
from tandem.learn.seeds import Stream
from tandem.process.interrupts import Interrupts, Stopped
from tandem.process.watchdog import Watchdog
from tandem.settings.mixins import cost_limits_of
from tandem.spaces.seating import OUTCOMES
from tandem.storage.arrays import to_arrays, under
from tandem.storage.checkpoints import Checkpoint
from tandem.storage.folder import MetricsRow
from tandem.training.episode_cut import EpisodeCut
from tandem.training.logs.inspection import Inspector
from tandem.training.logs.limits import UnseenCosts, limits_warning
from tandem.training.logs.names import info_names
from tandem.training.logs.progress import ProgressDisplay
from tandem.training.policy_front import affordable_episodes, measure_front, save_front
from tandem.training.recorder import Recorder
from tandem.training.runtime import Runtime
from tandem.types import Episode

logger = logging.getLogger("tandem")


# Unless `checkpoint_every` is given, a checkpoint is also due after this long. It changes no result.
_CHECKPOINT_SECONDS = 600

Callback = Callable[[MetricsRow], None]


class Evaluates(Protocol):
    def play(
        self, weights: Weights, episodes: int, seed: int, stream: Stream, limits: EvaluationLimits
    ) -> list[Episode]: ...


class Trainer:
    """Starts from `checkpoint`, which is the recorder's latest, or else from the beginning."""

    def __init__(
        self,
        recipe: Recipe,
        runtime: Runtime,
        evaluator: Evaluates | None,
        recorder: Recorder,
        checkpoint: Checkpoint | None,
        interrupts: Interrupts,
        watchdog: Watchdog,
    ) -> None:
        self.runtime, self.evaluator, self.recorder = runtime, evaluator, recorder
        self.actor = runtime.cycle.actor
        self.settings = settings = runtime.settings
        self.watchdog, self._interrupts = watchdog, interrupts
        self.changes: dict[str, object] = {}  # live settings, as callbacks have set them
        self.calls: list[list[object] | None] = []  # as JSON, or None for one that cannot be stored
        self.stopping = False
        self.cut = EpisodeCut(settings)
        self._unseen_costs = UnseenCosts(cost_limits_of(settings), settings.steps)
        # What has been begun at this step and not finished. A resumed run starts by doing it again.
        self._unfinished: Literal["evaluation", "callback"] | None = None
        self._before_callback: tuple[dict[str, object], int] = {}, 0  # `changes`, and the number of `calls`
        self._saved_at = time.monotonic()
        self._saved_step: int | None = None
        self._resumed_at = checkpoint.step if checkpoint else None
        self._traces: int | None = None  # `Compiled.total_traces` as the last cycle ended
        self._inspector = Inspector(runtime.cycle) if settings.histograms else None
        horizon = max(settings.steps, settings.schedule_steps or 0)
        self._eval_every = (settings.eval_every or math.ceil(horizon / 10)) if evaluator else 0
        self._checkpoint_every = (
            math.ceil(horizon / 5) if settings.checkpoint_every is None else settings.checkpoint_every
        )
        if checkpoint:
            self._resume(checkpoint)
        last_row = runtime.steps - 1 if self._unfinished == "evaluation" else runtime.steps
        recorder.begin(recipe, checkpoint, last_row)
        recorder.health.allow_gamma(with_changes(settings, self.changes).gamma)

    def train(self, callback: Callback) -> None:
        runtime, settings, interrupts = self.runtime, self.settings, self._interrupts
        label = self.recorder.about["env_label"]
        if user_code.is_reference(label):
            label = PurePath(label).name
        title = f"{self.recorder.about['algorithm']} on {label}"
        self._display = ProgressDisplay(
            title, runtime.steps, settings.steps, settings.progress, [*OUTCOMES, *info_names(settings)]
        )
        interrupts.listen()
        with contextlib.closing(self._display):
            try:
                with self.watchdog.guarding(lambda: interrupts.received is not None, self._give_up):
                    self._finish_step(callback)
                    while runtime.steps < settings.steps and not (self.stopping or interrupts.received):
                        self._advance(callback)
                    if self.actor.traded_off and self.evaluator and runtime.steps >= settings.steps:
                        self._checkpoint()
                        self._store_front(self.evaluator)
            except BaseException as error:
                self._salvage()
                # A signal to the whole job ends its workers too.
                if not (interrupts.received and isinstance(error, Stopped | SourceLost)):
                    raise
                return
            self._checkpoint()
        if interrupts.received:
            self._say_stopped()
        else:
            self._warn_of_the_outcome()

    def limits(self, episodes: int) -> EvaluationLimits:
        """For an evaluation during the run, which shows its progress and gives way to a signal."""

        def report(finished: int, steps: int) -> None:
            if self._interrupts.received:
                raise Stopped
            self._display.evaluating(finished, episodes, steps)

        return EvaluationLimits(self.cut.steps, report)

    def set(self, changes: dict[str, object]) -> None:
        changed = with_changes(self.settings, self.changes | changes)
        self.runtime.set_live(live_values(changed, self.actor.interface.spec))
        self.changes |= {name: getattr(changed, name) for name in changes}
        self.recorder.health.allow_gamma(changed.gamma)

    def call_envs(self, call: Call) -> list[object]:
        try:
            stored = call.to_json()  # first, since the call may change its arguments
        except TypeError as error:
            stored = None
            if None not in self.calls:
                logger.warning("A resumed run will lack this call of '%s': %s.", call.method, error)
        results = self.runtime.source.call(call)
        self.calls.append(stored)
        return results

    def _advance(self, callback: Callback) -> None:
        before, started = self.runtime.steps, time.perf_counter()
        next_log, next_eval, next_checkpoint = (
            self._next_multiple(before, every)
            for every in (self.recorder.log_every, self._eval_every, self._checkpoint_every)
        )
        progress = self.runtime.advance(min(next_log, next_eval, next_checkpoint))
        self.recorder.note(progress, time.perf_counter() - started)
        self.cut.note(progress)
        self._unseen_costs.note(progress.episodes, self.runtime.steps)
        self.recorder.folder.require_lock()
        steps = self.runtime.steps
        self._display.advance(steps, compiled=self._traces != Compiled.total_traces)
        self._traces = Compiled.total_traces
        if steps >= min(next_log, next_eval):
            self._call_back(callback, self._log(evaluate=steps >= next_eval))
        overdue = (
            self.settings.checkpoint_every is None and time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        )
        if steps >= next_checkpoint or overdue:
            self._checkpoint()

    def _finish_step(self, callback: Callback) -> None:
        """Do what the run that this one resumes was stopped in."""
        if self._unfinished == "evaluation":
            self._call_back(callback, self._log(evaluate=True))
        elif self._unfinished == "callback" and self.recorder.logbook.rows:
            self._call_back(callback, self.recorder.logbook.rows[-1])
        self._unfinished = None

    def _next_multiple(self, steps: int, every: int) -> int:
        return min((steps // every + 1) * every, self.settings.steps) if every else self.settings.steps

    def _log(self, evaluate: bool) -> MetricsRow:
        runtime, settings = self.runtime, self.settings
        values: dict[str, float] = {"updates": int(runtime.state.learner.updates)}
        if evaluate and self.evaluator:
            self._unfinished = "evaluation"
            count = settings.eval_episodes
            episodes = self.evaluator.play(
                runtime.weights, count, settings.seed, Stream.EVALUATION_EPISODES, self.limits(count)
            )
            self.cut.warn_of(episodes)
            values |= {f"eval/{name}": value for name, value in means(episodes).items()}
        self._unfinished = None
        if self._inspector and values["updates"]:
            arrays, norms = self._inspector.inspect(runtime.state)
            self.recorder.folder.require_lock()
            self.recorder.logbook.write_histograms(arrays, runtime.steps)
            values |= norms
        row = self.recorder.log(runtime.steps, values, runtime.weights)
        self._display.log(row)
        return row

    def _store_front(self, evaluator: Evaluates) -> None:
        """So that plots and `Run.front` need no environment."""
        runtime, folder = self.runtime, self.recorder.folder
        front = measure_front(
            lambda asked, count: evaluator.play(asked, count, 0, Stream.FRESH_EPISODES, self.limits(count)),
            runtime.weights,
            self.actor.traded_off,
            affordable_episodes(self.recorder.logbook.rows, runtime.steps, self.settings.eval_episodes),
        )
        folder.require_lock()
        save_front(folder, front, runtime.steps)
        if runtime.state.learner.updates and (front.returns == front.returns[0]).all():
            logger.warning(
                "Every preference gives the same returns, %s. Either the objectives do not conflict, or the "
                "policy has found only one way to act: train for longer.",
                front.returns[0].tolist(),
            )

    def _call_back(self, callback: Callback, row: MetricsRow) -> None:
        self._before_callback = dict(self.changes), len(self.calls)
        self._unfinished = "callback"
        callback(row)
        self._unfinished = None

    def _salvage(self) -> None:
        """Save what can be, when the run cannot go on: a checkpoint if the last cycle's state is whole."""
        if self._saved_step == self.runtime.steps >= self.settings.steps:  # only its front was left
            return
        try:
            if self._unfinished == "callback":  # it will be called again, so what it did is undone
                self.changes, calls = self._before_callback
                del self.calls[calls:]
                self.set({})
            if self.runtime.steps and (self._unfinished or self.runtime.rewind()):
                # The checkpoint that the run resumed from is at least as good as another at its step.
                if self.runtime.steps != self._resumed_at:
                    self._checkpoint()
                self._say_stopped()
                return
        except Exception as error:  # the first fault is the one to raise
            logger.warning("No checkpoint could be written. %s", error)
        with contextlib.suppress(RunError):
            self.recorder.save_policies(
                self.runtime.steps, self.runtime.weights, checkpointed=False, unfinished=self._unfinished
            )

    def _give_up(self) -> None:
        """From the watchdog's thread, while this one is stuck in an environment."""
        self._display.close()
        self._salvage()

    def _say_stopped(self) -> None:
        logger.warning(
            "Stopped with a checkpoint at step %d. %s can be resumed.",
            self.runtime.steps,
            self.recorder.folder.path,
        )

    def _warn_of_the_outcome(self) -> None:
        runtime, settings, best = self.runtime, self.settings, self.recorder.best
        if (warm_up := getattr(settings, "learning_starts", 0)) and not runtime.state.learner.updates:
            logger.warning(
                "The run ended at step %d, before any update: train for longer, or lower learning_starts=%d.",
                runtime.steps,
                warm_up,
            )
        elif warning := limits_warning(
            self.recorder.logbook.rows, cost_limits_of(settings), best and best.step
        ):
            logger.warning("%s", warning)
        elif settings.best_metric and best is None and runtime.steps >= settings.steps:
            logger.warning(
                "best_metric '%s' was never logged, so the best policy is simply the last.",
                settings.best_metric,
            )

    def _checkpoint(self) -> None:
        runtime = self.runtime
        if runtime.steps == self._saved_step:
            return
        collection = runtime.snapshot()
        description = {
            "collection": collection.description,
            "changes": self.changes,
            "calls": self.calls,
            "longest_episode": self.cut.longest,
            "unseen_costs": self._unseen_costs.names,
            "unfinished": self._unfinished,
        }
        self.recorder.checkpoint(
            runtime.steps, runtime, Snapshot(to_arrays({"collection": collection.arrays}), description)
        )
        self._saved_step, self._saved_at = runtime.steps, time.monotonic()

    def _resume(self, checkpoint: Checkpoint) -> None:
        saved = checkpoint.description
        self.changes, self.calls = saved["changes"], saved["calls"]
        self._unfinished = saved.get("unfinished")
        self._unseen_costs.names = saved.get("unseen_costs", [])
        self._before_callback = dict(self.changes), len(self.calls)
        # An older checkpoint has only the rows' means to go by.
        rows = [row for row in self.recorder.folder.metrics() if row["step"] <= checkpoint.step]
        longest = max((row.get("train/length") or 0 for row in rows), default=0)
        self.cut.longest = saved.get("longest_episode") or round(longest)
        if None in self.calls:
            logger.warning("Some earlier `call_envs` calls could not be stored, and have not been repeated.")
        calls = [Call.from_json(call) for call in self.calls if call]
        collection = Snapshot(under(checkpoint.arrays, "collection"), saved["collection"])
        self.runtime.resume(checkpoint, collection, calls)
