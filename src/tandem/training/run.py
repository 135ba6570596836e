"""A training run, as its user sees it. Nothing here imports JAX until a policy is needed."""

from __future__ import annotations

import contextlib
import functools
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

from tandem.builder.recipe import AlgorithmLike
from tandem.errors import RunError, UsageError
from tandem.settings.preferences import HOW_TO_CONDITION, Preference
from tandem.settings.storage import JsonObject
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.training.policy_front import (
    PREFERENCES,
    PolicyFront,
    affordable_episodes,
    measure_front,
    save_front,
    stored_front,
)

if TYPE_CHECKING:
    from tandem.envs.factory import EnvFactory
    from tandem.learn.actor import Actor, Weights
    from tandem.policy import Policy
    from tandem.training.loop import Trainer


class Interval(TypedDict):
    """A mean with its 95% interval, of which a single sample gives none."""

    mean: float
    low: float | None
    high: float | None


class Cost(TypedDict):
    limit: float
    mean: float
    share_over: float  # of the episodes
    costs: list[float]


class Scores(TypedDict):
    """What `tandem eval --json` prints. With several objectives, each return is a list in their order."""

    mean_return: float | list[float]
    std_return: float | list[float]
    returns: list[float] | list[list[float]]
    objectives: NotRequired[list[str]]
    lengths: list[int]
    means: dict[str, float]
    limits: NotRequired[dict[str, Cost]]
    baseline: NotRequired[Scores]
    difference: NotRequired[dict[str, Interval]]
    worst: NotRequired[list[int]]


