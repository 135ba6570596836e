import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax_envs
import numpy as np
import psutil
import pytest
from made_up_runs import write_curve
from objective_envs import Tug
from promises.stored_runs import STORED
from tiny_envs import QUICK, Match

import tandem
from tandem.cli import main
from tandem.cli.sweep import _varied
from tandem.storage.folder import RunFolder
from tandem.sweeps.plan import seeds_of, spread_preferences, variants_of
from tandem.sweeps.tasks import Job

SHORT = QUICK | {"steps": 400}


def test_varied_settings_form_a_product_with_readable_names():
    vary = {"lr": ["1e-3", 3e-4], "hidden": [(8,), [16, 16]]}
    assert list(variants_of(vary, Job("mpo", None, {}))) == [
        "hidden=8,lr=0.001",
        "hidden=16_16,lr=0.001",
        "hidden=8,lr=0.0003",
        "hidden=16_16,lr=0.0003",
    ]
    assert seeds_of(2, first=5) == seeds_of(np.array([5, 6]), first=0) == [5, 6]


def test_any_values_give_distinct_plain_names():
    values = [{"file": text} for text in ("../a", "..:a", "A", "a", "x" * 300, "x" * 301)]
    names = list(variants_of({"env_kwargs": values}, Job("mpo", None, {})))
    assert len({name.lower() for name in names}) == len(values)
    assert all(Path(name).name == name and len(name) < 120 for name in names)


def test_vary_is_the_inside_of_a_json_list_or_bare_words():
    words = ["kl-budgets=[0.1,0.01],[0.1,0.1]", "activation=relu,tanh", 'env_kwargs={"g":1},{"g":2}']
    assert _varied(words) == {
        "kl_budgets": [[0.1, 0.01], [0.1, 0.1]],
        "activation": ["relu", "tanh"],
        "env_kwargs": [{"g": 1}, {"g": 2}],
    }


