"""What random play shows about an environment's signals: outliers, constants and lost precision."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np

from tandem.spaces.agent import AgentCodec
from tandem.spaces.moments import Measured
from tandem.spaces.spec import Interface
from tandem.types import Array, RawStep, Tree

_FEWEST = 20  # samples from which anything can be said
_MOST_VALUES = 2_000_000  # that are kept of each array
_RARE = 0.05  # the share of samples that may be outliers
_FAR = 100.0  # an outlier is this many widths of the others' range outside it
_COARSE = 0.05  # a step between float32's numbers, as a share of a feature's standard deviation
_FINEST = 1e-4  # a smaller step hides only the rounding errors of a constant
_MOST_LISTED = 8


class Signals:
    """Keeps the arrays that training would standardise, and the rewards, of the steps that it is shown."""

    def __init__(self, interface: Interface) -> None:
        self._codec = interface.codec
        self._samples: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._sizes: collections.Counter[str] = collections.Counter()
        self._narrow: set[str] = set()
        self._rewards: list[Array] = []

    def inspect(self, step: RawStep, written: np.ndarray) -> None:
        """Take in a packed step of several copies."""
        # The reward that ends an episode is often a goal's or a crash's, and meant to be large.
        self._rewards.append(step.reward[written & ~step.first & (step.discount != 0)])
        for label, (values, remainder, counted) in self._measured(step, written):
            exact = np.asarray(values, np.float64) + (0 if remainder is None else np.asarray(remainder))
            if remainder is None:
                self._narrow.add(label)
            if self._sizes[label] < _MOST_VALUES and np.any(counted):
                rows = exact[np.asarray(counted)]
                self._samples[label].append(rows.reshape(len(rows), -1))
                self._sizes[label] += rows.size

    def problems(self) -> list[str]:
        """Features that are read as float32, which cannot hold their variation."""
        return [
            f"{label} loses precision in {_entries(coarse)}: it varies too little for its size. Declare and "
            "give it as float64, or subtract an offset."
            for label, values in self._arrays()
            if label in self._narrow and (coarse := _too_fine_for_float32(values)).size
        ]

    def notes(self) -> list[str]:
        """Outliers, features that never changed, and those that an exported policy could not read."""
        found = []
        for label, values in self._arrays():
            if outlier := _outlier(values):
                found.append(f"{label} has an outlier: {outlier} Training keeps it out of its statistics.")
            if (constant := np.flatnonzero(np.ptp(values, 0) == 0)).size:
                found.append(f"{label} never changed in {_entries(constant)}.")
            if label not in self._narrow and (coarse := _too_fine_for_float32(values)).size:
                found.append(
                    f"{label} needs double precision in {_entries(coarse)}. Training and `act` keep it, but "
                    "an ONNX file's inputs are float32: to export, subtract an offset."
                )
        rewards = np.concatenate([np.ravel(batch) for batch in self._rewards] or [np.zeros(0)])
        rewards = rewards[np.isfinite(rewards) & (rewards != 0)]
        if len(rewards) >= _FEWEST and (outlier := _outlier(rewards[:, None], entries=False)):
            found.append(f"'reward' has an outlier: {outlier} Training holds it to a bound unless it recurs.")
        return found

    def _measured(self, step: RawStep, written: np.ndarray) -> Iterator[tuple[str, Measured]]:
        measured: Tree = self._codec.measured(step, written)
        if isinstance(self._codec, AgentCodec):
            yield from ((f"'{name}'", samples) for name, samples in measured.items())
            return
        for team, arrays in measured["teams"].items():
            yield from ((f"'{name}' of the team '{team}'", samples) for name, samples in arrays.items())
        yield from ((f"'{name}'", samples) for name, samples in measured["state"].items())

    def _arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each array's finite samples, [samples, features]."""
        for label, parts in self._samples.items():
            values = np.concatenate(parts)
            values = values[np.isfinite(values).all(1)]
            if len(values) >= _FEWEST:
                yield label, values


def _outlier(values: np.ndarray, entries: bool = True) -> str | None:
    """The farthest of `values` [samples, features], if it lies far from nearly all the others."""
    low = np.quantile(values, _RARE, 0, method="higher")
    high = np.quantile(values, 1 - _RARE, 0, method="lower")
    # A feature that mostly rests, such as a flag or a sparse image, has no range to judge by.
    width = np.where(high > low, np.maximum(high - low, 0.1), 10)
    distance = np.maximum(low - values, values - high) / width
    row, entry = np.unravel_index(np.argmax(distance), distance.shape)
    if distance[row, entry] <= _FAR:
        return None
    where = f" in entry {entry}" if entries else ""
    return (
        f"{values[row, entry]:.7g}{where}, where most values lie from {low[entry]:.4g} to {high[entry]:.4g}."
    )


def _too_fine_for_float32(values: np.ndarray) -> np.ndarray:
    """The features of `values` [samples, features] that are so large that float32 blurs their changes."""
    stddev = values.std(0)
    step = np.spacing(np.abs(np.median(values, 0)).astype(np.float32))
    return np.flatnonzero((np.ptp(values, 0) > 0) & (step > np.maximum(_COARSE * stddev, _FINEST)))


def _entries(indices: np.ndarray) -> str:
    listed = ", ".join(map(str, indices[:_MOST_LISTED]))
    more = f" and {len(indices) - _MOST_LISTED} more" if len(indices) > _MOST_LISTED else ""
    return f"{'entry' if len(indices) == 1 else 'entries'} {listed}{more}"
