"""data/rliable.json has rliable 1.2.0's figures, from benchmarks/peers/rliable_aggregates.py."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from made_up_runs import write_curve, write_point, write_run

import tandem
from tandem.cli import main
from tandem.report import aggregates
from tandem.report.study import AGGREGATES

RLIABLE = json.loads((Path(__file__).parents[1] / "data/rliable.json").read_text())
SCORES = {method: np.array(table) for method, table in RLIABLE["scores"].items()}


def assert_like(interval, expected, sampling_error):
    value, *ends = np.squeeze(expected)
    np.testing.assert_allclose(interval.value, value, atol=1e-12)
    np.testing.assert_allclose([interval.low, interval.high], ends, atol=sampling_error)


@pytest.mark.parametrize("method", SCORES)
def test_aggregates_and_profiles_are_rliables(method):
    for name, expected in zip(RLIABLE["names"], np.transpose(RLIABLE["aggregates"][method]), strict=True):
        assert_like(aggregates.interval(AGGREGATES[name], SCORES[method]), expected, 0.021)
    profile = functools.partial(aggregates.profile, thresholds=np.array(RLIABLE["thresholds"]))
    one_run = 1.01 / SCORES[method].size
    assert_like(aggregates.interval(profile, SCORES[method]), RLIABLE["profiles"][method], one_run)


@pytest.mark.parametrize("pair", RLIABLE["improvements"])
def test_the_probability_of_improvement_is_rliables(pair):
    tables = [SCORES[method] for method in pair.split(">")]
    found = aggregates.interval(aggregates.probability_of_improvement, *tables)
    assert_like(found, RLIABLE["improvements"][pair], 0.02)


def test_the_permutation_test_counts_the_ways_to_deal_the_runs():
    high, low = np.array([[4.0], [5], [6]]), np.array([[1.0], [2], [3]])
    assert aggregates.p_value(high, low) == pytest.approx(2 / 20, abs=0.01)
    apart = np.array([0, 100])  # runs are dealt only within their task
    assert aggregates.p_value(high + apart, low + apart) == pytest.approx(2 / 400, abs=0.003)
    assert aggregates.p_value(high, high) == 1


def write_study(finals, **settings):
    """`finals` are by algorithm and environment, with a return for each seed. Every run starts at 0."""
    for (algorithm, env), returns in finals.items():
        for seed, final in enumerate(returns):
            folder = f"study/{algorithm}-{re.sub(r'[^a-zA-Z]', '', env)}-{seed}"
            write_curve(folder, [0, final], algorithm=algorithm, env=env, seed=seed, **settings)


def scores(**options):
    tandem.plot("study", out="scores.json", **options)
    return json.loads(Path("scores.json").read_text())


CLEAR = {
    ("sac", "A"): [8, 9, 10],
    ("sac", "B"): [800, 900, 1000],
    ("td3", "A"): [1, 2, 3],
    ("td3", "B"): [100, 200, 300],
}


def test_each_task_is_normalised_by_what_was_logged_there_or_by_a_given_range():
    write_study(CLEAR)
    found = scores()
    assert found["score_ranges"] == {"A": [0, 10], "B": [0, 1000]}
    np.testing.assert_allclose(found["scores"]["td3"], [[0.1, 0.1], [0.2, 0.2], [0.3, 0.3]])
    assert found["aggregates"]["sac"]["IQM"]["value"] == pytest.approx(0.9)
    assert found["verdict"][0].startswith("sac has the highest") and "It beats td3" in found["verdict"][1]

    main(["plot", "study", "--score-range", "A", "-1e1", "10", "--out", "scores.json"])
    moved = json.loads(Path("scores.json").read_text())
    np.testing.assert_allclose(moved["scores"]["td3"], [[0.55, 0.1], [0.6, 0.2], [0.65, 0.3]])


@pytest.mark.parametrize("seeds", [1, 2])
def test_too_few_runs_beat_nothing_however_far_apart(seeds):
    write_study({key: returns[:seeds] for key, returns in CLEAR.items()})
    verdict = " ".join(scores()["verdict"])
    assert "cannot tell it from td3" in verdict
    assert ("[" in verdict) == (seeds > 1)


def test_the_verdict_owns_up_to_what_it_left_out_and_to_an_unfair_race():
    write_study(CLEAR | {("sac", "C"): [1]})
    write_curve("study/sac-A-2", [0, 10], algorithm="sac", env="A", seed=2, steps=900)
    write_curve("study/td3-B-0", [0, 0, 100], algorithm="td3", env="B", seed=0)
    found = scores()
    verdict = " ".join(found["verdict"])
    assert found["tasks"] == ["A", "B"] and found["raw_scores"]["sac"] == [[8, 800], [9, 900]]
    assert "unfinished or with no final eval/return: 1 run" in verdict
    assert "equally many on each task: 1 run" in verdict
    assert "a score there: C" in verdict
    assert "On B, the runs had different numbers of steps" in verdict and "On A" not in verdict


def test_the_verdict_names_a_broken_limit_and_goes_by_a_shared_best_metric():
    for algorithm, cost, won in [("sac", 2, 0.9), ("mpo", 0.5, 0.1)]:
        rows = [{"eval/return": -won, "eval/won": won, "eval/cost/wear": cost}]
        write_run(f"study/{algorithm}", rows, algorithm, cost_limits={"wear": 1}, best_metric="won")
    found = scores()
    assert found["metric"] == "eval/won" and list(found["scores"]) == ["sac", "mpo"]
    assert [line for line in found["verdict"] if "limit" in line] == [
        "sac ended over a limit in 1 of 1 run, which all count."
    ]


def test_the_report_opens_with_the_verdict_and_names_stay_text():
    write_study({(algorithm, f"<b>{env}$"): returns for (algorithm, env), returns in CLEAR.items()})
    tandem.plot("study", out="report.html")
    page = Path("report.html").read_text()
    places = [
        page.index(text) for text in ("It beats td3", "<h2>Over all", "<h2>Performance", "<h2>Learning")
    ]
    assert places == sorted(places) and places[0] < page.index("<h2>")
    assert "<b>" not in page and "&lt;b&gt;A$" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score_ranges": {"a": (0, 1)}}, "the tasks are: A, B. Did you mean 'A'"),
        ({"score_ranges": {"A": (1, 0)}}, "the lower first"),
        ({"score_ranges": {"A": (0, "inf")}}, "two finite numbers"),
        ({"score_ranges": {"A": 3}}, "two finite numbers"),
        ({"score_ranges": {"A": (0, 1)}, "out": "curves.png"}, "are for aggregates"),
        ({"metric": "mpo/temperature"}, "final scores alone"),
    ],
)
def test_bad_options_are_refused(options, message):
    write_study(CLEAR)
    with pytest.raises(tandem.UsageError, match=message):
        tandem.plot("study", **{"out": "scores.json"} | options)


def test_runs_with_nothing_to_aggregate_say_why():
    write_study({("sac", "A"): [1, 2]})
    with pytest.raises(tandem.UsageError, match="over several algorithms"):
        scores()
    write_point("study/two", (1, 2))
    with pytest.raises(tandem.UsageError, match="no one score"):
        scores()
