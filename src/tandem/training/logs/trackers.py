"""Copies a run's rows to experiment trackers, each from a thread of its own, so that none holds training up.

The run's folder is the record. A tracker is sent whatever rows it lacks, whenever it works.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from tandem.errors import import_extra
from tandem.settings.storage import JsonObject
from tandem.storage.files import read_json, write_json
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.training.logs.tracker_clients import CLIENTS, Client

logger = logging.getLogger("tandem")

_RETRY_SECONDS = 60.0
_CLOSING_SECONDS = 60.0


def require_trackers(names: Sequence[str]) -> None:
    if names:  # both libraries report to their makers unless told not to
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in names:
        import_extra(name, name)


def send_the_rest(folder: RunFolder, names: Sequence[str]) -> None:
    """For a run that has finished, to the trackers that lack some of its rows."""
    if names and (rows := folder.metrics()):
        records = _records(folder)
        behind = [name for name in names if records.get(name, {}).get("closed_at") != rows[-1]["step"]]
        trackers = Trackers(folder, behind)
        trackers.follow(rows)
        trackers.close()


class Trackers:
    def __init__(self, folder: RunFolder, names: Sequence[str]) -> None:
        self._folder, self._names = folder, list(dict.fromkeys(names))
        self._senders: list[_Sender] = []
        self._writing = threading.Lock()

    def follow(self, rows: Sequence[MetricsRow]) -> None:
        """Send `rows`, which will grow."""
        self._senders = [_Sender(name, self._folder, rows, self._store, self.close) for name in self._names]
        for sender in self._senders:
            sender.start()

    def wake(self) -> None:
        for sender in self._senders:
            sender.due.set()

    def close(self) -> None:
        senders, self._senders = self._senders, []
        deadline = time.monotonic() + _CLOSING_SECONDS
        for sender in senders:
            sender.closing.set()
            sender.due.set()
        for sender in senders:
            sender.join(max(deadline - time.monotonic(), 0))
            if not sender.complete:
                logger.warning(
                    "The tracker '%s' may lack rows. All are in %s, and resuming that run sends them.",
                    sender.name,
                    self._folder.path,
                )
        atexit.unregister(self.close)

    def _store(self, name: str, record: JsonObject) -> None:
        with self._writing:
            write_json(self._folder.trackers_file, _records(self._folder) | {name: record})


class _Sender(threading.Thread):
    def __init__(
        self,
        name: str,
        folder: RunFolder,
        rows: Sequence[MetricsRow],
        store: Callable[[str, JsonObject], None],
        at_exit: Callable[[], None],
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._folder, self._rows, self._store, self._at_exit = folder, rows, store, at_exit
        self.due, self.closing = threading.Event(), threading.Event()
        self.complete = False
        self._client: Client | None = None
        self._sent = -1

    def run(self) -> None:
        warned = False
        while True:
            self.due.clear()
            last = self.closing.is_set()
            try:
                self._catch_up(last)
            except Exception as error:
                if not warned:
                    logger.warning("The tracker '%s' failed, and training goes on. %s", self.name, error)
                warned = True
                self.closing.wait(_RETRY_SECONDS)
                self.due.set()
            if last:
                return
            self.due.wait()

    def _catch_up(self, last: bool) -> None:
        client = self._client = self._client or self._open()
        # After a kill, a resumed run repeats rows that the tracker has already.
        for row in [row for row in self._rows if row["step"] > self._sent]:
            values = {name: value for name, value in row.items() if name != "step" and value is not None}
            client.send(row["step"], values)
            self._sent = row["step"]
        if last:
            client.close(self._folder.finished() or "driven" in self._folder.description())
            # Only now, since a client may hold rows back until it is closed.
            self._store(self.name, {"id": client.id, "closed_at": self._sent})
            self.complete = True

    def _open(self) -> Client:
        folder = self._folder
        record, about = _records(folder).get(self.name, {}), folder.description()
        config = {"algorithm": about["algorithm"], "env": about["env_label"], **folder.settings()}
        client = CLIENTS[self.name](folder.path, record.get("id"), config)
        self._sent = max(client.last_step, record.get("closed_at", -1))
        self._store(self.name, record | {"id": client.id})
        # An Agent is never closed. Registered after the client's own handler, this runs before it.
        atexit.register(self._at_exit)
        return client


def _records(folder: RunFolder) -> JsonObject:
    return read_json(folder.trackers_file) if folder.trackers_file.exists() else {}
