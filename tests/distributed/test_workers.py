"""Rollout workers on real Ray, which keeps to loopback."""

import contextlib
import functools
import http.server
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from resumable import REPLAY, TINY, Drift, Faulty, assert_same_run, replay_of, stop_at, tensorboard_steps

import tandem
from tandem.distributed import cluster
from tandem.envs.shipping import Shipment
from tandem.storage.folder import RunFolder

slow = pytest.mark.slow
train = functools.partial(tandem.train, "td3", out="run", resume=True, workers=2, **TINY, **REPLAY)
PENDULUM = {
    "steps": 16_000,
    "workers": 2,
    "num_envs": 2,
    "eval_every": 0,
    "progress": False,
    "hidden": (64, 64),
}


@pytest.fixture(autouse=True)
def no_process_outlives_a_run():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert [each.cmdline() for each in set(psutil.Process().children(recursive=True)) - before] == []


def observations_in(rows):
    (columns,) = (columns for name, columns in rows.items() if name.startswith("step.observation"))
    return columns


def test_workers_have_their_own_streams_and_a_lost_one_is_replaced(caplog):
    def callback(run, metrics):
        if len(run.metrics) == 1:
            assert run.call_envs("get_wrapper_attr", "index") == [0, 1, 2, 3]
            run.call_envs("set_friction", 0.25)

    def make(env_index):  # a closure, in a module that workers cannot import
        return Faulty({2: "explode"}, 70, marks, env_index=env_index)

    marks = Path.cwd()
    run = train(make, callback=callback, buffer_size=1000)
    assert "the solver diverged" in caplog.text and "in explode" in caplog.text
    last = run.metrics[-1]
    assert (last["workers/restarts"], last["workers/active"]) == (1, 2) and last["step"] >= 600
    assert 0 < last["workers/policy_lag"] <= 32 and "eval/return" in last
    assert abs(last["updates"] - 0.5 * (last["step"] - 60)) <= 32

    rows = replay_of("run")
    observations = observations_in(rows)
    assert [set(own[:, 1]) for own in observations] == [{0}, {1}, {2}, {3}]
    starts = np.concatenate(
        [own[first, 0] for own, first in zip(observations, rows["step.first"], strict=True)]
    )
    assert len(set(starts)) == len(starts)
    assert len({own[1, 0] for own in rows["step.action"]}) == 4
    assert all(own[-1, 2] == 0.25 for own in observations)
    first, alive = rows["step.first"][2], rows["step.alive"][2]
    assert (first[1:] & alive[:-1]).sum() == 1 and rows["step.discount"][2].all()  # cut, but not terminated


@slow
def test_a_worker_that_exits_and_one_that_hangs_do_not_stop_learning(caplog):
    faults = {
        "faults": [[0, "exit"], [3, "hang"]],
        "at": 1000,
        "marks": str(Path.cwd()),
        "name": "Pendulum-v1",
    }
    run = tandem.train("mpo", Faulty, env_kwargs=faults, env_timeout=10, **PENDULUM)
    assert "Worker 0 exited" in caplog.text and re.search(r"Worker 1 hung.*in hang", caplog.text, re.DOTALL)
    assert run.metrics[-1]["workers/restarts"] == 2
    assert run.metrics[-1]["workers/policy_lag"] <= 128
    assert pendulum_score(run) > -200


def pendulum_score(run):
    result = tandem.evaluate(run.policy, "Pendulum-v1", episodes=30)["mean_return"]
    print("Pendulum-v1:", result)
    return result


