"""`tandem.Agent`: any algorithm, in a loop that the user drives."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from tandem.agent.ownership import Ownership, require_agents_own, require_no_later_checkpoint
from tandem.agent.settings import for_one_stream, spaces_of, with_fixed_networks
from tandem.agent.stream import UserStream
from tandem.agent.updates import ManualUpdates
from tandem.agent.weights import fitted, weights_by_name, with_weights
from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.collection.source import Snapshot
from tandem.errors import UsageError
from tandem.learn.cycle import Cycle, TrainState
from tandem.learn.learner import Totals, add_totals
from tandem.learn.live import live_values, with_changes
from tandem.policy import Policy
from tandem.replay.feed import Sample
from tandem.spaces.transitions import Transition
from tandem.storage.folder import RunFolder
from tandem.storage.migrations import migrate_arrays
from tandem.training import start
from tandem.training.demonstrations import load_demonstrations
from tandem.training.logs.trackers import require_trackers
from tandem.training.recorder import Recorder
from tandem.training.runtime import Progress, Runtime
from tandem.training.start_from import starting_point
from tandem.training.task_defaults import with_task_defaults
from tandem.types import Batch, RawStep

Arrays = dict[str, np.ndarray]

_LABEL = "own-loop"  # in the place of an environment's name


class Agent:
    """Learns from one stream of transitions, in a loop that you drive.

    One thread may call `act` and `observe` while another learns: acting reads a snapshot of the weights,
    and never waits for an update. With several agents, who act at once, every space, observation, action,
    reward and flag is a dict by agent name. Give `act` only the observations of those that are to act.

    Args:
        algorithm: As for `tandem.train`.
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        out: A folder for its metrics, checkpoints and policy.
        resume: Continue from the latest checkpoint in `out`, if there is one.
        **settings: As for `tandem.train`. `steps` only says how long schedules run. There is no explorer
            unless you set `novelty`, and MPO and SAC have two `critics`.

    Example:
        env = gymnasium.make("Pendulum-v1")
        agent = tandem.Agent("sac", env.observation_space, env.action_space)
        observation, _ = env.reset()
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        metrics = agent.update()
    """

    def __init__(
        self,
        algorithm: AlgorithmLike,
        observation_space: Space[object] | Mapping[str, Space[object]],
        action_space: Space[object] | Mapping[str, Space[object]],
        *,
        out: str | PathLike[str] | None = None,
        resume: bool = False,
        **settings: object,
    ) -> None:
        folder = None if out is None else RunFolder(out)
        recipe = for_one_stream(Recipe.of(algorithm, settings))
        if folder and resume:
            require_agents_own(folder)
        earlier = folder if folder and folder.holds_run else None
        recipe = recipe if earlier else with_fixed_networks(recipe, action_space)
        recipe = start.settle_recipe(recipe, folder, resume)
        if recipe.settings.trackers and folder is None:
            raise UsageError("An Agent logs only with a folder, so 'trackers' need 'out'.")
        require_trackers(recipe.settings.trackers)
        spaces = start.spaces_to_train_for(
            earlier, spaces_of(observation_space, action_space, recipe.settings), recipe.settings
        )
        self._recipe = recipe = with_task_defaults(recipe, spaces, tuned_mpo=False)
        self._actor = actor = recipe.assemble(spaces)
        cycle = Cycle(actor, 1)
        fresh = not (earlier and earlier.checkpoint_steps())
        self._stream = UserStream(actor, cycle.feed.blank)
        self._runtime = runtime = Runtime(cycle, self._stream, starting_point(actor) if fresh else None)
        self._updates = ManualUpdates(runtime)
        if fresh:
            self._updates.restore(load_demonstrations(cycle, runtime.state))
        self._draws = 0  # batches that `sample` has given
        self._learning = threading.RLock()
        self._recorder: Recorder | None = None
        if out is not None:
            self._open_folder(out, resume)
        self._saved_step = self.steps

    @property
    def steps(self) -> int:
        """Environment steps observed so far."""
        return int(self._stream.state.steps)

    @property
    def policy(self) -> Policy:
        """The latest policy. Later learning does not change it."""
        return Policy(self._actor, self._runtime.weights)

    def act(self, observation: object) -> Any:
        """Choose an exploring action.

        Args:
            observation: In raw units.

        Returns:
            The action, in the environment's units.
        """
        self._end_epochs()
        return self._stream.act(self._runtime.weights, observation)

    def observe(
        self,
        observation: object,
        action: object,
        reward: object,
        next_observation: object,
        terminated: bool,
        truncated: bool,
    ) -> None:
        """Keep a transition.

        Args:
            observation: What the action was taken at.
            action: The one that was really applied, whoever chose it.
            reward: A number, or one for each objective.
            next_observation: What followed. At an episode's end, its final observation.
            terminated: The episode ended by itself.
            truncated: It was cut short, as by a time limit.
        """
        transition = Transition(observation, action, reward, next_observation, terminated, truncated)
        self._end_epochs()
        self._stream.observe(self._runtime.weights, transition)

    def update(self, batch: Sample | Batch[RawStep] | None = None) -> dict[str, float]:
        """Do the updates that are due.

        Args:
            batch: What `sample` gave, or its `.batch`, to do one update on that instead.

        Returns:
            The updates' metrics; none if none was due.
        """
        with self._learning:
            started = time.perf_counter()
            totals = self._catch_up() if batch is None else [self._updates.update(_as_sample(batch))]
            metrics = self._report(totals, time.perf_counter() - started) if totals else {}
            every = self._actor.settings.checkpoint_every
            if every and self.steps // every > self._saved_step // every:
                self.save()
            return metrics

    def sample(self) -> Sample:
        """Draw a fresh batch from replay or, on-policy, take the latest whole rollout.

        Returns:
            A sample, whose `.batch` is in raw units.
        """
        with self._learning:
            on_policy, ticks = self._updates.on_policy, self._runtime.cycle.feed.ticks
            waiting = len(self._stream.rows)
            self._store(waiting - waiting % ticks if on_policy else waiting)
            if not self._runtime.state.store.ring.cursor[0]:
                needed = f"a rollout of {ticks} decisions" if on_policy else "some transitions"
                raise UsageError(f"There is nothing to sample yet: `observe` {needed} first.")
            self._draws += 1
            return self._updates.sample(self._draws)

    def compute_gradients(self, batch: Sample | Batch[RawStep]) -> tuple[dict[str, Arrays], dict[str, float]]:
        """Take every loss's gradient on a whole batch, and change nothing.

        Args:
            batch: What `sample` gave, or its `.batch`.

        Returns:
            The gradients, by group and then by parameter; and the metrics.
        """
        with self._learning:
            gradients, totals = self._updates.compute_gradients(_as_sample(batch).batch)
        return jax.tree.map(np.array, gradients), _means(totals)

    def apply_gradients(self, gradients: Mapping[str, Mapping[str, ArrayLike]]) -> None:
        """Do one update: step the groups that are given and due, then move the targets.

        Args:
            gradients: As `compute_gradients` gives them. Groups may be left out.
        """
        with self._learning:
            self._updates.apply_gradients(
                fitted(self._runtime.state.learner.parameters, gradients, "gradients")
            )

    def get_weights(self) -> dict[str, Arrays]:
        """Copy the weights.

        Returns:
            Each group's parameters by name and, under "statistics", the normalisers that they assume. An
            algorithm that acts with a group's target has that too, under "acting/<group>".
        """
        with self._learning:
            return jax.tree.map(np.array, weights_by_name(self._actor, self._runtime.state))

    def set_weights(self, weights: Mapping[str, Mapping[str, ArrayLike]]) -> None:
        """Replace groups, and act with them. Other targets and the optimisers stay put.

        Args:
            weights: As `get_weights` gives them. Groups may be left out.
        """
        with self._learning:
            self._updates.restore(with_weights(self._actor, self._runtime.state, weights))

    def get_state(self) -> Arrays:
        """Copy everything, replay included.

        Returns:
            Arrays by name, for `set_state`.
        """
        with self._learning:
            return self._acting_state() | self._updates.snapshot()

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue exactly as another agent would, which had the same settings and spaces.

        Args:
            state: What its `get_state` gave.
        """
        if not isinstance(state, Mapping) or "draws" not in state:
            raise UsageError("`set_state` takes what `get_state` gave. For weights alone, use `set_weights`.")
        state = migrate_arrays(state, live_values(self._actor.settings, self._actor.interface.spec))
        with self._learning:
            restored = self._updates.read_snapshot(state)
            if self._recorder:
                require_no_later_checkpoint(self._recorder.folder, int(state.get("stream.steps", 0)))
                self._recorder.checkpoints.forget_replay()
            self._restore(restored, state)
            self._saved_step = self.steps

    def set(self, **settings: object) -> None:
        """Change live settings, with nothing recompiled.

        Args:
            **settings: Such as `lr` or `gamma`.
        """
        values = live_values(with_changes(self._actor.settings, settings), self._actor.interface.spec)
        with self._learning:
            live = jax.device_get(self._runtime.state.learner.non_trainable.live)
            self._runtime.set_live(live | {name: values[name] for name in settings})
            if self._recorder and "gamma" in settings:
                self._recorder.health.allow_gamma(float(values["gamma"]))

    def save(self) -> Path:
        """Write a checkpoint and the policy.

        Returns:
            The folder: `out`, or else a new one under `runs/`.
        """
        with self._learning:
            recorder = self._recorder or self._open_folder(None, resume=False)
            arrays = self._acting_state()
            step = int(arrays["stream.steps"])
            with self._ownership.locked():
                recorder.checkpoint(step, self._runtime, Snapshot(arrays, {}))
            self._saved_step = step
            return recorder.folder.path

    def _open_folder(self, out: str | PathLike[str] | None, resume: bool) -> Recorder:
        """It is a run's like any other, so `load`, `eval`, `plot` and `export` read it."""
        recipe, runtime = self._recipe, self._runtime
        about = {"algorithm": recipe.name, "family": recipe.family, "env": None, "env_label": _LABEL}
        folder = start.claim_folder(recipe, out, resume, _LABEL)
        try:
            recorder = Recorder(folder, self._actor, about | {"driven": True})
            checkpoint = recorder.latest_checkpoint() if folder.holds_run else None
            if checkpoint:
                self._restore(checkpoint.restore(runtime.state, runtime.weights)[0], checkpoint.arrays)
            self._ownership = Ownership(folder)
            recorder.begin(recipe, checkpoint, checkpoint.step if checkpoint else 0)
        finally:
            folder.unlock()
        self._recorder = recorder
        return recorder

    def _restore(self, state: TrainState, arrays: Arrays) -> None:
        """`arrays` are those of `_acting_state`. If they do not fit, nothing changes."""
        self._stream.resume(Snapshot(arrays, {}), [], 0)
        self._updates.restore(state)
        self._draws = int(arrays["draws"])

    def _end_epochs(self) -> None:
        """Acting never waits, so while another thread is learning this is left for later."""
        if self._updates.between_epochs and self._learning.acquire(blocking=False):
            try:
                self._updates.end_epochs()
            finally:
                self._learning.release()

    def _catch_up(self) -> list[Totals]:
        """Rows that arrive meanwhile wait for the next call, so that this one ends."""
        ticks, waiting = self._runtime.cycle.feed.ticks, len(self._stream.rows)
        totals = []
        while True:
            if self._updates.owes_updates:
                totals.append(self._updates.catch_up())
            if waiting < ticks:
                return totals
            waiting -= self._store(ticks if self._updates.on_policy else waiting)

    def _store(self, count: int) -> int:
        """Move at least `count` of the oldest waiting rows to the learner. Returns how many were."""
        stored = 0
        while stored < count:
            stored += self._updates.store_rollout()
        return stored

    def _report(self, parts: list[Totals], seconds: float) -> dict[str, float]:
        totals = add_totals(*parts) | self._stream.take_finished()
        step, updates = self.steps, int(self._runtime.state.learner.updates)
        if recorder := self._recorder:
            recorder.note(Progress(totals, [], {}), seconds)
            logged = recorder.logbook.rows[-1]["step"] if recorder.logbook.rows else 0
            if step // recorder.log_every > logged // recorder.log_every and self._ownership.holds:
                recorder.log(step, {"updates": updates}, self._runtime.weights)
        return {"step": step, "updates": updates} | _means(totals)

    def _acting_state(self) -> Arrays:
        return self._stream.snapshot().arrays | {"draws": np.array(self._draws)}


def _as_sample(batch: object) -> Sample:
    if isinstance(batch, Batch):
        return Sample(batch, None, None)  # type: ignore[arg-type]
    if not isinstance(batch, Sample):
        raise UsageError(
            f"A batch is what `agent.sample()` gave, or its `.batch`, not a {type(batch).__name__}."
        )
    return batch


def _means(totals: Totals) -> dict[str, float]:
    return {name: float(total / count) for name, (total, count) in jax.device_get(totals).items() if count}
