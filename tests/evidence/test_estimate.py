import numpy as np
import pandas as pd
import pytest
from logged import SMALL, Tank, dataset, mediocre, table

import tandem
from tandem import UsageError

slow = pytest.mark.slow


def covers(interval, truth, widened=1.5):
    """With room to spare, since one interval in twenty is meant to miss."""
    return abs(truth - interval["mean"]) < widened * (interval["high"] - interval["mean"])


def switches(steps, length=20):
    """The action becomes the next state, four times in five. State 1 pays 2, state 0 pays 1."""
    random = np.random.default_rng(0)
    action = (random.random(steps) < 0.3).astype(int)
    state = np.roll(action ^ (random.random(steps) < 0.2), 1)
    state[::length] = 0
    reward = 1 + state + 0.3 * random.normal(size=steps)
    frame = pd.DataFrame({"s": state, "a": action, "r": reward, "e": np.arange(steps) // length, "c": action})
    return tandem.Dataset(
        frame, observations="s", actions="a", reward="r", episode="e", costs="c", action_space="discrete"
    )


def test_exact_values_are_found(monkeypatch):
    for module in ("estimate", "support"):  # the last layer is solved exactly, so few updates will do
        monkeypatch.setattr(f"tandem.evidence.{module}._UPDATES", 100)
    found = tandem.estimate(lambda state: 1, switches(2000), gamma=0.8)
    exact = {"policy": 1 + 4 * 1.8, "logged": 1 + 4 * (1 + 0.3 * 0.8 + 0.7 * 0.2)}
    for side, value in exact.items():
        interval = getattr(found, side)["return"]
        assert interval["mean"] == pytest.approx(value, rel=0.05) and covers(interval, value)
        assert interval["high"] - interval["low"] < 0.1 * value
    assert found.policy["cost/c"]["mean"] == pytest.approx(5, rel=0.02) and covers(
        found.logged["cost/c"], 1.5
    )
    assert not found.doubts and "better than the logged controller" in str(found)


@slow
def test_one_long_log_is_judged_in_blocks_and_a_short_one_is_not_believed():
    found = tandem.estimate(lambda state: 1, switches(3000, 3000), gamma=0.8)
    assert found.start == "any logged step" and not found.doubts
    assert covers(found.policy["return"], 1.38 + 4 * 1.8)
    assert "too little of it" in str(tandem.estimate(lambda state: 1, switches(60), gamma=0.8))


@slow
def test_it_says_when_the_logs_never_tried_the_policys_actions(caplog):
    data = dataset(table(noise=1, episodes=50))
    assert not tandem.estimate(mediocre, data).doubts
    found = tandem.estimate(lambda observation: mediocre(observation)[0] + 8, data)
    assert found.untried > 0.9 and "cannot tell" in caplog.text
    assert "The data cannot tell" in str(found) and "better" not in str(found)


@slow
def test_it_says_when_usual_actions_would_lead_beyond_the_logged_states():
    push = np.random.default_rng(0).normal(size=5000)
    level = pd.Series(push).ewm(alpha=0.1, adjust=False).mean().shift()
    frame = pd.DataFrame({"level": level, "push": push, "pay": level})
    data = tandem.Dataset(frame, observations="level", actions="push", reward="pay")
    found = tandem.estimate(lambda level: 1.5, data, gamma=0.95)
    assert found.untried < 0.1 and "edge of the logged states" in str(found)


@slow
@pytest.mark.parametrize("more", [{}, {"recurrent": True, "frame_stack": 2}], ids=["plain", "memory"])
def test_a_learnt_policys_estimate_is_its_score(more):
    data, held_out = dataset(table(episodes=400)).split(0.4)
    run = tandem.train("td3", data, steps=1000, **SMALL | more)
    found = tandem.estimate(run.policy, held_out, gamma=1)
    # The logs score -8. They never hold a memory of the policy's own actions, which costs accuracy.
    error = found.policy["return"]["mean"] - tandem.evaluate(run, Tank)["mean_return"]
    assert abs(error) < (1.2 if more else 0.4)
    assert covers(found.logged["return"], -10 * (15**2 + 10**2) / 400)
    assert "these very logs" in str(tandem.estimate(run, data))
    swapped = tandem.Dataset(table(), observations=["Phase", "Level"], actions="Valve", reward="Profit")
    with pytest.raises(UsageError, match="in that order"):
        tandem.estimate(run, swapped)


def test_bad_input_names_its_cause():
    with pytest.raises(UsageError, match=r"tandem\.Dataset"):
        tandem.estimate(mediocre, "log.csv")
    with pytest.raises(UsageError, match="no bound"):
        tandem.estimate(mediocre, switches(100), gamma=1)
