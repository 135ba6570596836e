"""A study: the final scores of several methods, or on several tasks, in tables that can be aggregated."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tandem.errors import UsageError, nearest
from tandem.report import aggregates
from tandem.report.aggregates import Interval
from tandem.report.groups import Group, facts
from tandem.training.logs.best import full_name
from tandem.training.logs.limits import keeps_limits
from tandem.training.run import Run

AGGREGATES = {
    "IQM": aggregates.interquartile_mean,
    "median": aggregates.median,
    "mean": aggregates.mean,
    "optimality gap": aggregates.optimality_gap,
}
ScoreRanges = Mapping[str, Sequence[float]]
_SIGNIFICANCE = 0.05


class Comparison(NamedTuple):
    improvement: Interval
    p_value: float


class NoStudy(UsageError):
    """The runs cannot be aggregated, though they can still be drawn."""


@dataclasses.dataclass(frozen=True)
class Study:
    """A method is an algorithm with its settings, and a task is an environment."""

    metric: str
    ranges: dict[str, tuple[float, float]]  # by task, the scores that count as 0 and 1
    given_ranges: Collection[str]
    raw: dict[str, np.ndarray]  # by method, [runs, tasks]
    caveats: list[str]

    @classmethod
    def of(cls, groups: Sequence[Group], score_ranges: ScoreRanges | None = None) -> Study:
        runs = [run for group in groups for run in group.runs]
        given = checked_ranges(score_ranges, {group.env for group in groups})
        if len(groups) < 2:
            raise NoStudy("Scores are aggregated over several algorithms, settings or environments.")
        metric = _metric_of(runs)
        cells: dict[str, dict[str, list[Run]]] = {group.label: {} for group in groups}
        for group in groups:
            if scored := [run for run in group.runs if _final(run, metric) is not None]:
                cells[group.label][group.env] = sorted(scored, key=lambda run: run.settings["seed"])
        unscored = len(runs) - sum(len(cell) for row in cells.values() for cell in row.values())
        cells = {method: row for method, row in cells.items() if row}
        envs = list(dict.fromkeys(group.env for group in groups))
        tasks = [env for env in envs if cells and all(env in row for row in cells.values())]
        if len(tasks) * len(cells) < 2:
            raise NoStudy(f"Too few of the runs have finished with a value of {metric}, on the same tasks.")
        # Equally many on each task, or the tasks with more would weigh more.
        tables = {
            method: list(zip(*(row[task] for task in tasks), strict=False)) for method, row in cells.items()
        }
        spare = sum(len(row[task]) - len(tables[method]) for method, row in cells.items() for task in tasks)
        omissions = {
            f"Left out, as unfinished or with no final {metric}: {_count(unscored)}.": unscored,
            f"Left out, so that a method has equally many on each task: {_count(spare)}.": spare,
            f"Left out, as not every method has a score there: {', '.join(sorted({*envs} - {*tasks}))}.": (
                tasks != envs
            ),
        }
        return cls(
            metric,
            {task: given.get(task) or _logged_range(groups, task, metric) for task in tasks},
            given.keys(),
            {
                method: np.array([[_final(run, metric) for run in row] for row in table])
                for method, table in tables.items()
            },
            [text for text, holds in omissions.items() if holds] + _unfairness(tables, tasks),
        )

    @functools.cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Normalised, by method, with the highest interquartile mean first: [runs, tasks]."""
        low, high = np.array(list(self.ranges.values())).T
        scores = {method: (raw - low) / (high - low) for method, raw in self.raw.items()}
        return dict(sorted(scores.items(), key=lambda item: -aggregates.interquartile_mean(item[1])))

    @functools.cached_property
    def aggregates(self) -> dict[str, dict[str, Interval]]:
        return {
            method: {name: aggregates.interval(statistic, scores) for name, statistic in AGGREGATES.items()}
            for method, scores in self.scores.items()
        }

    @functools.cached_property
    def comparisons(self) -> dict[tuple[str, str], Comparison]:
        """Each method against each that ranks below it."""
        return {
            (first, second): Comparison(
                aggregates.interval(aggregates.probability_of_improvement, scores, others),
                aggregates.p_value(scores, others),
            )
            for (first, scores), (second, others) in itertools.combinations(self.scores.items(), 2)
        }

    def verdict(self) -> list[str]:
        """Sentences on which method leads, whether chance could explain that, and what to beware of."""
        (leader, scores), *rest = self.scores.items()
        runs, tasks = scores.shape
        lines = [
            f"{leader} has {'the highest' if rest else 'an'} interquartile mean of normalised {self.metric}: "
            f"{interval_text(self.aggregates[leader]['IQM'], runs > 1)}, from {_count(runs)} on "
            + (f"each of {tasks} tasks." if tasks > 1 else f"{next(iter(self.ranges))}.")
        ]
        for other, others in rest:
            improvement, p_value = self.comparisons[leader, other]
            chance = interval_text(improvement, min(runs, len(others)) > 1)
            # Bonferroni's correction: the leader was picked by looking at every pair.
            if p_value > _SIGNIFICANCE / len(self.comparisons):
                finding = f"These runs cannot tell it from {other}"
            else:
                finding = (
                    f"It beats {other}" if improvement.value > 0.5 else f"Yet it mostly loses to {other}"
                )
            lines.append(f"{finding}: a run of it does better with probability {chance}; p = {p_value:.2g}.")
        return lines + self.caveats

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict(),
            "metric": self.metric,
            "tasks": list(self.ranges),
            "score_ranges": self.ranges,
            "raw_scores": {method: self.raw[method].tolist() for method in self.scores},
            "scores": {method: scores.tolist() for method, scores in self.scores.items()},
            "aggregates": {
                method: {name: _as_json(interval) for name, interval in row.items()}
                for method, row in self.aggregates.items()
            },
            "improvements": [
                {"of": first, "over": second, **_as_json(improvement), "p_value": p_value}
                for (first, second), (improvement, p_value) in self.comparisons.items()
            ],
        }


