"""A study's part of the report: its verdict, aggregates, performance profiles and comparisons."""

from __future__ import annotations

import functools
import textwrap

import numpy as np
from matplotlib.lines import Line2D

from tandem.report import aggregates, figures
from tandem.report.markup import number, picture, table, tag
from tandem.report.study import AGGREGATES, Study, interval_text

_THRESHOLDS = 101


def verdict_section(study: Study) -> list[str]:
    return ['<div class="verdict">', *(tag("p", line) for line in study.verdict()), "</div>"]


def aggregate_sections(study: Study) -> list[str]:
    """With one task there is nothing to aggregate, and the verdict says the rest."""
    if len(study.ranges) < 2:
        return []
    repeated = {method: len(scores) > 1 for method, scores in study.scores.items()}
    rows = [
        [
            method,
            str(len(study.scores[method])),
            *(interval_text(each, repeated[method]) for each in row.values()),
        ]
        for method, row in study.aggregates.items()
    ]
    comparisons = [
        [first, second, interval_text(improvement, repeated[first] and repeated[second]), f"{p_value:.2g}"]
        for (first, second), (improvement, p_value) in study.comparisons.items()
    ]
    tasks = [
        [
            task,
            *map(number, ends),
            "given" if task in study.given_ranges else "lowest and highest logged",
            *(f"{scores[:, index].mean():.2f}" for scores in study.scores.values()),
        ]
        for index, (task, ends) in enumerate(study.ranges.items())
    ]
    return [
        tag("h2", "Over all tasks"),
        tag(
            "p",
            "The interquartile mean (IQM) is the mean of the middle half of all runs. The optimality gap is "
            "their mean shortfall from 1, so lower is better. Intervals are 95% stratified bootstrap ones, "
            "and are too narrow with fewer than about ten runs on each task.",
        ),
        picture(draw_aggregates(study), "Each method's aggregates, with their intervals"),
        table(["Method", "Runs a task", *AGGREGATES], rows),
        tag("h2", "Performance profiles"),
        picture(draw_profiles(study), "The share of each method's runs that score above each value"),
        *(
            [
                tag("h2", "Probability of improvement"),
                tag(
                    "p",
                    "The chance that a run of X scores above one of Y, on a task drawn at random. "
                    f'The verdict says "beats" where a permutation test gives p < 0.05 / {len(comparisons)}.',
                ),
                table(["X", "Y", "P(X > Y)", "p"], comparisons),
            ]
            if comparisons
            else []
        ),
        tag("h2", "Normalised scores"),
        tag("p", f"A run's score is its last {study.metric}, moved and scaled. These are means over runs."),
        table(["Task", "0 is", "1 is", "Range", *study.scores], tasks),
    ]


def draw_aggregates(study: Study) -> figures.Figure:
    colours, methods = figures.colours(study.raw), list(study.aggregates)
    with figures.style():
        figure, axes = figures.panels(len(AGGREGATES), len(AGGREGATES), (2.7, 0.9 + 0.4 * len(methods)))
        for ax, name in zip(axes, AGGREGATES, strict=True):
            ax.use_sticky_edges = False
            for place, method in enumerate(methods):
                value, low, high = study.aggregates[method][name]
                ax.barh(place, high - low, 0.6, low, color=colours[method], alpha=0.6)
                ax.vlines(value, place - 0.3, place + 0.3, color="#222222")
            labels = [textwrap.fill(method, 28) if ax is axes[0] else "" for method in methods]
            ax.set_yticks(range(len(methods)), labels)
            ax.set(title=name, ylim=(len(methods) - 0.5, -0.5))
            ax.grid(axis="y", visible=False)
    return figure


def draw_profiles(study: Study) -> figures.Figure:
    colours, everything = figures.colours(study.raw), np.concatenate(list(study.scores.values()))
    thresholds = np.linspace(min(everything.min(), 0), max(everything.max(), 1), _THRESHOLDS)
    with figures.style():
        figure, (ax,) = figures.panels(1, 1, (7.0, 3.6))
        for method, scores in study.scores.items():
            share, low, high = aggregates.interval(
                functools.partial(aggregates.profile, thresholds=thresholds), scores
            )
            ax.plot(thresholds, share, color=colours[method])
            ax.fill_between(thresholds, low, high, color=colours[method], alpha=0.18, linewidth=0)
        ax.set(xlabel="normalised score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        figures.add_legend(
            figure, {method: Line2D([], [], color=colours[method], linewidth=2) for method in study.scores}
        )
    return figure
