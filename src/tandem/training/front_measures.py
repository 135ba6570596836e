"""Measures of a set of returns [points, objectives], where more is better in each objective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tandem.errors import UsageError, import_extra
from tandem.settings.preferences import even_preferences

_WEIGHTS = 100


def non_dominated(points: np.ndarray) -> np.ndarray:
    """Which of the points no other matches in every objective and beats in one."""
    gains = points[None] - points[:, None]  # [point, rival, objective]
    return ~((gains >= 0).all(-1) & (gains > 0).any(-1)).any(-1)


def reference_point(given: object, objectives: Sequence[str]) -> np.ndarray:
    """The user's reference point, once it is known to have a number for each objective."""
    try:
        point = np.array(given, float, ndmin=1)
    except (TypeError, ValueError):
        point = np.array([np.nan])
    if point.ndim > 1 or not np.isfinite(point).all():
        raise UsageError(f"The reference point must be a list of finite numbers, not {given!r:.80}.")
    if len(point) != len(objectives):
        raise UsageError(
            f"The reference point has {len(point)} values, but there are {len(objectives)} objectives "
            f"({', '.join(objectives)}): give one for each, worse than any return that should count."
        )
    return point


def reference_for(points: np.ndarray, objectives: Sequence[str], given: object = None) -> np.ndarray:
    """By default, a round number at least a tenth of each objective's range below its worst return."""
    if given is not None:
        return reference_point(given, objectives)
    worst, span = points.min(0), np.ptp(points, axis=0)
    span = np.where(span > 0, span, np.where(worst == 0, 1, np.abs(worst)))
    unit = 10 ** np.floor(np.log10(span / 10))
    return np.floor((worst - span / 10) / unit) * unit


def hypervolume(points: np.ndarray, reference: np.ndarray) -> float:
    """The volume between the reference point and the front (Zitzler and Thiele 1999)."""
    moocore = import_extra("moocore", "multi-objective")
    return float(moocore.hypervolume(points, ref=reference, maximise=True))


def expected_utility(points: np.ndarray) -> float:
    """The best weighted sum among the points, as a mean over even weights (Zintgraf et al. 2015)."""
    objectives = points.shape[1]
    return float((even_preferences(objectives, max(_WEIGHTS, objectives)) @ points.T).max(1).mean())