@contextlib.contextmanager
def two_nodes():
    """A cluster on loopback. Its one usage report goes to a server of the test's own, which refuses it."""
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(
            http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        )
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        stack.callback(sink.shutdown)
        variables = stack.enter_context(cluster.confined())
        from ray.cluster_utils import Cluster

        nodes = Cluster(shutdown_at_exit=False)
        stack.callback(nodes.shutdown)
        with cluster.environment(
            variables | {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{sink.server_port}"}
        ):
            nodes.add_node(num_cpus=1, include_dashboard=False)
            second = nodes.add_node(num_cpus=1)
        yield nodes, second


@slow
def test_a_run_outlives_a_node_and_a_cluster_that_is_too_small_is_refused(monkeypatch):
    with two_nodes() as (nodes, second):

        def lose_a_node(run, metrics):
            if metrics["step"] >= 4000 and nodes.worker_nodes:
                nodes.remove_node(second, allow_graceful=False)

        run = tandem.train("mpo", "Pendulum-v1", ray_address=nodes.address, callback=lose_a_node, **PENDULUM)
        monkeypatch.setattr(cluster, "JOIN_SECONDS", 2)
        with pytest.raises(tandem.UsageError, match=r"room for 1 workers.*needs 2"):
            train(Drift, ray_address=nodes.address)
    assert [run.metrics[at]["workers/active"] for at in (0, -1)] == [2, 1]
    assert pendulum_score(run) > -200


@slow
def test_a_lasting_failure_shows_the_simulators_traceback_and_leaves_a_checkpoint():
    with pytest.raises(
        tandem.RunError, match=r"(?s)in explode.*the solver diverged.*max_restarts=1"
    ) as error:
        train(functools.partial(Faulty, {0: "explode"}, 30), workers=1, max_restarts=1, eval_every=0)
    assert "collector.py" not in str(error.value)
    assert RunFolder("run").checkpoint_steps()[-1] >= 80
    assert train(Drift, workers=0).steps >= 600


def test_a_function_that_is_sent_to_a_worker_keeps_its_files_name_for_tracebacks():
    sent = Shipment.of(lambda x: x + 1, registry=False).open()
    assert sent(1) == 2 and sent.__code__.co_filename == __file__


@slow
def test_resuming_is_exact_with_as_many_workers_and_keeps_replay_with_another_number():
    settings = {"prioritized": True, "buffer_size": 1200}
    train(Drift, out="unbroken", **settings)
    stopped = train(Drift, callback=stop_at(300), **settings)
    shutil.copytree("run", "other")
    train(Drift, **settings)
    assert_same_run("unbroken", "run")

    before = np.concatenate(observations_in(replay_of("other")))
    run = train(Drift, out="other", workers=3, **settings)
    after = observations_in(replay_of("other"))
    assert len(after) == 6 and set(before[:, 0]) < set(np.concatenate(after)[:, 0])
    assert run.metrics[: len(stopped.metrics)] == stopped.metrics and run.metrics[-1]["workers/active"] == 3
    assert run.metrics[-1]["updates"] > stopped.metrics[-1]["updates"] + 100
    assert tensorboard_steps("other", "updates") == [row["step"] for row in run.metrics]


@slow
def test_one_worker_gives_the_run_that_no_workers_give():
    local, remote = (train(Drift, out=str(workers), workers=workers) for workers in (0, 1))
    for here, there in zip(local.metrics, remote.metrics, strict=True):
        assert {name: there[name] for name in here} | {"time": 0} == here | {"time": 0}


@slow
def test_an_on_policy_team_acts_with_the_latest_weights():
    env = "pettingzoo/mpe2.simple_spread_v4"
    run = tandem.train("mappo", env, workers=2, rollout_length=8, batch_size=8, **TINY)
    assert {row["workers/policy_lag"] for row in run.metrics} == {0} and run.metrics[-1]["updates"] > 15


SCRIPT = """
    import equinox, gymnasium, jax, tandem
    import own_algorithms, resumable

    class Mine(resumable.Drift):
        pass

    class Scale(equinox.Module):
        factor: jax.Array
        name: str = equinox.field(static=True, default="scale")

        def __call__(self, observation):
            return self.factor * observation

    class Own(tandem.OffPolicy):
        start: float = tandem.setting(1.0, "The scale's first value.")

    @tandem.with_settings(Own)
    def build(spec, key):
        plain = own_algorithms.bandit(spec, key)
        scale = tandem.Group(Scale(jax.numpy.full(3, spec.settings.start)))

        def policy(models, step, memory, context):
            scaled = step._replace(observation=models["scale"](step.observation))
            return plain.policy(models, scaled, memory, context)

        return tandem.Algorithm(groups=plain.groups | {"scale": scale}, losses=plain.losses, policy=policy)

    settings = resumable.TINY | resumable.REPLAY | {"max_restarts": 0}
    gymnasium.register("Mine-v0", entry_point="__main__:Mine")
    tandem.train(build, "Mine-v0", out="run", workers=2, start=0.5, **settings)
"""


def python_running(script):
    Path("script.py").write_text(textwrap.dedent(script))
    return [sys.executable, "script.py"], os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}


@slow
@pytest.mark.skipif(shutil.which("strace") is None, reason="needs strace")
def test_a_scripts_own_environment_and_algorithm_work_and_nothing_leaves_loopback():
    command, variables = python_running(SCRIPT)
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "--seccomp-bpf", "-f", "-qq", "-s", "0", "-e", calls, "-o", "calls.txt"]
    ended = subprocess.run([*strace, *command], env=variables, capture_output=True, text=True)
    assert ended.returncode == 0 and RunFolder("run").finished(), ended.stderr
    lines = Path("calls.txt").read_text().splitlines()
    address = re.compile(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"')
    reached = [found for line in lines if "bind(" not in line for found in address.findall(line)]
    print(len(reached), "connections, to", set(reached))
    assert reached and set(reached) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_sigterm_to_the_whole_job_leaves_a_checkpoint(number):
    command, variables = python_running("""
        import resumable, tandem
        endless = {"steps": 10**6, "checkpoint_every": 0, "eval_every": 0, "workers": 1}
        settings = resumable.TINY | resumable.REPLAY | endless
        tandem.train("td3", resumable.Drift, out="run", callback=lambda *_: open("going", "w"), **settings)
    """)
    with subprocess.Popen(command, env=variables) as driver:
        while not Path("going").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                driver.wait(0.2)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(number)
        for process in family if number == signal.SIGTERM else ():  # as a scheduler does
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        try:
            assert driver.wait(90) == -number
        finally:
            driver.kill()
    left = psutil.wait_procs(family, timeout=30)[1]
    assert family and [each.cmdline() for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    assert bool(RunFolder("run").checkpoint_steps()) == (number == signal.SIGTERM)


@pytest.mark.parametrize("listens", [False, pytest.param(True, marks=slow)])
def test_an_unreachable_cluster_is_an_error(monkeypatch, listens):
    monkeypatch.setattr(cluster, "JOIN_SECONDS", 0.2)
    with socket.socket() as own, cluster.confined() if listens else contextlib.nullcontext():
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        with pytest.raises(
            tandem.UsageError, match="could not be joined" if listens else "No Ray cluster answered"
        ):
            train(Drift, ray_address=f"127.0.0.1:{own.getsockname()[1]}")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Drift(), {"num_envs": 1, "eval_every": 0}, "not an instance"),
        (Drift, {"ray_address": "no-port"}, "HOST:PORT"),
        pytest.param(Drift, {"worker_resources": {"licence": 1}}, "room for 0 workers", marks=slow),
    ],
)
def test_what_cannot_run_on_workers_is_refused(env, settings, words):
    with pytest.raises(tandem.UsageError, match=words):
        train(env, **settings)
