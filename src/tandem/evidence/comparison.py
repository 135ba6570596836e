"""What two controllers' episodes on the same seeds show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from tandem.training.run import Interval

if TYPE_CHECKING:
    from tandem.types import Episode

LEVEL = 0.95
_WORST = 3


def around(mean: float, error: float, samples: int) -> Interval:
    """Student's interval, from a standard `error`. One sample gives none."""
    if samples < 2:
        return Interval(mean=float(mean), low=None, high=None)
    reach = special.stdtrit(samples - 1, (1 + LEVEL) / 2) * error
    return Interval(mean=float(mean), low=float(mean - reach), high=float(mean + reach))


def paired_differences(episodes: Sequence[Episode], baseline: Sequence[Episode]) -> dict[str, Interval]:
    """For each return and cost."""
    own, other = ([_figures(episode) for episode in played] for played in (episodes, baseline))
    intervals = {}
    for name in [name for name in own[0] if all(name in figures for figures in own + other)]:
        gaps = np.array([one[name] - two[name] for one, two in zip(own, other, strict=True)])
        intervals[name] = around(gaps.mean(), gaps.std() / np.sqrt(max(len(gaps) - 1, 1)), len(gaps))
    return intervals


def worst_episodes(episodes: Sequence[Episode]) -> list[int]:
    """Their numbers, by the total return or else the first objective's, lowest first."""
    returns = [next(iter(episode.returns.values())) for episode in episodes]
    return np.argsort(returns, kind="stable")[:_WORST].tolist()


def in_words(interval: Interval, signed: bool = False) -> str:
    style = "+.4g" if signed else ".5g"
    if interval["low"] is None:
        return f"{interval['mean']:{style}}"
    return f"{interval['mean']:{style}} ({interval['low']:{style}} to {interval['high']:{style}})"


def verdict(difference: Interval, other: str) -> str:
    """Of a difference in return."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return f"cannot be told from {other}"
    return f"{'better' if low > 0 else 'worse'} than {other}"


def _figures(episode: Episode) -> dict[str, float]:
    return episode.returns | {name: value for name, value in episode.info.items() if name.startswith("cost/")}
