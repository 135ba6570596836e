"""Whether an outlier was a glitch, or the start of a lasting change. This is NumPy, run between cycles.

An outlier opens a watch on its feature. As that closes, the latest samples decide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tandem.learn.normalizers import RECENT, LargestReward, OutlierWatch
from tandem.learn.return_scale import RewardHistory, RewardStream
from tandem.learn.running_moments import LARGEST, Spread, is_outlier, is_rare
from tandem.spaces.moments import Measured, Moments
from tandem.types import Tree

_WATCH = 2 * RECENT  # samples for which a watch is open
_FAR = 10.0  # a glitch is this many widths of the range outside it, and this many of its own units
_LASTING = 1 / 8  # the share of outliers among the latest samples that makes a change
_MOST_RESTARTS = 2  # to a new range and back. One that moves more often is covered as a whole
# A reward is a glitch at so many times the accepted size. Goals and crashes are often large, and final.
_GLITCH_RATIO, _FINAL_GLITCH_RATIO = 300.0, 3000.0


class Glitch(NamedTuple):
    value: float
    entry: int  # its place in the flattened array
    step: int


def review_observations(
    moments: Moments, spread: Spread, watch: OutlierWatch, measured: Measured, steps: np.ndarray
) -> tuple[Moments, Spread, OutlierWatch, Glitch | None]:
    """Review samples [T, ...] that `update_moments` has just taken in. `steps` [T] are the run's at each.

    The glitch is the array's first, once its watch has closed.
    """
    values, steps = _counted_samples(measured, steps)
    if not len(values):
        return moments, spread, watch, None
    # Until RECENT samples have been seen, any of them may turn out to be the glitch.
    starting = bool(watch.kept < RECENT and watch.kept + len(values) == moments.samples)
    chosen = np.linspace(0, len(values), min(len(values), RECENT), endpoint=False).astype(int)
    earlier = _joined(watch.recent)[RECENT - int(watch.kept) :]
    recent = np.concatenate([earlier, values[chosen]])[-RECENT:]
    padded = np.concatenate([np.zeros((RECENT - len(recent), *recent.shape[1:])), recent])
    watched = np.where(watch.samples > 0, watch.samples + len(values), 0)
    watch = watch._replace(recent=_split(padded), kept=np.array(len(recent)), samples=watched)

    glitch = None
    if starting:
        everything = np.concatenate([earlier, values])
        moments, spread = _fit(everything, moments, trimmed=1 / 4)
    elif (watched > _WATCH).any():
        moments, spread, watch, glitch = _close(moments, spread, watch, recent)
    deviation = _deviation(values, moments)
    alarmed = np.asarray(starting | is_outlier(deviation, moments, spread, np).any(0))
    return moments, spread, _open(watch, moments, values, steps, alarmed), glitch


def review_rewards(
    history: RewardHistory, largest: LargestReward, stream: RewardStream, steps: np.ndarray
) -> tuple[LargestReward, Glitch | None]:
    """Review rewards that `update_return_scale` has just taken in. The glitch is that reward's first."""
    rewards, steps = _counted_samples(Measured(stream.reward, None, stream.counted), steps)
    usual = history.accepted
    if len(rewards):
        # A first rollout's accepted size is among its smallest, which may all be one lucky copy's.
        usual = np.where(largest.value == 0, np.maximum(usual, np.median(np.abs(rewards), 0)), usual)
        row = np.abs(rewards).argmax(0)
        value = np.take_along_axis(rewards, row[None], 0)[0]
        latest = value, steps[row], stream.discount[stream.counted][row] == 0
        larger = np.abs(value) > np.abs(largest.value)
        largest = LargestReward._make([*_where(larger, latest, largest[:3]), largest.reported])
    ratio = np.where(largest.final, _FINAL_GLITCH_RATIO, _GLITCH_RATIO)
    found = np.abs(largest.value) > np.maximum(ratio * usual, 1)
    glitch = None if largest.reported else _first_glitch(found, largest.value, largest.step)
    return largest._replace(reported=largest.reported | found.any()), glitch


def _open(
    watch: OutlierWatch, moments: Moments, values: np.ndarray, steps: np.ndarray, alarmed: np.ndarray
) -> OutlierWatch:
    """Watch the features that are `alarmed`, and keep the farthest value under each watch."""

    def distance(values: np.ndarray) -> np.ndarray:
        """Two samples are equally far from their mean, and the larger is the likelier glitch."""
        return np.abs(_deviation(values, moments)) + 1e-6 * np.abs(values)

    row = distance(values).argmax(0)
    farthest = np.take_along_axis(values, row[None], 0)[0]
    replaced = alarmed & ((watch.samples == 0) | (distance(farthest) > distance(_joined(watch.suspect))))
    return watch._replace(
        samples=np.maximum(watch.samples, replaced),
        suspect=np.where(replaced, _split(farthest), watch.suspect),
        suspect_step=np.where(replaced, steps[row], watch.suspect_step),
    )


