"""`tandem.plot`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from tandem.errors import UsageError
from tandem.report import figures
from tandem.report.curves import X_LABELS, choose_metrics, draw_curves
from tandem.report.front import draw_front
from tandem.report.groups import group_runs
from tandem.report.output import output_file
from tandem.report.page import report
from tandem.report.pareto import Front, own_front, why_no_front
from tandem.report.runs import read_runs
from tandem.report.study import NoStudy, Study
from tandem.storage.files import write_json, write_whole
from tandem.training.run import is_conditioned_run

_ENDINGS = (".png", ".svg", ".pdf", ".html", ".json")


def plot(
    *runs: object,
    metric: str | Sequence[str] | None = None,
    x: str = "step",
    pareto: bool = False,
    ref_point: Sequence[float] | None = None,
    out: str | PathLike[str] | None = None,
    score_ranges: Mapping[str, Sequence[float]] | None = None,
) -> figures.Figure:
    """Draw learning curves or a Pareto front, or write a whole report.

    Args:
        *runs: Runs, their folders, or folders of sweeps.
        metric: One name or several; by default the return.
        x: "step" or "time".
        pareto: Draw the front of runs with several objectives.
        ref_point: Where the front's hypervolume is measured from.
        out: A file to write: .png, .svg or .pdf for the picture, .html for a report, or .json for the
            scores of several methods or tasks, with their aggregates.
        score_ranges: For those aggregates, the scores that count as 0 and 1, by environment. The default is
            the lowest and the highest that were logged there.

    Returns:
        The Matplotlib figure, which a notebook shows.

    Example:
        tandem.plot("runs/pendulum", metric="critic/q", out="values.png")
    """
    path = None if out is None else output_file(out, _ENDINGS)
    ending = path.suffix.lower() if path else None
    is_report, is_scores = ending == ".html", ending == ".json"
    if score_ranges and not (is_report or is_scores):
        raise UsageError("Score ranges are for aggregates: write a .html or .json file, or leave them out.")
    if is_scores and (pareto or metric or x != "step"):
        raise UsageError("A .json file holds final scores alone: leave out --metric, --x and --pareto.")
    if x not in X_LABELS:
        raise UsageError(f"'x' cannot be {x!r}: choose from {', '.join(X_LABELS)}.")
    if ref_point is not None and not (pareto or is_report):
        raise UsageError("A reference point belongs to a front: add --pareto (pareto=True), or leave it out.")
    if pareto and not is_report and (metric or x != "step"):
        raise UsageError(
            "A front shows each objective's last return: leave out --metric and --x, or --pareto."
        )

    saved = read_runs(runs)
    if pareto and not is_report:
        front = Front.of(saved)
        return _written(draw_front(front, front.reference(ref_point)), path)

    groups = group_runs(saved)
    metrics = choose_metrics(saved, [metric] if isinstance(metric, str) else metric or ())
    if left_out := [str(run.dir) for run in saved if not set(metrics) & set(run.metric_names)]:
        warnings.warn(f"Left out, having no {' or '.join(metrics)}: {', '.join(left_out)}.", stacklevel=2)
    curves = draw_curves(groups, metrics, x)
    if path is None or not (is_report or is_scores):
        return _written(curves, path)

    try:
        study = Study.of(groups, score_ranges)
    except NoStudy:
        if is_scores or score_ranges:
            raise
        study = None
    if study and is_scores:
        write_json(path, study.to_json())
        return curves

    several_points = sum(not is_conditioned_run(run) for run in saved) > 1 or any(map(own_front, saved))
    has_front = pareto or ref_point is not None or (several_points and not why_no_front(saved))
    whole = Front.of(saved) if has_front else None
    write_whole(path, report(groups, metrics, curves, x, whole, ref_point, study).encode(errors="replace"))
    return draw_front(whole, whole.reference(ref_point)) if whole and pareto else curves


def _written(figure: figures.Figure, path: Path | None) -> figures.Figure:
    if path is not None:
        write_whole(path, figures.rendered(figure, path.suffix[1:].lower()))
    return figure