@pytest.mark.parametrize("objectives", [2, 3])
def test_spread_preferences_treat_the_objectives_alike(objectives):
    budgets = spread_preferences(objectives, 0.2)
    assert (0.2,) * objectives in budgets
    assert {budget[1:] + budget[:1] for budget in budgets} == set(budgets)
    assert {max(budget) for budget in budgets} == {0.2}
    assert 0 < np.min(budgets) < 0.01


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 0", "'seeds' must be"),
        ("--jobs 0", "'jobs' must be"),
        ("--vary lr", "SETTING=A,B"),
        ("--vary lr=0.1,-1", "'lr' cannot be -1"),
        ("--vary lr=0.1,1e-1", "twice"),
        ("--vary lr=0.1 --vary lr=0.2", "twice"),
        ("--vary lr=0.1,0.2 --lr 0.3", "both set and varied"),
        ("--vary gama=0.1,0.2", "Did you mean 'gamma'"),
        ("--vary hidden=[8],[16", "JSON"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary buffer_size=5000,10", "more than replay holds"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(flags, message, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["sweep", "mpo", "Pendulum-v1", *flags.split()])
    assert exit.value.code == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_earlier_runs_are_never_overwritten_or_mixed_with_others():
    write_curve("sweep/seed=0", [0], env="Pendulum-v1", steps=1000, gamma=0.5)
    for options, message in [
        ({"gamma": 0.5}, "unfinished run"),
        ({"resume": True}, "'gamma' was 0.5"),
        ({"out": "sweep/seed=0"}, "single run"),
    ]:
        with pytest.raises(tandem.UsageError, match=message):
            tandem.sweep("mpo", "Pendulum-v1", **{"out": "sweep", "steps": 1000} | options)


def test_defaults_that_followed_the_environment_or_an_earlier_release_are_no_conflict():
    settings = {"steps": 20, "hidden": (4,), "eval_every": 0, "progress": False}
    run = tandem.train("mpo", "CartPole-v1", **settings)
    assert run.settings["gamma"] != tandem.MPO().gamma
    Job("mpo", "CartPole-v1", settings).require_same(RunFolder(run.dir))
    with pytest.raises(tandem.UsageError, match="'hidden' was"):
        Job("mpo", "CartPole-v1", {}).require_same(RunFolder(run.dir))
    Job("sac", None, {}).require_same(RunFolder(STORED / "sac-v1"))


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("mo-mpo", {"vary": {"kl_budgets": [(0.1, 0.1), (0.1, 0.1, 0.1)]}}, "3 values, but there are 2"),
        ("mo-mpo", {"ref_point": (0, 0, 0)}, "reference point has 3 values"),
        pytest.param("sac", {}, "reward_weights", marks=pytest.mark.slow),
    ],
)
def test_what_does_not_fit_the_environment_is_refused_before_any_training(algorithm, options, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.sweep(algorithm, Tug, jobs=1, **options, **SHORT)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_sweep_outlives_a_failure_and_then_does_only_what_is_left(capsys):
    broken, before = Path("broken").absolute(), psutil.Process().children()

    def fail_once(run, metrics):
        if run.dir.name == "kl_budgets=0.3_0.01,seed=0" and metrics["step"] > 250 and broken.exists():
            raise OSError("The licence has expired.")

    def run_sweep(**more):
        vary = {"kl_budgets": [(0.3, 0.01), (0.01, 0.3)]}
        return tandem.sweep(
            "mo-mpo", lambda: Tug(), vary=vary, out="sweep", jobs=1, callback=fail_once, **SHORT, **more
        )

    broken.touch()
    first = run_sweep()
    assert [path.name for path in first.failures] == ["kl_budgets=0.3_0.01,seed=0"]
    assert "OSError: The licence has expired." in capsys.readouterr().err
    (finished,) = first
    written = {path: path.stat().st_mtime_ns for path in finished.dir.rglob("*")}

    broken.unlink()
    runs = run_sweep(resume=True)
    assert not runs.failures
    assert [run.steps >= SHORT["steps"] for run in runs] == [True, True]
    assert written == {path: path.stat().st_mtime_ns for path in finished.dir.rglob("*")}
    assert [len(run.evaluate(1)["mean_return"]) for run in tandem.pareto(runs)] == [2, 2]
    assert Path("sweep/front.png").exists()
    assert psutil.Process().children() == before


@pytest.mark.slow
def test_preferences_are_spread_from_one_end_of_the_front_to_the_other():
    runs = tandem.sweep("mo-mpo", Tug, out="sweep", **QUICK | {"steps": 1500, "eval_every": 1500})
    pushes = [run.metrics[-1]["eval/return/reward_0"] for run in runs]
    assert len(runs) == 9
    assert max(pushes) > 0.8 and min(pushes) < -0.8


@pytest.mark.slow
def test_a_run_in_a_sweep_equals_one_alone_on_an_id_that_the_script_registered(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Registered-v0", lambda: Match())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    runs = tandem.sweep("mpo", spec.id, seeds=2, jobs=1, **SHORT)
    alone = tandem.train("mpo", spec.id, seed=1, **SHORT)
    first, second, expected = (run.policy.act(np.ones(1, np.float32)) for run in (*runs, alone))
    assert first != second == expected


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_saves_its_runs_and_leaves_no_process(number):
    script = (
        "import signal, tandem; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "tandem.sweep('mpo', 'Pendulum-v1', seeds=2, jobs=1, out='sweep', steps=10**8, learning_starts=10**6,"
        "log_every=500, hidden=(8,), callback=lambda run, metrics: open('begun', 'w').close())"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as sweep:
        while not Path("begun").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                sweep.wait(0.2)
        workers = psutil.Process(sweep.pid).children(recursive=True)
        sweep.send_signal(number)
    assert sweep.returncode == -number
    assert workers and not any(worker.is_running() for worker in workers)
    assert list(Path("sweep/seed=0/checkpoints").iterdir())
    assert not Path("sweep/seed=1").exists()


def test_seeds_share_a_compiled_environments_programs_and_each_is_the_run_that_it_would_be_alone():
    settings = {
        "steps": 2000,
        "log_every": 200,
        "eval_every": 2000,
        "num_envs": 4,
        "hidden": (8,),
        "progress": False,
    }

    def note(run, metrics):
        from tandem.learn.compilation import Compiled

        (run.dir / "traces").write_text(str(Compiled.total_traces))
        if run.settings["seed"] == 0 and len(run.metrics) == 1:
            run.call_envs("set_reward", 5.0)  # which must not reach the next seed

    runs = tandem.sweep("ppo", jax_envs.Constant, seeds=3, jobs=1, callback=note, **settings)
    assert [run.metrics[-1]["train/return"] for run in runs] == [25, 5, 5]
    _, second, third = (int((run.dir / "traces").read_text()) for run in runs)
    assert third - second <= 2  # the first state, and a review of the first rollout
    alone = tandem.train("ppo", jax_envs.Constant, seed=2, **settings)
    assert alone.policy.act([0.0]) == runs[2].policy.act([0.0]) != runs[1].policy.act([0.0])


class ManyCombinations(gymnasium.Env):
    """So many that, by default, the policy has a head for each part."""

    observation_space = gymnasium.spaces.Box(-1, 1)
    action_space = gymnasium.spaces.MultiDiscrete([5, 5, 5])

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action.sum()), True, False, {}


def test_a_sweeps_run_opens_with_the_defaults_that_its_environment_chose():
    (run,) = tandem.sweep("mpo", ManyCombinations, seeds=1, out="sweep", **SHORT)
    assert RunFolder(run.dir).settings()["max_joint_actions"] != tandem.MPO().max_joint_actions
    seen = np.ones(1, np.float32)
    np.testing.assert_array_equal(run.policy.act(seen), tandem.load(run.dir).act(seen))
