"""Gathers what happens between two rows of metrics, and writes the rows."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from tandem.errors import RunError
from tandem.run.folder import RunFolder
from tandem.run.runtime import Advance


class Logbook:
    def __init__(self, folder: RunFolder) -> None:
        self.rows: list[dict[str, Any]] = folder.metrics()
        self.totals: dict[str, list[float]] = {}  # each metric's sum and count since the last row
        self.latest: dict[str, float] = {}
        self._file = folder.metrics_file
        self._events = SummaryWriter(str(folder.events_folder), flush_secs=10)

    def note(self, advance: Advance) -> None:
        for name, (total, count) in advance.totals.items():
            self._add(name, float(total), float(count))
        for episode in advance.episodes:
            for name, value in {**episode.returns, "length": episode.length, **episode.info}.items():
                self._add(f"train/{name}", value, 1)
        self.latest |= advance.metrics

    def _add(self, name: str, total: float, count: float) -> None:
        if count:
            sums = self.totals.setdefault(name, [0.0, 0.0])
            sums[0] += total
            sums[1] += count

    def write(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Add a row: `values`, which has the step, and the means of all that was noted since the last."""
        row = {
            **values,
            **self.latest,
            **{name: total / count for name, (total, count) in sorted(self.totals.items())},
        }
        row = {
            name: value if math.isfinite(value) else None for name, value in row.items()
        }  # JSON has no NaN
        try:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise RunError(f"{self._file} could not be written: {error.strerror}.") from None
        for name, value in row.items():
            if name != "step" and value is not None:
                self._events.add_scalar(name, value, row["step"])
        self.totals = {}
        self.rows.append(row)
        return row

    def write_histograms(self, arrays: Mapping[str, np.ndarray], step: int) -> None:
        for name, values in arrays.items():
            if values.size and np.isfinite(values).all():
                self._events.add_histogram(name, values, step)

    def close(self) -> None:
        self._events.close()
