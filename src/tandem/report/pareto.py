"""Pareto fronts. More is better in each objective.

A run's point is its last mean return for each. A conditioned run has a point for each of its preferences.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tandem.errors import UsageError
from tandem.report.groups import PREFERENCES, env_name, shown
from tandem.report.runs import find_runs
from tandem.storage.folder import RunFolder
from tandem.training import front_measures
from tandem.training.policy_front import PolicyFront, stored_front
from tandem.training.run import Run, is_conditioned_run


def pareto(*runs: object) -> list[Any]:
    """Find the runs that no other beats in every objective.

    Args:
        *runs: Runs with several objectives, their folders, or the folder of a sweep.

    Returns:
        Those on the front, in rising order of the first objective. What was given is what comes back; a run
        that was found inside a folder comes back as a `Run`.

    Example:
        policies = [tandem.load(run) for run in tandem.pareto("runs/front")]
    """
    given = dict(find_runs(runs))
    return [given[run] for run in dict.fromkeys(Front.of(list(given)).best().runs)]


def _preference(run: Run) -> str:
    """The run's KL budgets or reward weights, in the objectives' order."""
    for name in PREFERENCES:
        if (values := run.settings.get(name)) is not None:
            if isinstance(values, dict):
                values = [
                    values[key] for key in [*run.objectives, *(k for k in values if k not in run.objectives)]
                ]
            return f"{name}={shown(values)}"
    return ""


@dataclasses.dataclass(frozen=True)
class Front:
    runs: list[Run]  # that of each point
    points: np.ndarray  # [points, objectives]
    preferences: list[str]  # of each point, as "name=[values]"; or ""
    metrics: list[str]  # where the points were read, one for each objective

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Front:
        """From evaluations if any run has had one, and else from training: the two are never mixed."""
        objectives = _shared_objectives(runs)
        if unplayed := [run for run in runs if is_conditioned_run(run) and not own_front(run)]:
            fault = (
                f"No front is stored for the latest policy of {', '.join(str(run.dir) for run in unplayed)}, "
                "being unfinished or never evaluated. `tandem.Run(DIR).front()` plays and stores one."
            )
            if not (runs := [run for run in runs if run not in unplayed]):
                raise UsageError(fault)
            warnings.warn(f"Left out. {fault}", stacklevel=3)
        for phase in ("eval", "train"):
            metrics = [f"{phase}/return/{name}" for name in objectives]
            if found := [(run, *point) for run in runs for point in _points_of(run, metrics)]:
                break
        else:
            raise UsageError("These runs have logged no return yet: wait for an episode to end.")
        scored, points, preferences = zip(*found, strict=True)
        if left_out := [str(run.dir) for run in runs if run not in scored]:
            warnings.warn(f"Left out, having no {phase}/return yet: {', '.join(left_out)}.", stacklevel=3)
        return cls(list(scored), np.array(points), list(preferences), metrics)

    @property
    def has_conditioned(self) -> bool:
        return any(map(is_conditioned_run, self.runs))

    @property
    def objectives(self) -> list[str]:
        return self.runs[0].objectives

    def among(self, runs: Sequence[Run]) -> Front:
        return self._take([index for index, run in enumerate(self.runs) if run in runs])

    def best(self) -> Front:
        """The points that none dominates. Of a run's preferences with equal returns, the middle one."""
        order = np.lexsort(self.points.T[::-1])
        equals: dict[tuple[Run, bytes], list[int]] = {}
        for index in order[front_measures.non_dominated(self.points)[order]].tolist():
            equals.setdefault((self.runs[index], self.points[index].tobytes()), []).append(index)
        return self._take([indices[len(indices) // 2] for indices in equals.values()])

    def reference(self, given: object = None) -> np.ndarray:
        return front_measures.reference_for(self.points, self.objectives, given)

    def hypervolume(self, reference: np.ndarray) -> float:
        return front_measures.hypervolume(self.points, reference)

    def measures(self, reference: np.ndarray) -> str:
        utility = front_measures.expected_utility(self.points)
        return f"hypervolume {self.hypervolume(reference):.5g}, expected utility {utility:.5g}"

    def describe(self, reference: np.ndarray) -> str:
        """The front as a table of text, from which to pick a run or a preference."""
        best = self.best()
        rows = [[*self.objectives, "run"]]
        for run, point, preference in zip(best.runs, best.points, best.preferences, strict=True):
            notes = f" {preference}" if is_conditioned_run(run) else ""
            notes += "" if run.finished else " (unfinished)"
            rows.append([*(f"{value:.5g}" for value in point), f"{run.dir}{notes}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
        heading = (
            f"{len(best.runs)} of {len(self.runs)} {'points' if self.has_conditioned else 'runs'} are on the "
            f"front. Its hypervolume is {self.hypervolume(reference):.5g} from {point_text(reference)}. "
            f"Its expected utility is {front_measures.expected_utility(self.points):.5g}."
        )
        return "\n".join([heading, *lines])

    def _take(self, indices: list[int]) -> Front:
        runs, preferences = [self.runs[i] for i in indices], [self.preferences[i] for i in indices]
        return Front(runs, self.points[indices], preferences, self.metrics)


def own_front(run: Run) -> PolicyFront | None:
    """A conditioned run's, as stored. To play it would run the code that the folder names."""
    return stored_front(RunFolder(run), run.steps) if is_conditioned_run(run) else None


def _points_of(run: Run, metrics: Sequence[str]) -> list[tuple[np.ndarray, str]]:
    """Each with its preference."""
    if not is_conditioned_run(run):
        logged = set(metrics) <= set(run.metric_names)
        return [(np.array([run.series(name)[1][-1] for name in metrics]), _preference(run))] if logged else []
    preferences, returns = own_front(run) or ((), ())
    return [
        (point, f"preference={shown(shares.round(3).tolist())}")
        for shares, point in zip(preferences, returns, strict=True)
    ]


def point_text(point: np.ndarray) -> str:
    return f"({', '.join(f'{value:.6g}' for value in point)})"


def why_no_front(runs: Sequence[Run]) -> str | None:
    """What keeps the runs from sharing a front, if anything does."""
    first = runs[0]
    for run in runs:
        if len(run.objectives) < 2:
            return (
                f"A front needs several objectives, and {run.dir} has one. Train on a vector reward, with "
                "mo-mpo or with 'reward_weights'."
            )
        if run.objectives != first.objectives or env_name(run) != env_name(first):
            return (
                f"{first.dir} has the objectives {first.objectives} of {env_name(first)}, but {run.dir} has "
                f"{run.objectives} of {env_name(run)}. Give runs with the same environment and objectives."
            )
    return None


def _shared_objectives(runs: Sequence[Run]) -> list[str]:
    if reason := why_no_front(runs):
        raise UsageError(reason)
    return runs[0].objectives
