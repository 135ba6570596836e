"""The penalty on changes of action, and the figure that evaluation logs."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tiny_envs import QUICK, Constant, Match

import tandem
from tandem.algorithms.smoothness import roughness
from tandem.collection.action_change import ActionChange
from tandem.types import Joint, TimeStep

slow = pytest.mark.slow


class Ripple(gymnasium.Env):
    """Shows a steady sign, which is worth following, and a ripple, which is worth a tenth as much.

    The ripple flips at every step, so it is the same after an even number of them.
    """

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs, self.time = self.np_random.choice(np.float32([-1, 1]), 2), 0
        return self.signs, {}

    def step(self, action):
        reward = float(self.signs * action @ [1, 0.1])
        self.signs, self.time = self.signs * np.float32([1, -1]), self.time + 1
        return self.signs, reward, False, self.time >= 10, {}


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("td3", {"n_step": 2, "novelty": 0}),
        pytest.param("td3", {"n_step": 2, "recurrent": True, "sequence_length": 4}, marks=slow),
        pytest.param("mpo", {"n_step": 1}, marks=slow),  # longer returns blur the ripple's small worth
        pytest.param("sac", {"n_step": 1}, marks=slow),
        pytest.param("ppo", {"steps": 30_000}, marks=slow),
    ],
)
def test_it_gives_up_a_ripple_and_keeps_what_is_steady(name, own):
    def scores(**settings):
        shared = {"progress": False, "eval_every": 0} if name == "ppo" else QUICK
        run = tandem.train(name, Ripple, gamma=0.5, **shared | {"steps": 4000} | own | settings)
        assert ("policy/action_change" in run.metrics[-1]) == bool(settings)
        return run.evaluate(episodes=8)["means"]

    rough, smooth = scores(), scores(smoothness=3.0)
    assert rough["action_change"] > 0.3
    assert smooth["action_change"] < 0.1
    assert smooth["return"] > 8


def test_a_jump_costs_far_more_than_a_ramp_of_the_same_height():
    assert roughness(np.float32(0)) == pytest.approx(0, abs=1e-7)
    assert roughness(np.float32(-2)) == roughness(np.float32(2)) > 2 * 10 * roughness(np.float32(0.2))


@slow
@pytest.mark.parametrize("name", ["maddpg", "mappo"])
def test_teams_are_smoothed_too(name):
    def change(smoothness):
        settings = {"env_kwargs": {"continuous_actions": True}, "eval_every": 0, "progress": False}
        run = tandem.train(
            name, "pettingzoo/mpe2.simple_spread_v4", steps=8000, smoothness=smoothness, **settings
        )
        return run.evaluate(episodes=8)["means"]["action_change"]

    assert change(30.0) < change(0.0) / 2


@pytest.mark.parametrize("name", ["mpo", "ppo"])
def test_discrete_actions_refuse_it(name):
    with pytest.raises(tandem.UsageError, match="'smoothness' needs continuous actions"):
        tandem.train(name, functools.partial(Match, discrete=True), smoothness=1.0)


def step_of(action, first):
    return TimeStep(None, None, None, np.float32(action), None, None, np.array(first), None)


def test_the_figure_counts_changes_within_episodes_only():
    change, both = ActionChange.empty(step_of([[0], [0]], [True, True])), np.ones(2, bool)
    change = change.after(step_of([[0], [0]], [True, True]), both)
    change = change.after(step_of([[1], [0.5]], [False, False]), both)
    change = change.after(
        step_of([[-7], [0.9]], [False, False]), np.array([True, False])
    )  # -7 is applied as -1
    change = change.after(step_of([[-1], [0.25]], [False, False]), both)
    assert [change.figures(copy)["action_change"] for copy in range(2)] == [1.0, 0.25]
    change = change.after(step_of([[0], [0]], [True, True]), both)
    change = change.after(step_of([[1], [1]], [False, False]), both)
    assert change.figures(0) == {"action_change": 0.0}


def test_the_figure_leaves_out_absent_agents():
    change = None
    for actions, present in [([0, 0], [True, True]), ([1, 0.5], [True, True]), ([1, -1], [True, False])]:
        team = step_of(None, [[False, False]])
        joint = Joint({"a": team}, {"a": np.array([present])})
        step = team._replace(
            observation=joint, first=np.array([False]), action={"a": np.float32(actions).reshape(1, 2, 1)}
        )
        change = (change or ActionChange.empty(step)).after(step, np.ones(1, bool))
    assert change.figures(0) == {"action_change": 0.5}


def test_only_continuous_actions_have_the_figure():
    settings = QUICK | {"steps": 64, "eval_every": 64, "eval_episodes": 1, "novelty": 0}
    assert tandem.train("sac", Constant, **settings).metrics[-1]["eval/action_change"] == 0
    assert (
        "eval/action_change"
        not in tandem.train("dqn", functools.partial(Constant, True), **settings).metrics[-1]
    )
