"""Which policy has scored highest so far."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tandem.errors import UsageError, nearest
from tandem.run.actor import Weights
from tandem.settings.common import Settings


class Best(NamedTuple):
    weights: Weights
    step: int
    score: float


def score_of(row: Mapping[str, Any], settings: Settings, evaluated: bool) -> float | None:
    """The value of `best_metric` in a row of metrics, if it has one."""
    metric = settings.best_metric or "eval/return"
    if metric not in row and f"eval/{metric}" in row:
        metric = f"eval/{metric}"
    if settings.best_metric and evaluated and metric not in row and metric.startswith("eval/"):
        raise UsageError(f"best_metric '{metric}' is not among the metrics.{nearest(metric, row)}")
    return row.get(metric)