def _close(
    moments: Moments, spread: Spread, watch: OutlierWatch, recent: np.ndarray
) -> tuple[Moments, Spread, OutlierWatch, Glitch | None]:
    closing = watch.samples > _WATCH
    outlier = is_outlier(_deviation(recent, moments), moments, spread, np)
    lasting = closing & (outlier.mean(0) >= _LASTING)
    # A sensor that is stuck at one value has no new range, and clipping leaves that value visible.
    varies = np.where(outlier, recent, -np.inf).max(0) > np.where(outlier, recent, np.inf).min(0)
    restarting = lasting & varies & (watch.restarts < _MOST_RESTARTS)
    widening = lasting & ~restarting & (varies | is_rare(moments, spread))

    suspect = _deviation(_joined(watch.suspect), moments)
    far = spread.outside(suspect, np) > _FAR * np.maximum(spread.below + spread.above, 1)
    glitched = closing & far & is_outlier(suspect, moments, spread, np)
    found = glitched & ~restarting & ~widening
    glitch = None if watch.reported else _first_glitch(found, watch.suspect[0], watch.suspect_step)

    # What was no glitch widens the range, so that the next value like it enters the moments.
    fitted, fitted_spread = _fit(recent, moments, trimmed=_LASTING / 2)
    offset = _deviation(_mean(fitted), moments)
    acquitted = np.where(closing & ~glitched, suspect, 0)
    below = np.maximum(spread.below, np.where(widening, fitted_spread.below - offset, -acquitted))
    above = np.maximum(spread.above, np.where(widening, fitted_spread.above + offset, acquitted))
    spread = Spread(*_where(restarting, fitted_spread, (spread.samples, below, above)))
    moments = Moments(moments.samples, *_where(restarting, fitted[1:], moments[1:]))
    watch = watch._replace(
        samples=np.where(closing, 0, watch.samples),
        restarts=watch.restarts + restarting,
        reported=watch.reported | found.any(),
    )
    return moments, spread, watch, glitch


def _fit(values: np.ndarray, like: Moments, trimmed: float) -> tuple[Moments, Spread]:
    """Moments of `values` [N, *shape] alone: of their middle, then of all that are no outliers to that."""
    values = np.clip(values, -LARGEST * 1e3, LARGEST * 1e3)
    cut = int(np.ceil(trimmed * len(values))) if len(values) >= 3 else 0
    ordered = np.sort(values, 0)
    inliers = (values >= ordered[cut]) & (values <= ordered[-1 - cut])
    for _ in range(4):
        mean = np.mean(values, 0, where=inliers)
        variance = np.var(values, 0, where=inliers)
        rounded, remainder = _split(mean)
        moments = Moments(like.samples, rounded, variance, None if like.mean_remainder is None else remainder)
        deviation = np.where(inliers, values - mean, 0)
        spread = Spread(inliers.sum(0), -deviation.min(0), deviation.max(0))
        before, inliers = inliers, ~is_outlier(values - mean, moments, spread, np)
        if np.array_equal(before, inliers):
            break
    return moments, spread


def _counted_samples(measured: Measured, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples that count, in float64 and along one axis; and the step of each."""
    counted = np.asarray(measured.counted)
    values = np.asarray(measured.values)[counted].astype(np.float64)
    if measured.remainder is not None:
        values += np.asarray(measured.remainder)[counted]
    return values, steps[np.nonzero(counted)[0]]


def _first_glitch(found: np.ndarray, values: np.ndarray, steps: np.ndarray) -> Glitch | None:
    entry = int(np.argmax(found))
    return Glitch(float(values.flat[entry]), entry, int(steps.flat[entry])) if found.any() else None


def _mean(moments: Moments) -> np.ndarray:
    return np.asarray(moments.mean, np.float64) + (
        0 if moments.mean_remainder is None else moments.mean_remainder
    )


def _deviation(values: np.ndarray, moments: Moments) -> np.ndarray:
    return values - _mean(moments)


def _split(exact: np.ndarray) -> np.ndarray:
    rounded = np.asarray(exact, np.float32)
    return np.array([rounded, exact - rounded], np.float32)


def _joined(parts: np.ndarray) -> np.ndarray:
    return parts.sum(0, dtype=np.float64)


def _where(condition: np.ndarray, if_true: Tree, if_false: Tree) -> list[Tree]:
    return [None if a is None else np.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
