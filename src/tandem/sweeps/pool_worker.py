"""A process of a `Pool`. Pickled tasks come on standard input, and replies leave on standard output.

Standard input ends when the parent closes it or dies, however it dies, and the worker then ends too.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import psutil

from tandem.errors import RunError, UsageError
from tandem.process.ending import kill, with_descendants

CHECKPOINT_SECONDS = 60  # for a run to reach the end of its cycle and write a checkpoint


def messages(stream: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def main(cores: list[int]) -> None:
    if hasattr(psutil.Process, "cpu_affinity"):  # before any library counts the cores and starts its threads
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            psutil.Process().cpu_affinity(cores)
    # The pipes move aside, so that an environment that prints or reads cannot disturb them.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tasks: queue.SimpleQueue[tuple[bytes, str | None] | None] = queue.SimpleQueue()
    stopping = False  # not an Event, whose lock a signal handler could wait on for ever

    def listen() -> None:
        for task in messages(requests):
            tasks.put(task)
        note()

    def stop() -> None:
        """Training heeds a signal only once it has begun, so the signal is repeated."""
        while not stopping:
            time.sleep(0.2)
        for _ in range(CHECKPOINT_SECONDS * 4):
            time.sleep(0.25)
            if signal.getsignal(signal.SIGTERM) is not note:
                signal.raise_signal(signal.SIGTERM)
        kill(with_descendants([psutil.Process()]))

    def note(*_: object) -> None:
        nonlocal stopping
        stopping = True
        tasks.put(None)

    def reply(kind: str, value: object) -> None:
        with contextlib.suppress(OSError):
            replies.write(pickle.dumps((kind, value)))

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    for target in (listen, stop):
        threading.Thread(target=target, daemon=True).start()
    while (task := tasks.get()) and not stopping:
        outcome = _perform(*task, lambda value: reply("progress", value))
        if not stopping:  # or else the task was cut short
            reply(*outcome)
        gc.collect()
        if not gc.get_freeze_count():
            gc.freeze()  # the libraries are loaded by now, and later collections can pass over them
    # Everything is on disk, and unloading JAX would take a second.
    kill(psutil.Process().children(recursive=True))
    os._exit(128 + signal.SIGTERM)


def _perform(pickled: bytes, log: str | None, report: Callable[[object], None]) -> tuple[str, object]:
    try:
        with _output_to(log):
            try:
                return "done", pickle.loads(pickled).open()(report)
            except BaseException:
                if log:
                    traceback.print_exc()
                raise
    except (UsageError, RunError) as error:
        return "refused" if isinstance(error, UsageError) else "failed", str(error)
    except BaseException as error:
        return "failed", f"{type(error).__name__}: {error}" if log else traceback.format_exc()


@contextlib.contextmanager
def _output_to(log: str | None) -> Iterator[None]:
    """By file descriptor, to catch what a simulator's C code prints too."""
    if log is None:
        yield
        return
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    before = os.dup(2)
    with Path(log).open("ab") as file:
        for number in (1, 2):
            os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        for number in (1, 2):
            os.dup2(before, number)
        os.close(before)


if __name__ == "__main__":
    main([int(core) for core in sys.argv[1:]])
