"""Relabelled goals: each sampled row against the right one, what is refused, and that they teach."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from goal_envs import Belt, CompiledReach, EndingBelt, Flip, Reach, goal_space
from gymnasium import spaces
from harness import Bench, fast_only
from resumable import REPLAY, TINY, assert_same_run, stop_at
from team_envs import Scripted
from tiny_envs import QUICK, Constant

import tandem
from tandem.replay.hindsight import Hindsight
from tandem.spaces.goals import GoalRules, Goals

slow = pytest.mark.slow
GOAL, POSITION = "observation.desired_goal", "observation.achieved_goal"
SHORT = TINY | REPLAY | {"hindsight": True}


def sampled(env, **settings):
    """A raw batch of `Belt`, with each row's position and goal as it starts."""
    fixed = {
        "gamma": 0.5,
        "batch_size": 2000,
        "num_envs": 1,
        "learning_starts": 5000,
        "normalize_returns": False,
    }
    bench = Bench("td3", env, hindsight=True, **fixed | settings).train(200)
    batch = jax.device_get(jax.jit(bench.cycle.sample)(bench.state).batch)
    batch = jax.tree.map(lambda leaf: leaf[batch.weight > 0], batch)
    # The newest episode is unfinished.
    position = batch.step.observation[-1][POSITION][:, 0]
    batch = jax.tree.map(lambda leaf: leaf[position // 100 < position.max() // 100], batch)
    packed = batch.step.observation[-1] | batch.step.state
    return batch, packed[POSITION][:, 0], packed[GOAL][:, 0]


def right_return(position, goal, n_step, ends_at_goal):
    total, discount = 0.0, 1.0
    for _ in range(n_step):
        position += 1
        crashed = position % 200 == 105
        total += discount * (-abs(position - goal) - 7 * crashed)
        discount *= 0 if crashed or (ends_at_goal and position == goal) else 0.5
        if position % 100 == 5:
            break
    return total, discount


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (EndingBelt, {"n_step": 3, "frame_stack": 2, "prioritized": True}),
        (Belt, {"n_step": 3}),
        pytest.param(Belt, {"n_step": 1, "critic_only": ["desired_goal"]}, marks=slow),
        pytest.param(functools.partial(Belt, tells_success=False), {"n_step": 3}, marks=slow),
    ],
)
def test_each_row_has_a_later_goal_of_its_episode_and_that_goals_return(env, settings):
    batch, position, goal = sampled(env, **settings)
    crashing = position % 200 >= 100
    relabelled = goal % 100 != 50
    assert relabelled[crashing].mean() == pytest.approx(0.8, abs=0.05)
    assert ((goal > position) & (goal // 100 == position // 100)).all()
    from_the_start = goal[crashing & relabelled & (position % 100 == 0)] % 100
    assert np.bincount(from_the_start.astype(int))[1:] / len(from_the_start) == pytest.approx(
        [0.2] * 5, abs=0.1
    )
    for step in (batch.step, batch.next_step):
        for frame in step.observation:
            np.testing.assert_array_equal((frame | step.state)[GOAL][:, 0], goal)

    right = np.array(
        [
            right_return(*row, settings["n_step"], env is EndingBelt)
            for row in zip(position, goal, strict=True)
        ]
    )
    np.testing.assert_allclose(batch.reward, right[:, 0], atol=1e-5)
    # A row that keeps its own goal keeps its successful ending, and one that drew the same goal does not.
    ambiguous = (
        ~crashing & (goal % 100 == 5) & (position % 100 + settings["n_step"] >= 5) & (env is not EndingBelt)
    )
    np.testing.assert_allclose(batch.discount[~ambiguous], right[~ambiguous, 1])
    if env is not EndingBelt:
        assert set(batch.discount[ambiguous & (position % 100 == 4)]) == {0, 0.5}


def test_a_fixed_goal_does_not_squeeze_the_relabelled_ones():
    class Fixed(Reach):
        def reset(self, **arguments):
            super().reset(**arguments)
            self.goal = np.full(4, 0.5, self.dtype)
            return self.observe(), {}

    bench = Bench(
        "td3", functools.partial(Fixed, dtype=np.float64), hindsight=True, learning_starts=5000
    ).train(600)
    non_trainable = bench.state.learner.non_trainable
    batch = jax.jit(lambda state: bench.cycle.encode(non_trainable, bench.cycle.sample(state).batch))(
        bench.state
    )
    assert np.abs(batch.step.observation["desired_goal"]).max() < 4
    # No real step has paid yet, and the relabelled ones are in scale all the same.
    assert 0 < batch.reward.max() < 2.5


@pytest.mark.parametrize("hindsight", fast_only([True, False], True))
def test_dqn_flips_bits_only_with_hindsight(hindsight):
    run = tandem.train("dqn", Flip, steps=12_000, eval_every=0, progress=False, hindsight=hindsight)
    assert "train/is_success" in run.metrics[-1]
    success = run.evaluate(episodes=50)["means"]["is_success"]
    assert success > 0.8 if hindsight else success < 0.4


@pytest.mark.parametrize("name", fast_only(["mpo", "dmpo", "mog-mpo", "sac", "td3", "d4pg"]))
def test_every_actor_critic_reaches_goals(name):
    run = tandem.train(name, Reach, steps=12_000, hindsight=True, **QUICK | {"hidden": (64, 64)})
    assert run.evaluate(episodes=30)["means"]["is_success"] > 0.7


@slow
def test_a_compiled_environment_relabels_in_its_own_loop():
    settings = QUICK | {"hidden": (64, 64), "max_episode_steps": 20}
    run = tandem.train("sac", CompiledReach, steps=12_000, hindsight=True, **settings)
    assert run.evaluate(episodes=30)["means"]["is_success"] > 0.7
    assert "train/is_success" in run.metrics[-1]


@pytest.mark.parametrize(
    "own",
    [
        pytest.param({"prioritized": True}, marks=slow),
        pytest.param({"workers": 1}, marks=slow),
        pytest.param({"jit": False, "steps": 300, "updates_per_decision": 0.02, "eval_every": 0}, marks=slow),
    ],
)
def test_a_resumed_run_is_the_same_and_its_policy_needs_no_environment(own):
    whole = tandem.train("td3", Reach, out="whole", **SHORT | own)
    tandem.train("td3", Reach, out="parts", callback=stop_at(200), **SHORT | own)
    tandem.train("td3", Reach, out="parts", resume=True, **SHORT | own)
    assert_same_run("whole", "parts")
    assert tandem.load(whole.dir).act(Reach().reset(seed=0)[0]).shape == (4,)


@slow
def test_gradient_workers_relabel_their_shares():
    def largest_value(**settings):
        run = tandem.train(
            "td3", Reach, **SHORT | {"gradient_workers": 2, "normalize_returns": False} | settings
        )
        return run.metrics[-1]["critic/q"]

    assert largest_value() > 0.2 > abs(largest_value(hindsight=False))


@slow
@pytest.mark.parametrize("kind", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_a_vector_environment_is_judged_by_one_of_its_copies(kind):
    env = kind([Belt] * 2, **({"context": "spawn"} if "Async" in kind.__name__ else {}))
    try:
        batch, position, goal = sampled(env, num_envs=2, n_step=1)
    finally:
        env.close()
    assert (batch.discount[position % 200 == 104] == 0).all()
    assert 0.5 in batch.discount[position % 200 == 4]
    assert (goal % 100 < 5).any()


class Unjudged(Reach):
    compute_reward = None


class OneAtATime(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal)


class ReadsInfo(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array([row["distance"] for row in info])


class Unlike(Reach):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            self.observation_space.spaces | {"desired_goal": spaces.Box(0, 1, (2,))}
        )


@pytest.mark.parametrize(
    ("name", "env", "settings", "words"),
    [
        ("sac", Constant, {}, "lacks 'achieved_goal' and 'desired_goal'"),
        ("sac", Unjudged, {}, "needs the method `compute_reward"),
        ("sac", OneAtATime, {}, r"gave the shape \(\) for a batch of 9 goals"),
        ("sac", ReadsInfo, {}, "read nothing from `info`"),
        ("sac", Unlike, {}, "one kind, shape and type"),
        ("sac", Reach, {"recurrent": True}, "cannot go with 'recurrent'"),
        ("sac", Reach, {"action_repeat": 2}, "cannot go with 'action_repeat'"),
        ("mo-mpo", Reach, {}, "cannot go with 'objectives'"),
        ("iql", Scripted, {}, "'hindsight' is for one agent"),
        ("ppo", Reach, {}, "no setting 'hindsight'"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(name, env, settings, words, tmp_path):
    with pytest.raises(tandem.UsageError, match=words):
        tandem.train(name, env, hindsight=True, out="run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_agent_has_no_environment_to_ask():
    with pytest.raises(tandem.UsageError, match="an Agent has no environment"):
        tandem.Agent("sac", goal_space(spaces.Box(0, 1, (2,))), spaces.Box(-1, 1, (2,)), hindsight=True)


@slow
def test_rewards_that_a_wrapper_changes_are_pointed_out(caplog):
    sampled(lambda: gymnasium.wrappers.TransformReward(Belt(), lambda reward: reward / 10), n_step=3)
    assert "the reward is not what `compute_reward` gives" in caplog.text
    caplog.clear()
    sampled(Belt, n_step=3)
    assert "compute_reward" not in caplog.text


def test_check_recognises_a_goal_environment():
    assert any("hindsight=True." in note for note in tandem.check(Flip).notes)
    assert any("looks like a goal environment, but" in note for note in tandem.check(OneAtATime).notes)
    assert not any("goal" in note for note in tandem.check(Constant).notes)


def test_endings_that_are_judged_one_at_a_time_are_asked_so():
    def compute_terminated(achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)

    goal = spaces.Box(0, 9, (1,))
    rules = GoalRules(lambda achieved, desired, info: np.zeros(len(achieved)), compute_terminated, False)
    hindsight = Hindsight(Goals(spaces.Dict(achieved_goal=goal, desired_goal=goal)), rules)
    verdict = hindsight._ask(np.float32([[1], [2], [3]]), np.float32([[1], [5], [3]]))
    assert verdict.terminated.tolist() == [True, False, True]
