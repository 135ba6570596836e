"""Defaults that follow from an environment's agents and actions."""

import gymnasium
import pytest
from gymnasium.spaces import Box, Discrete

import tandem
from tandem.builder.recipe import Recipe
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
