"""Preferences and their utility, and what replay reads for them."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tandem import UsageError
from tandem.ops.preferences import draw_preferences, on_front_scale, utility
from tandem.replay.preferences import SHORT_EPISODE
from tandem.replay.ring import Ring
from tandem.replay.views import View
from tandem.settings.preferences import even_preferences, read_preference
from tandem.types import Carry, Row, TimeStep

KEY = np.array([0, 1], np.uint32)
NAMES = ("cost", "comfort")


def chosen(front, preferences, sharpness):
    """For each preference, the index of the best of a front's points."""
    scaled = np.broadcast_to(front, (len(preferences), *front.shape))
    return np.argmax(utility(scaled, preferences, np.full(len(preferences), sharpness)), 1)


@pytest.mark.parametrize("power", [0.7, 1, 2])
def test_even_preferences_are_even_along_a_concave_flat_or_convex_front(power):
    x = np.linspace(0, 1, 501)
    front, preferences = np.stack([x, 1 - x], 1) ** (1 / power), even_preferences(2, 11)
    found = front[chosen(front, preferences, 100.0)]
    np.testing.assert_allclose(found @ [1, -1], preferences @ [1, -1], atol=0.05)


def test_a_blunt_utility_is_the_weighted_sum_which_misses_a_concave_middle():
    front = np.array([[1, 0], [0.4, 0.4], [0, 1]])
    assert set(chosen(front, even_preferences(2, 10), 0.01).tolist()) == {0, 2}
    assert set(chosen(front, even_preferences(2, 10), 16.0).tolist()) == {0, 1, 2}


def test_an_objective_with_no_share_counts_for_nothing():
    assert chosen(np.array([[1, -1000], [0.99, 1]]), np.array([[1.0, 0]]), 16.0) == 0


def test_the_fronts_scale_ignores_units_and_each_rows_luck():
    random = np.random.default_rng(0)
    corners = np.tile([[4.0, -3], [2, -1]], (5, 1, 1))
    returns = np.array([3, -2]) + random.uniform(-1, 1, (5, 3, 2))
    plain = on_front_scale(returns, corners, np.full(5, 0.2))
    np.testing.assert_allclose(plain, (returns - [2, -3]) / 2, atol=1e-6)
    luck = 10 * random.normal(size=(5, 1, 2))
    moved = on_front_scale((returns + luck) * [1000, 1], (corners + luck) * [1000, 1], np.full(5, 0.2))
    np.testing.assert_allclose(moved, plain, atol=1e-4)


@pytest.mark.parametrize("objectives", [2, 6])
def test_drawn_and_spread_preferences_cover_the_simplex(objectives):
    drawn, spread = np.array(draw_preferences(KEY, 4000, objectives)), even_preferences(objectives, 100)
    for preferences in (drawn, spread):
        np.testing.assert_allclose(preferences.sum(1), 1, rtol=1e-5)
        np.testing.assert_allclose(preferences.mean(0), 1 / objectives, atol=0.03)
        assert (preferences.min(0) == 0).all() and (preferences.max(0) == 1).all()
    assert (drawn.max(1) == 1).mean() == pytest.approx(0.2, abs=0.03)
    assert len(np.unique(spread, axis=0)) == 100


@given(st.floats(0, 1e300), st.floats(1e-300, 1e300))
def test_only_a_preferences_ratios_count(first, second):
    share = read_preference((first, second), NAMES)
    np.testing.assert_allclose(share, np.array([first, second]) / (first + second), atol=1e-6)
    np.testing.assert_array_equal(read_preference({"comfort": second, "cost": first}, NAMES), share)


@pytest.mark.parametrize(
    "bad",
    [
        *(
            (1,),
            (1, 2, 3),
            0.5,
            [[1, 2]],
            (),
            (-0.1, 1),
            (0, 0),
            (np.nan, 1),
            (np.inf, 1),
            "cost",
            ("a", "b"),
        ),
        *(
            (None, 1),
            {"cost": 1},
            {"cost": 1, "comfrot": 1},
            {"cost": 0, "comfort": 0},
            {"cost": "a", "comfort": 1},
        ),
    ],
)
def test_a_bad_preference_is_refused_naming_the_objectives(bad):
    with pytest.raises(UsageError, match=r"preference.*cost.*comfort"):
        read_preference(bad, NAMES)


class Unstacked:
    def frames_before(self, steps):
        return ()

    def stack(self, step, frames):
        return step, ()


def replayed(episodes, capacity=400, n_step=1, played=(0.25, 0.75), gamma=0.5):
    """Every row of `episodes`, each (length, terminates). A step shows its time, and pays (1, time)."""
    time = np.concatenate([np.arange(length + 1) for length, _ in episodes]).astype(np.float32)
    last = np.append(time[1:] == 0, True)
    discount = np.ones_like(time)
    discount[last] = [not terminates for _, terminates in episodes]
    reward = np.stack([np.ones_like(time), time], 1)
    step = TimeStep(time, None, None, time, reward, discount, time == 0, ~last)
    rows = Row(step, Carry(None, None, None, np.tile(np.float32(played), (len(time), 1))), None)
    ring = Ring.empty(jax.tree.map(lambda leaf: leaf[0], rows), capacity, 1)
    for start in range(0, len(time), capacity):
        part = jax.tree.map(lambda leaf, start=start: leaf[start : start + capacity, None], rows)
        ring = ring.add(part, np.ones_like(part.step.first))
    position = np.flatnonzero(~last & (np.arange(len(time)) >= len(time) - capacity))
    view = View(Unstacked(), n_step=n_step)
    read = jax.jit(lambda ring: view.read(ring, position, 0 * position, gamma, preference_key=KEY))
    return jax.device_get(read(ring))


def test_only_short_episodes_that_terminate_are_judged_whole():
    episodes = [(3, True), (3, False), (SHORT_EPISODE, True), (SHORT_EPISODE + 1, True), (1, True)]
    batch = replayed(episodes)
    start, lengths = batch.episode_start, [length for length, _ in episodes]
    np.testing.assert_array_equal(start.short, np.repeat([True, False, True, False, True], lengths))
    np.testing.assert_allclose(start.reward[:3], [[0, 0], [1, 1], [1.5, 2]])
    np.testing.assert_allclose(start.discount[start.short], 0.5 ** batch.step.observation[start.short])
    assert start.step.first[start.short].all()


def test_an_episode_whose_start_is_overwritten_is_not_judged_whole():
    short = replayed([(5, True), (5, True)], capacity=9).episode_start.short
    np.testing.assert_array_equal(short, [False] * 2 + [True] * 5)


def test_a_row_with_a_new_preference_has_a_one_step_return():
    batch = replayed([(300, False)], n_step=3)
    kept = (batch.preference == [0.25, 0.75]).all(1)[:-2]
    assert 0.1 < kept.mean() < 0.4
    np.testing.assert_allclose(batch.reward[:-2, 0], np.where(kept, 1.75, 1))
    np.testing.assert_allclose(
        (batch.next_step.observation - batch.step.observation)[:-2], np.where(kept, 3, 1)
    )


def test_a_demonstration_always_gets_a_preference():
    np.testing.assert_allclose(replayed([(20, True)], played=(0, 0)).preference.sum(1), 1, rtol=1e-5)
