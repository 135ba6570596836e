import ast
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from own_algorithms import SMALL

import tandem
from tandem.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
TQC = f"{EXAMPLES / 'tqc.py'}:build"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def mean_return_without_jax(file, episodes):
    """Runs the example in a process in which JAX and Tandem cannot be imported."""
    program = (
        "import runpy, sys; sys.modules.update(jax=None, tandem=None); sys.argv = sys.argv[1:];"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    arguments = [EXAMPLES / "run_onnx.py", file, "Pendulum-v1", "--episodes", str(episodes)]
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return float(result.stdout.split()[-1])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_examples_use_public_names_only(path):
    public = {"tandem": {*tandem.__all__, "nets", "ops"}}
    public |= {name: set(importlib.import_module(f"tandem.{name}").__all__) for name in ("nets", "ops")}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tandem"):
            assert node.module == "tandem" and {alias.name for alias in node.names} <= public["tandem"]
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in public:
            assert node.attr in public[node.value.id]


def test_tqc_trains_and_its_file_runs_without_jax(example):
    run = tandem.train(TQC, "Pendulum-v1", steps=200, quantiles=3, eval_every=0, progress=False, **SMALL)
    assert np.isfinite(run.metrics[-1]["loss/critics"])
    main(["export", str(run.dir), "tqc.onnx", "--algorithm", TQC])

    class InPython:
        action_repeat, reset = 1, run.policy.reset
        act = run.policy.act

    expected = example("run_onnx").play(InPython(), gymnasium.make("Pendulum-v1"), seed=0)
    assert mean_return_without_jax("tqc.onnx", episodes=1) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(tandem.UsageError, match="'dropped'"):
        tandem.train(TQC, "Pendulum-v1", dropped=99)


@pytest.mark.slow
def test_tqc_swings_the_pendulum_up_reloads_and_exports(capsys):
    main(
        [
            "train",
            TQC,
            "Pendulum-v1",
            "--steps",
            "12000",
            "--hidden",
            "64",
            "64",
            "--eval-every",
            "0",
            "--out",
            "run",
        ]
    )
    main(["eval", "run", "--algorithm", TQC, "--episodes", "20", "--json"])
    reloaded = json.loads(capsys.readouterr().out)["mean_return"]
    main(["export", "run", "tqc.onnx", "--algorithm", TQC])
    exported = mean_return_without_jax("tqc.onnx", episodes=20)
    print(f"reloaded: {reloaded:.0f}, exported: {exported:.0f}")
    assert min(reloaded, exported) >= -200


@pytest.mark.slow
def test_the_plant_learns_and_carries_on(example):
    plant = example("plant_loop")
    half_open = np.mean([plant.Tank(seed).run_shift(lambda reading: [40.0]) for seed in range(10)])
    distance = plant.main("tank", steps=4000, period=0.004)
    assert distance < half_open / 2
    assert plant.main("tank", steps=4100, period=0) < half_open / 2
    assert tandem.Agent("sac", plant.READINGS, plant.VALVE, out="tank", resume=True).steps == 4100


@pytest.mark.slow
def test_cloning_reaches_the_flag(example):
    assert example("behaviour_cloning").main() > 80


@pytest.mark.slow
def test_the_arm_reaches_its_targets_without_seeing_the_payload(example, capsys):
    arm = example("robot_arm")

    class Still:
        action_repeat, reset, act = 1, lambda self: None, lambda self, *args: np.zeros(2)

    still = np.mean([arm.play(Still(), arm.loaded_arm(), seed) for seed in range(20)])
    score = arm.main()
    assert "['observation.joints', 'observation.to_target']" in capsys.readouterr().out
    print(f"score: {score:.2f}, against {still:.2f} for standing still")
    assert score > still / 3


@pytest.mark.slow
def test_the_plant_learns_on_crashing_workers_and_its_own_loop_starts_from_that(example, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES), prepend=os.pathsep)  # as for a script's own folder
    tank = example("plant_loop").Tank
    half_open = np.mean([tank(seed).run_shift(lambda reading: [40.0]) for seed in range(10)])
    simulated, distance = example("flaky_plant").main()
    assert simulated.metrics[-1]["workers/restarts"] >= 1
    assert distance < half_open / 2


@pytest.mark.slow
def test_the_heater_that_is_chosen_is_warm_enough_and_cheaper_than_the_warmest(example):
    room = example("cost_and_comfort")
    run, chosen = room.main("room")
    cost, comfort = run.evaluate(seed=1, preference=chosen)["mean_return"]
    assert 3 < (-comfort / room.HOURS) ** 0.5 < 4.5
    assert cost > 0.8 * run.evaluate(seed=1, preference=(0, 1))["mean_return"][0]


@pytest.mark.slow
def test_the_team_study_is_killed_and_rerun_and_ends_in_a_plot(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    small = "--seeds 2 --steps 6000 --eval-every 2000 --eval-episodes 4 --hidden 16"
    command, study = ["bash", EXAMPLES / "team_study.sh", *small.split()], Path("runs/study")
    with subprocess.Popen(command, start_new_session=True) as first:
        while first.poll() is None and not any(study.glob("qmix/*/checkpoints/*/state.safetensors")):
            time.sleep(0.01)
        family = psutil.Process(first.pid).children(recursive=True)
        first.kill()
        for process in family:
            process.kill()
    assert not (study / "mappo").exists()
    subprocess.run(command, check=True)
    runs = [tandem.Run(path) for path in study.glob("*/seed=*")]
    assert len(runs) == 6 and all(run.steps >= 6000 and "eval/won" in run.metrics[-1] for run in runs)
    assert (study / "wins.png").stat().st_size > 10_000


@pytest.mark.slow
def test_the_notebook_swings_the_pendulum_up():
    names = {}
    for cell in json.loads((EXAMPLES / "from_stable_baselines3.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["total"] > -400


@pytest.mark.slow
def test_the_dryer_goes_from_its_log_to_c_within_its_limit(example):
    dryer = example("logs_to_c")
    found, scores, error = dryer.main()
    assert found.difference["return"]["low"] > 0 and not found.doubts
    assert scores["difference"]["return"]["low"] > 0 and scores["limits"]["Gas"]["mean"] <= dryer.GAS_LIMIT
    assert abs(error) < 1e-3
