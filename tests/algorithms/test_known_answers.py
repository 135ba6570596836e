"""Every off-policy algorithm on tiny environments whose answers are known."""

import numpy as np
import pytest
from gymnasium import spaces
from harness import DISCRETE, OFF_POLICY, Bench, fast_only
from tiny_envs import Constant, Match

CATEGORICAL = ["dmpo", "d4pg"]


@pytest.mark.parametrize("member", fast_only(OFF_POLICY, "mpo"))
def test_a_time_limit_is_not_the_end_of_the_world(member):
    without_entropy = {"temperature": 0.0} if member == "sac" else {}
    bench = Bench(member, Constant, gamma=0.9, **without_entropy).train(4000)
    assert bench.values() == pytest.approx(10, abs=0.5)  # about 3.6 if it were


@pytest.mark.parametrize("member", ["mpo", "td3"])
def test_a_one_step_task_is_learnt(member):
    assert Bench(member, Match).train(2000).score() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("n_step", [1, 5])
@pytest.mark.parametrize("member", OFF_POLICY)
def test_a_one_step_task_is_learnt_whatever_the_n_step(member, n_step):
    assert Bench(member, Match, n_step=n_step).train(2000).score() > 0.85


class RawUnits(Match):
    """Pressures near 1000 beside a constant reading, and four actuators of very different ranges."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.action_space = spaces.Box(
            np.array([10, -100, 0.1, 7]), np.array([20, 100, 0.3, 7]), dtype=np.float64
        )

    def observe(self):
        return np.array([1000 + 40 * self.sign + self.np_random.uniform(-10, 10), 1234.5])

    def pay(self, action):
        best = np.array([15 + 2 * self.sign, -50 * self.sign, 0.3])  # the last is on its bound
        return self.scale * (1 - np.abs((action[:3] - best) / [5, 100, 0.1]).mean())


@pytest.mark.slow
@pytest.mark.parametrize("member", OFF_POLICY)
def test_raw_units_need_no_wrapper(member):
    for scale in (1e-3, 1e3):
        bench = Bench(member, lambda scale=scale: RawUnits(scale)).train(2000)
        assert bench.score() / scale > 0.85  # doing nothing scores 0.37
        if member in CATEGORICAL:
            assert bench.metrics["critic/edge_mass"] < 0.01


@pytest.mark.slow
def test_a_support_that_is_too_narrow_shows_in_the_edge_mass():
    bench = Bench("dmpo", Constant, support=(-1, 1)).train(1000)
    assert bench.metrics["critic/edge_mass"] > 0.5


class FewLegal(Match):
    """1,400 actions, of which the best is legal half of the time. An illegal one fails the test."""

    observation_space = spaces.Dict(
        {"sign": spaces.Box(-1, 1, (1,)), "action_mask": spaces.MultiBinary(1400)}
    )

    def __init__(self):
        super().__init__(length=3)
        self.action_space = spaces.Discrete(1400)

    def observe(self):
        self.mask = np.zeros(1400, np.int8)
        self.mask[[5, 700, 1399] if self.sign > 0 else [5, 700][: 1 + self.time % 2]] = 1
        return {"sign": super().observe(), "action_mask": self.mask}

    def pay(self, action):
        assert self.mask[action]
        return float(action == np.flatnonzero(self.mask)[-1])


@pytest.mark.parametrize("member", fast_only(DISCRETE, "mpo"))
def test_masks_hold_from_warm_up_to_evaluation(member):
    small = {"dmpo": {"atoms": 5}, "mog-mpo": {"mixture_components": 1, "mixture_samples": 1}}.get(member, {})
    bench = Bench(member, FewLegal, batch_size=16, **small).train(1000)
    assert bench.score() == 3
    assert np.isfinite(list(bench.metrics.values())).all()


class Locked(Match):
    """One action pays 100 on the first step, and on the second is illegal, where the other pays 1."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self):
        super().__init__(discrete=True, length=2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {"action_mask": np.array([1, 0])}

    def step(self, action):
        self.time += 1
        return (
            np.zeros(1, np.float32),
            [100.0, 1.0][action],
            self.time == 2,
            False,
            {"action_mask": np.array([0, 1])},
        )


@pytest.mark.slow
@pytest.mark.parametrize("member", DISCRETE)
def test_targets_ignore_illegal_actions(member):
    # The two steps look alike, so an unmasked target would feed the 100 back into itself.
    bench = Bench(member, Locked, gamma=0.9, n_step=1).train(3000)
    assert bench.values() == pytest.approx((100.9 + 1) / 2, abs=20)


class EitherPays(Match):
    """Two actions, of which the second pays 1. One step in 20 terminates."""

    def __init__(self):
        super().__init__(discrete=True, length=20)
        self.action_space = spaces.Discrete(2)

    def pay(self, action):
        return float(action)


@pytest.mark.slow
@pytest.mark.parametrize(("bootstrap", "worth"), [("sample", 0.5 / 0.24), ("mean", 0.5 + 0.76 / 0.24)])
def test_a_discrete_policy_is_valued_as_it_samples_or_by_its_likeliest_action(bootstrap, worth):
    # The prior holds the policy near even odds. A replayed action pays 0.5, and what follows 0.5 or 1 a step.
    # Steps look alike, so the discount is 0.8 * 19 / 20 = 0.76.
    settings = {"gamma": 0.8, "n_step": 1, "prior_weight": 10.0, "novelty": 0.0}
    bench = Bench("mpo", EitherPays, bootstrap=bootstrap, **settings).train(4000)
    assert bench.values() == pytest.approx(worth, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("member", OFF_POLICY)
def test_a_one_row_batch_stays_finite(member):
    bench = Bench(member, Match, batch_size=1).train(600)  # a non-finite loss or parameter would raise
    assert bench.state.learner.updates > 100
