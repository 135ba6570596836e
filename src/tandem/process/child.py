"""An object in a fresh Python process, whose methods are called through a socket.

Unlike `multiprocessing`'s, the process does not import the user's script again, and it can say where it
hung or crashed. Signals are for its parent to act on, and it ends with that parent, however that ends.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tandem.errors import RunError, UsageError
from tandem.process.ending import ended_with_this_process, kill, with_descendants
from tandem.process.scheduling import not_preempting

_SHOW_STACK = signal.SIGURG  # ignored by default, so an early one does no harm
_SHOWING_SECONDS = 0.2
_FRAMES_SHOWN = 4


class Failure(NamedTuple):
    """An exception as text, since a simulator's own may not survive pickling."""

    traceback: str
    verdict: Exception | None  # one of Tandem's own errors, which no restart would cure

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Without the frames of ours that lead to the user's code; with all of them if the fault is ours."""
        ours, start = str(Path(__file__).parents[1]) + os.sep, error.__traceback__
        while start and start.tb_frame.f_code.co_filename.startswith(ours):
            start = start.tb_next
        lines = traceback.format_exception(type(error), error, start or error.__traceback__)
        kind = next((kind for kind in (UsageError, RunError) if isinstance(error, kind)), None)
        return cls("".join(lines), kind and kind(str(error)))


class Reply(NamedTuple):
    result: Any  # or a Failure
    warnings: list[str]  # that Tandem logged meanwhile


class Child:
    """Holds an instance of `kind`, a class named as "module:Class". One call is in flight at a time."""

    def __init__(self, kind: str) -> None:
        with contextlib.ExitStack() as stack:
            self.connection, theirs = map(stack.enter_context, Pipe())
            self._stack_file = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            files = theirs.fileno(), self._stack_file.fileno()
            # Each process would otherwise take most of a GPU's memory, should its simulator use JAX.
            variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | os.environ
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, kind, *map(str, files)],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                env=variables,
                start_new_session=True,
            )
            theirs.close()
            self._family = [psutil.Process(self._process.pid)]
            stack.enter_context(ended_with_this_process(self._family))
            stack.callback(self._kill)
            self.end = stack.pop_all().close

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports the loss
            self.connection.send((method, arguments))

    def receive(self) -> Reply | None:
        """None if the process has ended."""
        with contextlib.suppress(EOFError, OSError):
            return self.connection.recv() if self.connection.poll() else None
        return None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        code = self._process.returncode
        cause = f"was ended by a signal ({signal.strsignal(-code)})" if code and code < 0 else "exited"
        return cause + self._place()

    def place_of_hang(self) -> str:
        self._process.send_signal(_SHOW_STACK)
        time.sleep(_SHOWING_SECONDS)
        return self._place()

    def _kill(self) -> None:
        kill(with_descendants(self._family))
        with contextlib.suppress(ProcessLookupError):  # what it had started before a crash is in its group
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _place(self) -> str:
        self._stack_file.seek(0)
        frames = [line for line in self._stack_file if line.startswith("  File ")][:_FRAMES_SHOWN]
        return ", here:\n" + "".join(reversed(frames)) if frames else "."


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _serve(kind: str, socket: int, stack_file: int) -> None:
    # A scheduler signals every process of a job. These are not ignored, since that would be inherited.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), lambda *_: None)
    for file in (socket, stack_file):
        os.set_inheritable(file, False)
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(_SHOW_STACK, stack_file, all_threads=False)
    logger, warnings = logging.getLogger("tandem"), _Warnings()
    logger.addHandler(warnings)
    logger.propagate = False
    module, _, name = kind.partition(":")
    served, connection = getattr(importlib.import_module(module), name)(), Connection(socket)
    # Or else the first child to be called would hold up the calls to the others.
    with not_preempting(), contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                result = getattr(served, method)(*arguments)
            except (Exception, SystemExit) as error:
                result = Failure.of(error)
            print(end="", flush=True)  # the process will be killed, not left to exit
            connection.send(Reply(result, warnings.messages))
            warnings.messages.clear()


if __name__ == "__main__":
    from tandem.process import child  # so that replies are pickled under the name that the parent knows

    child._serve(sys.argv[1], *map(int, sys.argv[2:]))
