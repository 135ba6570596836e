"""The statistics by themselves, on streams whose right answers are known."""

import jax
import numpy as np
import pytest

from tandem.learn import return_scale, running_moments
from tandem.learn.normalizers import LargestReward, OutlierWatch
from tandem.learn.outliers import review_observations, review_rewards
from tandem.learn.return_scale import OpenReturns, RewardHistory, RewardStream
from tandem.spaces.moments import Measured, Moments

update_moments = jax.jit(running_moments.update_moments)
update_return_scale = jax.jit(return_scale.update_return_scale)


def noise(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, count)


def split(values):
    rounded = np.float32(values)
    return rounded, np.float32(values - rounded)


class Sensor:
    """One feature's moments after a stream of values, taken `rollout` at a time."""

    def __init__(self, values, rollout=64, wide=False):
        self.wide = wide
        self.moments = Moments.empty(self.measured(np.zeros(1), np.ones(1, bool)))
        spread, watch = running_moments.Spread(*np.zeros((3, 1), np.float32)), OutlierWatch.empty((1,))
        self.glitches = []
        for start in range(0, len(values), rollout):
            chunk = values[start : start + rollout]
            padded, counted = np.resize(chunk, rollout), np.arange(rollout) < len(chunk)
            measured = self.measured(np.where(counted, padded, np.nan), counted)
            moments, spread, _ = jax.device_get(update_moments(self.moments, spread, measured))
            *reviewed, watch, glitch = review_observations(
                moments, spread, watch, measured, np.arange(start, start + rollout)
            )
            self.moments, spread = jax.tree.map(np.float32, reviewed)
            self.glitches += [(glitch.value, glitch.step)] if glitch else []

    def measured(self, values, counted):
        rounded, remainder = split(values[:, None])
        return Measured(rounded, remainder if self.wide else None, counted)

    def read(self, values):
        rounded, remainder, _ = self.measured(np.asarray(values, float), None)
        return np.asarray(self.moments.standardize(rounded, remainder))[:, 0]

    def standardizes(self, values, tolerance=0.1):
        read = self.read(values)
        return abs(read.mean()) < tolerance and abs(read.std() - 1) < tolerance


def test_moments_match_numpy_and_leave_a_constant_feature_near_zero():
    values = np.random.default_rng(0).normal(1000, 50, 1500)
    assert Sensor(values).standardizes(values, tolerance=1e-3)
    for wide in (False, True):
        constant = Sensor(np.full(1500, 1234.567), wide=wide)
        assert abs(constant.read([np.float32(1234.567)])[0]) < 0.05


@pytest.mark.parametrize(("step", "rollout"), [(0, 1), (1, 1), (0, 64), (30, 64), (300, 64), (300, 400)])
@pytest.mark.parametrize("glitch", [65535, 1e12, -999, 3e38])
def test_a_glitch_is_left_out_and_reported_with_its_step(glitch, step, rollout):
    values = noise(1250)
    values[step] = glitch
    sensor = Sensor(values, rollout)
    assert sensor.standardizes(noise(1000, seed=1))
    assert sensor.glitches == [(np.float32(glitch), step)]


@pytest.mark.parametrize(
    ("where", "glitches"),
    [
        (slice(10, 50), 65535),  # a burst, early
        (slice(1000, 1200), 1e4 * noise(200, seed=2)),  # one of garbage
        (slice(1000, 3000), 65535),  # stuck
        (slice(1000, 3000), 1372 + noise(2000, seed=2)),  # failed, and then mended
        (slice(7, None, 50), -999),  # dropouts
    ],
)
def test_many_glitches_are_outlasted_too(where, glitches):
    values = noise(5000)
    values[where] = glitches
    assert Sensor(values).standardizes(noise(1000, seed=1))


def test_a_glitch_is_left_out_whatever_the_units():
    values = 1e-3 * noise(2000)
    values[700] = 1
    assert Sensor(values).standardizes(1e-3 * noise(1000, seed=1))


@pytest.mark.parametrize("rollout", [64, 1024])
@pytest.mark.parametrize(
    ("unit", "offset", "gain"), [(1, 100, 1), (1, 0, 100), (1e-3, 100, 1), (1, -1e5, 1e3)]
)
def test_a_range_that_moves_or_widens_is_followed_with_no_warning(unit, offset, gain, rollout):
    sensor = Sensor(unit * np.concatenate([noise(20_000), offset + gain * noise(4096, seed=1)]), rollout)
    read = sensor.read(unit * (offset + gain * noise(1000, seed=2)))
    # A wider range may be merged with the one inside it, which is five sixths of the samples.
    assert abs(read.mean()) < 0.2 and 0.8 < read.std() < (1.2 if offset else 3)
    assert not sensor.glitches


