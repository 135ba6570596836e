"""The explorer: its bonus, that it finds what noise cannot, that it fades, and that no policy holds it."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import Bench, fast_only
from resumable import REPLAY, TINY, Drift
from team_envs import Scripted
from tiny_envs import QUICK, Match, action_space, sign_of

import tandem
from tandem.algorithms.novelty import next_spread, novelty_bonus
from tandem.storage.files import read_arrays
from tandem.storage.folder import RunFolder


class Uphill(gymnasium.Env):
    """The only prize is at the top of a slope, which slides a random walk back. Climbing costs a little."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, discrete=False):
        self.action_space = action_space(discrete)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time = 0.0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        push = sign_of(action)
        self.height, self.time = np.clip(self.height + 0.1 * (push - 0.6), 0, 1), self.time + 1
        top = self.height == 1
        return np.float32([self.height]), top - 0.001 * max(push, 0), top, self.time >= 60, {}


def test_the_bonus_is_the_relative_distance_to_the_nearest_row_that_counts():
    features = np.float32([[0], [1], [4], [4.1], [10]])
    counted = np.array([True, True, True, False, True])
    distances = np.array([1, 1, 3, 6])
    bonus = novelty_bonus(features, counted)
    np.testing.assert_allclose(bonus[counted], distances / distances.mean() - 1, atol=1e-5)
    np.testing.assert_allclose(novelty_bonus(1000 * features, counted), bonus, atol=1e-4)


def test_rows_of_one_sequence_are_not_each_others_neighbours():
    bonus = novelty_bonus(np.float32([[0], [1], [3], [4]]), np.ones(4, bool), sequence=2)
    np.testing.assert_allclose(bonus, np.array([3, 2, 2, 3]) / 2.5 - 1, atol=1e-5)


def test_a_large_batch_needs_no_table_of_every_pair():
    rows = jax.ShapeDtypeStruct((50_000, 3), np.float32), jax.ShapeDtypeStruct((50_000,), bool)
    traced = jax.make_jaxpr(novelty_bonus)(*rows)
    assert max(value.aval.size for step in traced.eqns for value in step.outvars) <= 50_000 * 256


@pytest.mark.parametrize("counted", [[True, True], [True, False], [False, False]])
def test_rows_that_are_all_alike_get_no_bonus(counted):
    assert not novelty_bonus(np.ones((2, 3), np.float32), np.array(counted)).any()


def test_the_spread_falls_where_a_prize_was_lost_but_not_where_the_task_is_solved():
    lost = np.float32([0] * 99 + [5, 1e6])
    values, weight = np.stack([lost, 5 - lost], 1), np.float32([1] * 100 + [0])
    step = jax.jit(lambda spread: next_spread(spread, values, weight, scaled=True))
    low, high = np.zeros(2, np.float32), np.full(2, 0.5, np.float32)
    for _ in range(4000):
        low, high = step(low), step(high)
    assert low == pytest.approx([0.099, 0.099], abs=1e-3)
    assert high == pytest.approx([0.099, 0.5], abs=1e-3)


def test_a_doubtful_spread_among_costs_falls_but_one_beyond_doubt_stays():
    settled = np.float32([0] * 99 + [-5])
    values = np.stack([settled, settled, 5 + settled], 1)
    step = jax.jit(lambda spread: next_spread(spread, values, np.ones(100), scaled=True))
    spread = np.float32([0.35, 0.5, 0.35])
    for _ in range(4000):
        spread = step(spread)
    assert spread == pytest.approx([0.099, 0.5, 0.35], abs=1e-3)


def test_without_scaled_returns_the_spread_ignores_the_rewards_units():
    values, start = np.float32([[100], [101], [104]]), np.zeros(1, np.float32)
    small, large = (next_spread(start, unit * values, np.ones(3), scaled=False) for unit in (1e-3, 1e3))
    assert small.item() == pytest.approx(large.item(), rel=1e-3) and small > 0


@pytest.mark.parametrize("name", fast_only(["mpo", "sac", "td3", "dqn", "discrete mpo"], "mpo"))
def test_it_finds_a_prize_that_lies_behind_a_cost(name):
    env = functools.partial(Uphill, discrete=name in ("dqn", "discrete mpo"))
    bench = Bench(name.split()[-1], env, novelty=0.7, schedule_steps=20_000).train(10_000)
    if name == "sac":  # its noise gets it off the foot of the slope, where its mean action may stay stuck
        assert bench.metrics["novelty/share"] == 0
        assert np.mean([episode.returns["return"] for episode in bench.episodes[-30:]]) > 0.5
    else:
        assert bench.score(1) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpo", "dqn"])
def test_noise_alone_does_not(name):
    bench = Bench(name, functools.partial(Uphill, discrete=name == "dqn"), novelty=0, schedule_steps=20_000)
    assert max(episode.returns["return"] for episode in bench.train(10_000).episodes) <= 0


def test_it_stops_once_values_differ():
    bench = Bench("mpo", Match, novelty=0.7)
    assert bench.train(1500).metrics["novelty/share"] == 0


def test_it_stops_before_the_schedule_ends_and_no_policy_holds_it():
    run = tandem.train(
        "td3",
        functools.partial(gymnasium.wrappers.TransformReward, Drift(), lambda _: 0.0),
        **TINY | REPLAY | {"num_envs": 1, "eval_every": 0},
    )
    shares = [row["novelty/share"] for row in run.metrics if "novelty/share" in row]
    assert shares[0] == pytest.approx(0.7) and shares[-1] == 0
    for checkpoint in ("best", "final"):
        arrays, _ = read_arrays(RunFolder(run.dir).policy_file(checkpoint))
        assert {name.split(".")[1] for name in arrays if name.startswith("parameters.")} == {"policy"}


@pytest.mark.slow
def test_it_takes_only_legal_actions():
    class Masked(Uphill):
        def __init__(self):
            self.action_space = spaces.Discrete(3)

        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [1, 1, 0]}

        def step(self, action):
            assert action != 2
            return *super().step(action)[:4], {"action_mask": [1, 1, 0]}

    bench = Bench("dqn", Masked, novelty=1.0).train(1000)
    assert bench.metrics["novelty/share"] > 0.5


def test_teams_have_none_by_default_and_refuse_it_by_name():
    assert tandem.train("iql", Scripted, **QUICK | {"steps": 1}).settings["novelty"] == 0
    with pytest.raises(tandem.UsageError, match="'novelty' explores for one agent"):
        tandem.train("iql", Scripted, novelty=0.5)


@pytest.mark.parametrize("family", [tandem.MPO, tandem.SAC, tandem.DDPG, tandem.QLearning])
def test_the_published_settings_have_none(family):
    assert family(preset="reference").novelty == 0 < family().novelty
