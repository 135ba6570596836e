import copy
import dataclasses
import gc
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from own_algorithms import SMALL, agent_for, bandit, drive
from tiny_envs import Constant, Counter, Match, Recall

import tandem
from tandem import Agent, RunError, UsageError

SAC = SMALL | {"prioritized": True, "n_step": 2}
PPO = {"hidden": (16,), "rollout_length": 64, "batch_size": 32}


def assert_same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def part(state, prefix):
    found = {name: array for name, array in state.items() if name.startswith(prefix)}
    assert found
    return found


@pytest.fixture(scope="module")
def filled():
    agent = agent_for(Match(), **SMALL)
    drive(agent, Match(length=3), 40)
    return agent


@pytest.mark.parametrize(("algorithm", "settings"), [(bandit, SMALL | {"lr": 0.01}), ("ppo", PPO)])
def test_it_learns_off_and_on_policy(algorithm, settings):
    agent = agent_for(Match(), algorithm, **settings)
    drive(agent, Match(length=4), 1200)
    assert agent.policy.act([1.0]) > 0.7 and agent.policy.act([-1.0]) < -0.7


def test_updates_follow_the_ratio_and_report_episodes():
    agent, env = agent_for(Counter(), **SMALL | {"learning_starts": 20}), Counter(limit=5)
    observation, _ = drive(agent, env, 15)
    assert agent.update() == {}
    drive(agent, env, 5, observation)
    before = int(agent.get_state()["train.learner.updates"])
    drive(agent, env, 80, learn=False)
    metrics = agent.update()
    assert abs(metrics["updates"] - before - 40) <= 4
    assert (metrics["step"], metrics["train/return"], metrics["train/length"]) == (100, 5, 5)
    assert {"loss/critic", "loss/policy"} <= metrics.keys() and agent.update() == {}


def test_transitions_are_stored_as_they_happened(caplog):
    agent = Agent(bandit, Counter.observation_space, spaces.Box(10, 20, (1,)), **SMALL | {"gamma": 0.5})
    agent.act([0])
    agent.observe([0], [12.5], 1, [1], False, False)  # not the action that was offered
    agent.observe([1], [20], 2, [2], False, True)  # with no `act` at all
    agent.observe([5], [10], 3, [6], False, False)
    with caplog.at_level(logging.WARNING):
        agent.observe([8], [15], 4, [9], True, False)  # after a gap
    assert "not the last `next_observation`" in caplog.text
    rows = set()
    for _ in range(8):
        batch = agent.sample().batch
        columns = (
            batch.step.observation,
            batch.action,
            batch.reward,
            batch.discount,
            batch.next_step.observation,
        )
        table = np.column_stack(jax.tree.leaves(columns))
        rows |= set(map(tuple, table[batch.weight > 0].tolist()))
    assert rows == {(0, -0.5, 1, 0.5, 1), (1, 1, 2, 0.5, 2), (5, -1, 3, 0.5, 6), (8, 0, 4, 0, 9)}


def test_an_overridden_action_gets_its_own_log_probability_and_memory_follows():
    env = Recall(delay=3)
    agent = agent_for(env, "ppo", **PPO | {"rollout_length": 8, "recurrent": True, "memory_size": 8})
    observation, _ = env.reset(seed=0)
    for time in range(7):
        action = agent.act(observation)
        action = np.float32([0.9]) if time % 2 else action
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated else following
    _, metrics = agent.compute_gradients(agent.sample())
    assert metrics["policy/kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "algorithm", [bandit, *(pytest.param(n, marks=pytest.mark.slow) for n in ("sac", "mpo", "td3"))]
)
def test_eager_compiled_and_split_updates_agree(algorithm):
    compiled, eager = (agent_for(Match(), algorithm, **SMALL, jit=jit) for jit in (True, False))
    drive(compiled, Match(length=3), 40, learn=False)
    batches = [compiled.sample() for _ in range(20)]
    start, first = compiled.get_state(), compiled.get_weights()
    eager.set_state(start)
    for batch in batches:
        compiled.update(batch)
        eager.update(batch)
    whole = compiled.get_state()
    compiled.set_state(start)
    for batch in batches:
        compiled.apply_gradients(compiled.compute_gradients(batch)[0])
    for name, other, tolerance in (("eager", eager, 1e-4), ("split", compiled, 1e-6)):
        state = other.get_state()
        keys = [key for key in part(whole, "train.learner") if ".live." not in key]
        difference = np.max([np.abs(state[key] - whole[key]).max() for key in keys])
        print(f"{algorithm} {name}: {difference:.1e}")
        assert difference <= tolerance
    for group in ("policy", "critic"):
        moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), first[group], compiled.get_weights()[group])
        assert max(moved.values()) > 5e-3


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [pytest.param("sac", SAC, marks=pytest.mark.slow), (bandit, SMALL), ("ppo", PPO)],
)
def test_a_moved_or_saved_state_continues_identically(algorithm, settings):
    def scene(agent, env, observation, offered):
        following, reward, terminated, truncated, _ = env.step(offered)
        agent.observe(observation, offered, reward, following, terminated, truncated)
        return drive(agent, env, 90, following)[1], agent.get_state()

    env = Match(length=7)
    agent = agent_for(env, algorithm, out="run", **settings)
    agent.set(lr=0.003)
    observation, _ = drive(agent, env, 100)
    offered = agent.act(observation)  # saved between `act` and `observe`
    state = agent.get_state()
    assert agent.save().name == "run"
    np.testing.assert_array_equal(tandem.load("run", algorithm=algorithm).act([1.0]), agent.policy.act([1.0]))
    moved, resumed = (
        agent_for(env, algorithm, seed=5, **settings),
        agent_for(env, algorithm, out="run", resume=True),
    )
    moved.set_state(state)
    assert moved.steps == resumed.steps == 100
    expected, *others = (
        scene(each, copy.deepcopy(env), observation, offered) for each in (agent, moved, resumed)
    )
    for other in others:
        assert_same(other, expected)
    with pytest.raises(UsageError, match="Another Agent has opened"):
        agent.save()
    resumed.save()
    with pytest.raises(UsageError, match="checkpoint at step 191"):
        resumed.set_state(state)


