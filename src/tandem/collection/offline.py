"""The source of a run with no environment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tandem.collection.source import Experience, Snapshot, Source
from tandem.envs.calls import Call
from tandem.errors import UsageError
from tandem.learn.actor import Weights
from tandem.types import Rollout, Tree


class NoExperience(Source):
    """The logs are in replay from the start. It only says how many `updates` each cycle has."""

    columns = 1

    def __init__(self, updates: int) -> None:
        self._steps = np.array(updates, np.int32)

    def collect(self, weights: Weights, ticks: int) -> Experience:
        nothing: Tree = None
        return Experience(Rollout(nothing, nothing, self._steps), [], {})

    def call(self, call: Call) -> list[object]:
        raise UsageError("A run that learns from logs has no environments to call.")

    def snapshot(self) -> Snapshot:
        return Snapshot({}, {})

    def resume(self, snapshot: Snapshot | None, calls: Sequence[Call], steps: int) -> int:
        return 0
