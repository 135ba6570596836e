"""Progress on standard error: a bar on a terminal or in a notebook, and plain lines elsewhere."""

from __future__ import annotations

import collections
import contextlib
import datetime
import logging
import math
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tandem.storage.folder import MetricsRow

if TYPE_CHECKING:
    from rich.progress import Progress

_LINE_SECONDS = 5.0  # at least, between two plain lines
_REDRAW_SECONDS = 0.25
_RATE_SECONDS = 10.0  # the rate is that of about this long


class ProgressDisplay:
    """`info` names what is shown of each episode beside its return, as in `train/<name>`.

    With no `total`, it is for an evaluation alone, and shows nothing unless that takes a while.
    """

    def __init__(self, title: str, start: int, total: int, enabled: bool, info: Sequence[str] = ()) -> None:
        self._title, self._total, self._enabled, self._info = title, total, enabled, info
        self._steps, self._advanced_at = start, time.perf_counter()
        self._drawn_at = self._printed_at = -math.inf
        self._latest: dict[str, float] = {}
        self._unprinted = False
        self._rate = Rate()
        self._bar: Progress | None = None
        self._stack = contextlib.ExitStack()
        if total:
            self._start_bar()

    def advance(self, steps: int, compiled: bool = False) -> None:
        """If anything was `compiled` since the last call, that stretch is left out of the rate."""
        now = time.perf_counter()
        if not compiled:
            self._rate.add(steps - self._steps, now - self._advanced_at)
        self._steps, self._advanced_at = steps, now
        if now - self._drawn_at > _REDRAW_SECONDS:
            self._draw(self._status())

    def log(self, row: MetricsRow) -> None:
        self._latest |= {name: value for name, value in row.items() if value is not None}
        self._unprinted = True
        self._draw(self._status())
        if time.perf_counter() - self._printed_at > _LINE_SECONDS:
            self._print(self._status())

    def evaluating(self, finished: int, episodes: int, steps: int) -> None:
        """Shown only once an evaluation has taken a while."""
        now = time.perf_counter()
        if now - max(self._drawn_at, self._advanced_at) < _REDRAW_SECONDS:
            return
        self._start_bar()
        place = f"{self._steps:,}/{self._total:,}  " if self._total else ""
        status = f"{place}evaluating: {finished}/{episodes} episodes, {steps:,} steps"
        self._draw(status)
        if now - max(self._printed_at, self._advanced_at) > _LINE_SECONDS:
            self._print(status)

    def close(self) -> None:
        self._draw(self._status())
        if self._unprinted:
            self._print(self._status())
        self._stack.close()

    def _start_bar(self) -> None:
        if self._bar or not self._enabled:
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        # What others print goes through this console, and must come out as it went in.
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        if not (console.is_terminal or console.is_jupyter):
            return
        columns = (
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            BarColumn(16),
            TextColumn("{task.fields[status]}", markup=False, table_column=Column(overflow="fold")),
        )
        self._bar = Progress(
            *columns,
            console=console,
            refresh_per_second=4,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            transient=not self._total,
        )
        self._task = self._bar.add_task(
            self._title, total=self._total or None, completed=self._steps, status="starting"
        )
        self._stack.enter_context(self._bar)
        # Rich has replaced the streams with ones that print above the bar, but handlers hold the old ones.
        for handler in logging.root.handlers + logging.getLogger("tandem").handlers:
            for old, new in ((sys.__stdout__, sys.stdout), (sys.__stderr__, sys.stderr)):
                if isinstance(handler, logging.StreamHandler) and handler.stream is old and old is not new:
                    handler.setStream(new)
                    self._stack.callback(handler.setStream, old)

    def _draw(self, status: str) -> None:
        self._drawn_at = time.perf_counter()
        if self._bar is not None:
            refresh = self._bar.console.is_jupyter
            self._bar.update(self._task, completed=self._steps, status=status, refresh=refresh)

    def _print(self, status: str) -> None:
        self._printed_at, self._unprinted = time.perf_counter(), False
        if self._enabled and self._bar is None:
            print(f"{self._title}  {status}", file=sys.stderr, flush=True)

    def _status(self) -> str:
        parts = [f"{self._steps:,}/{self._total:,}"]
        for phase, label in (("train", "return"), ("eval", "eval")):
            if returns := describe_returns(self._latest, phase):
                names = [name for name in self._info if f"{phase}/{name}" in self._latest]
                info = ", ".join(f"{name} {self._latest[f'{phase}/{name}']:.4g}" for name in names)
                parts.append(f"{label} {returns} ({info})" if info else f"{label} {returns}")
        if speed := self._rate.per_second():
            left = datetime.timedelta(seconds=round(max(self._total - self._steps, 0) / speed))
            parts += [f"{speed:,.0f} steps/s" if speed >= 10 else f"{speed:.2g} steps/s", f"{left} left"]
        return "  ".join(parts)


class Rate:
    """Steps a second over the latest stretches, so that a warm-up soon stops counting."""

    def __init__(self) -> None:
        self._stretches: collections.deque[tuple[int, float]] = collections.deque()
        self._steps, self._seconds = 0, 0.0

    def add(self, steps: int, seconds: float) -> None:
        self._stretches.append((steps, seconds))
        self._steps += steps
        self._seconds += seconds
        while len(self._stretches) > 40 and self._seconds - self._stretches[0][1] > _RATE_SECONDS:
            old_steps, old_seconds = self._stretches.popleft()
            self._steps -= old_steps
            self._seconds -= old_seconds

    def per_second(self) -> float:
        return self._steps / self._seconds if self._seconds > 0 else 0.0


def describe_returns(row: MetricsRow, phase: str) -> str:
    """The return of "train" or "eval", or each objective's if there is no total. Empty if there is none."""
    values = {name: value for name, value in row.items() if value is not None}
    if f"{phase}/return" in values:
        return f"{values[f'{phase}/return']:.4g}"
    prefix = f"{phase}/return/"
    names = sorted(name for name in values if name.startswith(prefix))
    return ", ".join(f"{name.removeprefix(prefix)} {values[name]:.4g}" for name in names)
