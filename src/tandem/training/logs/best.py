"""Which policy has scored highest so far. Nothing here imports JAX."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tandem.storage.folder import MetricsRow
from tandem.training.logs.limits import Limits, describe_costs, keeps_limits
from tandem.training.logs.progress import describe_returns

if TYPE_CHECKING:
    from tandem.learn.actor import Weights


class Best(NamedTuple):
    weights: Weights
    step: int
    score: float


def full_name(best_metric: str | None, names: Container[str]) -> str:
    """The metric that `best_metric` stands for among `names`. It may leave out "eval/"."""
    metric = best_metric or "eval/return"
    return f"eval/{metric}" if metric not in names and f"eval/{metric}" in names else metric


def score_of(row: MetricsRow, best_metric: str | None, limits: Limits) -> float | None:
    """A policy that breaks a limit has none."""
    return row.get(full_name(best_metric, row)) if keeps_limits(row, limits) else None


def describe_scores(rows: Sequence[MetricsRow], best_metric: str | None, limits: Limits) -> list[str]:
    """A run's last lines: its final return, from evaluation if it had any, and its best score."""
    lines = []
    phase = "eval" if any(describe_returns(row, "eval") for row in rows) else "train"
    if played := [row for row in rows if describe_returns(row, phase)]:
        lines.append(
            f"Final {phase}/return: {describe_returns(played[-1], phase)}, at step {played[-1]['step']:,}."
        )
    if rows and (costs := describe_costs(rows[-1], limits)):
        lines.append(f"Final costs{'' if played else ', as estimated'}: {costs}.")
    if rows and (distance := describe_distance(rows[-1])):
        lines.append(distance)
    metric = full_name(best_metric or f"{phase}/return", {name for row in rows for name in row})
    if scores := [(row[metric], row["step"]) for row in rows if score_of(row, metric, limits) is not None]:
        score, step = max(scores)
        saved = " Its policy is the checkpoint 'best'." if best_metric or phase == "eval" else ""
        lines.append(
            f"Best {metric}{' within the limits' if limits else ''}: {score:.4g}, at step {step:,}.{saved}"
        )
    return lines


def describe_distance(row: MetricsRow) -> str:
    """How far a policy that has learnt from logs acts from them. Empty for any other."""
    parts = []
    if row.get("logs/distance") is not None:
        parts.append(
            f"its actions are {row['logs/distance']:.1%} of their range from the logged ones, whose own "
            f"noise is {row['logs/noise']:.1%}"
        )
    if row.get("logs/other_choices") is not None:
        parts.append(f"{row['logs/other_choices']:.1%} of its choices differ from the logged ones")
    return f"On the logs' observations, {'; '.join(parts)}." if parts else ""
