"""Progress on standard error: a bar on a terminal or in a notebook, and plain lines elsewhere."""

from __future__ import annotations

import datetime
import sys
import time
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn


class ProgressDisplay:
    def __init__(self, title: str, start: int, total: int, enabled: bool) -> None:
        self._title, self._total, self._enabled = title, total, enabled
        self._returns: dict[str, float] = {}
        # Speed is taken from a recent mark, so that compiling and warming up soon stop counting.
        self._marks = [(time.perf_counter(), start)]
        self._bar: Progress | None = None
        console = Console(stderr=True)
        if enabled and (console.is_terminal or console.is_jupyter):
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(16),
                TextColumn("{task.fields[status]}", markup=False),
            )
            self._bar = Progress(
                *columns, console=console, refresh_per_second=4, redirect_stdout=sys.stdout.isatty()
            )
            self._task = self._bar.add_task(title, total=total, completed=start, status="starting")
            self._bar.start()

    def advance(self, steps: int) -> None:
        now = time.perf_counter()
        if now - self._marks[-1][0] > 0.25 or steps >= self._total:
            self._marks = [*self._marks[-40:], (now, steps)]
            self._redraw(steps)

    def log(self, row: Mapping[str, Any]) -> None:
        returns = {
            name: value for name, value in row.items() if name.startswith(("train/return", "eval/return"))
        }
        self._returns |= {name: value for name, value in returns.items() if value is not None}
        self._redraw(row["step"])
        if self._enabled and self._bar is None:
            print(f"{self._title}  {self._status(row['step'])}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _redraw(self, steps: int) -> None:
        if self._bar is not None:
            self._bar.update(
                self._task, completed=steps, status=self._status(steps), refresh=self._bar.console.is_jupyter
            )

    def _status(self, steps: int) -> str:
        since, earlier = self._marks[0]
        speed = (steps - earlier) / max(time.perf_counter() - since, 1e-9)
        left = datetime.timedelta(seconds=round(max(self._total - steps, 0) / speed)) if speed else "?"
        parts = [f"{steps:,}/{self._total:,}"]
        for phase, label in (("train", "return"), ("eval", "eval")):
            own = {name: value for name, value in self._returns.items() if name.startswith(phase)}
            if f"{phase}/return" in own:
                parts.append(f"{label} {own[f'{phase}/return']:.4g}")
            elif own:
                named = (f"{name.split('/', 2)[2]} {value:.4g}" for name, value in sorted(own.items()))
                parts.append(f"{label} {', '.join(named)}")
        return "  ".join([*parts, f"{speed:,.0f} steps/s", f"{left} left"])