def test_a_level_that_differs_in_each_long_episode_is_covered_as_a_whole():
    levels = np.random.default_rng(0).uniform(1e5, 3e5, 30)
    sensor = Sensor(np.repeat(levels, 1000) + noise(30_000))
    assert sensor.standardizes(levels, tolerance=0.3)


@pytest.mark.parametrize("level", [1, 255, 1e-3])
def test_a_rare_flag_stays_visible_and_is_no_glitch(level):
    values = np.zeros(35_000)
    values[5000::10_000] = level
    sensor = Sensor(values)
    np.testing.assert_allclose(sensor.read([0, level]), [0, 10], atol=0.05)
    assert not sensor.glitches


@pytest.mark.parametrize(("jitter", "size"), [(0, 100), (1e-9, 0.1)])
def test_a_feature_that_mostly_rests_keeps_the_sizes_of_its_events(jitter, size):
    values = jitter * noise(20_000)
    values[2000::40] = size * np.random.default_rng(0).exponential(size=450)
    sensor = Sensor(values)
    assert np.sqrt(sensor.moments.variance[0]) == pytest.approx(values.std(), rel=0.2)
    assert not sensor.glitches


@pytest.mark.parametrize(("centre", "width"), [(1.7e9, 30), (1.7e12, 30), (48.1234567, 1e-5)])
def test_wide_numbers_are_centred_before_they_are_rounded(centre, width):
    sensor = Sensor(centre + width * noise(3000), wide=True)
    assert sensor.standardizes(centre + width * noise(1000, seed=1))
    assert not sensor.glitches


def scale_after(rewards, gamma=0.9, ends=(), half_life=1e4):
    """The scale after rollouts of 64, and the steps of any glitches. `ends` are those that terminate."""
    discounts = np.ones(len(rewards), np.float32)
    discounts[list(ends)] = 0
    peak, past = np.float32(0), np.zeros(1, np.float32)
    history, ahead, largest = RewardHistory.empty(peak), OpenReturns.empty(past), LargestReward.empty(())
    glitches = []
    for start in range(0, len(rewards), 64):
        reward, discount = (np.float32(each[start : start + 64, None]) for each in (rewards, discounts))
        stream = RewardStream(reward, discount, np.ones(reward.shape, bool))
        scale = jax.device_get(update_return_scale(peak, history, past, ahead, stream, gamma, half_life))
        peak, history, past, ahead = scale.peak, scale.history, scale.past_returns, scale.open_returns
        if scale.surprising:
            largest, glitch = review_rewards(history, largest, stream, np.arange(start, start + 64))
            glitches += [glitch.step] if glitch else []
    return scale, glitches


def test_the_scale_is_that_of_the_largest_return_from_any_step():
    tolls = np.tile([*[-1] * 63, 18], 8)
    assert scale_after(tolls, ends=range(63, 512, 64))[0].peak == pytest.approx(18)
    # This return starts in one rollout and lies mostly in the next.
    rewards = np.roll(np.tile([10, *[1] * 99, *[0] * 28], 8), 60)
    assert scale_after(rewards)[0].peak == pytest.approx(10 + 9, rel=1e-3)


@pytest.mark.parametrize("where", [slice(0, 1), slice(700, 701), slice(700, 712), slice(100, 900, 300)])
@pytest.mark.parametrize("glitch", [1e4, -1e9])
def test_a_few_wild_rewards_are_held_and_reported(glitch, where):
    rewards = np.ones(1024)
    rewards[where] = glitch
    scale, glitches = scale_after(rewards)
    assert scale.peak == pytest.approx(10, rel=0.01) and scale.bound <= 25
    assert glitches == [where.start]


def test_a_glitch_that_is_the_very_first_reward_is_found_out():
    rewards = np.zeros(1024)
    rewards[10], rewards[200::100] = 1e9, 1
    scale, glitches = scale_after(rewards)
    assert scale.peak == pytest.approx(1, rel=0.01)
    assert glitches == [10]


def test_one_copy_that_starts_at_its_goal_does_not_make_the_others_rewards_glitches():
    rewards = np.full(1024, -14.0)
    rewards[:64:4] = -0.01
    assert not scale_after(rewards)[1]


@pytest.mark.parametrize(("usual", "prize", "final"), [(1, 200, False), (0.1, 100, True), (0, 1, False)])
def test_a_large_reward_that_recurs_counts_in_full_with_no_warning(usual, prize, final):
    rewards = np.full(6400, float(usual))
    rewards[2000::1000] = prize
    scale, glitches = scale_after(rewards, ends=range(2000, 6400, 1000) if final else ())
    assert min(scale.peak, scale.bound) >= prize and not glitches


def test_the_scale_falls_once_large_returns_are_old_but_not_in_a_dry_spell():
    early = np.full(640, 1000.0)
    assert 10 <= scale_after(np.concatenate([early, np.ones(6400)]), half_life=4.0)[0].peak <= 21
    assert scale_after(np.concatenate([early, np.zeros(6400)]), half_life=4.0)[0].peak > 5000
