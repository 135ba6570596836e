"""A `VectorEnv`'s `info`: a dict of arrays, each beside a `_key` that flags the copies that gave it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from tandem.envs.episode_info import InfoSums, read_summed
from tandem.spaces.batches import is_listed
from tandem.spaces.description import MASK_KEY
from tandem.spaces.spec import Interface
from tandem.types import Episode, Info, RawValue


class CopyInfo(Mapping[str, RawValue]):
    """One copy's `info`, less the key `without`. Only the values that are read are looked at."""

    def __init__(self, infos: Info, index: int, without: str | None = None) -> None:
        self._infos, self._index, self._without = infos, index, without

    def __getitem__(self, key: str) -> RawValue:
        if key not in self:
            raise KeyError(key)
        return row_of(self._infos[key], self._index)

    def __contains__(self, key: object) -> bool:
        if key not in self._infos or key == self._without or str(key).startswith("_"):
            return False
        flags: RawValue = self._infos.get(f"_{key}")
        return flags is None or bool(flags[self._index])

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def row_of(values: RawValue, index: int) -> RawValue:
    """One copy's part of a batched value. A single number stands for all of them."""
    if isinstance(values, Mapping):
        return dict(CopyInfo(values, index))
    if isinstance(values, tuple):
        return tuple(row_of(part, index) for part in values)
    return values[index] if isinstance(values, list) or np.ndim(values) else values


def final_observations(infos: Info) -> RawValue:
    """What the copies that were reset within the step saw last, listed or stacked; or None."""
    return infos.get("final_obs", infos.get("final_observation"))


def last_info(infos: Info, index: int, was_reset: bool) -> Info:
    """The `info` of the step that a copy has just taken, and not of the reset that may have followed."""
    info = CopyInfo(infos, index)
    if not was_reset:
        return info
    if "final_info" in info:
        return info["final_info"] or {}
    # The rest describes the step that ended the episode, but the mask goes with the new observation.
    return CopyInfo(infos, index, without=MASK_KEY)


class VectorSums(InfoSums):
    """`InfoSums` for `count` copies at once."""

    def __init__(self, interface: Interface, count: int) -> None:
        super().__init__(interface)
        self._totals = np.zeros((count, len(self.keys)))
        self._cost_places = [self.keys.index(key) for key in interface.rewards.costs]

    def begin_copies(self, copies: np.ndarray) -> None:
        self._totals[copies] = 0

    def add_step(self, infos: Info, acting: np.ndarray, was_reset: np.ndarray) -> np.ndarray | None:
        """Returns the step's costs, [copies, costs]."""
        if not self.keys:
            return None
        self.seen.update(map(str, infos))
        added = np.zeros_like(self._totals)
        for place, key in enumerate(self.keys):
            if key in infos:
                added[:, place] = self._read_batch(infos, key, acting & ~was_reset)
            for index in np.flatnonzero(was_reset).tolist():
                added[index, place] = self._read_one(last_info(infos, index, was_reset=True), key)
        self._totals += added
        return added[:, self._cost_places]

    def episode_of(self, index: int, returns: dict[str, float], length: int, last: Info) -> Episode:
        self.sums = dict(zip(self.keys, self._totals[index].tolist(), strict=True))
        return self.episode(returns, length, last)

    def _read_batch(self, infos: Info, key: str, going_on: np.ndarray) -> np.ndarray:
        values: RawValue = infos[key]
        given = going_on & np.asarray(infos.get(f"_{key}", True), bool)
        if is_listed(values) or isinstance(values, Mapping) or np.asarray(values).dtype.kind not in "biuf":
            means = np.zeros(len(given))
            for index in np.flatnonzero(given).tolist():  # Python objects
                means[index] = self._read_one({key: row_of(values, index)}, key)
        else:
            means = np.reshape(values, (len(given), -1)).mean(1) if np.ndim(values) else values
        return np.where(given, means, 0)

    def _read_one(self, info: Info, key: str) -> float:
        if key not in info:
            return 0.0
        self.seen.add(key)
        return read_summed(info, [key], self._settings)[key]
