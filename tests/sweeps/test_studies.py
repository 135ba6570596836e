"""Sweeps over several algorithms and environments."""

import json
from pathlib import Path

import jax_envs
import pytest
from made_up_runs import write_curve
from tiny_envs import QUICK, Match

import tandem
from tandem.cli import main
from tandem.cli.sweep import _listed

YAML = """\
algorithms:
  sac:
  td3: {noise: 0.3}
envs:
  Pendulum-v1: {steps: 5e2}
  Hopper-v5:
seeds: [3, 4]
vary: {lr: [1e-3, 3e-4]}
score-ranges: {Pendulum-v1: [-1200, -150]}
steps: 1_000
"""
TOML = """\
seeds = [3, 4]
steps = 1000
vary.lr = [1e-3, 3e-4]
score_ranges.Pendulum-v1 = [-1200, -150]
algorithms = { sac = {}, td3 = { noise = 0.3 } }
envs = { Pendulum-v1 = { steps = 500 }, Hopper-v5 = {} }
"""


class Planned(Exception):
    pass


@pytest.fixture
def plan_of(monkeypatch):
    """What a command would train, by the name of each run's folder."""

    def stop(plan, resume):
        raise Planned({path.name: job for path, job in plan.items()})

    monkeypatch.setattr("tandem.sweeps.sweep._unfinished", stop)

    def plan(*words):
        with pytest.raises(Planned) as caught:
            tandem.cli.sweep.main([*words, "--out", "study"])
        return caught.value.args[0]

    return plan


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML.encode()),
        ("a.yml.txt", YAML.replace("\n", "\r\n").encode("utf-16")),
        ("a.toml", TOML.encode()),
    ],
    ids=["yaml", "from-notepad", "toml"],
)
def test_a_file_gives_each_algorithm_and_environment_its_own_settings(plan_of, name, content):
    Path(name).write_bytes(content)
    plan = {folder: job.recipe.settings for folder, job in plan_of(name).items()}
    assert len(plan) == 16
    short = plan["algorithm=td3,env=pendulum-v1,lr=0.001,seed=4"]
    assert (short.steps, short.noise, short.lr, short.seed) == (500, 0.3, 1e-3, 4)
    assert plan["algorithm=sac,env=hopper-v5,lr=0.0003,seed=3"].steps == 1000

    flagged = plan_of(name, "--steps", "70", "--lr", "0.1", "--seeds", "1")
    assert len(flagged) == 4 and {job.recipe.settings.steps for job in flagged.values()} == {70}


def test_commas_part_names_except_in_brackets_and_in_files():
    assert _listed("A-v0, open_spiel/go(board_size=5,komi=1)") == [
        "A-v0",
        "open_spiel/go(board_size=5,komi=1)",
    ]
    Path("a,b.py").touch()
    assert _listed("a,b.py:make") == ["a,b.py:make"]
    assert _listed("a.py:one,a.py:two") == ["a.py:one", "a.py:two"]


def test_a_sweep_that_gains_or_loses_an_algorithm_keeps_its_runs(plan_of):
    write_curve("study/seed=0", [1], algorithm="sac", env="A-v0")
    assert list(plan_of("td3,sac", "A-v0")) == ["algorithm=td3,env=a-v0,seed=0", "seed=0"]
    write_curve("study/algorithm=td3,env=a-v0,seed=0", [1], algorithm="td3", env="A-v0")
    assert list(plan_of("td3", "A-v0")) == ["algorithm=td3,env=a-v0,seed=0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("envs: [A-v0]", "'algorithms' must be a list of names"),
        ("algorithms: [sac, sac]\nenvs: A-v0", "a name twice"),
        ("algorithms: [sac]\nenvs: A-v0\nseeds: many", "'seeds' must be a count"),
        ("algorithms: [sac]\nenvs: A-v0\nvary: {lr: 0.1}", "give a list of its values"),
        ("algorithms: {sac: 3}\nenvs: A-v0", "'sac' must hold values by name"),
        ("algorithms: [sac]\nenvs: A-v0\nstep: 3", "Did you mean 'steps'"),
    ],
)
def test_a_mistake_in_a_file_is_named(plan_of, text, message):
    Path("study.yaml").write_text(text)
    with pytest.raises(tandem.UsageError, match=f"study.yaml: .*{message}"):
        plan_of("study.yaml")


@pytest.mark.parametrize(
    ("algorithm", "env", "more", "message"),
    [
        ([], Match, {}, "at least one algorithm"),
        ("sac", [lambda: Match(), lambda: Match()], {}, "give functions different names"),
        (["td3", "sac"], Match, {"noise": 0.1}, "sac: .*noise"),
        ({"sac": {"lr": 1}}, {Match: {"lr": 2}}, {}, "'lr' is set for both sac and Match"),
        ({"sac": {"seed": 1}}, Match, {}, "other than 'seed'"),
        ("sac", Match, {"score_ranges": {"Match": (0, 1)}}, "for several algorithms"),
        (["dqn", "sac"], Match, {"jobs": 1}, "dqn on Match: "),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_it_starts(algorithm, env, more, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.sweep(algorithm, env, out="study", **more)
    assert not Path("study").exists()


def test_a_study_ends_with_its_verdict_and_environments_share_no_program(capsys):
    """The two have the same spaces, so the programs of one would run for the other, and wrongly."""
    Path("plants.py").write_text(
        "from jax_envs import Constant\n"
        "def poor(): return Constant(reward=1.0)\n"
        "def rich(): return Constant(reward=3.0)\n"
    )
    Path("quick.json").write_text(json.dumps(QUICK | {"steps": 300, "progress": True}))
    main(
        [
            "sweep",
            "td3",
            "plants.py:poor,plants.py:rich",
            "--config",
            "quick.json",
            "--jobs",
            "1",
            "--out",
            "s",
        ]
    )
    found, length = json.loads(Path("s/scores.json").read_text()), jax_envs.Constant().limit
    assert found["raw_scores"] == {"td3": [[length, 3 * length]]}
    assert found["verdict"][0] in capsys.readouterr().err
    assert found["verdict"][0] in Path("s/report.html").read_text()
