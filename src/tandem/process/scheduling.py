"""Keeps helpers from taking the core of the thread that collects, each time they are woken.

Linux does not let a task under SCHED_BATCH preempt another on waking. Its share of the time stays the same.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_XLA_POOL = b"tf_XLAEigen"  # the name of the threads among which XLA shares a program's work


@contextlib.contextmanager
def not_preempting(task: int = 0) -> Iterator[None]:
    """For a thread's id, or 0 for this one. A policy that the user has chosen is left alone."""
    changed = False
    with contextlib.suppress(OSError):  # a sandbox may refuse
        if sys.platform == "linux" and os.sched_getscheduler(task) == os.SCHED_OTHER:
            os.sched_setscheduler(task, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            with contextlib.suppress(OSError):
                os.sched_setscheduler(task, os.SCHED_OTHER, os.sched_param(0))


def xla_threads() -> list[int]:
    """Their ids in this process. None are found on other systems than Linux."""
    threads = []
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has ended
            if name.read_bytes().startswith(_XLA_POOL):
                threads.append(int(name.parent.name))
    return threads
