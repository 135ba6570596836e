"""What an episode's `info` adds to the logs: the settings `info_keys`, `info_sums` and `cost_limits`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from tandem.errors import UsageError, nearest
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.spaces.goals import SUCCESS
from tandem.spaces.notices import warn_once
from tandem.spaces.spec import Interface
from tandem.types import Episode, Info


def read_info(info: Info, keys: Sequence[str], setting: str = "info_keys") -> dict[str, float]:
    """One number for each of the `keys`, which `setting` names."""
    for key in keys:
        if key not in info:
            known = [str(name) for name in info]
            raise UsageError(
                f"'{setting}' names '{key}', but an episode's last step has only {known} in `info`."
                f"{nearest(key, known)}"
            )
    try:
        return {key: float(np.mean(np.asarray(info[key]))) for key in keys}
    except (TypeError, ValueError):
        raise UsageError(
            f"'{setting}' must name numbers, but `info` has { {k: info[k] for k in keys} }."
        ) from None


def summed_keys(settings: Settings, info_keys: Sequence[str]) -> dict[str, str]:
    """The key of `info` for each metric that is a sum over an episode."""
    keys = {f"{key}_sum": key for key in settings.info_sums}
    for name, key in keys.items():
        if name in info_keys:
            raise UsageError(
                f"'info_sums' logs '{key}' as '{name}', which 'info_keys' names too: leave one of them out."
            )
    return keys | {f"cost/{key}": key for key in cost_limits_of(settings)}


def read_summed(info: Info, keys: Iterable[str], settings: Settings) -> dict[str, float]:
    """`read_info`, blaming the setting that names each key."""
    return {
        key: read_info(info, [key], "info_sums" if key in settings.info_sums else "cost_limits")[key]
        for key in keys
    }


class InfoSums:
    """Adds up one copy's `info_sums` and costs. A step that lacks a key adds nothing, as for rare events."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._settings = interface, interface.settings
        self._metrics = summed_keys(self._settings, self._settings.info_keys)
        self.keys = tuple(dict.fromkeys(self._metrics.values()))
        self.seen: set[str] = set()  # the keys of every `info` so far
        self._tells_success = False
        self.begin()

    def begin(self) -> None:
        self.sums = dict.fromkeys(self.keys, 0.0)

    def add(self, info: Info) -> list[float]:
        """Returns the step's costs that the interface learns from."""
        self.seen.update(map(str, info))
        values = read_summed(info, [key for key in self.keys if key in info], self._settings)
        for key, value in values.items():
            self.sums[key] += value
        return [values.get(key, 0.0) for key in self._interface.rewards.costs]

    def figures(self, last_info: Info) -> dict[str, float]:
        """An episode's `info_keys`, any `is_success`, sums and costs, by metric name."""
        figures = read_info(last_info, self._settings.info_keys)
        if SUCCESS not in figures and (SUCCESS in last_info or self._tells_success):
            # Some environments give the key only when it is true.
            with contextlib.suppress(UsageError):  # nobody asked for it, so it need not be a number
                figures |= read_info({SUCCESS: False, **last_info}, [SUCCESS])
                self._tells_success = True
        for key, hint in self.unseen(self._settings.info_sums).items():
            warn_once(
                self._interface,
                f"'info_sums' names '{key}', but no step of an episode had it in `info`, so its sum "
                f"is 0.{hint}",
            )
        return figures | {name: self.sums[key] for name, key in self._metrics.items()}

    def unseen(self, keys: Iterable[str]) -> dict[str, str]:
        """Those of `keys` that no `info` has had, each with a hint at what was meant."""
        return {key: nearest(key, self.seen) for key in keys if key not in self.seen}

    def episode(self, returns: dict[str, float], length: int, last_info: Info) -> Episode:
        return Episode(returns, length, self.figures(last_info), self.unseen(cost_limits_of(self._settings)))
