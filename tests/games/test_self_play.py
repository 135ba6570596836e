"""The pool of past policies, and whole runs of self-play."""

import functools

import jax
import numpy as np
import pytest
from game_envs import Nim, Pennies, Recall, perfect_nim
from policy_cases import OnnxPolicy
from resumable import REPLAY, TINY, assert_same_run, last_state, stop_at

import tandem
from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.envs.factory import EnvFactory

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
ROLLOUTS = {"rollout_length": 8, "batch_size": 8}


def always(actor, action, steps):
    """Weights with which every agent takes one action."""
    weights = jax.tree.map(np.array, actor.blank_weights())
    for name, group in weights.parameters.items():
        if name.endswith("policy"):
            group["network.layers.1.bias"][action] = 50
    return weights._replace(non_trainable=weights.non_trainable._replace(steps=np.int32(steps)))


def test_past_policies_play_a_share_of_episodes_and_are_not_learnt_from():
    factory = EnvFactory(Pennies)
    chosen = {
        "opponent": "self",
        "pool_share": 0.5,
        "pool_size": 2,
        "steps": 5000,
        "num_envs": 16,
        "hidden": (4,),
    }
    actor = Recipe.of("ppo", chosen).assemble(factory.spaces)
    collector = LocalCollector(actor, factory)

    def misses(action, steps):
        """The share of episodes in which the two sides took different actions."""
        rollout, episodes, _ = collector.collect(always(actor, action, steps), 80)
        step = rollout.rows.step
        acted = {
            name: step.observation.present[name] & ~team.first
            for name, team in step.observation.teams.items()
        }
        assert all((step.action[name][flags] == action).all() for name, flags in acted.items())
        for flags in acted.values():
            assert flags[~step.first].mean() == pytest.approx(0.75, abs=0.08)
        return np.mean([episode.returns["return/hare"] == 0 for episode in episodes])

    assert misses(0, 0) == 0
    assert misses(1, 99) == pytest.approx(0.5, abs=0.1)  # the next is due at 100
    assert misses(1, 100) == pytest.approx(0.25, abs=0.1)
    assert misses(1, 200) == 0  # the oldest has gone


@pytest.mark.parametrize(
    ("algorithm", "env", "more"),
    [
        ("ppo", Nim, ROLLOUTS),
        slow("ppo", Recall, ROLLOUTS | {"recurrent": True, "memory_size": 4, "frame_stack": 2}),
        slow("mpo", Nim, REPLAY | {"prioritized": True}),
        slow("dqn", Nim, REPLAY | {"subprocesses": 1}),
        slow("dqn", Nim, REPLAY | {"workers": 1}),
        slow("sac", Pennies, REPLAY | {"opponent": "self"}),
        slow("ppo", Nim, ROLLOUTS | {"opponent": "random", "subprocesses": 1}),
    ],
)
def test_it_resumes_bit_for_bit_and_exports(algorithm, env, more, caplog):
    settings = TINY | more
    whole = tandem.train(algorithm, env, out="whole", **settings)
    tandem.train(algorithm, env, out="parts", callback=stop_at(250), **settings)
    pool = {name: array for name, array in last_state("parts")[0].items() if ".pool.members." in name}
    if more.get("opponent") != "random":
        assert any((array[0] != array[1]).any() for name, array in pool.items() if "parameters" in name)
    tandem.train(algorithm, env, out="parts", resume=True, **settings)
    assert_same_run("whole", "parts")
    assert "could not be put back" not in caplog.text
    files = whole.policy.export("policy.onnx")
    if env is Nim:
        seen = [
            {"stones": stones, "action_mask": np.array([1, stones > 1], np.int8)} for stones in range(1, 9)
        ]
        actions, _ = OnnxPolicy(files[0]).act([[each, each] for each in seen])
        for index, player in enumerate(Nim.possible_agents):
            assert actions[:, index].tolist() == [whole.policy.act({player: each})[player] for each in seen]


@pytest.mark.parametrize("algorithm", ["ppo", slow("dqn"), slow("mpo"), slow("sac")])
def test_self_play_on_defaults_learns_to_beat_a_perfect_player_from_a_won_start(algorithm):
    run = tandem.train(algorithm, Nim, steps=12_000, eval_every=6000, progress=False)
    assert run.evaluate(40, opponent=perfect_nim)["means"]["wins/first"] == 1
    last = run.metrics[-1]
    assert last["eval/wins/first"] == 1 and last["eval/return"] == pytest.approx(
        last["eval/wins"] - last["eval/losses"]
    )
    assert last["train/wins/first"] == pytest.approx(last["train/losses/second"])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_player_remembers_across_the_others_turns(algorithm):
    run = tandem.train(algorithm, Recall, steps=40_000, recurrent=True, progress=False)
    assert run.evaluate(100)["mean_return"] > 0.9
