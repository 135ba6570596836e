"""Who plays which seat, how games are scored, and opponents that do not fit."""

import json
import shutil
from pathlib import Path

import game_envs
import numpy as np
import pytest
from game_envs import Nim, Pennies, perfect_nim, zigzag
from policy_cases import random_policy

import tandem
from tandem.cli import main
from tandem.envs.factory import EnvFactory
from tandem.spaces.seating import Seating

FILE = game_envs.__file__
STORED = Path(__file__).parents[1] / "promises/stored"
TEAMS = {"hunter": ("hunter_0", "hunter_1"), "hare": ("hare",)}
BRIEF = {
    "steps": 300,
    "num_envs": 2,
    "rollout_length": 16,
    "hidden": (8,),
    "eval_every": 300,
    "progress": False,
}
slow = pytest.mark.slow


def perfect_team(observations):
    return {player: perfect_nim(seen) for player, seen in observations.items()}


def test_one_opponent_takes_each_other_side_in_turn_and_a_dict_keeps_its_seats():
    rotating = Seating.of(TEAMS, "random")
    assert [list(rotating.opponents(seed)) for seed in (0, 1)] == [["hare"], ["hunter_0", "hunter_1"]]
    fixed = Seating.of(TEAMS, {"hunter": "random", "hunter_1": zigzag})
    assert fixed.opponents(0) == fixed.opponents(1) == {"hunter_0": "random", "hunter_1": zigzag}
    everyone = Seating.of(TEAMS, {"hunter": "random", "hare": zigzag})
    assert everyone.opponents(0) == {"hare": zigzag} and not everyone.fixed
    assert Seating.of(TEAMS, "self").has_pool
    assert not Seating.of(TEAMS, {"hunter": "self", "hare": "random"}).has_pool


def test_a_side_wins_by_its_agents_mean_return():
    seating = Seating.of(TEAMS, "random")
    lost = seating.outcomes({"hunter_0": 2, "hunter_1": 2, "hare": 3}, ["hare"])
    assert lost == {
        "wins": 0,
        "draws": 0,
        "losses": 1,
        "wins/hunter": 0,
        "draws/hunter": 0,
        "losses/hunter": 1,
    }
    among_its_own = seating.outcomes({"hunter_0": 2, "hare": 1}, [])
    assert {name for name, value in among_its_own.items() if value} == {"draws/hunter", "draws/hare"}


def test_perfect_players_score_by_seat():
    means = tandem.evaluate(perfect_team, Nim, 20, opponent=perfect_nim)["means"]
    assert (means["wins/first"], means["losses/second"], means["wins"], means["return"]) == (1, 1, 0.5, 0)
    means = tandem.evaluate(perfect_team, lambda: Nim([6]), 40)["means"]
    assert means["wins/second"] == 1 and 0.3 < means["wins/first"] < 1
    assert means["return"] == pytest.approx(means["wins"] - means["losses"])


def test_a_game_that_ends_before_the_learners_turn_counts():
    scores = tandem.evaluate(perfect_team, lambda: Nim([2]), 6, opponent=perfect_nim)
    assert scores["returns"] == [1, -1] * 3 and scores["lengths"] == [1] * 6


def test_an_opponent_that_is_a_class_begins_each_episode_anew_and_may_read_info():
    class Counting:
        moves = 0

        def __call__(self, observation, info):
            self.moves += 1
            assert info == {} and self.moves == observation[0] + 1
            return self.moves % 2

    def hunters(observations):
        return dict.fromkeys(observations, 1)

    assert tandem.evaluate(hunters, Pennies, 3, opponent={"hare": Counting})["returns"] == [4] * 3


def test_sampled_episodes_repeat_and_differ_from_the_likeliest():
    policy = random_policy("ppo", EnvFactory(Nim).spaces)
    few, many = (tandem.evaluate(policy, Nim, count, opponent=policy, sample=True) for count in (9, 30))
    assert many["lengths"][:9] == few["lengths"]
    assert many["lengths"] != tandem.evaluate(policy, Nim, 30, opponent=policy)["lengths"]


