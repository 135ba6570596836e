"""The real clients, on local stores: conftest.py keeps W&B offline, and turns both libraries' reports off."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from resumable import REPLAY, TINY, Drift, stop_at

import tandem
from tandem.training.logs import trackers
from tandem.training.logs.tracker_clients import CLIENTS

SHORT = TINY | REPLAY | {"steps": 300, "eval_every": 0}


def train(names, **more):
    return tandem.train("td3", Drift, out="run", resume=True, trackers=names, **SHORT | more)


def logged(run, name):
    return [(row["step"], row[name]) for row in run.metrics if name in row]


@pytest.fixture
def mlflow_client(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return mlflow.MlflowClient()


def only_record(client):
    (record,) = client.search_runs([client.get_experiment_by_name("tandem").experiment_id])
    return record


def test_mlflow_has_one_record_with_each_row_once_after_a_stop_a_kill_and_more_steps(mlflow_client):
    train(["mlflow"], callback=stop_at(100))
    assert only_record(mlflow_client).info.status == "KILLED"
    shutil.copytree("run", "earlier")
    train(["mlflow"], callback=stop_at(200))
    shutil.rmtree("run")
    shutil.move("earlier", "run")  # as after a kill, the tracker is ahead of the last checkpoint
    run = train(["mlflow"], steps=400)

    record = only_record(mlflow_client)
    history = mlflow_client.get_metric_history(record.info.run_id, "loss/critic")
    assert sorted((entry.step, entry.value) for entry in history) == logged(run, "loss/critic")
    assert record.info.status == "FINISHED"
    assert record.data.params.items() >= {"algorithm": "td3", "hidden": "[8]", "steps": "300"}.items()
    assert record.data.tags["now.steps"] == "400"


def wandb_records(folder):
    """Those of each offline file, in the log format that W&B takes from LevelDB."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        content, at, parts = path.read_bytes(), 7, b""
        while at + 7 <= len(content):
            if (left := -at % 32768) < 7:
                at += left
            size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
            parts += content[at + 7 : at + 7 + size]
            at += 7 + size
            if kind in (1, 4):  # a whole record, or the last part of one
                yield Record.FromString(parts)
                parts = b""


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_one_id_with_each_row_once_after_a_stop():
    train(["wandb"], callback=stop_at(100))
    run = train(["wandb"])
    records = list(wandb_records("run"))
    ids = {record.run.run_id for record in records if record.HasField("run")}
    assert ids == {json.loads(Path("run/trackers.json").read_text())["wandb"]["id"]}
    rows = [(record.history.step.num, values_of(record.history.item)) for record in records]
    assert [(step, row["loss/critic"]) for step, row in rows if "loss/critic" in row] == logged(
        run, "loss/critic"
    )
    config = values_of(item for record in records for item in record.config.update)
    assert (config["algorithm"], config["hidden"]) == ("td3", [8])


def test_a_store_that_cannot_be_opened_stops_nothing_and_is_sent_everything_later(
    mlflow_client, monkeypatch, caplog
):
    with monkeypatch.context() as broken:
        broken.setenv("MLFLOW_TRACKING_URI", "no-such-scheme:///store")
        run = train(["mlflow"])
    assert run.finished
    assert caplog.text.count("'mlflow' failed, and training goes on") == 1
    assert "resuming that run sends them" in caplog.text
    for _ in range(2):
        train(["mlflow"])
    history = mlflow_client.get_metric_history(only_record(mlflow_client).info.run_id, "updates")
    assert sorted((entry.step, entry.value) for entry in history) == logged(run, "updates")


def test_a_tracker_that_hangs_holds_nothing_up(monkeypatch, caplog):
    release = threading.Event()

    def hang(*arguments):
        release.wait()
        raise TimeoutError

    monkeypatch.setitem(CLIENTS, "mlflow", hang)
    monkeypatch.setattr(trackers, "_CLOSING_SECONDS", 0.1)
    try:
        assert train(["mlflow"]).finished
        assert "'mlflow' may lack rows" in caplog.text
    finally:
        release.set()


def test_an_unknown_or_missing_tracker_is_refused_before_there_is_a_folder(monkeypatch):
    with pytest.raises(tandem.UsageError, match="wandb"):
        train(["neptune"])
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(tandem.UsageError, match="its 'wandb' extra"):
        train(["wandb"])
    with pytest.raises(tandem.UsageError, match="'trackers' need 'out'"):
        tandem.Agent("td3", Drift.observation_space, Drift.action_space, trackers=["mlflow"])
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_an_agents_rows_arrive_before_its_program_ends(mlflow_client):
    program = """
import gymnasium, tandem
env = gymnasium.make("Pendulum-v1")
small = {"hidden": (8,), "learning_starts": 10, "update_every": 10, "log_every": 20}
agent = tandem.Agent(
    "td3", env.observation_space, env.action_space, out="run", trackers=["mlflow", "wandb"], **small
)
observation, _ = env.reset()
for _ in range(100):
    action = agent.act(observation)
    following, reward, *ends, _ = env.step(action)
    agent.observe(observation, action, reward, following, *ends)
    agent.update()
    observation = following
"""
    # An earlier test's service would outlive the program, and write the rows out in its own time.
    variables = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    subprocess.run([sys.executable, "-c", program], check=True, env=variables)
    steps = [row["step"] for row in tandem.Run("run").metrics]
    record = only_record(mlflow_client)
    assert (
        sorted(entry.step for entry in mlflow_client.get_metric_history(record.info.run_id, "time")) == steps
    )
    assert [record.history.step.num for record in wandb_records("run") if record.HasField("history")] == steps
    assert len(steps) >= 4 and record.info.status == "FINISHED"


@pytest.mark.slow
def test_each_run_of_a_sweep_gets_a_record_in_a_new_store(monkeypatch, tmp_path):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    tandem.sweep("td3", Drift, seeds=3, jobs=2, trackers=["mlflow"], **SHORT)
    client = mlflow.MlflowClient()
    records = client.search_runs([client.get_experiment_by_name("tandem").experiment_id])
    assert sorted(record.info.run_name for record in records) == ["seed=0", "seed=1", "seed=2"]