class Run:
    """A training run: what `tandem.train` returns, and what callbacks are given as it goes.

    It has its folder as `dir`, its run.json as `description`, and a dict for each logged row in `metrics`.
    It can stand wherever a path can.

    Args:
        dir: The folder of an earlier run.
        algorithm: Your own code again, if the run used any.
        env: Its environment again, if that was a Python object.

    Example:
        run = tandem.Run("runs/pendulum")
        steps, returns = run.series("eval/return")
    """

    def __init__(
        self, dir: str | PathLike[str], algorithm: AlgorithmLike | None = None, env: object = None
    ) -> None:
        self._folder = RunFolder(dir)
        self.description: JsonObject = self._folder.description()
        self.dir: Path = self._folder.path
        self.metrics: list[MetricsRow] = self._folder.metrics()
        self._algorithm, self._env = algorithm, env
        self._steps: int = self._folder.final().get("step", 0)
        self._metric_names: tuple[int, list[str]] = 0, []  # with the number of rows that they are from
        self._trainer: Trainer | None = None
        self._parts: tuple[Actor, Weights] | None = None
        self._policy: tuple[Weights, Policy] | None = None
        self._eval_factory: EnvFactory | None = None

    @property
    def steps(self) -> int:
        """Environment steps that the latest policy has been trained for; from logs alone, updates."""
        return self._trainer.runtime.steps if self._trainer else self._steps

    @functools.cached_property
    def settings(self) -> JsonObject:
        """Every setting's value as it is stored, with only the names of your own objects."""
        return self._folder.settings()

    @property
    def objectives(self) -> list[str]:
        """The names of the reward's parts."""
        return self.description["objectives"]

    @property
    def finished(self) -> bool:
        """Whether its metrics reach the setting `steps`."""
        return bool(self.metrics) and self.metrics[-1]["step"] >= self.settings["steps"]

    @property
    def metric_names(self) -> list[str]:
        """Those with at least one value, in the order in which they were first logged."""
        if self._metric_names[0] != len(self.metrics):
            named = (name for row in self.metrics for name, value in row.items() if value is not None)
            self._metric_names = len(self.metrics), list(dict.fromkeys(named))
        return self._metric_names[1]

    def series(self, metric: str, x: str = "step") -> tuple[np.ndarray, np.ndarray]:
        """Read one metric's curve.

        Args:
            metric: Its name, such as "eval/return".
            x: "step" or "time".

        Returns:
            Where it was logged, and its values there.
        """
        pairs = [(row[x], row[metric]) for row in self.metrics if row.get(metric) is not None]
        table = np.array(pairs, float).reshape(-1, 2)
        return table[:, 0], table[:, 1]

    @property
    def policy(self) -> Policy:
        """The latest policy. Later training does not change it."""
        from tandem.policy import Policy

        actor, weights = self._latest()
        if self._policy is None or self._policy[0] is not weights:
            self._policy = weights, Policy(actor, weights)
        return self._policy[1]

    def evaluate(
        self,
        episodes: int = 10,
        seed: int = 0,
        *,
        max_episode_steps: int | None = None,
        preference: Preference | None = None,
        opponent: object = None,
        sample: bool = False,
    ) -> Scores:
        """Play fresh episodes with the latest policy.

        Args:
            episodes: How many to play.
            seed: Picks the episodes.
            max_episode_steps: A time limit for them, in place of the run's own.
            preference: For a `conditioned` run, as `Policy.act` takes it.
            opponent: As the setting; by default the one that the run's own evaluations play.
            sample: Draw the actions, rather than take the likeliest. So does an `opponent` given here.

        Returns:
            What `tandem eval --json` prints: "mean_return", "std_return", "returns", "lengths" and "means".
            With `cost_limits`, "limits" has each one's "limit", "mean", "share_over" and episodes' "costs".
        """
        from tandem.training.scoring import Player, score, seating_for

        actor, weights = self._latest()
        seating = seating_for(actor.interface, opponent, sample, self._folder)
        player = Player(actor, actor.asking_for(weights, preference), None, seating, sample)
        return score(player, self._factory(), episodes, seed, max_episode_steps, self._trainer)

    def front(
        self, episodes: int | None = None, seed: int = 0, *, preferences: int = PREFERENCES
    ) -> PolicyFront:
        """Find what a `conditioned` policy returns at evenly spread preferences, each on the same episodes.

        With no arguments it is measured once and stored, for plots. A run that evaluates does so as it ends.

        Args:
            episodes: For each preference; by default up to `eval_episodes`, in no more steps than it trained.
            seed: Picks the episodes.
            preferences: How many to try.

        Returns:
            An object with the arrays `preferences` and `returns`, each [preferences, objectives], and the
            methods `hypervolume(ref_point)`, `expected_utility()` and `best(objective, at_least)`.
        """
        if not is_conditioned_run(self):
            raise UsageError(
                f"{self.dir} has one trade-off, and so no front of its own. {HOW_TO_CONDITION} For the front "
                "of several runs, use `tandem.pareto`."
            )
        as_stored = (episodes, seed, preferences) == (None, 0, PREFERENCES)
        if as_stored and (stored := stored_front(self._folder, self.steps)):
            return stored
        from tandem.training.scoring import Player, play, require_episodes

        if episodes is None:
            episodes = affordable_episodes(self.metrics, self.steps, self.settings["eval_episodes"])
        require_episodes(episodes)
        (actor, weights), factory = self._latest(), self._factory()
        front = measure_front(
            lambda asked, count: play(Player(actor, asked), factory, count, seed, trainer=self._trainer),
            weights,
            self.objectives,
            episodes,
            preferences,
        )
        if as_stored:
            with contextlib.suppress(RunError):  # the folder may be read-only
                save_front(self._folder, front, self.steps)
        return front

    def stop(self) -> None:
        """From a callback: end the run now, with a checkpoint from which it can be resumed."""
        self._running("stop").stopping = True

    def set(self, **settings: object) -> None:
        """From a callback: change live settings, with nothing recompiled.

        Args:
            **settings: Such as `lr` or `gamma`.
        """
        self._running("set").set(settings)

    def call_envs(self, method: str, *args: object, **kwargs: object) -> list[object]:
        """From a callback: call a method on every training environment.

        The call is repeated on restarted workers and on resuming.

        Args:
            method: Its name, on the environment or one of its wrappers.
            *args: Passed to it.
            **kwargs: Passed to it.

        Returns:
            Each environment's result.
        """
        from tandem.envs.calls import Call

        return self._running("call_envs").call_envs(Call(method, args, kwargs))

    def __fspath__(self) -> str:
        return str(self.dir)

    def __repr__(self) -> str:
        return f"Run(dir={str(self.dir)!r}, steps={self.steps})"

    def _latest(self) -> tuple[Actor, Weights]:
        if self._trainer is not None:
            return self._trainer.actor, self._trainer.runtime.weights
        if self._parts is None:
            from tandem.policy import open_policy

            self._parts = open_policy(self.dir, "final", self._algorithm)[:2]
        return self._parts

    def _factory(self) -> EnvFactory:
        """Of the environment that it is scored on."""
        from tandem.training.scoring import own_factory

        actor = self._latest()[0]
        self._eval_factory = self._eval_factory or own_factory(
            actor, self._folder, self.description, self._env
        )
        if self._trainer and self._eval_factory.is_instance and actor.settings.eval_env is None:
            raise UsageError(
                "The environment instance is in the middle of training: give 'eval_env' to evaluate now."
            )
        return self._eval_factory

    def _running(self, method: str) -> Trainer:
        if self._trainer is None:
            raise UsageError(f"This run has ended. `run.{method}` is for use inside a callback.")
        return self._trainer

    def _begin(self, trainer: Trainer, eval_factory: EnvFactory | None) -> None:
        self._trainer, self._eval_factory, self.metrics = trainer, eval_factory, trainer.recorder.logbook.rows

    def _end(self) -> None:
        """Let go of the trainer, and with it of replay."""
        self._steps, self._parts, self._trainer = self.steps, self._latest(), None


def is_conditioned_run(run: Run) -> bool:
    """A user's own algorithm may have a setting of that name too."""
    return run.description.get("family") == "MPO" and bool(run.settings.get("conditioned"))