def test_a_folder_is_protected_and_gets_metrics():
    agent = agent_for(Match(), out="run", log_every=16, checkpoint_every=20, **SMALL)
    drive(agent, Match(), 50)
    with pytest.raises(UsageError, match="already holds a run"):
        agent_for(Match(), out="run", **SMALL)
    with pytest.raises(UsageError, match="'batch_size' was 16"):
        agent_for(Match(), out="run", resume=True, batch_size=8)
    assert agent_for(Match(), out="run", resume=True).steps == 40
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [16, 32] and "train/return" in rows[0]


def test_loading_weights_moves_no_target_and_no_counter(filled):
    fresh = agent_for(Match(), seed=1, **SMALL)
    before = fresh.get_state()
    fresh.set_weights(filled.get_weights())
    after = fresh.get_state()
    for prefix in ("targets", "optimizers", "updates", "non_trainable.steps"):
        assert_same(part(after, f"train.learner.{prefix}"), part(before, f"train.learner.{prefix}"))
    assert_same(fresh.get_weights(), filled.get_weights())
    assert fresh.policy.act([0.5]) == filled.policy.act([0.5])


def spoilt(arrays, **changes):
    changed = jax.tree.map(lambda array: array + 1, {group: arrays[group] for group in ("critic", "policy")})
    changed["policy"] = {name: a for name, a in (changed["policy"] | changes).items() if a is not None}
    return changed


@pytest.mark.parametrize("method", ["set_weights", "apply_gradients"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda w: spoilt(w, **{"layers.0.bias": np.zeros(3)}),
            r"'policy'.*'layers.0.bias' has shape \(3,\)",
        ),
        (lambda w: spoilt(w, **{"layers.0.bias": None}), "'layers.0.bias' is missing"),
        (lambda w: spoilt(w, **{"layers.0.bais": np.zeros(8)}), "Did you mean 'layers.0.bias'"),
        (lambda w: spoilt(w, **{"layers.0.bias": np.full(8, np.nan)}), "not finite in 'layers.0.bias'"),
        (lambda w: {"polcy": w["policy"]}, "Did you mean 'policy'"),
        (lambda w: w["policy"], "dict by group"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(filled, method, spoil, message):
    before = filled.get_state()
    with pytest.raises(UsageError, match=message):
        getattr(filled, method)(spoil(filled.get_weights()))
    assert_same(filled.get_state(), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.set(lr=0.5, hidden=(4,)), "'hidden' is fixed"),
        (lambda agent: agent.set(lrr=0.1), "Did you mean 'lr'"),
        (lambda agent: agent.set(lr=-1), "'lr' cannot be -1"),
        (lambda agent: agent.observe([1], [1.5], 0, [1], False, False), "outside its space"),
        (lambda agent: agent.observe([1], [0, 0], 0, [1], False, False), "shape of its space"),
        (lambda agent: agent.observe([1], [0], np.nan, [1], False, False), "'reward' holds nan"),
        (lambda agent: agent.observe([1], [0], 0, [np.inf], False, False), "'observation' holds inf"),
        (lambda agent: agent.act([1, 2]), "has shape"),
        (lambda agent: agent.update({"observations": []}), r"agent.sample\(\)"),
        (lambda agent: agent.set_state(agent.get_weights()), "set_weights"),
        (
            lambda agent: agent.set_state(agent.get_state() | {"stream.key": np.zeros(3)}),
            "'stream.key' has shape",
        ),
        (lambda agent: agent_for(Match(), num_envs=4), "no use for 'num_envs'"),
        (lambda agent: agent_for(Match(), **SMALL).sample(), "nothing to sample"),
        (lambda agent: Agent("sac", (3,), Match().action_space), "must be a Gymnasium space"),
    ],
)
def test_a_refused_call_changes_nothing(filled, call, message):
    before = filled.get_state()
    with pytest.raises(UsageError, match=message):
        call(filled)
    assert_same(filled.get_state(), before)


