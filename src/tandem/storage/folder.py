"""A run's folder: where each thing in it is, and who may write to it. Nothing here imports JAX."""

from __future__ import annotations

import itertools
import json
import re
import time
from os import PathLike
from pathlib import Path
from typing import Any

from tandem.errors import RunError, UsageError
from tandem.settings.storage import JsonObject
from tandem.storage.files import read_description, read_json, require_known_format
from tandem.storage.lock import FolderLock

MetricsRow = dict[str, Any]  # numbers by name, or None for one that was not finite


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.description_file = self.path / "run.json"
        self.settings_file = self.path / "settings.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.trackers_file = self.path / "trackers.json"
        self.front_file = self.path / "front.json"
        self.events_folder = self.path / "tensorboard"
        self.checkpoints_folder = self.path / "checkpoints"
        self._lock = FolderLock(self.path)

    @classmethod
    def fresh(cls, *labels: str) -> RunFolder:
        """A new folder under `runs/`."""
        words = [re.sub(r"[^\w.-]+", "-", label.rpartition("/")[2]).strip("-") for label in labels]
        name = "_".join([*words, time.strftime("%Y%m%d-%H%M%S")])
        for attempt in itertools.count(1):
            path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            except OSError as error:
                raise UsageError(
                    f"{path} cannot be made ({error.strerror}): choose a folder with --out."
                ) from None
            break
        return cls(path)

    @property
    def holds_run(self) -> bool:
        return self.description_file.exists()

    def lock(self) -> None:
        """Become the only writer. The lock does not outlast this process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            acquired = self._lock.acquire()
        except OSError as error:
            raise UsageError(
                f"{self.path} cannot be a run's folder ({error.strerror}): choose another --out."
            ) from None
        if not acquired:
            raise UsageError(f"{self.path} is in use by another run. Wait for it, or choose another --out.")

    def require_lock(self) -> None:
        if self._lock.lost:
            raise RunError(
                f"This process has lost its lock on {self.path}, which another run may be writing."
            )

    def unlock(self) -> None:
        self._lock.release()

    def description(self) -> JsonObject:
        """The algorithm's and environment's names, and the library versions."""
        if not self.holds_run:
            raise UsageError(
                f"{self.path} holds no run. Give the folder that `tandem train` wrote, which has a run.json."
            )
        description = read_json(self.description_file)
        require_known_format(description.get("format", 0), self.description_file)
        return description

    def settings(self) -> JsonObject:
        return read_json(self.settings_file)

    def final(self) -> JsonObject:
        """The final policy's description, with its `step`. Empty if there is none that can be read."""
        try:
            return read_description(self.policy_file("final"))
        except UsageError:
            return {}

    def finished(self, steps: int | None = None) -> bool:
        """Whether the run has been checkpointed at `steps` or later: by default, at its own total."""
        final = self.final()
        return bool(
            self.holds_run
            and final.get("checkpointed")
            and not final.get("unfinished")
            and final["step"] >= (steps or self.settings()["steps"])
        )

    def metrics(self) -> list[MetricsRow]:
        """Every whole row. A crash may have cut the last one."""
        if not self.metrics_file.exists():
            return []
        lines = self.metrics_file.read_bytes().splitlines()
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                if number < len(lines) and line.strip():
                    raise UsageError(
                        f"Line {number} of {self.metrics_file} is not JSON: mend or delete it."
                    ) from None
                continue
            if not _is_row(row):
                raise UsageError(
                    f"Line {number} of {self.metrics_file} is not a row of metrics, which is a JSON object "
                    "of numbers with a 'step': mend or delete it."
                )
            rows.append(row)
        return rows

    def policy_file(self, checkpoint: str | int) -> Path:
        """Where the policy "final", "best", or that of the checkpoint at a step is."""
        if checkpoint in ("final", "best"):
            return self.path / "policies" / f"{checkpoint}.safetensors"
        if not str(checkpoint).isdecimal():
            raise UsageError(f"There is no checkpoint {checkpoint!r}: give 'final', 'best' or a step.")
        return self.checkpoints_folder / str(int(checkpoint)) / "policy.safetensors"

    def state_file(self, step: int) -> Path:
        return self.checkpoints_folder / str(step) / "state.safetensors"

    def checkpoint_steps(self) -> list[int]:
        """Oldest first. A checkpoint whose writing was cut short has no state file, and does not count."""
        steps = (int(path.name) for path in self.checkpoints_folder.glob("*") if path.name.isdecimal())
        return sorted(step for step in steps if self.state_file(step).exists())

    def saved_policies(self) -> list[str | int]:
        choices: list[str | int] = ["final", "best", *self.checkpoint_steps()]
        return [choice for choice in choices if self.policy_file(choice).exists()]


def _is_row(row: object) -> bool:
    if not isinstance(row, dict) or row.get("step") is None:
        return False
    return all(isinstance(value, int | float | None) for value in row.values())