@pytest.mark.parametrize(
    ("opponent", "message"),
    [
        (lambda observation: 1, r"playing '(first|second)'.*action 1 is illegal.*legal ones are \[0\]"),
        (lambda observation: 7, "playing '(first|second)'.*7"),
        (lambda observation: None, "playing '(first|second)'"),
        ("randm", "playing 'first'.*no run there. Did you mean 'random'"),
        (STORED / "one-agent-v1", "playing 'first'.*trained for the observations"),
        (STORED / "team-v1", "playing 'first'.*learnt to play only"),
        ({"secnd": "random"}, "no team or agent.*Did you mean 'second'"),
        (3, "'opponent' cannot be 3"),
        ({}, "'opponent' cannot be"),
    ],
)
def test_a_faulty_opponent_is_named_with_its_seat(opponent, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.evaluate(perfect_team, lambda: Nim([1]), 4, opponent=opponent)


@pytest.mark.parametrize(
    ("algorithm", "env", "more", "message"),
    [
        ("ppo", "CartPole-v1", {"opponent": "random"}, "'opponent' has no effect without another agent"),
        ("sac", "CartPole-v1", {"teams": "separate"}, "'teams' has no effect without several agents"),
        ("td3", Pennies, {"opponent": "random"}, "no setting 'opponent'. Opponents are for"),
        (
            "ppo",
            Nim,
            {"opponent": "random", "pool_size": 3},
            "'pool_size' has no effect without opponent='self'",
        ),
        ("qmix", Pennies, {"opponent": "self"}, "In self-play the sides compete"),
        ("ppo", Nim, {"eval_opponent": "nowhere"}, "no run there"),
        ("mo-mpo", Pennies, {}, "several agents"),
        pytest.param(
            "ppo", "jaxmarl/MPE_simple_tag_v3", {"opponent": "random"}, "written in JAX", marks=slow
        ),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_before_training(algorithm, env, more, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.train(algorithm, env, out="run", steps=100, **more)
    assert not Path("run").exists()


@slow
def test_one_team_learns_while_another_stays_fixed():
    run = tandem.train("qmix", Pennies, steps=6000, opponent={"hare": zigzag}, progress=False)
    assert run.evaluate(5)["returns"] == [6] * 5 and run.metrics[-1]["eval/wins/hunter"] == 1
    assert [path.name for path in run.policy.export("policy.c") if path.suffix == ".c"] == ["policy.c"]
    with pytest.raises(tandem.UsageError, match="never learnt to play 'hare'"):
        run.evaluate(opponent="self")
    with pytest.raises(tandem.UsageError, match=r"playing 'hare'.*does not store.*--opponent"):
        tandem.evaluate(run.dir, Pennies)
    hare = tandem.train("ppo", Pennies, steps=6000, opponent={"hunter": run}, progress=False)
    assert hare.settings["opponent"] == {"hunter": str(run.dir.absolute())}
    assert tandem.evaluate(hare.dir, Pennies, 5, opponent=run.dir)["returns"] == [0] * 5


@slow
def test_a_mixer_warns_where_rewards_cancel(caplog):
    tandem.train("vdn", Pennies, steps=3000, progress=False)
    assert "rewards cancel" in caplog.text
    caplog.clear()
    tandem.train("vdn", Pennies, steps=3000, opponent={"hare": "random"}, progress=False)
    assert "cancel" not in caplog.text


def test_a_name_that_a_team_shares_with_its_agent_means_the_agent():
    seating = Seating.of({"white": ("white", "black")}, {"white": "random"})
    assert seating.opponents(0) == seating.opponents(1) == {"white": "random"}


@slow
def test_the_commands_play_any_two_against_each_other(capsys):
    flags = [word for name, value in BRIEF.items() for word in (f"--{name}", json.dumps(value))]
    main(["train", "ppo", f"{FILE}:Nim", "--out", "a", "--opponent", f"{FILE}:perfect_nim", *flags])
    main(["train", "ppo", f"{FILE}:Nim", "--out", "b", "--opponent", '{"second": "a"}', *flags])
    main(["resume", "b", "--steps", "400"])

    def means(*words):
        capsys.readouterr()
        main(["eval", *words, "--json"])
        return json.loads(capsys.readouterr().out)["means"]

    assert means("a")["wins/second"] == 0
    one, other = means("b", "--opponent", "a"), means("a", "--opponent", '{"first": "b"}')
    assert "wins/second" not in one and one["wins"] == other["losses"] and one["return"] == -other["return"]
    assert means("a", "--opponent", "random", "--sample", "--baseline", "a")["wins"] > 0


@slow
def test_an_opponents_code_inside_a_runs_folder_is_not_imported_unasked():
    Path("run").mkdir()
    shutil.copy(FILE, "run/bots.py")
    run = tandem.train("ppo", f"{FILE}:Nim", out="run", opponent="run/bots.py:perfect_nim", **BRIEF)
    assert run.evaluate(2)["means"]["wins/second"] == 0
    for unasked in (
        tandem.Run("run").evaluate,
        lambda: tandem.train("ppo", f"{FILE}:Nim", out="run", resume=True, steps=400),
    ):
        with pytest.raises(tandem.UsageError, match=r"inside the run's own folder.*--opponent"):
            unasked()
    with pytest.raises(tandem.UsageError, match="not imported unasked"):
        tandem.evaluate(tandem.load("run"), Nim)
    assert np.isfinite(tandem.Run("run").evaluate(opponent="run/bots.py:perfect_nim")["mean_return"])
