"""The ring and its views, held to a model that keeps every row in a list."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.replay.priorities import Priorities
from tandem.replay.ring import Ring
from tandem.replay.views import View
from tandem.types import Carry, Row, TimeStep

COLUMNS, LENGTH, TICKS, GAMMA = 4, 10, 3, 0.5
KEY = np.zeros(2, np.uint32)


def row(name=0, reward=0.0, discount=1.0, first=False, alive=True):
    """`name` identifies the row in its observation, its memory and the action that led to it."""
    name = np.int32(name)
    step = TimeStep(
        name, None, None, name, np.float32(reward), np.float32(discount), np.bool_(first), np.bool_(alive)
    )
    return Row(step, Carry(name, ()), None)


class Unstacked:
    def frames_before(self, steps):
        return ()

    def stack(self, step, frames):
        return step, frames


def view(**shape):
    return View(Unstacked(), **shape)


@jax.jit
def add(ring, priorities, rows, written):
    return ring.add(rows, written), priorities.add(ring, rows.step.first, written)


class Model:
    def __init__(self, length=LENGTH):
        self.columns, self.length = [[] for _ in range(COLUMNS)], length
        self.ring, self.priorities = Ring.empty(row(), length, COLUMNS), Priorities.empty(length * COLUMNS)

    def extend(self, ticks):
        """Each tick has a row, or None, for each column."""
        ticks = ticks + [[None] * COLUMNS] * (-len(ticks) % TICKS)
        for start in range(0, len(ticks), TICKS):
            flat = [one for tick in ticks[start : start + TICKS] for one in tick]
            rows = jax.tree.map(lambda *x: np.reshape(x, (TICKS, COLUMNS)), *(one or row(-1) for one in flat))
            written = np.reshape([one is not None for one in flat], (TICKS, COLUMNS))
            self.ring, self.priorities = add(self.ring, self.priorities, rows, written)
            for index, one in enumerate(flat):
                self.columns[index % COLUMNS] += [one.step] if one else []
        return self

    def transition(self, position, column, n_step):
        """The names of the step, action and next step, with the return and discount; or None."""
        steps = self.columns[column]
        if position < max(len(steps) - self.length, 0):
            return None
        total, factor, taken = 0.0, 1.0, 0
        for step in steps[position + 1 : position + 1 + n_step]:
            if step.first:
                break
            total, factor, taken = total + factor * step.reward, factor * GAMMA * step.discount, taken + 1
        if not taken:
            return None
        return (
            steps[position].observation,
            steps[position + 1].action,
            steps[position + taken].observation,
            total,
            factor,
        )

    def starts(self):
        return {
            (p, c) for c in range(COLUMNS) for p in range(len(self.columns[c])) if self.transition(p, c, 1)
        }


def played(events):
    """Rows for a list of ticks of events, as environments would give them."""
    ticks, alive = [], [False] * COLUMNS
    for time, tick in enumerate(events):
        ticks.append([])
        for column, event in enumerate(tick):
            name = 1000 * column + time
            if event == "idle":
                ticks[-1].append(None)
                continue
            if not alive[column] or event == "crash":
                ticks[-1].append(row(name, first=True))
            else:
                discount = {"terminate": 0.0, "discounted": 0.25}.get(event, 1.0)
                ticks[-1].append(row(name, time + 1, discount, alive=event not in ("terminate", "truncate")))
            alive[column] = bool(ticks[-1][-1].step.alive)
    return ticks


EVENTS = st.sampled_from(["step"] * 5 + ["discounted", "terminate", "truncate", "crash", "idle"])
HISTORIES = st.lists(st.lists(EVENTS, min_size=COLUMNS, max_size=COLUMNS), min_size=1, max_size=30)
EVERYWHERE = np.repeat(np.arange(-1, 31), COLUMNS), np.tile(np.arange(COLUMNS), 32)


@functools.cache
def reader(**shape):
    return jax.jit(lambda ring, start, column: view(**shape).read(ring, start, column, GAMMA))


def rows_of(batch):
    table = zip(
        batch.step.observation,
        batch.action,
        batch.next_step.observation,
        batch.reward,
        batch.discount,
        strict=True,
    )
    return [values if weight else None for values, weight in zip(table, batch.weight, strict=True)]


@pytest.mark.parametrize("n_step", [1, 4])
@settings(max_examples=60)
@given(HISTORIES)
def test_every_n_step_view_matches_the_list(n_step, events):
    model = Model().extend(played(events))
    batch = jax.device_get(reader(n_step=n_step)(model.ring, *EVERYWHERE))
    assert rows_of(batch) == [model.transition(p, c, n_step) for p, c in zip(*EVERYWHERE, strict=True)]


@settings(max_examples=40)
@given(HISTORIES)
def test_sequences_match_the_list(events):
    model, starts = Model().extend(played(events)), list(zip(*EVERYWHERE, strict=True))
    batch = jax.device_get(reader(n_step=2, length=3, burn_in=2, with_history=True)(model.ring, *EVERYWHERE))
    assert rows_of(batch) == [model.transition(p + t, c, 2) for p, c in starts for t in range(3)]
    history, counted = batch.history, batch.weight.reshape(-1, 3) > 0
    following = np.take_along_axis(history.steps.observation, history.next_index, 1)
    np.testing.assert_array_equal(following[counted], batch.next_step.observation[counted.ravel()])
    for index, (position, column) in enumerate(starts):
        if (position, column) in model.starts():
            steps = model.columns[column]
            before = [
                step.observation for step in steps[max(position - 2, len(steps) - LENGTH, 0) : position + 1]
            ]
            assert history.burn_in.observation[index][history.stored[index]].tolist() == before[:-1]
            assert history.memory[index] == before[0]


uniform_draws = jax.jit(lambda ring: ring.draw(KEY, 4000))
prioritized_draws = jax.jit(lambda ring, priorities: priorities.draw(ring, KEY, 4000, 1.0))
update = jax.jit(Priorities.update)


@settings(max_examples=40)
@given(HISTORIES)
def test_both_samplers_reach_every_transition_evenly(events):
    model = Model().extend(played(events))
    starts = model.starts()
    for sampler, drawn in enumerate(
        [uniform_draws(model.ring), prioritized_draws(model.ring, model.priorities)[:2]]
    ):
        pairs = [tuple(pair) for pair in np.transpose(drawn).tolist()]
        hits = [pair for pair in pairs if pair in starts]
        assert set(hits) == starts
        if starts:
            assert len(hits) == len(pairs) or sampler == 0
            assert all(0.5 < hits.count(start) * len(starts) / len(hits) < 1.6 for start in starts)


@pytest.mark.parametrize("recency", [0.0, 1.0, 3.0])
@pytest.mark.parametrize("ticks", [30, 150], ids=["part full", "wrapped"])
def test_a_rows_chance_is_a_power_of_its_place_from_the_oldest(recency, ticks):
    rows = [[row(first=tick == 0)] * (COLUMNS - 1) + [None] for tick in range(ticks)]
    model = Model(length=41).extend(rows)
    position, column = map(np.asarray, model.ring.draw(KEY, 60_000, recency))
    assert set(zip(position.tolist(), column.tolist(), strict=True)) <= model.starts()
    assert np.bincount(column) / len(column) == pytest.approx([1 / 3] * 3, abs=0.01)
    oldest, count = max(ticks - 41, 0), min(ticks, 41) - 1
    for each in range(COLUMNS - 1):
        shares = np.bincount(position[column == each] - oldest, minlength=count) / np.sum(column == each)
        expected = (np.arange(1, count + 1) / count) ** (1 + recency)
        np.testing.assert_allclose(np.cumsum(shares), expected, atol=0.015)


@pytest.mark.parametrize(
    ("discount", "expected"), [(1.0, [0.125, 0.125, 0.25, 0.5]), (0.0, [0.125, 0, 0, 0])]
)
def test_worked_returns_at_a_time_limit_and_a_termination(discount, expected):
    rows = [row(first=True), row(reward=1), row(reward=2), row(reward=4), row(0, 8, discount, alive=False)]
    rows += [row(first=True), row(reward=100)]
    model = Model().extend([[one] * COLUMNS for one in rows])
    batch = reader(n_step=3)(model.ring, np.arange(4), np.zeros(4, int))
    assert batch.reward.tolist() == [3, 6, 8, 8] and batch.discount.tolist() == expected


@pytest.mark.parametrize(
    ("td_lambda", "shares"), [(0.0, [1, 0, 0]), (0.5, [0.5, 0.25, 0.25]), (1.0, [0, 0, 1])]
)
def test_returns_of_drawn_lengths_are_whole_and_weighed_as_in_a_lambda_return(td_lambda, shares):
    model = Model().extend(played([["step"] * COLUMNS] * 6))
    start = np.zeros(4000, int)
    batch = view(n_step=3, td_lambda=td_lambda).read(model.ring, start, start, GAMMA, length_key=KEY)
    rows = rows_of(jax.device_get(batch))
    counts = [rows.count(model.transition(0, 0, n_step)) for n_step in (1, 2, 3)]
    assert sum(counts) == len(start)
    np.testing.assert_allclose(np.divide(counts, len(start)), shares, atol=0.03)


def test_priorities_over_fourteen_orders_of_magnitude_in_a_part_full_ring():
    model = Model(length=500).extend(played([["step"] * COLUMNS] * 100))
    position, column = np.array(sorted(model.starts())).T
    values = np.logspace(-8, 6, len(position), dtype=np.float32)
    priorities = update(model.priorities, model.ring, position, column, values)
    drawn_position, drawn_column, weight = map(np.asarray, prioritized_draws(model.ring, priorities))
    assert set(zip(drawn_position.tolist(), drawn_column.tolist(), strict=True)) <= model.starts()
    drawn = values[drawn_position * COLUMNS + drawn_column]
    np.testing.assert_allclose(weight, drawn.min() / drawn, rtol=1e-5)
    assert np.mean(drawn > 1e5) == pytest.approx(values[values > 1e5].sum() / values.sum(), abs=0.02)


def test_a_late_priority_never_lands_on_an_overwritten_row():
    model = Model().extend(played([["step"] * COLUMNS] * 15))
    late = update(model.priorities, model.ring, np.array([2]), np.array([0]), np.array([1e6], np.float32))
    assert jnp.array_equal(late.levels[0], model.priorities.levels[0]) and late.largest == 1
    timely = update(model.priorities, model.ring, np.array([12]), np.array([0]), np.array([1e6], np.float32))
    assert timely.levels[-1].sum() > 1e6
