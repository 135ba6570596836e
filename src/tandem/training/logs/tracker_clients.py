"""Weights & Biases and MLflow, each behind the same three calls. Their own variables say where to write."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import filelock
import platformdirs

from tandem.settings.storage import JsonObject

_PROJECT = "tandem"


class Client(Protocol):
    """Making one starts a record for the run in `folder`, or continues the one with that `id`."""

    id: str
    last_step: int  # the latest that the record is known to have; -1 for none

    def __init__(self, folder: Path, id: str | None, config: JsonObject) -> None: ...

    def send(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self, finished: bool) -> None: ...


class WeightsAndBiases:
    def __init__(self, folder: Path, id: str | None, config: JsonObject) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            name=os.environ.get("WANDB_NAME", folder.name),
            id=id,
            resume="allow" if id else None,
            reinit="create_new",  # leaves alone a run that the user has begun
            settings=wandb.Settings(console="off", quiet=True),
        )
        self._run.config.update(config, allow_val_change=True)
        self.id, self.last_step = self._run.id, self._run.step - 1

    def send(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step, commit=True)

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class MLflow:
    def __init__(self, folder: Path, id: str | None, config: JsonObject) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        # A sweep's runs would otherwise all create the store and the experiment at once.
        with filelock.FileLock(platformdirs.user_cache_path("tandem", ensure_exists=True) / "mlflow.lock"):
            self._client = client = mlflow.MlflowClient()
            run = client.get_run(id) if id else client.create_run(self._experiment(), run_name=folder.name)
        self.id = run.info.run_id
        self.last_step = max((entry.step for entry in client.get_metric_history(self.id, "time")), default=-1)
        client.update_run(self.id, "RUNNING")
        texts = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in config.items()
        }
        known = run.data.params
        client.log_batch(
            self.id,
            params=[Param(name, text) for name, text in texts.items() if name not in known],
            # MLflow's parameters cannot change, as `steps` may on resuming.
            tags=[
                RunTag(f"now.{name}", text) for name, text in texts.items() if known.get(name, text) != text
            ],
        )

    def _experiment(self) -> str:
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def send(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        # MLflow refuses a whole batch for one name with another character.
        metrics = [
            Metric(re.sub(r"[^\w./ -]", "_", name), value, now, step) for name, value in values.items()
        ]
        self._client.log_batch(self.id, metrics)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self.id, "FINISHED" if finished else "KILLED")


CLIENTS: dict[str, type[Client]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}
