"""Evaluation of episodes that are very long, or never end."""

import functools
import os
import signal
import threading
import time
from pathlib import Path

import gymnasium
import jax_envs
import pytest
import tiny_envs
from resumable import REPLAY, TINY, Drift, assert_same_run, stop_at

import tandem
from tandem.cli import main
from tandem.storage.folder import RunFolder
from tandem.training import episode_cut, scoring

slow = pytest.mark.slow
NEVER = 10**9
train = functools.partial(tandem.train, "td3", out="run", resume=True, **TINY, **REPLAY)


class Endless(Drift):
    def step(self, action):
        self.left = NEVER
        return super().step(action)


@pytest.fixture
def short_cut(monkeypatch):
    monkeypatch.setattr(episode_cut, "FEWEST_DECISIONS", 30)


def lengths(run):
    return [row["eval/length"] for row in run.metrics if "eval/length" in row]


def test_a_task_with_no_end_finishes_with_one_warning_and_can_be_scored(caplog, monkeypatch):
    run = train(Endless, steps=100, eval_episodes=1)
    assert lengths(run) == [10_000] and RunFolder("run").finished()
    assert caplog.text.count("cut 1 of its 1 episodes at 10,000 decisions") == 1

    assert run.evaluate(2, max_episode_steps=7)["lengths"] == [7, 7] and "were cut" not in caplog.text
    monkeypatch.setattr(scoring, "_MOST_DECISIONS", 50)
    assert run.evaluate(3)["lengths"] == [50] * 3 and "after 50 steps" in caplog.text


@pytest.mark.slow
def test_the_cut_is_twice_the_longest_training_episode_and_survives_resuming(short_cut):
    settings = {"eval_env": Endless, "log_every": 600}  # so that no row shows the longest
    unbroken = train(Drift, out="unbroken", **settings)
    assert 2 * 60 < max(lengths(unbroken)) < 2 * 90 and lengths(unbroken) == sorted(lengths(unbroken))
    train(Drift, callback=stop_at(500), **settings)
    train(Drift, **settings)
    assert_same_run("unbroken", "run")


@slow
@pytest.mark.parametrize("kind", [tiny_envs.Constant, jax_envs.Constant])
def test_the_cut_counts_decisions(short_cut, kind):
    longer = functools.partial(kind, limit=250_000)
    run = train(functools.partial(kind, limit=101), eval_env=longer, action_repeat=2, eval_every=100)
    assert (lengths(run)[0], lengths(run)[-1]) == (60, 204) and run.metrics[-1]["eval/return"] == 204


@slow
def test_a_compiled_run_with_a_cut_resumes_exactly(short_cut):
    env, endless = (functools.partial(jax_envs.Constant, limit=limit) for limit in (40, NEVER))
    assert set(lengths(train(env, eval_env=endless, out="unbroken"))) == {80}
    train(env, eval_env=endless, callback=stop_at(500))
    train(env, eval_env=endless)
    assert_same_run("unbroken", "run")


@slow
def test_a_wrapped_vector_environment_is_cut_too(short_cut):
    def make():
        return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([Endless, Endless]))

    assert lengths(train(make, steps=100, eval_episodes=5)) == [30]


@slow
def test_a_team_is_cut_too(short_cut):
    settings = TINY | {"steps": 20, "rollout_length": 8, "batch_size": 8, "env_kwargs": {"max_cycles": NEVER}}
    assert lengths(tandem.train("ippo", "pettingzoo/mpe2.simple_spread_v4", **settings)) == [30]


@slow
def test_a_time_limit_of_the_users_own_brings_no_warning(short_cut, caplog, capsys):
    run = train(f"{__file__}:Endless", max_episode_steps=30)
    assert set(lengths(run)) == {30} and "Evaluation cut" not in caplog.text
    main(["eval", "run", "--max-episode-steps", "4e1"])
    assert "length: 40" in capsys.readouterr().out


@slow
def test_workers_cut_episodes_show_progress_and_give_way_to_a_signal(short_cut, capsys, monkeypatch):
    monkeypatch.setattr("tandem.training.logs.progress._LINE_SECONDS", 0.1)
    marks = Path.cwd()

    class Slow(Endless):
        def step(self, action):
            if (marks / "slow").exists():
                (marks / "evaluating").touch()
                time.sleep(1)
            return super().step(action)

    def interrupt():
        while not (marks / "evaluating").exists():
            time.sleep(0.1)
        time.sleep(2)
        os.kill(os.getpid(), signal.SIGINT)

    settings = {"eval_env": Slow, "workers": 1, "progress": True}
    assert min(lengths(train(Drift, out="unbroken", **settings))) > 30
    (marks / "slow").touch()
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        train(Drift, **settings)
    assert "evaluating: 0/2 episodes" in capsys.readouterr().err and not lengths(tandem.Run("run"))
    (marks / "slow").unlink()
    train(Drift, **settings)
    assert_same_run("unbroken", "run")