def interval_text(interval: Interval, with_ends: bool = True) -> str:
    """One run gives no interval, and one of no width would pass for certainty."""
    value, low, high = (f"{float(number):.2f}" for number in interval)
    return f"{value} [{low}, {high}]" if with_ends else value


def checked_ranges(given: object, tasks: Collection[str]) -> dict[str, tuple[float, float]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError("'score_ranges' must be a dict, e.g. {'Pendulum-v1': (-1200, -150)}.")
    ranges = {}
    for task, ends in given.items():
        if task not in tasks:
            raise UsageError(
                f"A score range is given for '{task}', but the tasks are: {', '.join(sorted(tasks))}."
                f"{nearest(str(task), tasks)}"
            )
        try:
            low, high = np.array(ends, float).reshape(2).tolist()
        except (TypeError, ValueError):
            low = high = math.nan
        if not -math.inf < low < high < math.inf:
            raise UsageError(
                f"The score range of '{task}' is {ends!r:.80}: give two finite numbers, the lower first."
            )
        ranges[task] = low, high
    return ranges


def _metric_of(runs: Sequence[Run]) -> str:
    """The `best_metric` that they share, or else the return."""
    names = {name for run in runs for name in run.metric_names}
    chosen = {run.settings.get("best_metric") for run in runs}
    if len(chosen) == 1 and None not in chosen:
        return full_name(chosen.pop(), names)
    if any(len(run.objectives) > 1 for run in runs):
        raise NoStudy("Runs with several objectives have no one score: give them all a 'best_metric'.")
    return "eval/return" if "eval/return" in names else "train/return"


def _final(run: Run, metric: str) -> float | None:
    """The last value, and not the best, which would reward a method for being unsteady."""
    logged = [row[metric] for row in run.metrics if metric in row]
    return logged[-1] if logged and run.finished else None


def _logged_range(groups: Sequence[Group], task: str, metric: str) -> tuple[float, float]:
    values = np.concatenate(
        [run.series(metric)[1] for group in groups if group.env == task for run in group.runs]
    )
    low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1  # where nothing was ever gained, every score is 0


def _unfairness(tables: Mapping[str, Sequence[Sequence[Run]]], tasks: Sequence[str]) -> list[str]:
    caveats = []
    for index, task in enumerate(tasks):
        runs = [row[index] for table in tables.values() for row in table]
        if len({run.settings["steps"] for run in runs}) > 1:
            caveats.append(f"On {task}, the runs had different numbers of steps.")
        if len({_environment_settings(run) for run in runs}) > 1:
            caveats.append(f"On {task}, the runs were scored with different environments or opponents.")
    for method, table in tables.items():
        runs = [run for row in table for run in row]
        if broken := sum(
            not keeps_limits(run.metrics[-1], run.settings.get("cost_limits") or {}) for run in runs
        ):
            caveats.append(
                f"{method} ended over a limit in {broken} of {_count(len(runs))}, which all count."
            )
    return caveats


def _environment_settings(run: Run) -> frozenset[tuple[str, str]]:
    names = ("env_kwargs", "eval_env", "eval_opponent", "max_episode_steps")
    return frozenset(item for item in facts(run).items() if item[0].startswith(names) and item[1] != "none")


def _count(runs: int) -> str:
    return f"{runs} run{'s' * (runs != 1)}"


def _as_json(interval: Interval) -> dict[str, float]:
    return {name: float(number) for name, number in interval._asdict().items()}
