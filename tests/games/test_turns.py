"""What a turn-based game stores, and what a player keeps while it waits."""

import functools

import jax
import numpy as np
import pytest
from game_envs import THREE_PLAYERS, Nim, ScriptedGame
from harness import Bench
from hypothesis import given, settings
from hypothesis import strategies as st
from policy_cases import random_policy

import tandem
from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.envs.factory import EnvFactory
from tandem.types import stack

# For each player: the move at which it decided, its reward, its discount, and the move at which it next saw.
BY_HAND = {
    "a": [(0, 1 + 2 + 16, 0.5, 4), (4, 64, 0, 6)],
    "b": [(1, 0, 0.5, 2), (2, 4 + 8 + 128, 0, 6)],
    "c": [(3, 32, 0.5, 5), (5, 256, 0, 6)],
}
CUT_AFTER_FOUR = {"a": [(0, 19, 0.5, 4)], "b": [(1, 0, 0.5, 2), (2, 12, 0.5, 4)], "c": [(3, 0, 0.5, 4)]}


def stored_transitions(bench):
    """As replay gives them to the learner, for each player in order."""
    ring = bench.state.store.ring
    starts = np.arange(int(ring.cursor[0]) - 1)
    batch = jax.device_get(jax.jit(bench.cycle.feed.view.read)(ring, starts, 0 * starts, 0.5))
    found = {}
    for name in batch.team_returns:
        own = batch.team(name)
        (now,), (later,) = (jax.tree.leaves(step.observation) for step in (own.step, own.next_step))
        counted = np.asarray(own.weight[:, 0] > 0)
        np.testing.assert_array_equal((later - now)[counted, 0, 1], own.action[counted, 0])
        columns = now[:, 0, 0], own.reward[:, 0], own.discount[:, 0], later[:, 0, 0]
        found[name] = [*map(tuple, np.stack(columns, 1)[counted].tolist())]
    return found


@pytest.mark.parametrize(
    ("more", "expected", "total"),
    [
        ({}, BY_HAND, 1511),
        pytest.param({"max_episode_steps": 4}, CUT_AFTER_FOUR, 1031, marks=pytest.mark.slow),
    ],
)
def test_a_scripted_game_stores_the_transitions_worked_out_by_hand(more, expected, total):
    plain = {"teams": "separate", "num_envs": 1, "n_step": 1, "update_every": 5, "normalize_returns": False}
    bench = Bench("dqn", ScriptedGame, **plain, overlap=False, **more).train(60)
    for player, transitions in stored_transitions(bench).items():
        assert len(transitions) >= 8
        assert transitions == (expected[player] * 20)[: len(transitions)]
    assert {episode.returns["return"] for episode in bench.episodes} == {total}


@functools.cache
def ppo_actor():
    recipe = Recipe.of("ppo", {"hidden": (4,), "num_envs": 1, "teams": {"ab": ("a", "b"), "c": ("c",)}})
    return recipe.assemble(EnvFactory(ScriptedGame).spaces)


@functools.cache
def compiled_once():
    return jax.jit(ppo_actor().explore), jax.jit(ppo_actor().follow)


