"""Means over runs, with 95% percentile-bootstrap intervals (Efron 1979)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000
_MOST_POINTS = 400
# Runs overshoot their steps by different amounts. Ends this close, as a share of the axis, count as one.
_SLACK = 0.02


class Estimate(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Band(NamedTuple):
    x: np.ndarray  # [points]
    estimate: Estimate  # [points]
    runs: np.ndarray  # [points] how many runs reach each


def bootstrap(values: np.ndarray) -> Estimate:
    """From [runs, ...] to [...]. Whole runs are resampled, always in the same way."""
    count = len(values)
    shares = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count
    low, high = np.percentile(np.tensordot(shares, values, 1), [2.5, 97.5], axis=0)
    return Estimate(values.mean(0), low, high)


def band(series: Sequence[tuple[np.ndarray, np.ndarray]]) -> Band:
    """Several runs' (x, y) on one grid. Each counts only over the span that it covers."""
    grid = np.unique(np.concatenate([x for x, _ in series]))
    if len(series) > 1 and len(grid) > _MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_POINTS).round().astype(int)]
    if len(series) == 1:
        alone = np.interp(grid, *series[0])
        return Band(grid, Estimate(alone, alone, alone), np.ones(len(grid), int))
    slack = _SLACK * grid[-1]
    values = np.array([np.interp(grid, x, y) for x, y in series])  # [runs, points]
    covered = np.array([(grid >= x[0] - slack) & (grid <= x[-1] + slack) for x, _ in series])
    columns = np.empty((3, len(grid)))
    for present in np.unique(covered, axis=1).T:
        where = (present == covered.T).all(1)
        columns[:, where] = bootstrap(values[present][:, where])
    return Band(grid, Estimate(*columns), covered.sum(0))
