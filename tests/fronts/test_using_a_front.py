"""A conditioned run once it is trained: acting, exporting, scoring, choosing and plotting."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from c_policy import CPolicy
from made_up_runs import write_point
from objective_envs import Shaft, Targets, Tug
from policy_cases import OnnxPolicy
from tiny_envs import QUICK

import tandem
from tandem import UsageError
from tandem.cli import main
from tandem.storage.folder import RunFolder
from tandem.training.policy_front import PolicyFront, affordable_episodes, save_front

slow = pytest.mark.slow
NAMES = ["cost", "comfort"]
STORED = Path(__file__).parents[1] / "promises/stored/one-agent-v1"
ENV = f"{Path(__file__).parents[1] / 'objective_envs.py'}:Targets"
PREFERENCES = np.array([[1, 0], [0.7, 0.3], [2, 2], [0, 0.1]], np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = QUICK | {"steps": 1000, "eval_every": 1000, "eval_episodes": 2, "novelty": 0}
    settings |= {"objectives": NAMES, "conditioned": True, "env_kwargs": {"luck": 0.1}}
    return tandem.train("mo-mpo", Targets, out=tmp_path_factory.mktemp("front") / "run", **settings)


def actions_of(run):
    return run.policy.act_batch(np.zeros((4, 1)), None, preference=PREFERENCES)[0]


def test_a_preference_is_in_order_or_by_name_and_equal_by_default(run):
    policy, actions = tandem.load(run), actions_of(run)
    assert (np.diff(actions[:, 0]) < -0.05).all()
    np.testing.assert_allclose([policy.act([0], preference=p) for p in PREFERENCES], actions, atol=1e-6)
    np.testing.assert_allclose(policy.act([0], preference={"comfort": 3, "cost": 7}), actions[1], atol=1e-6)
    np.testing.assert_allclose(policy.act([0]), actions[2], atol=1e-6)
    seen, by_name = np.zeros((4, 1)), dict(zip(NAMES, PREFERENCES.T, strict=True))
    np.testing.assert_array_equal(policy.act_batch(seen, None, preference=by_name)[0], actions)
    np.testing.assert_allclose(
        policy.act_batch(seen, None, preference=(1, 0))[0], actions[[0] * 4], atol=1e-6
    )
    own, other = (policy.log_prob(seen, actions, preference=p) for p in (PREFERENCES, PREFERENCES[::-1]))
    assert (own > other)[[0, 3]].all()
    with pytest.raises(UsageError, match=r"\(cost, comfort\), once or in each of 4 rows"):
        policy.act_batch(seen, None, preference=PREFERENCES[:3])


def test_a_policy_with_no_preference_says_how_to_train_one(capsys):
    calls = [
        lambda: tandem.load(STORED).act(
            tandem.load(STORED)._teams["agent"].codec.spaces.observation.sample(), preference=(1, 1)
        ),
        lambda: tandem.Run(STORED).evaluate(preference=(1, 1)),
        lambda: tandem.Run(STORED).front(),
        lambda: tandem.evaluate(lambda observation: [0.0], Targets, preference=(1, 1)),
    ]
    for call in calls:
        with pytest.raises(UsageError, match="mo-mpo and conditioned=True"):
            call()


def test_in_c_the_preference_ends_the_observation(run):
    policy = CPolicy(run.policy.export("policy.c")[0])
    assert policy.places["IN"] == {"observation": 0, "preference.cost": 1, "preference.comfort": 2}
    np.testing.assert_allclose([policy.act([0, *p]) for p in PREFERENCES], actions_of(run), atol=1e-5)
    assert np.isnan([policy.act([0, *bad]) for bad in ((0, 0), (-1, 2), (np.nan, 1))]).all()


@slow
def test_in_onnx_it_is_an_input(run):
    policy = OnnxPolicy(run.policy.export("policy.onnx")[0])
    assert json.loads(policy.metadata["objectives"]) == NAMES
    feed = {"observation": np.zeros((4, 1), np.float32), "preference": PREFERENCES}
    np.testing.assert_allclose(policy.session.run(None, feed)[0], actions_of(run), atol=1e-5)
    zeros = policy.session.run(None, feed | {"preference": 0 * PREFERENCES})[0]
    np.testing.assert_allclose(zeros, actions_of(run)[[2] * 4], atol=1e-5)


@slow
@pytest.mark.parametrize("name", ["policy.onnx", "policy.c"])
def test_a_discrete_policy_with_memory_passes_its_exports_check(name):
    run = tandem.train("mo-mpo", Shaft, conditioned=True, recurrent=True, steps=500, **QUICK)
    assert run.policy.export(name)[0].exists()


def test_the_stored_front_is_what_each_preference_scores_on_the_same_episodes(run):
    stored = tandem.Run(run.dir).front()  # that run has no environment to play
    preferences, returns = stored
    assert preferences.shape == returns.shape == (100, 2) and stored.episodes == 2
    np.testing.assert_allclose(run.front(2).returns, returns, atol=1e-6)
    assert (run.front(2, seed=1, preferences=2).returns[:, 0] != returns[[0, -1], 0]).all()
    scores = run.evaluate(2, preference=preferences[30])
    np.testing.assert_allclose(scores["mean_return"], returns[30], atol=1e-6)
    with pytest.raises(UsageError, match="how many to try"):
        run.front(preferences=[(1, 0)])


@slow
def test_the_command_scores_a_preference(run, capsys):
    expected = tandem.evaluate(run, lambda: Targets(luck=0.1), 3, preference=(7, 3))["mean_return"]
    for words in (["0.7", "0.3"], ["0.7,0.3"], ['{"comfort": 3, "cost": 7}']):
        main(["eval", str(run.dir), "--env", ENV, "--episodes", "3", "--json", "--preference", *words])
        assert json.loads(capsys.readouterr().out)["mean_return"][1] == pytest.approx(expected[1], abs=1e-5)
    for words, message in (
        (["-1", "2"], "(cost, comfort)"),
        (["1"], "(cost, comfort)"),
        (["warm"], "0.7 0.3"),
    ):
        with pytest.raises(SystemExit):
            main(["eval", str(run.dir), "--env", ENV, "--preference", *words])
        assert message in capsys.readouterr().err


def made_up(returns):
    return PolicyFront(NAMES, np.linspace([1, 0], [0, 1], len(returns)), np.array(returns, float), 1)


def test_the_best_preference_keeps_the_other_objectives_above_their_floors():
    front = made_up([[3, 0], [3, 1], [2, 2], [2, 2], [2, 2], [1, 1], [1, 3]])
    assert front.best("cost") == pytest.approx({"cost": 5 / 6, "comfort": 1 / 6})  # not the dominated tie
    assert front.best("cost", at_least={"comfort": 1.5}) == pytest.approx({"cost": 0.5, "comfort": 0.5})
    assert front.best("comfort") == {"cost": 0, "comfort": 1}
    for arguments, message in [
        (("cost", {"comfort": 4}), "best of each alone is: cost 3, comfort 3"),
        (("cots",), "Did you mean 'cost'"),
        (("cost", {"warmth": 1}), "not one of the objectives"),
        (("cost", 2), "dict of numbers by objective"),
    ]:
        with pytest.raises(UsageError, match=message):
            front.best(*arguments)


def test_the_measures_of_a_known_front():
    assert made_up([[3, 1], [2, 2], [1, 3], [1, 1]]).hypervolume((0, 0)) == 6
    assert made_up([[1, 0], [0, 1]]).expected_utility() == pytest.approx(0.75, abs=0.01)


def test_a_front_takes_no_more_steps_than_training_did():
    assert [affordable_episodes([{"eval/length": n}], 200_000, 10) for n in (1, 1000, 10**6)] == [10, 2, 1]


def test_plots_and_the_report_give_its_front_beside_a_sweeps(run, capsys):
    shutil.copytree(run.dir, "runs/dial")
    save_front(RunFolder("runs/dial"), made_up([[3, 1], [2, 2], [2, 2], [1, 3]]), run.steps)
    for index, point in enumerate([(4, 0.5), (1, 1)]):
        write_point(f"runs/{index}", point, env=run.description["env_label"], kl_budgets=(0.1, 0.1 + index))
    assert [found.dir.name for found in tandem.pareto("runs")] == ["dial", "0"]
    legend = [text.get_text() for text in tandem.plot("runs", pareto=True, ref_point=(0, 0)).legends[0].texts]
    assert any(
        "conditioned=true" in text and "hypervolume 6, expected utility 2.5" in text for text in legend
    )
    assert any("hypervolume 2.5, expected" in text for text in legend)
    main(["plot", "runs/dial", "--pareto", "--ref-point", "0", "0", "--out", "report.html"])
    printed = capsys.readouterr().out
    assert (
        "3 of 4 points" in printed and "expected utility is 2.5" in printed and "preference=[1, 0]" in printed
    )
    assert "<td>6</td><td>2.5" in Path("report.html").read_text()


def test_a_damaged_or_outdated_front_is_never_shown(run):
    shutil.copytree(run.dir, "copy")
    save_front(RunFolder("copy"), made_up([[3, 1], [1, 3]]), run.steps - 1)
    with pytest.raises(UsageError, match="environment"):
        tandem.Run("copy").front()
    with pytest.raises(UsageError, match=r"No front is stored.*front\(\)"):
        tandem.plot("copy", pareto=True)
    tandem.Run("copy", env=Targets).front()
    assert len(tandem.pareto("copy")) == 1
    Path("copy/front.json").write_text('{"step": 1}')
    with pytest.raises(UsageError, match=r"front\.json is damaged"):
        tandem.Run("copy").front()


@slow
def test_a_front_of_one_point_is_warned_of(caplog):
    class Agreed(Tug):
        def step(self, action):
            return self.observe(), np.array([action, action]), True, False, {}

    tandem.train(
        "mo-mpo", lambda: Agreed(True), conditioned=True, **QUICK | {"steps": 1500, "eval_every": 1500}
    )
    assert "Every preference gives the same returns, [1.0, 1.0]" in caplog.text


@slow
def test_a_sweep_of_conditioned_runs_spreads_no_budgets():
    settings = QUICK | {"steps": 300, "eval_every": 300, "eval_episodes": 1}
    runs = tandem.sweep("mo-mpo", ENV, conditioned=True, seeds=2, jobs=1, **settings)
    assert [run.dir.name for run in runs] == ["seed=0", "seed=1"] and (runs.dir / "front.png").exists()