@settings(max_examples=25)
@given(
    movers=st.lists(st.sampled_from("abc"), min_size=1, max_size=9),
    leave=st.sets(st.sampled_from("abc")),
    ticks=st.integers(1, 5),
)
def test_any_order_of_moves_gives_each_player_its_own_steps_in_a_row(movers, leave, ticks):
    script = [(mover, dict.fromkeys("abc", 2**time)) for time, mover in enumerate(movers)]
    actor, (explore, follow) = ppo_actor(), compiled_once()
    collector = LocalCollector(actor, EnvFactory(lambda: ScriptedGame(script, leave)))
    collector._explore, weights, rows = explore, actor.blank_weights(), []
    while sum(row.step.first for row in rows) < 4:
        rollout = collector.collect(weights, ticks).rollout
        rows += [jax.tree.map(lambda x, t=t: x[t, 0], rollout.rows) for t in np.flatnonzero(rollout.written)]
    firsts = np.flatnonzero([row.step.first for row in rows])
    rows = rows[firsts[2] : firsts[3]]
    episode = stack(rows)
    assert episode.step.alive[:-1].any() and not episode.step.alive[-1]
    for player, team, index in (("a", "ab", 0), ("b", "ab", 1), ("c", "c", 0)):
        turns = [time for time, mover in enumerate(movers) if mover == player]
        times = turns and [*turns, turns[-1] + 1 if player in leave else len(movers)]
        own = np.flatnonzero(episode.step.observation.present[team][:, index])
        step = jax.tree.map(
            lambda x, own=own, index=index: x[own, index], episode.step.observation.teams[team]
        )
        assert step.observation["observation"][:, 0].tolist() == times and (np.diff(own) == 1).all()
        assert step.reward[1:].tolist() == np.diff(2 ** np.array(times, int)).tolist()
        assert step.alive.tolist() == [place < len(turns) for place in range(len(times))]
        assert step.first.tolist() == [place == 0 for place in range(len(times))]
        for row in own[1:]:  # its recorded log-probability is that of its own action, at its own step
            _, recorded = follow(
                weights, rows[row - 1].step, rows[0].carry, rows[row].step.action, np.zeros(2, np.uint32)
            )
            assert rows[row].extras[team][index] == pytest.approx(float(recorded[team][index]), abs=1e-6)


def test_memory_carries_on_while_a_player_waits():
    policy = random_policy("ppo", EnvFactory(ScriptedGame).spaces, recurrent=True, frame_stack=2)

    def last_state(script):
        state = policy.initial_state(1)
        for player, seen in script:
            actions, state = policy.act_batch({player: [[seen, 0]]}, state)
            assert list(actions) == [player]
        return state["a"]

    alone = last_state([("a", 1), ("a", 2)])
    np.testing.assert_array_equal(last_state([("a", 1), ("b", 7), ("c", 5), ("a", 2), ("b", 3)]), alone)
    assert not np.allclose(last_state([("b", 1), ("a", 2)]), alone)


@pytest.mark.parametrize(
    ("algorithm", "more", "message"),
    [
        *(
            (name, {}, "turn-based.*These fit it: mpo.*dqn, ppo")
            for name in ("qmix", "vdn", "mappo", "maddpg")
        ),
        ("mpo", {"critic_view": "global"}, "turn-based"),
        ("ppo", {"action_repeat": 2}, "'action_repeat' is not for a turn-based game"),
        ("iql", {"rewards": "team"}, "'rewards' is not for a turn-based game"),
        ("iql", {"team_reward": "mean"}, "'team_reward' is not for a turn-based game"),
        ("dqn", {"demonstrations": [{}]}, "'demonstrations'.*turn-based"),
    ],
)
def test_what_needs_agents_to_act_at_once_is_refused(algorithm, more, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.train(algorithm, Nim, **more)


def test_a_game_that_keeps_a_finished_player_is_named():
    class Lingering(ScriptedGame):
        def _was_dead_step(self, action):
            pass

    (problem,) = tandem.check(Lingering(THREE_PLAYERS)).problems
    assert "has ended" in problem and "_was_dead_step" in problem


@pytest.mark.parametrize(
    "name",
    [
        "open_spiel/kuhn_poker(players=3)",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                *(
                    "pettingzoo/classic.tictactoe_v3",
                    "pettingzoo/classic/connect_four-v3",
                    "open_spiel/leduc_poker",
                ),
                *("open_spiel/matrix_rps", "open_spiel/catch", "open_spiel/backgammon"),
            )
        ),
    ],
)
def test_published_games_pass_the_check(name):
    findings = tandem.check(name, episodes=3)
    assert findings.problems == [] and len(findings.lengths) == 3
    assert "ppo" in findings.algorithms and "qmix" not in findings.algorithms


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("kuhn_pocker", None, "Did you mean 'kuhn_poker'"),
        ("kuhn_poker", {"seats": 3}, r"parameters are \['players'\]"),
        ("mfg_crowd_modelling", None, "mean-field"),
    ],
)
def test_a_wrong_open_spiel_game_is_named(name, kwargs, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.check(f"open_spiel/{name}", env_kwargs=kwargs)
