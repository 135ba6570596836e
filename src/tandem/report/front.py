"""The picture of a Pareto front: one panel for two objectives, and one for each pair of more."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from tandem.report import figures
from tandem.report.groups import PREFERENCES, Group, group_runs
from tandem.report.pareto import Front, point_text
from tandem.report.runs import short_names
from tandem.training.front_measures import non_dominated
from tandem.training.run import is_conditioned_run

_MOST_LABELS = 16
_DIAL_LABELS = 9  # of a conditioned run's many points


def front_groups(front: Front) -> list[Group]:
    """Runs that differ in more than seed and preference get fronts of their own, to compare.

    So does each conditioned run: no one policy reaches the best points of several seeds.
    """
    groups = []
    for group in group_runs(list(dict.fromkeys(front.runs)), pooled=PREFERENCES):
        if len(group.runs) > 1 and is_conditioned_run(group.runs[0]):
            names = short_names(group.runs)
            groups += [Group(f"{group.label}, {names[run]}", group.env, [run]) for run in group.runs]
        else:
            groups.append(group)
    return groups


def draw_front(front: Front, reference: np.ndarray) -> figures.Figure:
    runs = list(dict.fromkeys(front.runs))
    groups = front_groups(front)
    colours = figures.colours(group.label for group in groups)
    pairs = list(itertools.combinations(range(len(front.objectives)), 2))
    entries: dict[str, Artist] = {}
    with figures.style():
        figure, axes = figures.panels(len(pairs), 3, (7.0, 4.8) if len(pairs) == 1 else (4.2, 3.8))
        for group in groups:
            group_front, colour = front.among(group.runs), colours[group.label]
            best = non_dominated(group_front.points)
            for ax, pair in zip(axes, pairs, strict=True):
                ax.scatter(*group_front.points[best][:, pair].T, color=colour, label=group.label, zorder=3)
                ax.scatter(
                    *group_front.points[~best][:, pair].T, facecolors="white", edgecolors=colour, zorder=2
                )
            if len(pairs) == 1:
                _shade(axes[0], group_front.best().points, reference, colour)
            volume = f", {group_front.measures(reference)}" if len(groups) > 1 else ""
            entries[group.label + volume] = _marker("o", colour)
            if not best.all():
                entries["dominated"] = _marker("o", "grey", markerfacecolor="white")
        for ax, pair in zip(axes, pairs, strict=True):
            ax.scatter(*reference[list(pair)], marker="x", color="black", zorder=3)
            ax.set(xlabel=front.metrics[pair[0]], ylabel=front.metrics[pair[1]])
            ax.margins(0.06)
        if "dominated" in entries:
            entries["dominated"] = entries.pop("dominated")
        entries[f"reference point {point_text(reference)}"] = _marker("x", "black")
        figure.suptitle(f"{groups[0].env}: {front.measures(reference)}", fontsize=11)
        labelled = len(pairs) == 1 and len(groups) == 1 and _label_points(axes[0], front.best())
        unfinished = sum(not run.finished for run in runs)
        notes = [
            *([f"Points are labelled with their {labelled}"] if labelled else []),
            *([f"{unfinished} of {len(runs)} runs are unfinished"] if unfinished else []),
        ]
        figures.add_legend(figure, entries, "; ".join(notes) or None)
    return figure


def _marker(shape: str, colour: ColorType, **more: Any) -> Line2D:
    return Line2D([], [], marker=shape, color=colour, linestyle="", **more)


def _shade(ax: Axes, points: np.ndarray, reference: np.ndarray, colour: ColorType) -> None:
    """The area that the hypervolume measures. `points` are non-dominated, from left to right."""
    points = points[(points > reference).all(1)]
    if len(points):
        x, y = np.r_[reference[0], points[:, 0]], np.r_[points[0, 1], points[:, 1]]
        ax.fill_between(x, reference[1], y, step="pre", color=colour, alpha=0.12, linewidth=0)
        ax.step(x, y, where="pre", color=colour, linewidth=1)


def _label_points(ax: Axes, best: Front) -> str | None:
    """Write preferences above and to the right, where a front leaves room. Returns the setting's name."""
    points, preferences = best.points, [text.partition("=") for text in best.preferences]
    if best.has_conditioned and len(points) > _MOST_LABELS:
        chosen = np.linspace(0, len(points) - 1, _DIAL_LABELS).round().astype(int)
        points, preferences = points[chosen], [preferences[index] for index in chosen]
    names = {name for name, _, _ in preferences if name}
    if len(names) != 1 or len(preferences) > _MOST_LABELS:
        return None
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    ax.set_xlim(left, right + 0.16 * (right - left))
    # From the lowest point upward, each label is lifted clear of the one below.
    line, floor = 0.042 * (top - bottom), -np.inf
    for point, (_, _, text) in reversed(list(zip(points, preferences, strict=True))):
        floor = max(point[1] + 0.5 * line, floor + line)
        leader = {"arrowstyle": "-", "color": "#999999", "linewidth": 0.6, "relpos": (0, 0.5)}
        ax.annotate(
            text.strip("[]"),
            tuple(point),
            (point[0] + 0.025 * (right - left), floor),
            fontsize=8,
            color="#444444",
            verticalalignment="center",
            arrowprops=leader if floor > point[1] + line else None,
        )
    ax.set_ylim(bottom, max(top, floor + line))
    return names.pop()
