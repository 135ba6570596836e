"""What a run writes to its folder: rows of metrics, checkpoints and policies. `Agent` writes the same."""

from __future__ import annotations

import math
from collections.abc import Mapping

import jax

from tandem.builder.recipe import Recipe
from tandem.collection.source import Snapshot
from tandem.learn.actor import Actor, Weights
from tandem.settings.mixins import cost_limits_of
from tandem.settings.storage import JsonObject
from tandem.storage.arrays import from_arrays, to_arrays
from tandem.storage.checkpoints import Checkpoint, Checkpoints
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.storage.policy_file import save_policy
from tandem.training import start
from tandem.training.logs.best import Best, score_of
from tandem.training.logs.health import Health
from tandem.training.logs.logbook import Logbook
from tandem.training.logs.trackers import Trackers
from tandem.training.runtime import Progress, Runtime


class Recorder:
    """Writes nothing until `begin`. Whoever calls it has the folder's lock, or else owns the folder.

    `about` names the algorithm and the environment, and goes into every description.
    """

    def __init__(self, folder: RunFolder, actor: Actor, about: JsonObject) -> None:
        self.folder, self.about = folder, about
        self._actor, self._settings = actor, actor.settings
        self.checkpoints = Checkpoints(folder, actor, about)
        self.best: Best | None = None
        self.trackers = Trackers(folder, self._settings.trackers)
        self.seconds = 0.0  # spent collecting and learning
        horizon = max(self._settings.steps, self._settings.schedule_steps or 0)
        self.log_every = self._settings.log_every or math.ceil(horizon / 50)

    def latest_checkpoint(self) -> Checkpoint | None:
        """That of the run which the folder holds, if that run has the same spaces."""
        start.require_same_spaces(self.folder, self._actor)
        return self.checkpoints.latest()

    def begin(self, recipe: Recipe, checkpoint: Checkpoint | None, last_row: int) -> None:
        """Describe the run, and drop whatever was logged after the step `last_row`."""
        saved = checkpoint.description if checkpoint else {}
        self.seconds = saved.get("seconds", 0.0)
        self.logbook = Logbook(self.folder, last_row, saved.get("logbook"))
        self.health = Health(self._settings, self.logbook.rows)
        if checkpoint and (best := saved.get("best")) and best["metric"] == self._settings.best_metric:
            weights = jax.device_put(from_arrays(self._actor.blank_weights(), checkpoint.arrays, "best"))
            self._keep_as_best(Best(weights, best["step"], best["score"]))  # the file may be from lost steps
        start.describe_run(self.folder, recipe, self._actor, self.about)
        self.trackers.follow(self.logbook.rows)

    def note(self, progress: Progress, seconds: float) -> None:
        """Take in what the next row will report."""
        self.logbook.note(progress)
        self.seconds += seconds

    def log(self, step: int, values: Mapping[str, float], weights: Weights) -> MetricsRow:
        """Write a row, keep `weights` if it scores them highest, and warn of any fault that it shows."""
        self.folder.require_lock()
        row = self.logbook.write({"step": step, "time": self.seconds, **values})
        score = score_of(row, self._settings.best_metric, cost_limits_of(self._settings))
        if score is not None and (self.best is None or score >= self.best.score):
            self._keep_as_best(Best(weights, step, score))
        self.health.observe(row)
        self.trackers.wake()
        return row

    def checkpoint(self, step: int, runtime: Runtime, extra: Snapshot) -> None:
        """Write a checkpoint, with whatever `extra` its owner needs to go on, and the policies."""
        self.folder.require_lock()
        best = self.best
        description = extra.description | {
            "logbook": self.logbook.save(),
            "seconds": self.seconds,
            "best": best and {"step": best.step, "score": best.score, "metric": self._settings.best_metric},
        }
        arrays = extra.arrays | to_arrays({"best": best and best.weights})
        replay = runtime.updater.replay(runtime.state)
        self.checkpoints.save(step, runtime.state, runtime.weights, arrays, description, replay)
        self.save_policies(
            step, runtime.weights, checkpointed=True, unfinished=extra.description.get("unfinished")
        )

    def save_policies(self, step: int, weights: Weights, checkpointed: bool, unfinished: str | None) -> None:
        """`unfinished` is what was begun at this step, and is still to be done."""
        if self.best is None:  # nothing has been scored, so the latest is the best that is known
            self._save_policy("best", weights, step=step)
        self._save_policy("final", weights, step=step, checkpointed=checkpointed, unfinished=unfinished)

    def _keep_as_best(self, best: Best) -> None:
        self.best = best
        self._save_policy("best", best.weights, step=best.step)

    def _save_policy(self, name: str, weights: Weights, **facts: object) -> None:
        self.folder.require_lock()
        save_policy(self.folder, name, self._actor, weights, self.about | facts)
