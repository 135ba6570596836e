"""Checkpoints: the learner's whole state, with whatever else its owner needs to go on.

A checkpoint's state file is written last and deleted first, so a crash never leaves half of one.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import shutil
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from tandem.errors import RunError, UsageError
from tandem.learn.actor import Actor, Weights
from tandem.learn.cycle import TrainState
from tandem.learn.live import live_values
from tandem.settings.storage import JsonObject
from tandem.storage.arrays import from_arrays, to_arrays, under
from tandem.storage.files import NewerFormatError, read_arrays, read_description, write_arrays
from tandem.storage.folder import RunFolder
from tandem.storage.migrations import migrate_arrays
from tandem.storage.policy_file import save_policy
from tandem.storage.replay_files import LocalReplay, Replay, ReplayFiles, Segment
from tandem.storage.replay_layout import SavedRing, restore_store, with_fresh_rows
from tandem.types import Array

logger = logging.getLogger("tandem")


class Checkpoint(NamedTuple):
    """One that has been read and checked. `arrays` and `description` are what `save` was given."""

    step: int
    arrays: dict[str, np.ndarray]
    description: JsonObject
    learning: dict[str, np.ndarray]  # the learner's state and the weights
    ring: SavedRing

    def restore(self, state: TrainState, weights: Weights) -> tuple[TrainState, Weights]:
        """The saved state and weights, on the device. Of the arguments, only shapes and types are read.

        If `state` has another number of columns, replay is laid out anew, and the next row that each
        column gets must start an episode.
        """
        columns = state.store.ring.cursor.shape[0]
        store = restore_store(self.ring, state.store, columns)
        if columns == len(self.ring.cursor):
            store = with_fresh_rows(
                store, self.ring, from_arrays(store.fresh_from, self.learning, "fresh_from")
            )
        store = store._replace(logs=from_arrays(state.store.logs, self.learning, "logs"))
        return self.restore_learner(state._replace(store=store), weights, columns)

    def restore_learner(
        self, state: TrainState, weights: Weights, columns: int
    ) -> tuple[TrainState, Weights]:
        """As `restore`, but `state.store` is kept."""
        statistics = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state.statistics)
        # Returns in progress belong to their copies of the environment.
        dropped = (
            () if columns == len(self.ring.cursor) else ("past_returns", "open_returns", "episode_costs")
        )
        for name in [name for name in statistics._fields if name not in dropped]:
            saved = from_arrays(getattr(statistics, name), self.learning, f"statistics.{name}")
            statistics = statistics._replace(**{name: saved})
        learner = from_arrays(state.learner, self.learning, "learner")
        updates_due = from_arrays(state.updates_due, self.learning, "updates_due")
        restored = (
            TrainState(learner, state.store, statistics, updates_due),
            from_arrays(weights, self.learning, "weights"),
        )
        return jax.device_put(restored, may_alias=False)


class Checkpoints:
    """Those of one folder, which the caller has locked. `about` goes into each one's policy file."""

    def __init__(self, folder: RunFolder, actor: Actor, about: JsonObject) -> None:
        self._folder, self._actor, self._about = folder, actor, about
        self._files = ReplayFiles(folder.checkpoints_folder / "replay")
        self._segments: list[Segment] = []
        self._identity: tuple[int, int, int] | None = None  # of the ring that `_segments` hold

    def save(
        self,
        step: int,
        state: TrainState,
        weights: Weights,
        arrays: Mapping[str, Array] | None = None,
        description: JsonObject | None = None,
        replay: Replay | None = None,
    ) -> None:
        """Write a checkpoint, then delete the oldest. `replay` stands in for the ring in `state`."""
        replay = replay or LocalReplay(state.store)
        identity = replay.length, len(replay.cursor), replay.generation
        if identity != self._identity:
            self.forget_replay()
        learning = {
            **state._asdict(),
            "store": None,
            "fresh_from": state.store.fresh_from,
            "logs": state.store.logs,
            "weights": weights,
        }
        everything = to_arrays(
            {"own": learning, "priorities": replay.priorities(), "extra": dict(arrays or {})}
        )
        try:
            segments = self._files.extend(self._segments, replay, step)
            ring = {"cursor": replay.cursor.tolist(), "length": replay.length, "segments": segments}
            save_policy(self._folder, step, self._actor, weights, {**self._about, "step": step})
            write_arrays(
                self._folder.state_file(step),
                everything,
                {"step": step, "ring": ring, "extra": description or {}},
            )
        except RunError:
            self._prune()  # what was written in vain may be what fills the disk
            raise
        self._segments, self._identity = segments, identity
        self._prune(latest=step)

    def forget_replay(self) -> None:
        """Call when replay has been replaced, not added to, so that the next save writes all of it."""
        self._segments = []

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint, from which later saves go on. None if there has never been one."""
        steps, faults = self._folder.checkpoint_steps(), {}
        while steps:
            step = steps.pop()
            try:
                checkpoint = self._read(step)
            except NewerFormatError as error:
                folder = self._folder.state_file(step).parent
                offer = (
                    f" Or delete {folder} to resume from the checkpoint at step {steps[-1]}." if steps else ""
                )
                raise UsageError(f"{error}{offer}") from None
            except UsageError as error:
                faults[step] = error
                continue
            for damaged, fault in faults.items():
                logger.warning("%s Resuming from the earlier checkpoint at step %d.", fault, step)
                self._set_aside(damaged)
            return checkpoint
        if faults:
            raise UsageError(
                f"{faults[max(faults)]} No earlier checkpoint is whole. Restore the file, or begin a new run "
                f"from this one's policy with --start-from {self._folder.path}."
            )
        return None

    def _read(self, step: int) -> Checkpoint:
        arrays, description = read_arrays(self._folder.state_file(step))
        arrays = migrate_arrays(arrays, live_values(self._actor.settings, self._actor.interface.spec))
        read_arrays(self._folder.policy_file(step))
        ring = description["ring"]
        segments = functools.partial(self._files.read, ring["segments"])
        for _ in segments():  # reading checks them
            pass
        self._segments = ring["segments"]
        self._identity = (ring["length"], len(ring["cursor"]), 0)
        saved = SavedRing(np.array(ring["cursor"]), ring["length"], segments, under(arrays, "priorities"))
        return Checkpoint(step, under(arrays, "extra"), description["extra"], under(arrays, "own"), saved)

    def _set_aside(self, step: int) -> None:
        path = self._folder.state_file(step).parent
        shutil.rmtree(path.with_suffix(".damaged"), ignore_errors=True)
        path.rename(path.with_suffix(".damaged"))

    def _prune(self, latest: int | None = None) -> None:
        steps = self._folder.checkpoint_steps()
        if latest is not None:
            steps = [step for step in steps if step <= latest][-self._actor.settings.keep_checkpoints :]
        for path in self._folder.checkpoints_folder.glob("*"):
            if path.name.isdecimal() and int(path.name) not in steps:
                self._folder.state_file(int(path.name)).unlink(missing_ok=True)
                shutil.rmtree(path, ignore_errors=True)
        needed = {segment["name"] for segment in self._segments}
        for step in steps:
            with contextlib.suppress(UsageError, KeyError):  # a damaged checkpoint needs nothing
                ring = read_description(self._folder.state_file(step))["ring"]
                needed |= {segment["name"] for segment in ring["segments"]}
        self._files.keep_only(needed)