def test_an_update_that_overflows_changes_nothing(filled):
    batch = filled.sample().batch
    before = filled.get_state()
    with pytest.raises(RunError, match="'critic' became inf"):
        filled.update(batch._replace(reward=batch.reward * 1e38))
    assert_same(filled.get_state(), before)


def test_live_settings_take_effect_and_compile_nothing():
    agent = agent_for(Match(), max_retraces=1, **SMALL)
    drive(agent, Match(), 20)
    agent.set(lr=0)
    agent.set(tau=0.5)
    before = agent.get_weights()["policy"]
    drive(agent, Match(), 20)
    assert_same(agent.get_weights()["policy"], before)
    agent.set(lr=0.01)
    drive(agent, Match(), 20)
    assert np.any(agent.get_weights()["policy"]["layers.1.bias"] != before["layers.1.bias"])


def test_ten_thousand_actions_under_a_changing_epsilon_compile_once():
    env = Constant(discrete=True)
    agent = agent_for(env, "dqn", max_retraces=1, steps=10_000, **SMALL)
    _, early = drive(agent, env, 9000, learn=False)
    agent.set(epsilon=0.0)
    _, late = drive(agent, env, 1000, learn=False)
    unusual = early != late[0]
    assert unusual[:200].mean() > 0.3 and 0 < unusual[-2000:].mean() < 0.1 and len(set(late)) == 1


@pytest.mark.slow
def test_memory_is_flat_over_a_hundred_thousand_one_step_episodes():
    agent = agent_for(Match(), **SMALL | {"update_every": 256, "updates_per_decision": 0.01})
    drive(agent, Match(), 10_000)

    def held():
        gc.collect()
        return np.array(
            [sys.getallocatedblocks(), len(jax.live_arrays()), psutil.Process().memory_info().rss]
        )

    before = held()
    drive(agent, Match(), 90_000)
    objects, arrays, resident = held() - before
    # A leak in any of the 700 cycles shows in the counts. Resident memory moves by several MB without one.
    assert objects < 9000 and arrays < 100 and resident < 20e6


@pytest.mark.slow
def test_acting_does_not_wait_for_an_update():
    entered, release = threading.Event(), threading.Event()

    def stall(gradients, context):
        entered.set()
        assert release.wait(60)
        return gradients, {}

    agent = agent_for(
        Match(), lambda *args: dataclasses.replace(bandit(*args), on_gradients=stall), jit=False, **SMALL
    )
    drive(agent, Match(), 4, learn=False)
    with ThreadPoolExecutor(1) as thread:
        update = thread.submit(agent.update)
        assert entered.wait(60)
        drive(agent, Match(), 4, learn=False)
        assert not update.done()
        release.set()
        assert update.result()["updates"] == 2


def test_no_transition_is_lost_or_torn_while_another_thread_learns():
    agent, env = agent_for(Counter(), **SMALL), Counter(limit=10**6)
    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(drive, agent, env, 900, learn=False)
        while not acting.done():
            agent.update()
            agent.set_weights(agent.get_weights())
        _, actions = acting.result()
    agent.sample()
    agent.update()
    state = agent.get_state()
    np.testing.assert_array_equal(
        state["train.store.ring.rows.step.observation.observation"][:, 0], range(901)
    )
    np.testing.assert_array_equal(np.clip(state["train.store.ring.rows.step.action"][1:], -1, 1), actions)
    assert state["train.learner.updates"] == 450


def test_masks_and_reward_vectors_need_only_spaces_and_names():
    space = spaces.Dict({"seen": spaces.Box(-1, 1, (1,)), "action_mask": spaces.MultiBinary(3)})
    agent = Agent("mo-mpo", space, spaces.Discrete(3, start=1), objectives=["cost", "comfort"], **SMALL)
    observation = {"seen": [0.0], "action_mask": [0, 1, 0]}
    assert {int(agent.act(observation)) for _ in range(20)} == {2}
    agent.observe(observation, 2, [1.0, 2.0], observation, True, False)
    assert agent.get_state()["stream.finished.return/comfort"].tolist() == [2, 1]
    with pytest.raises(UsageError, match="mask forbids"):
        agent.observe(observation, 1, [1.0, 2.0], observation, True, False)


@pytest.mark.slow
def test_a_hand_written_loop_swings_the_pendulum_up():
    env = gymnasium.make("Pendulum-v1")
    agent = agent_for(env, "mpo", steps=12_000, hidden=(64, 64))
    drive(agent, env, 12_000)
    policy, returns = agent.policy, np.zeros(20)
    for episode in range(20):
        observation, _ = env.reset(seed=1000 + episode)
        for _ in range(200):
            observation, reward, *_ = env.step(policy.act(observation))
            returns[episode] += reward
    print(f"mean return: {returns.mean():.0f}")
    assert returns.mean() >= -200
