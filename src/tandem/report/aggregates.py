"""Scores over several tasks, after Agarwal et al. 2021, Deep RL at the Edge of the Statistical Precipice.

`scores` are [..., runs, tasks], and normalised so that tasks can be compared.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RESAMPLES = 10_000
_AT_ONCE = 500  # resamples, to bound the memory of comparing every pair of runs


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all the runs."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def median(scores: np.ndarray) -> np.ndarray:
    """Of the tasks' means."""
    return np.median(scores.mean(-2), axis=-1)


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean((-2, -1))


def optimality_gap(scores: np.ndarray) -> np.ndarray:
    """How far runs fall short of a score of 1, on average."""
    return 1 - mean(np.minimum(scores, 1))


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold: [..., thresholds]."""
    return (scores[..., None] > thresholds).mean((-3, -2))


def probability_of_improvement(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """That a run of `scores` beats one of `others`, on a task drawn at random. A tie counts as a half."""
    signs = np.sign(scores[..., :, None, :] - others[..., None, :, :])  # [..., runs, other runs, tasks]
    return (1 + signs.mean((-3, -2, -1))) / 2


def interval(statistic: Callable[..., np.ndarray], *tables: np.ndarray) -> Interval:
    """With its 95% stratified bootstrap interval: each task's runs are resampled among themselves."""
    random = np.random.default_rng(0)

    def resampled(scores: np.ndarray) -> np.ndarray:
        runs, tasks = scores.shape
        return scores[random.integers(runs, size=(_AT_ONCE, runs, tasks)), np.arange(tasks)]

    draws = [statistic(*map(resampled, tables)) for _ in range(_RESAMPLES // _AT_ONCE)]
    return Interval(statistic(*tables), *np.percentile(np.concatenate(draws), [2.5, 97.5], axis=0))


def p_value(scores: np.ndarray, others: np.ndarray) -> float:
    """The chance of a probability of improvement this far from a half, were the two methods alike.

    It is a permutation test within each task, which holds with few runs, where the bootstrap is too sure.
    """
    random, runs = np.random.default_rng(0), len(scores)
    pooled = np.tile(np.concatenate([scores, others]), (_AT_ONCE, 1, 1))
    seen = abs(probability_of_improvement(scores, others) - 0.5)
    as_far = 0
    for _ in range(_RESAMPLES // _AT_ONCE):
        dealt = random.permuted(pooled, axis=1)
        as_far += (
            abs(probability_of_improvement(dealt[:, :runs], dealt[:, runs:]) - 0.5) > seen - 1e-9
        ).sum()
    return (as_far + 1) / (_RESAMPLES + 1)
