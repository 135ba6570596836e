"""`best_metric`, the default periods, a damaged file of metrics, and JAX's other random keys."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from resumable import REPLAY, TINY, Drift, assert_same_run, stop_at

import tandem
from tandem.storage.checkpoints import Checkpoints
from tandem.storage.files import read_description
from tandem.storage.folder import RunFolder

slow = pytest.mark.slow
STORED = Path(__file__).parents[1] / "promises/stored/one-agent-v1"
train = functools.partial(tandem.train, "td3", Drift, out="run", resume=True, **TINY, **REPLAY)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("train/retrun", "train/return"),
        pytest.param("lenght", "length", marks=slow),
        pytest.param("loss/critc", "loss/critic", marks=slow),
        pytest.param("eval/success", "info_keys", marks=slow),
    ],
)
def test_a_misspelt_best_metric_is_refused_before_training(name, meant):
    with pytest.raises(tandem.UsageError, match=f"best_metric '{name}'.*'{meant}'"):
        train(best_metric=name)
    assert not Path("run").exists()


@slow
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("mo-mpo", "deep-sea-treasure-v0", REPLAY | {"histograms": True}),
        ("mappo", "jaxmarl/MPE_simple_adversary_v3", {"rollout_length": 8, "batch_size": 8}),
    ],
)
def test_every_metric_that_a_run_logs_is_accepted(algorithm, env, settings):
    from tandem.envs.factory import EnvFactory
    from tandem.training.logs import names

    def check(run, row):
        cycle, sources = run._trainer.runtime.cycle, [EnvFactory(env)]
        logged = {name for each in run.metrics for name in each}
        assert logged <= {*names._known_at_once(cycle.actor, sources), *names._update_metrics(cycle)}

    tandem.train(algorithm, env, callback=check, **TINY | settings | {"steps": 160, "log_every": 160})


@slow
def test_a_run_that_began_with_a_misspelt_best_metric_resumes_and_can_be_put_right(caplog):
    train(steps=100, best_metric="train/length")
    folder = RunFolder("run")
    folder.settings_file.write_text(json.dumps(folder.settings() | {"best_metric": "retrun"}))
    train(steps=200)
    assert "'retrun' was never logged" in caplog.text
    with pytest.raises(tandem.UsageError, match="best_metric"):
        train(best_metric="loss/critc")
    rows = train(best_metric="loss/critic").metrics
    best = max((row for row in rows if row["step"] > 220), key=lambda row: row["loss/critic"])
    assert read_description(folder.policy_file("best"))["step"] == best["step"]


@pytest.mark.slow
def test_an_extended_run_spreads_its_evaluations_and_checkpoints_over_its_new_total(monkeypatch):
    by_default = functools.partial(
        train, log_every=None, eval_every=None, checkpoint_every=None, schedule_steps=600
    )
    before = by_default().steps
    shutil.copytree("run", "broken")
    saved, save = [], Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *args: saved.append(save(*args)))
    rows = [row for row in by_default(steps=3000).metrics if row["step"] > before]
    assert (len(rows), sum("eval/return" in row for row in rows), len(saved)) == (40, 8, 4)
    by_default(out="broken", steps=3000, callback=stop_at(2000))
    by_default(out="broken", steps=3000)
    assert_same_run("run", "broken")


@pytest.mark.parametrize(
    "line", ["[1, 2]", "7", "null", '{"time": 1}', '{"step": "9"}', '{"step": 9, "a": []}']
)
def test_a_line_of_metrics_that_is_no_row_is_named(line):
    shutil.copytree(STORED, "run")
    with Path("run/metrics.jsonl").open("a") as file:
        file.write(line + "\n")
    with pytest.raises(tandem.UsageError, match=r"Line 3 of run/metrics\.jsonl"):
        tandem.Run("run")


@pytest.mark.parametrize(
    ("choose", "cause"),
    [
        (functools.partial(jax.default_prng_impl, "rbg"), "JAX_DEFAULT_PRNG_IMPL is 'rbg'"),
        (functools.partial(jax.legacy_prng_key, "error"), "JAX_LEGACY_PRNG_KEY is 'error'"),
    ],
)
def test_training_in_a_program_with_other_random_keys_is_refused_by_name(choose, cause):
    with choose(), pytest.raises(tandem.UsageError, match=cause):
        train()
    assert not Path("run").exists()


def test_a_policy_samples_the_same_in_such_a_program():
    with jax.default_prng_impl("unsafe_rbg"):
        action = tandem.load(STORED).act([1.0, 0.0, 0.0], deterministic=False)
    assert action == tandem.load(STORED).act([1.0, 0.0, 0.0], deterministic=False)


@slow
def test_the_command_works_whatever_random_keys_are_set():
    command = [sys.executable, "-m", "tandem", "train", "ppo", "gymnax/CartPole-v1", "--steps", "100"]
    subprocess.run(command, env=os.environ | {"JAX_DEFAULT_PRNG_IMPL": "rbg"}, check=True)
