"""Preferences as users give them, and an even spread of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tandem.errors import UsageError
from tandem.settings.objectives import in_order

Preference: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

FEWEST_OBJECTIVES, MOST_OBJECTIVES = 2, 6
HOW_TO_CONDITION = (
    "Train one policy for all preferences with the algorithm mo-mpo and conditioned=True (--conditioned)."
)
_SAMPLES_EACH, _ROUNDS = 50, 20


def read_preference(given: Any, objectives: Sequence[str], rows: int | None = None) -> np.ndarray | None:
    """Shares that sum to 1: [objectives] or, if `rows` are given, [rows, objectives]. None stays None.

    `objectives` is empty for a policy that takes no preference.
    """
    if given is None:
        return None
    if not objectives:
        raise UsageError(f"This policy takes no preference. {HOW_TO_CONDITION}")
    wanted = f"a number for each of the objectives ({', '.join(objectives)})"
    by_name = hasattr(given, "keys")
    parts = in_order(dict(given), objectives, "preference") if by_name else given
    try:
        values = np.array(np.stack(np.broadcast_arrays(*parts), -1) if by_name else parts, float)
    except (TypeError, ValueError):
        raise UsageError(f"'preference' is {given!r:.80}: give {wanted}.") from None
    shapes = [(len(objectives),), *([] if rows is None else [(rows, len(objectives))])]
    if values.shape not in shapes:
        each = "" if rows is None else f", once or in each of {rows} rows"
        raise UsageError(f"'preference' has the shape {values.shape}: give {wanted}{each}.")
    usable = np.isfinite(values).all(-1) & (values >= 0).all(-1) & values.any(-1)
    if not usable.all():
        raise UsageError(
            f"'preference' is {values[~usable][0].tolist()}: give {wanted}, each finite and 0 or more, and "
            "not all 0."
        )
    values /= values.max(-1, keepdims=True)  # so that the sum cannot overflow
    return np.broadcast_to(values / values.sum(-1, keepdims=True), shapes[-1]).astype(np.float32)


@functools.lru_cache(maxsize=8)
def even_preferences(objectives: int, count: int) -> np.ndarray:
    """[count, objectives], evenly spread, with each objective alone among them. It must not be changed.

    A grid of a hundred in six dimensions lies wholly on the simplex's faces. So beyond two objectives
    these are the centres of equal cells (Lloyd 1982, Least Squares Quantization in PCM).
    """
    if objectives == 2:
        return np.linspace([1.0, 0.0], [0.0, 1.0], count)
    inner = count - objectives
    samples = np.random.default_rng(0).dirichlet(np.ones(objectives), _SAMPLES_EACH * inner)
    centres = samples[:inner].copy()
    for _ in range(_ROUNDS if inner else 0):
        nearest = np.argmin((centres**2).sum(1) - 2 * samples @ centres.T, 1)
        for index in np.unique(nearest):
            centres[index] = samples[nearest == index].mean(0)
    return np.concatenate([np.eye(objectives), centres])
