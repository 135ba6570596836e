"""Learning curves: a panel for each environment and metric, and in it a line and band for each group."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.typing import ColorType

from tandem.errors import UsageError, nearest
from tandem.report import figures
from tandem.report.groups import Group
from tandem.report.statistics import Band, band
from tandem.training.run import Run

X_LABELS = {"step": "environment steps", "time": "seconds of training"}
_FROM_LOGS = ("logs/distance", "logs/other_choices")


def metric_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.metric_names))


def choose_metrics(runs: Sequence[Run], asked: Sequence[str] = ()) -> list[str]:
    """The metrics asked for, where `mpo/temperature` stands for each objective's; by default, the returns.

    With limits the default has costs and multipliers too, and from logs the distance from their actions.
    """
    known = metric_names(runs)
    if not asked:
        measured = "eval/cost/" if any(name.startswith("eval/cost/") for name in known) else "limit/cost/"
        more = [name for name in known if name.startswith((measured, "limit/multiplier/"))]
        if offline := [name for run in runs if run.description.get("logs") for name in run.metric_names]:
            more += [
                name for name in dict.fromkeys(offline) if name in _FROM_LOGS or name.startswith("critic/q")
            ]
        return _returns(runs, required=not more) + more
    chosen = []
    for key in asked:
        matches = [key] if key in known else [name for name in known if name.startswith(f"{key}/")]
        if not matches:
            raise UsageError(
                f"No run has logged '{key}'.{nearest(key, known)} "
                f"They have: {', '.join(known) or 'nothing yet'}."
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


def _returns(runs: Sequence[Run], required: bool) -> list[str]:
    """From evaluations, unless more of the runs have training returns."""

    def logged(run: Run, phase: str) -> list[str]:
        total = f"{phase}/return"
        if len(run.objectives) == 1:
            return [total] if total in run.metric_names else []
        return [name for name in run.metric_names if name.startswith(total)]

    phase = max(("eval", "train"), key=lambda phase: sum(bool(logged(run, phase)) for run in runs))
    names = list(dict.fromkeys(name for run in runs for name in logged(run, phase)))
    if required and not names:
        raise UsageError(
            "These runs have logged no return yet. Wait for an episode to end, or choose a --metric from: "
            f"{', '.join(metric_names(runs)) or '(nothing so far)'}."
        )
    return names


def draw_curves(groups: Sequence[Group], metrics: Sequence[str], x: str = "step") -> figures.Figure:
    envs = list(dict.fromkeys(group.env for group in groups))
    shown = [
        (env, metric)
        for env in envs
        for metric in metrics
        if any(metric in run.metric_names for group in groups if group.env == env for run in group.runs)
    ]
    colours = figures.colours(group.label for group in groups)
    counts: dict[str, set[int]] = {}
    partial = False
    with figures.style():
        size = (7.0, 4.2) if len(shown) == 1 else (4.6, 3.3)
        figure, axes = figures.panels(len(shown), 2 if len(shown) <= 4 else 3, size)
        for ax, (env, metric) in zip(axes, shown, strict=True):
            for group in groups:
                series = [run.series(metric, x) for run in group.runs if metric in run.metric_names]
                if group.env == env and series:
                    partial |= _draw_band(ax, band(series), group.label, colours[group.label])
                    counts.setdefault(group.label, set()).add(len(series))
            runs = [run for group in groups if group.env == env for run in group.runs]
            _draw_limits(ax, metric, runs)
            _label_axes(ax, metric, x, env if len(envs) > 1 or len(shown) == 1 else "")
            if x == "step" and all(run.description.get("logs") for run in runs):
                ax.set_xlabel("updates")
        if len(envs) == 1 and len(shown) > 1:
            figure.suptitle(envs[0], fontsize=11)
        several = any(max(sizes) > 1 for sizes in counts.values())
        entries = {
            label + (_how_many(sizes) if several else ""): Line2D([], [], color=colours[label], linewidth=2)
            for label, sizes in counts.items()
        }
        note = "Means with 95% bootstrap bands" + ("; dotted where some runs have no data" if partial else "")
        figures.add_legend(figure, entries, note if several else None)
    return figure


def _draw_band(ax: Axes, curve: Band, label: str, colour: ColorType) -> bool:
    """Returns whether part of the line rests on fewer runs than the rest."""
    mean, low, high = curve.estimate
    whole = curve.runs == curve.runs.max()
    marker = "o" if whole.sum() == 1 else ""
    ax.plot(curve.x, np.where(whole, mean, np.nan), color=colour, label=label, marker=marker, markersize=4)
    if not whole.all():
        ax.plot(curve.x, mean, color=colour, linestyle=":")
    if len(curve.x) == 1:
        ax.vlines(curve.x, low, high, color=colour, alpha=0.4)
    elif curve.runs.max() > 1:
        ax.fill_between(curve.x, low, high, color=colour, alpha=0.18, linewidth=0)
    return not whole.all()


def _draw_limits(ax: Axes, metric: str, runs: Sequence[Run]) -> None:
    phase, _, name = metric.partition("/cost/")
    given = [run.settings.get("cost_limits") or {} for run in runs]
    for limit in (
        {limits[name] for limits in given if name in limits} if phase in ("eval", "train", "limit") else ()
    ):
        ax.axhline(limit, color="#333333", linestyle="--", linewidth=1, label="limit")
        ax.annotate(
            "limit", (1, limit), xycoords=ax.get_yaxis_transform(), ha="right", va="bottom", fontsize=9
        )


def _label_axes(ax: Axes, metric: str, x: str, title: str) -> None:
    ax.set(xlabel=X_LABELS[x], ylabel=textwrap.fill(metric, 36), title=title)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if x == "step":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    low, high = ax.dataLim.intervaly
    if 0 < high - low < 1e-3 * abs(high):  # all but constant: do not magnify its rounding errors
        ax.set_ylim(high - 0.1 * abs(high), high + 0.1 * abs(high))
    if metric.startswith("mpo/") and low > 0 and high > 50 * low:  # duals cross orders of magnitude
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()


def _how_many(counts: set[int]) -> str:
    span = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else str(max(counts))
    return f" ({span} run{'s' * (max(counts) > 1)})"
