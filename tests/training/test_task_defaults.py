"""Defaults that follow from an environment's agents and actions."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from resumable import REPLAY, TINY, Drift

import tandem
from tandem.builder.recipe import Recipe
from tandem.learn.live import with_changes
from tandem.spaces.description import EnvSpaces
from tandem.storage.folder import RunFolder
from tandem.training.task_defaults import with_task_defaults


@pytest.mark.parametrize(
    ("discrete", "given", "gamma"),
    [(True, {}, 0.99), (False, {}, 0.98), (True, {"gamma": 0.9}, 0.9), (True, {"hindsight": True}, 0.95)],
)
def test_discrete_actions_look_further_ahead_unless_told_otherwise(discrete, given, gamma):
    spaces = EnvSpaces.single(Box(0, 1), Discrete(2) if discrete else Box(0, 1))
    assert with_task_defaults(Recipe.of("mpo", given), spaces).settings.gamma == gamma


def test_ppo_explores_more_with_actions_of_both_kinds():
    mixed = EnvSpaces.single(Box(0, 1), gymnasium.spaces.Tuple([Discrete(2), Box(0, 1)]))
    weights = [
        with_task_defaults(Recipe.of("ppo", given), mixed).settings.entropy_weight
        for given in ({}, {"preset": "reference"}, {"entropy_weight": 0.01})
    ]
    assert weights == [0.05, 0, 0.01]


@pytest.mark.parametrize(("given", "gamma"), [({}, 0.99), ({"gamma": 0.98}, 0.98)])
def test_the_value_is_stored_and_kept_on_resuming(given, gamma):
    spaces = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    tandem.Agent("sac", *spaces, out="run", buffer_size=2000, **given).save()
    resumed = tandem.Agent("sac", *spaces, out="run", resume=True)
    assert RunFolder("run").settings()["gamma"] == gamma
    assert resumed.get_state()["train.learner.non_trainable.live.gamma"] == pytest.approx(gamma)


EFFICIENT = {"preset": "sample-efficient"}
TUNED = {"critic": "categorical", "recency": 1.0}
FAST = {"critics": 1, "layer_norm": "all"}
BOX = Box(-1, 1)


def tuned_values(algorithm="mpo", action=BOX, among=TUNED, **given):
    """Those `among` some values that a new run takes."""
    settings = with_task_defaults(Recipe.of(algorithm, given), EnvSpaces.single(BOX, action)).settings
    return {name for name, value in among.items() if getattr(settings, name) == value}


@pytest.mark.parametrize(
    ("given", "left_out"),
    [
        ({}, set()),
        ({"critic": "scalar"}, {"critic"}),
        ({"algorithm": "mog-mpo"}, {"critic"}),
        ({"normalize_returns": False}, {"critic"}),
        ({"prioritized": True}, {"recency"}),
        ({"demonstrations": "logs-v0"}, {"recency"}),
        ({"action": Discrete(2)}, set(TUNED)),
        ({"algorithm": "mo-mpo"}, set(TUNED)),
        ({"algorithm": "sac"}, set(TUNED)),
        ({"cost_limits": {"wear": 1}}, set(TUNED)),
        ({"preset": "fast"}, set(TUNED)),
    ],
    ids=lambda value: str(sorted(value)) if isinstance(value, set) else str(value),
)
def test_sample_efficient_mpo_takes_the_tuned_values_that_go_with_its_other_settings(given, left_out):
    assert tuned_values(**EFFICIENT | given) == TUNED.keys() - left_out


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ({}, ["critics", "layer_norm"]),
        ({"algorithm": "dmpo"}, ["critics", "layer_norm"]),
        ({"pessimism": "always"}, ["layer_norm"]),
        ({"layer_norm": "off"}, []),
        ({"action": Discrete(2)}, []),
        ({"hindsight": True}, []),
        ({"algorithm": "mo-mpo"}, []),
        ({"algorithm": "sac"}, []),
        ({"cost_limits": {"wear": 1}}, []),
    ],
    ids=str,
)
def test_fast_mpo_takes_the_tuned_values_that_go_with_its_other_settings(given, taken):
    assert sorted(tuned_values(among=FAST, **given)) == taken


@pytest.mark.parametrize(
    ("action", "given", "weight"),
    [
        (BOX, {}, 0.3),
        (Box(-1, 1, (2,)), {}, 0.15),
        (Dict({"flow": BOX, "heat": Box(0, 5, ())}), {}, 0.15),
        (Box(-1, 1, (2, 3)), {}, 0.1),
        (BOX, {"prior_weight": 0.0}, 0.0),
        (BOX, {"squashed": False}, 0.1),
        (BOX, {"start_from": "elsewhere"}, 0.1),
        (BOX, EFFICIENT, 0.1),
        (Box(-np.inf, np.inf), {}, 0.1),
        (Discrete(2), {}, 0.1),
    ],
    ids=str,
)
def test_fast_mpo_pulls_harder_toward_a_broad_policy_when_the_action_has_few_dimensions(
    action, given, weight
):
    settings = with_task_defaults(Recipe.of("mpo", given), EnvSpaces.single(BOX, action)).settings
    assert settings.prior_weight == weight


@pytest.mark.parametrize(
    ("dimensions", "given", "stddev", "td_lambda"),
    [
        (3, {}, 1, 1),
        (6, {}, 1.41, 0.6),
        (12, {}, 1.5, 0.6),
        (6, {"n_step": 5}, 1.41, 1),
        (6, {"n_step": 1}, 1.41, 1),
        (6, {"prior_weight": 0.0}, 1, 0.6),
        (6, {"stddev_range": (0.1, 0.9)}, 1, 0.6),
        (6, {"squashed": False}, 1, 0.6),
        (6, EFFICIENT, 1, 1),
    ],
    ids=str,
)
def test_many_dimensions_get_a_broader_prior_and_shorter_returns(dimensions, given, stddev, td_lambda):
    spaces = EnvSpaces.single(BOX, Box(-1, 1, (dimensions,)))
    settings = with_task_defaults(Recipe.of("mpo", given), spaces).settings
    assert (settings.prior_stddev, settings.td_lambda) == (stddev, td_lambda)


@pytest.mark.parametrize("algorithm", ["td3", "qmix"])
def test_td_lambda_is_refused_with_one_step_returns(algorithm):
    with pytest.raises(tandem.UsageError, match="n_step=2 or more"):
        Recipe.of(algorithm, {"td_lambda": 0.5, "n_step": 1})


def test_a_prior_with_no_weight_is_pointed_out_but_a_callback_may_turn_it_off():
    assert "prior_weight=0" in tandem.MPO(prior_stddev=2, prior_weight=0).cautions(False)[0]
    settings = with_task_defaults(Recipe.of("mpo"), EnvSpaces.single(BOX, Box(-1, 1, (6,)))).settings
    assert not settings.cautions(False)
    assert with_changes(settings, {"prior_weight": 0}).prior_stddev == settings.prior_stddev


@pytest.mark.parametrize(
    ("observation", "action", "given", "decay"),
    [
        (BOX, BOX, {}, 0.2),
        (BOX, BOX, {"weight_decay": 0.0}, 0),
        (BOX, BOX, {"encoder": lambda spec, key: None}, 0),
        (BOX, BOX, {"start_from": "elsewhere"}, 0),
        (BOX, BOX, {"recurrent": True}, 0),
        (BOX, BOX, {"hindsight": True}, 0),
        (BOX, BOX, EFFICIENT, 0),
        (BOX, Discrete(2), {}, 0),
        (Box(0, 255, (16, 16, 3), np.uint8), BOX, {}, 0),
    ],
)
def test_fast_mpo_decays_only_dense_layers_that_start_afresh(observation, action, given, decay):
    settings = with_task_defaults(Recipe.of("mpo", given), EnvSpaces.single(observation, action)).settings
    assert settings.weight_decay == decay


def test_an_action_with_no_dimensions_is_refused_by_name():
    with pytest.raises(tandem.UsageError, match="is empty"):
        tandem.Agent("mpo", BOX, Box(-1, 1, (0,)))


@pytest.mark.parametrize("networks", [{}, {"critics": 2, "layer_norm": "first"}], ids=["new", "old"])
def test_whatever_starts_from_fast_mpo_takes_its_networks(networks, caplog):
    short = TINY | REPLAY | {"steps": 200, "eval_every": 0}
    tandem.train("mpo", Drift, out="first", **short | networks)
    tandem.train("mpo", Drift, out="first", resume=True, **short | {"steps": 300})
    tandem.train("mpo", Drift, out="second", start_from="first", **short)
    spaces = Drift().observation_space, Drift().action_space
    tandem.Agent("mpo", *spaces, out="agent", start_from="first", buffer_size=2000).save()
    assert "afresh" not in caplog.text
    expected = {"critics": 1, "layer_norm": "all"} | networks
    for folder in ("first", "second", "agent"):
        assert {name: RunFolder(folder).settings()[name] for name in expected} == expected
    tandem.Agent("sac", *spaces, out="sac", start_from="first", buffer_size=2000).save()
    assert {name: RunFolder("sac").settings()[name] for name in expected} == expected | {"critics": 2}


@pytest.mark.parametrize("critic", [{}, {"critic": "scalar"}], ids=["new", "old"])
def test_sample_efficient_mpo_resumes_and_goes_on_with_the_critic_of_the_earlier_run(critic, caplog):
    short = TINY | REPLAY | EFFICIENT | {"steps": 200, "eval_every": 0}
    tandem.train(tandem.MPO(**short | critic), Drift, out="first")
    tandem.train(tandem.MPO(**short), Drift, out="first", resume=True, steps=300)
    tandem.train("mpo", Drift, out="second", start_from="first", **short)
    assert "afresh" not in caplog.text
    for folder in ("first", "second"):
        assert {name: RunFolder(folder).settings()[name] for name in TUNED} == TUNED | critic


def test_an_agent_keeps_the_critic_that_earlier_weights_fit():
    weights = tandem.Agent("mpo", BOX, BOX, buffer_size=2000, hidden=(8,), **EFFICIENT).get_weights()
    shapes = [array.shape for name, array in weights["critic"].items() if name.endswith("weight")]
    assert sorted(shapes) == [(2, 8), (2, 8), (8, 1), (8, 1)]


@pytest.mark.parametrize(
    ("given", "recent"),
    [
        ({}, True),
        ({"prioritized": True}, False),
        ({"hindsight": True}, False),
        ({"preset": "reference"}, False),
    ],
)
def test_mpo_replays_newer_rows_more_with_discrete_actions(given, recent):
    assert ("recency" in tuned_values(action=Discrete(2), **given)) == recent


@pytest.mark.parametrize("action", [BOX, Box(-1, 1, (6,)), Discrete(2)], ids=str)
def test_an_agent_replays_evenly_and_keeps_the_first_releases_networks(action):
    tandem.Agent("mpo", BOX, action, out="run", buffer_size=2000, hidden=(8,)).save()
    assert [RunFolder("run").settings()[name] for name in (*FAST, "recency", "prior_weight")] == [
        2,
        "first",
        0,
        0.1,
    ]
    stored = RunFolder("run").settings()
    assert (stored["weight_decay"], stored["prior_stddev"], stored["td_lambda"]) == (0, 1, 1)


def test_recency_is_refused_beside_priorities():
    with pytest.raises(tandem.UsageError, match="'prioritized' and 'recency'"):
        tandem.SAC(prioritized=True, recency=1)
