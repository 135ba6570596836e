"""The tables and curves of `suite.py`.

`published.csv` has means that were computed from the raw results in the repositories that it names.
"""

import csv
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from suite_cases import BARS, GROUPS, Case

_DRAWN = ("tuning", "held-out", "quadruped", "gymnasium", "sac", "td3")
_PUBLISHED_STEPS = (100_000, 200_000)


def _figure(case: Case, result: Mapping[str, Any]) -> str:
    """The final score and, in brackets, the change of action or the step that first reached a bar."""
    scores = result["scores"]
    if share := scores.keys() & {"is_success", "share"}:
        return f"{scores[share.pop()]:.0%}"
    if case.task in BARS:
        reached = (f"{step / 1000:.0f}k" for step, score in result["curve"] if score >= BARS[case.task])
        return f"{scores['return']:.3g} ({next(reached, 'never')})"
    change = f" ({scores['action_change']:.3f})" if "smoothness" in case.settings else ""
    return f"{scores['return']:.0f}{change}"


def table(cases: Sequence[Case], results: Mapping[str, Any]) -> Iterator[str]:
    """A row for each task and settings. A run that is yet to be made shows as a question mark."""
    yield "| Algorithm | Task | Steps | Settings | By seed | Mean return | Minutes a run |"
    yield "|---|---|---|---|---|---|---|"
    rows: dict[str, list[Case]] = {}
    for case in cases:
        rows.setdefault(case.key.rpartition(" ")[0], []).append(case)
    means = []
    for seeds in rows.values():
        case, done = seeds[0], [results[seed.key] for seed in seeds if seed.key in results]
        figures = [_figure(case, results[seed.key]) if seed.key in results else "?" for seed in seeds]
        means.append(statistics.mean([run["scores"]["return"] for run in done] or [math.nan]))
        minutes = statistics.mean(
            [run["cpu_seconds"] / 60 for run in done if run["cpu_seconds"]] or [math.nan]
        )
        cells = case.algorithm, case.task, f"{case.steps:,}", " ".join(case.changes), ", ".join(figures)
        yield f"| {' | '.join(cells)} | {means[-1]:.4g} | {minutes:.1f} |"
    if len({(case.algorithm, case.steps, *case.changes) for case in cases}) == 1 and len(means) > 1:
        yield f"| | All {len(means)} | | | | {statistics.mean(means):.4g} | |"


def draw(results: Mapping[str, Any], path: Path) -> None:
    """Each task's evaluations, a line for each of our seeds, beside the published means."""
    from matplotlib.figure import Figure

    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        published = list(csv.DictReader(file))
    cases = [case for group in _DRAWN for case in GROUPS[group] if case.key in results]
    tasks = list(dict.fromkeys(case.task for case in cases))
    if not tasks:
        return
    colours = dict.fromkeys(
        [*(f"Tandem {case.algorithm}" for case in cases), *(row["algorithm"] for row in published)]
    )
    colours = {name: f"C{index}" for index, name in enumerate(colours)}
    columns = min(len(tasks), 4)
    figure = Figure((3 * columns, 2.3 * math.ceil(len(tasks) / columns) + 0.4), layout="constrained")
    lines = {}
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(math.ceil(len(tasks) / columns), columns, place)
        axes.set(title=task, xlabel="thousand steps", ylabel="return")
        for case in (case for case in cases if case.task == task):
            steps, returns = np.transpose(results[case.key]["curve"])
            name = f"Tandem {case.algorithm}"
            (lines[name],) = axes.plot(steps / 1000, returns, color=colours[name], linewidth=1.2)
        # Gymnasium's tasks were published in their version 4.
        for row in (row for row in published if row["task"] == task.replace("-v5", "-v4")):
            points = (
                [steps / 1000 for steps in _PUBLISHED_STEPS],
                [float(row[str(s)]) for s in _PUBLISHED_STEPS],
            )
            name = row["algorithm"]
            (lines[f"{name}, published"],) = axes.plot(*points, "o:", color=colours[name], markersize=3)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns + 2, frameon=False)
    figure.savefig(path, dpi=90)
