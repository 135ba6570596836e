import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import jax
import jax_envs
import numpy as np
import psutil
import pytest
from envs.stepping import Anything, warnings_in
from goal_envs import Reach
from resumable import REPLAY, TINY, Drift, Faulty, assert_same_run, stop_at
from twin_envs import Relay

import tandem
from tandem.envs.calls import Call
from tandem.envs.factory import EnvFactory
from tandem.spaces.spec import Interface

SHORT = TINY | REPLAY | {"steps": 300, "eval_every": 0}
slow = pytest.mark.slow


class OnlyOne(Drift):
    """Ends any process that makes a second."""

    def __init__(self):
        if os.environ.get("MADE_BY") == str(os.getpid()):
            os._exit(3)
        os.environ["MADE_BY"] = str(os.getpid())
        super().__init__()


class Sharing(Drift):
    shared = np.zeros(1)
    position = property(lambda self: self.shared[0], lambda self, value: self.shared.fill(value))


@pytest.fixture(autouse=True)
def leaving_no_process():
    before = set(psutil.Process().children())
    yield
    assert {child for child in psutil.Process().children() if "tandem" in str(child.cmdline())} <= before


def ticks(env, count=30, calls=(), retry=False, **settings):
    """What three copies give under one action, and the seeds of the episodes that each began."""
    settings, begun = Anything(num_envs=3, **settings), [[], [], []]

    def seeds(copy, episode):
        begun[copy].append(10 * episode + copy)
        return begun[copy][-1]

    factory = EnvFactory(env, None, settings)
    interface = Interface(factory.spaces, settings)
    envs = factory.copies(interface, 3, seeds, retry=retry)
    action = jax.tree.map(lambda leaf: np.stack([leaf + 1] * 3), interface.codec.blank().action)
    try:
        answers = [envs.call(call) for call in calls]
        return [envs.step(action) for _ in range(count)], begun, answers
    finally:
        factory.release(envs)


@pytest.mark.parametrize("env", [Drift, pytest.param(Relay, marks=slow)])
def test_steps_are_the_same_as_in_this_process(env):
    calls = [Call("set_friction", [0.25], {})] if env is Drift else []
    here, there = (ticks(env, 100, calls, action_repeat=2, subprocesses=count) for count in (0, 2))
    assert any(tick.episodes for tick in here[0])
    jax.tree.map(np.testing.assert_array_equal, here, there)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("explode", "OSError: the solver diverged"),
        pytest.param("exit", "exited.", marks=slow),
        pytest.param("crash", " in crash", marks=slow),
        pytest.param("hang", " in hang", marks=slow),
    ],
)
def test_a_failed_process_is_replaced_and_the_others_go_on(fault, words, tmp_path, caplog):
    env = functools.partial(Faulty, {0: fault}, 5, tmp_path)
    calls = [Call("set_friction", [0.25], {})]
    steps, begun, _ = ticks(env, 10, calls, subprocesses=2, env_timeout=1.5)
    (warning,) = warnings_in(caplog, "Starting another (restart 1")
    assert "Subprocess 0" in warning and words in warning
    assert begun == [[0, 10], [1, 11], [2]]
    assert steps[5].step.first.tolist() == [True, True, False] and steps[5].written.all()
    assert (steps[-1].step.observation["observation"][:, 2] == 0.25).all()


@slow
def test_an_evaluation_plays_a_lost_episode_again(tmp_path):
    run = tandem.train("td3", Drift, **SHORT | {"subprocesses": 2})
    flaky = functools.partial(Faulty, {1: "exit"}, 7, tmp_path)
    again = tandem.train("td3", Drift, **SHORT | {"subprocesses": 2, "eval_env": flaky})
    assert again.evaluate(episodes=4) == run.evaluate(episodes=4)
    assert (tmp_path / "fault-1").exists()


@pytest.mark.parametrize(
    ("algorithm", "env", "own"),
    [
        ("td3", Drift, REPLAY | {"novelty": 0}),
        pytest.param("ppo", Drift, {"rollout_length": 16, "recurrent": True, "eval_every": 170}, marks=slow),
        pytest.param("sac", Reach, REPLAY | {"hindsight": True}, marks=slow),
        pytest.param("qmix", Relay, REPLAY, marks=slow),
        pytest.param("td3", Drift, REPLAY | {"workers": 1, "eval_every": 170}, marks=slow),
    ],
)
def test_a_run_is_the_same_and_resumes_with_any_number(algorithm, env, own):
    settings = TINY | {"steps": 300, "eval_every": 0} | own
    tandem.train(algorithm, env, out="whole", **settings)
    tandem.train(algorithm, env, out="parts", callback=stop_at(150), subprocesses=True, **settings)
    tandem.train(algorithm, env, out="parts", resume=True, subprocesses=1, **settings)
    assert_same_run("whole", "parts")


@slow
def test_after_the_last_restart_the_run_stops_with_a_checkpoint():
    env = functools.partial(Faulty, {1: "explode"}, 60)
    with pytest.raises(tandem.RunError, match=r"(?s)solver diverged.*max_restarts=1"):
        tandem.train("td3", env, out="run", subprocesses=2, max_restarts=1, **SHORT)
    run = tandem.train("td3", Drift, out="run", resume=True, **SHORT)
    assert run.steps >= 300 and any(row.get("subprocesses/restarts") == 1 for row in run.metrics)


@slow
def test_a_simulator_that_can_exist_only_once_trains_and_is_scored():
    run = tandem.train("td3", OnlyOne, **SHORT | {"subprocesses": True, "eval_every": 200})
    assert "eval/return" in run.metrics[-1] and len(run.evaluate(episodes=3)["returns"]) == 3
    assert "MADE_BY" not in os.environ


@pytest.mark.parametrize(("env", "words"), [(OnlyOne, "Only one copy"), (Sharing, "copies share state")])
def test_check_names_the_setting_that_serves(env, words, monkeypatch):
    monkeypatch.setenv("MADE_BY", "")
    (problem,) = tandem.check(env, episodes=1).problems
    assert words in problem and "subprocesses=True" in problem


def test_an_error_from_a_second_copy_names_the_setting():
    makers = [Drift]
    with pytest.raises(IndexError) as caught:
        tandem.train("td3", lambda: makers.pop()(), **SHORT)
    assert "subprocesses=True" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("env", "own", "words"),
    [
        (Drift, {"subprocesses": 3}, "only num_envs=2 copies"),
        (Drift(), {"num_envs": 1}, "pass its name or its maker"),
        pytest.param(jax_envs.Match, {}, "written in JAX", marks=slow),
        pytest.param(lambda: gymnasium.make_vec("Pendulum-v1", 2), {}, "is batched", marks=slow),
        pytest.param("Pendulum-v7", {}, "Pendulum-v1", marks=slow),
    ],
)
def test_what_cannot_be_shared_is_refused(env, own, words):
    with pytest.raises(tandem.UsageError, match=words):
        tandem.train("td3", env, **SHORT | {"subprocesses": 1} | own)


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_outlives_a_run_whose_simulator_hangs(number, tmp_path):
    script = (
        "import functools, tandem; from resumable import *\n"
        "env = functools.partial(Faulty, {1: 'hang'}, 60, '.')\n"
        "tandem.train('td3', env, out='run', subprocesses=2, **TINY | REPLAY | {'eval_every': 0})"
    )
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths}) as run:
        while not (tmp_path / "fault-1").exists():
            assert run.poll() is None
            time.sleep(0.1)
        family = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert len(family) >= 2 and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert number == signal.SIGKILL or any(Path("run/checkpoints").glob("[0-9]*"))
