"""Copies of a Python environment in other processes, which are replaced if they raise, exit or hang."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np

from tandem.envs.calls import Call
from tandem.envs.shipping import Shipment
from tandem.envs.simulators import Moved
from tandem.errors import RunError, UsageError
from tandem.process.child import Child, Failure
from tandem.process.watchdog import GRACE_SECONDS, Watch, unwatched
from tandem.spaces.description import EnvSpaces
from tandem.spaces.notices import warn_once
from tandem.spaces.spec import Interface
from tandem.types import Tree

logger = logging.getLogger("tandem")

_HOST = "tandem.envs.subprocess_host:Host"
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 10.0


class Fault(NamedTuple):
    """Why a process gave no result."""

    words: str  # that follow its name in a sentence
    raised: bool = False  # an exception, which the process has survived


def _results(
    children: Mapping[int, Child], seconds: float, owner: object, watch: Watch = unwatched
) -> dict[int, Any]:
    """Each one's result of the call in flight, or a Fault. Warnings are given once for each `owner`."""
    waiting, results, verdicts = dict(children), dict[int, Any](), []
    watched_wait, waited = watch(wait, GRACE_SECONDS), 0.0
    while waiting:
        ready = watched_wait([child.connection for child in waiting.values()], _POLL_SECONDS)
        # Polls are counted, not the clock read, so that time spent suspended is not held against a call.
        waited += 0 if ready else _POLL_SECONDS
        for number, child in list(waiting.items()):
            # A simulator's own processes may keep the socket open after a crash.
            if child.connection in ready or (not ready and child.has_ended):
                reply = child.receive()
                results[number] = reply.result if reply else Fault(child.cause_of_death())
                for message in reply.warnings if reply else ():
                    warn_once(owner, message)
            elif waited > seconds:
                results[number] = Fault(f"hung for longer than 'env_timeout' allows{child.place_of_hang()}")
            else:
                continue
            del waiting[number]
            if isinstance(failure := results[number], Failure):
                verdicts += [failure.verdict] if failure.verdict else []
                results[number] = Fault(f"raised an exception:\n{failure.traceback}", raised=True)
    if verdicts:
        raise verdicts[0]
    return dict(sorted(results.items()))


def _close(children: Mapping[int, Child], owner: object) -> None:
    """Let idle processes close their simulators, and end them."""
    try:
        for child in children.values():
            child.send("close")
        with contextlib.suppress(UsageError, RunError):
            _results(children, _CLOSING_SECONDS, owner)
    finally:
        for child in children.values():
            child.end()


def open_elsewhere(env: Shipment, count: int, timeout: float) -> list[EnvSpaces | Fault | None]:
    """Make up to `count` copies in one other process. For each: its spaces, or None if it is no Simulator."""
    child, results = Child(_HOST), []
    try:
        for index in range(count):
            child.send("open", env, [index])
            results.append(_results({0: child}, timeout + GRACE_SECONDS, child)[0])
            if isinstance(results[-1], Fault):
                return results
        _close({0: child}, child)
        return results
    finally:
        child.end()


class Subprocesses:
    """`Simulators`, shared evenly among at most `subprocesses` processes. `indices` are their `env_index`.

    `env` holds the arguments of an `EnvFactory`. `watch` lets a run that is told to stop give up waiting.
    """

    def __init__(self, env: Shipment, indices: Sequence[int], interface: Interface, watch: Watch) -> None:
        settings = self._settings = interface.settings
        self.count, self.restarts = len(indices), 0
        self._env, self._indices, self._interface, self._watch = env, indices, interface, watch
        self._shipped = Shipment.of(interface.portable(), registry=False)
        processes = self.count if settings.subprocesses is True else min(settings.subprocesses, self.count)
        self._shares = [share.tolist() for share in np.array_split(np.arange(self.count), processes)]
        self._calls: list[Shipment] = []
        self._lost: set[int] = set()  # copies that have not been reset since their process was replaced
        self._children: dict[int, Child] = {}
        self._start(list(range(processes)))

    def move(
        self, actions: Mapping[int, Tree], seeds: Mapping[int, int], forgiving: bool = False
    ) -> dict[int, Moved]:
        requests = {}
        for number, share in enumerate(self._shares):
            own_actions = {i: actions[c] for i, c in enumerate(share) if c in actions and c not in self._lost}
            own_seeds = {i: seeds[c] for i, c in enumerate(share) if c in seeds}
            if own_actions or own_seeds:
                requests[number] = ("move", own_actions, own_seeds, forgiving)
        self._lost -= seeds.keys()
        results = self._ask(requests, grace=0)
        self._start(self._dismiss(results))
        return {
            self._shares[number][place]: moved
            for number, result in results.items()
            if not isinstance(result, Fault)
            for place, moved in result.items()
        }

    def call(self, call: Call) -> list[object]:
        """An exception is the caller's to handle, and no reason for a restart."""
        shipment, results = Shipment.of(call, registry=False), dict[int, Any]()
        waiting = list(range(len(self._shares)))
        while waiting:
            answers = self._ask(dict.fromkeys(waiting, ("call", shipment)), GRACE_SECONDS)
            raised = {n: fault for n, fault in answers.items() if isinstance(fault, Fault) and fault.raised}
            waiting = self._dismiss({n: answer for n, answer in answers.items() if n not in raised})
            self._start(waiting)
            for number, fault in raised.items():
                raise RunError(f"Subprocess {number} {fault.words}")
            results |= answers
        self._calls.append(shipment)
        return [result for number in sorted(results) for result in results[number].open()]

    def close(self) -> None:
        children, self._children = self._children, {}
        _close(children, self._interface)

    def _start(self, numbers: list[int]) -> None:
        while numbers:
            requests = {}
            with self._closed_on_error():
                for number in numbers:
                    self._children[number] = Child(_HOST)
                    indices = [self._indices[copy] for copy in self._shares[number]]
                    requests[number] = ("start", self._env, indices, self._shipped, self._calls)
                numbers = self._dismiss(self._ask(requests, GRACE_SECONDS))

    def _ask(self, requests: Mapping[int, tuple[Any, ...]], grace: float) -> dict[int, Any]:
        asked = {number: self._children[number] for number in requests}
        seconds = len(self._shares[0]) * (self._settings.env_timeout + grace)
        try:
            for number, child in asked.items():
                child.send(*requests[number])
            return _results(asked, seconds, self._interface, self._watch)
        except (UsageError, RunError):  # all have answered
            raise
        except BaseException:  # they may be busy for long, and their late answers would pass for the next
            for number in asked:
                self._children.pop(number).end()
            raise

    def _dismiss(self, results: Mapping[int, Any]) -> list[int]:
        """End the processes that have failed, and return their numbers if they may be started again."""
        faults = {number: result for number, result in results.items() if isinstance(result, Fault)}
        for number in faults:
            self._children.pop(number).end()
            self._lost.update(self._shares[number])
        for number, fault in faults.items():
            report, most = f"Subprocess {number} {fault.words.rstrip()}\n", self._settings.max_restarts
            if self.restarts >= most:
                raise RunError(f"{report}There have been max_restarts={most} restarts, so the run stops.")
            self.restarts += 1
            logger.warning("%sStarting another (restart %d of at most %d).", report, self.restarts, most)
        return list(faults)

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise
