"""What a run can start with: demonstrations, and another run's weights."""

import itertools
import logging
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from own_algorithms import SMALL, agent_for, bandit, drive
from tiny_envs import Match

import tandem
from tandem import Agent, UsageError
from tandem.replay.streams import blocks, rows_per_column
from tandem.types import Row, TimeStep

OBSERVATIONS, ACTIONS = spaces.Box(0, 100, (1,)), spaces.Box(10, 20, (1,))


def episode(start, length, terminated=False, **changes):
    observations = np.arange(start, start + length + 1, dtype=np.float32)[:, None]
    made = {"observations": observations, "actions": np.full((length, 1), 12.5), "terminated": terminated}
    return made | {"rewards": observations[1:, 0]} | changes


def transitions(agent):
    """Each as (frames..., action, reward, discount, demonstrated)."""
    rows = set()
    for _ in range(10):
        batch = agent.sample().batch
        table = np.column_stack(
            jax.tree.leaves(
                (batch.step.observation, batch.action, batch.reward, batch.discount, batch.extras)
            )
        )
        rows |= set(map(tuple, table[batch.weight > 0].tolist()))
    return rows


@given(st.integers(2, 40), st.integers(1, 9), st.integers(1, 7))
def test_a_stream_cut_into_columns_keeps_each_transition_once(count, columns, ticks):
    numbers = np.arange(1, count + 1)
    stream = Row(TimeStep(*[None] * 6, first=numbers, alive=None), None, None)
    stored = [[] for _ in range(columns)]
    for block, written in blocks(stream, columns, ticks):
        assert written.shape == (ticks, columns) and not block.step.first[~written].any()
        for column in range(columns):
            stored[column] += block.step.first[written[:, column], column].tolist()
    assert [pair for column in stored for pair in itertools.pairwise(column)] == list(
        itertools.pairwise(numbers)
    )
    assert max(map(len, stored)) == rows_per_column(count, columns)


def test_demonstrations_are_in_replay_as_if_lived_but_count_for_nothing():
    shown = [episode(1, 3), episode(50, 1, terminated=True)]
    agent = Agent(bandit, OBSERVATIONS, ACTIONS, demonstrations=shown, frame_stack=2, gamma=0.5, **SMALL)
    assert agent.steps == 0 and agent.update() == {}
    assert agent.get_weights()["statistics"]["moments.observation.mean"] == pytest.approx(111 / 6)
    agent.observe([7], [20], 1, [8], False, True)
    assert transitions(agent) == {
        (1, 1, -0.5, 2, 0.5, True),
        (1, 2, -0.5, 3, 0.5, True),
        (2, 3, -0.5, 4, 0.5, True),
        (50, 50, -0.5, 51, 0, True),
        (7, 7, 1, 1, 0.5, False),
    }


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (episode(0, 2, actions=[[12], [0.5]]), r"episode 1, step 1: The action \[0.5\] is outside"),
        (episode(99, 3), "episode 1, step 2: 'observation' is .*outside its space"),
        (episode(0, 2, rewards=[0, np.nan]), "episode 1, step 1: 'reward' holds nan"),
        (episode(0, 1, observations=[[1, 2], [3, 4]]), "episode 1, step 0: 'observation' has shape"),
        (episode(0, 2, observations=[[1], [2]]), "episode 1: there are 2 observations, 2 actions"),
        (episode(0, 2, terminated=[True, False]), "episode 1: 'terminated' is true before the last"),
        ({"observations": []}, "episode 1: 'actions' is missing"),
        (episode(0, 1000, observations=np.ones((1001, 1))), "Raise buffer_size to 1,003"),
    ],
)
def test_a_bad_demonstration_names_its_episode_and_step(second, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        Agent(bandit, OBSERVATIONS, ACTIONS, out="run", demonstrations=[episode(0, 1), second], **SMALL)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_local_minari_data_set_loads_by_id_or_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    import minari
    from minari.data_collector import EpisodeBuffer

    recorded = EpisodeBuffer(
        observations=np.float32([[1], [2], [3]]),
        actions=np.float32([[10], [20]]),
        rewards=[5.0, 6.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers(
        "tiny/ramp-v0", [recorded], observation_space=OBSERVATIONS, action_space=ACTIONS
    )
    for source in ("tiny/ramp-v0", str(tmp_path / "sets/tiny/ramp-v0")):
        agent = Agent(bandit, OBSERVATIONS, ACTIONS, demonstrations=source, gamma=0.5, **SMALL)
        assert transitions(agent) == {(1, -1, 5, 0.5, True), (2, 1, 6, 0, True)}
    with pytest.raises(UsageError, match="neither the folder nor the id"):
        Agent(bandit, OBSERVATIONS, ACTIONS, demonstrations="tiny/absent-v0", **SMALL)


@pytest.mark.slow
def test_cloning_overrules_the_reward_and_the_policy_loads_without_any_of_that_code():
    def cloning(policy, batch, context):
        shown = batch._replace(weight=batch.weight * batch.extras["demonstrated"])
        error = shown.mean(jnp.sum((policy.mode() - batch.action) ** 2, -1))
        return 100 * error, {"error": error}

    contrary = [
        {"observations": [[sign], [sign]], "actions": [[-0.5 * sign]], "rewards": [-0.5], "terminated": True}
        for sign in [1.0, -1.0] * 50
    ]
    run = tandem.train(
        "ddpg",
        lambda: Match(),
        steps=600,
        demonstrations=contrary,
        extra_losses={"cloning": cloning},
        objectives=["paid", tandem.RewardObjective("free", lambda *step: 0.0)],
        reward_weights=[1, 1],
        **SMALL | {"buffer_size": 2000, "lr": 0.01, "eval_every": 0, "progress": False},
    )
    policy = tandem.load(run.dir)
    assert [policy.act([sign])[0] for sign in (1, -1)] == pytest.approx([-0.5, 0.5], abs=0.15)
    assert run.metrics[-1]["cloning/error"] < 0.03


def test_a_run_starts_from_anothers_weights_and_normalisers_and_nothing_else():
    first = agent_for(Match(), out="first", **SMALL)
    drive(first, Match(), 40)
    first.save()
    second = agent_for(Match(), start_from="first", seed=1, **SMALL)
    jax.tree.map(np.testing.assert_array_equal, second.get_weights(), first.get_weights())
    state = second.get_state()
    for name, value in first.get_weights()["critic"].items():
        np.testing.assert_array_equal(state[f"train.learner.targets.critic.{name}"], value)
    assert not any(value.any() for name, value in state.items() if ".optimizers." in name)
    assert state["train.learner.updates"] == state["train.learner.non_trainable.steps"] == 0

    frozen = {"lr": 0, "learning_starts": 100, "num_envs": 1, "eval_every": 0, "progress": False}
    run = tandem.train(bandit, Match, start_from="first", seed=2, steps=1, **SMALL | frozen)
    jax.tree.map(
        np.testing.assert_array_equal, run.policy._weights.parameters["policy"], first.get_weights()["policy"]
    )

    without_widths = {name: value for name, value in SMALL.items() if name != "hidden"}
    third = agent_for(Match(), start_from="first", **without_widths)
    jax.tree.map(np.testing.assert_array_equal, third.get_weights(), first.get_weights())
    with pytest.raises(UsageError, match=r"'start_from'.*'policy' does not fit.*has shape"):
        agent_for(Match(), start_from="first", **SMALL | {"hidden": (4,)})
    with pytest.raises(UsageError, match="activation='relu'"):
        agent_for(Match(), start_from="first", activation="tanh", **SMALL)
    with pytest.raises(UsageError, match="holds no run"):
        agent_for(Match(), start_from="nowhere", **SMALL)


def test_a_policy_alone_starts_a_run_with_fresh_critics(caplog):
    first = agent_for(Match(), out="first", **SMALL)
    drive(first, Match(), 40)
    shutil.rmtree(first.save() / "checkpoints")
    with caplog.at_level(logging.WARNING):
        second = agent_for(Match(), start_from="first", seed=1, **SMALL)
    assert "start afresh" in caplog.text and "critic" in caplog.text
    assert second.policy.act([0.5]) == first.policy.act([0.5])
