"""The report: one HTML file with no scripts and no links."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tandem.report import figures
from tandem.report.curves import draw_curves, metric_names
from tandem.report.front import draw_front, front_groups
from tandem.report.groups import Group, differing, facts
from tandem.report.markup import number, picture, table, tag
from tandem.report.pareto import Front, point_text
from tandem.report.runs import logged_steps, short_names
from tandem.report.statistics import bootstrap
from tandem.report.study import Study
from tandem.report.study_page import aggregate_sections, verdict_section
from tandem.training.front_measures import expected_utility
from tandem.training.run import Run

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin: 2.2rem 0 .3rem }
p { color: #555; margin: .3rem 0 .8rem }
img { max-width: 100% } .table { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1.4rem .3rem 0; border-bottom: 1px solid #ddd }
.verdict { border-left: 4px solid #0072b2; background: #f3f8fb; padding: .5rem 1rem; margin: 1rem 0 }
.verdict p { color: #222; margin: .3rem 0 } .verdict p:first-child { font-weight: 600; font-size: 1.1rem }
th { border-color: #888 } summary { cursor: pointer; margin: .8rem 0 .3rem }
</style>
"""
_DIAGNOSTICS = (
    "A KL over its budget should settle near 1 or below it. A multiplier (alpha) rises while its KL is over "
    "budget, and a temperature follows the spread of the action values."
)


def report(
    groups: Sequence[Group],
    metrics: Sequence[str],
    curves: figures.Figure,
    x: str,
    front: Front | None,
    ref_point: Sequence[float] | None,
    study: Study | None,
) -> str:
    runs = [run for group in groups for run in group.runs]
    algorithms = dict.fromkeys(run.description["algorithm"] for run in runs)
    title = f"{', '.join(algorithms)} on {', '.join(dict.fromkeys(group.env for group in groups))}"
    unfinished = sum(not run.finished for run in runs)
    parts = [
        tag("title", title),
        tag("h1", title),
        *(verdict_section(study) if study else []),
        tag(
            "p",
            f"{len(runs)} run{'s' * (len(runs) > 1)}"
            + (f", {unfinished} unfinished." if unfinished else "."),
        ),
        *(aggregate_sections(study) if study else []),
        *(_front(front, front.reference(ref_point)) if front else []),
        tag("h2", "Learning curves"),
        picture(curves, f"Curves of {', '.join(metrics)}"),
        *_scores(groups, metrics),
        *_settings(groups),
        *_diagnostics(groups, metric_names(runs), x),
        *_runs(groups, runs),
    ]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


def _front(front: Front, reference: np.ndarray) -> list[str]:
    best, names, groups = front.best(), short_names(front.runs), front_groups(front)
    rows = [
        [names[run], preference, *map(number, point)]
        for run, preference, point in zip(best.runs, best.preferences, best.points, strict=True)
    ]
    fronts = [front.among(group.runs) for group in groups]
    measures = [
        [group.label, number(own.hypervolume(reference)), number(expected_utility(own.points))]
        for group, own in zip(groups, fronts, strict=True)
    ]
    return [
        tag("h2", "Pareto front"),
        picture(draw_front(front, reference), f"The front, with {front.measures(reference)}"),
        table(["Group", f"Hypervolume from {point_text(reference)}", "Expected utility"], measures),
        table(["Run on the front", "Preference", *front.objectives], rows),
    ]


def _scores(groups: Sequence[Group], metrics: Sequence[str]) -> list[str]:
    rows = []
    for group, name in zip(groups, _names(groups), strict=True):
        fewest, most = (pick(logged_steps(run) for run in group.runs) for pick in (min, max))
        unfinished = sum(not run.finished for run in group.runs)
        count = f"{len(group.runs)}" + (f" ({unfinished} unfinished)" if unfinished else "")
        steps = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        rows.append([name, count, steps, *(_score(group.runs, metric) for metric in metrics)])
    return [
        tag("h2", "Final scores"),
        tag(
            "p",
            "The mean of each run's last value, with its 95% bootstrap interval over runs. "
            "With fewer than about ten runs, such intervals are too narrow.",
        ),
        table(["Group", "Runs", "Steps", *metrics], rows),
    ]


def _score(runs: Sequence[Run], metric: str) -> str:
    values = np.array([run.series(metric)[1][-1] for run in runs if metric in run.metric_names])
    if len(values) == 0:
        return "–"
    mean, low, high = map(number, bootstrap(values))
    text = mean if len(values) == 1 else f"{mean} [{low}, {high}]"
    return text if len(values) == len(runs) else f"{text} from {len(values)} of the runs"


def _settings(groups: Sequence[Group]) -> list[str]:
    by_group = [[facts(run) for run in group.runs] for group in groups]
    everyone = [known for members in by_group for known in members]
    apart = differing(everyone)
    rows = [
        [name, *(", ".join(dict.fromkeys(known.get(name, "–") for known in members)) for members in by_group)]
        for name in apart
    ]
    header = ["Setting", *_names(groups)]
    if len(groups) > len(apart):  # the longer side runs down the page
        header, *rows = map(list, zip(["Group", *header[1:]], *rows, strict=True))
    shared = [[name, value] for name, value in everyone[0].items() if name not in apart]
    return [
        tag("h2", "Settings that differ"),
        table(header, rows) if apart else tag("p", "None."),
        "<details><summary>Settings that all runs share</summary>",
        table(["Setting", "Value"], shared),
        "</details>",
    ]


def _diagnostics(groups: Sequence[Group], known: Sequence[str], x: str) -> list[str]:
    mpo = [name for name in known if name.startswith("mpo/")]
    metrics = sorted(mpo) + [name for name in known if name.startswith(("policy/", "critic/", "loss/critic"))]
    if not metrics:
        return []
    return [
        tag("h2", "MPO's diagnostics" if mpo else "Diagnostics"),
        tag("p", _DIAGNOSTICS) if mpo else "",
        picture(draw_curves(groups, metrics, x), f"Curves of {', '.join(metrics)}"),
    ]


def _runs(groups: Sequence[Group], runs: Sequence[Run]) -> list[str]:
    folders = short_names(runs)
    rows = [
        [
            folders[run],
            name,
            f"{logged_steps(run):,}" + ("" if run.finished else f" of {run.settings['steps']:,}"),
            f"{run.metrics[-1]['time']:,.1f}" if run.metrics else "–",
        ]
        for group, name in zip(groups, _names(groups), strict=True)
        for run in group.runs
    ]
    return [tag("h2", "Runs"), table(["Folder", "Group", "Steps", "Seconds of training"], rows)]


def _names(groups: Sequence[Group]) -> list[str]:
    several = len({group.env for group in groups}) > 1
    return [f"{group.label} on {group.env}" if several else group.label for group in groups]
