"""Actions with several parts are learnt, obeyed and kept, by every algorithm and runtime that takes them."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from envs.stepping import TINY_REPLAY, connect
from gymnasium import spaces
from harness import fast_only
from parts_envs import Dials, Far, JaxPump, Pump, Side
from resumable import REPLAY, TINY, assert_same_run, stop_at
from tiny_envs import QUICK

import tandem

slow = pytest.mark.slow
LONG_PUMP = functools.partial(Pump, length=7)
ON_POLICY = {"hidden": (32, 32), "eval_every": 0, "progress": False}


def learnt(algorithm, env, steps, **settings):
    quick = ON_POLICY if "ppo" in algorithm else QUICK | {"novelty": 0}
    return tandem.train(algorithm, env, steps=steps, **quick | settings)


@pytest.mark.parametrize("algorithm", fast_only(["mpo", "mog-mpo", "sac", "ppo"], "ppo"))
def test_the_valve_follows_the_pump_that_the_mask_leaves(algorithm):
    policy = learnt(algorithm, Pump, 20_000 if algorithm == "ppo" else 5000).policy
    for legal, pump, opening in (([1, 1, 0], 1, 80), ([1, 0, 0], 0, 20)):
        action = policy.act([0.0], {"action_mask": {"pump": legal}})
        assert action["pump"] == pump and abs(action["valve"][0] - opening) < 12


@pytest.mark.parametrize("algorithm", fast_only(["dqn", "mpo", "sac", "ppo"], "dqn"))
def test_eight_dials_are_set_apart(algorithm):
    assert learnt(algorithm, Dials, 20_000).evaluate(episodes=20)["mean_return"] > 0.9


@slow
@pytest.mark.parametrize(
    ("algorithm", "make", "bar"), [("mappo", Pump, 1.25), ("iql", Dials, 1.6), ("qmix", Dials, 1.6)]
)
def test_teams_learn_them(algorithm, make, bar):
    run = learnt(algorithm, functools.partial(Side, make), 60_000)
    assert run.evaluate(episodes=100)["mean_return"] > bar


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("ppo", {}), *(pytest.param(name, {"action_range": (-10, 10)}, marks=slow) for name in ("mpo", "td3"))],
)
def test_an_unbounded_action_goes_beyond_one(algorithm, settings):
    run = learnt(algorithm, Far, 12_000 if algorithm == "ppo" else 5000, **settings)
    assert run.policy.act([0.0])[0] == pytest.approx(3, abs=0.4)
    assert any("policy/at_bound" in row for row in run.metrics) == bool(settings)
    assert tandem.load(run.dir).act([0.0]) == run.policy.act([0.0])


MEMORY = {"recurrent": True, "memory_size": 4}
EFFORT = tandem.RewardObjective("effort", lambda seen, action, reward, after: -action["valve"][0])
RESUMED = {
    "sac": ("sac", LONG_PUMP, REPLAY | {"smoothness": 0.1}),
    "memory": ("mpo", LONG_PUMP, REPLAY | MEMORY | {"prioritized": True, "action_repeat": 2}),
    "objectives": ("mo-mpo", LONG_PUMP, REPLAY | {"objectives": [EFFORT], "best_metric": "eval/length"}),
    "published": ("mpo", LONG_PUMP, REPLAY | {"preset": "reference", "critic_hidden": (8,)}),
    "exact-dual": ("dmpo", LONG_PUMP, REPLAY | {"multipliers": "clipped", "bootstrap": "mean"}),
    "dqn": ("dqn", Dials, REPLAY | MEMORY),
    "subprocesses": ("sac", LONG_PUMP, REPLAY | {"subprocesses": 1}),
    "workers": ("sac", LONG_PUMP, REPLAY | {"workers": 1}),
    "compiled": ("mpo", JaxPump, REPLAY | {"action_repeat": 2}),
    "team": (
        "mappo",
        functools.partial(Side, LONG_PUMP),
        MEMORY | {"rollout_length": 16, "action_repeat": 2},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", RESUMED)
def test_a_resumed_run_equals_the_unbroken_one(case):
    algorithm, env, settings = RESUMED[case]
    train = functools.partial(tandem.train, algorithm, env, **TINY | settings)
    train(out="whole")
    assert train(out="broken", callback=stop_at(250)).steps < TINY["steps"]
    train(out="broken", resume=True)
    if case == "team":  # it has no replay
        assert_same_policy(tandem.load("whole"), tandem.load("broken"))
    else:
        assert_same_run("whole", "broken")


def assert_same_policy(first, second):
    jax.tree.map(np.testing.assert_array_equal, first._weights, second._weights)


@pytest.mark.parametrize("mode", fast_only(gymnasium.vector.AutoresetMode, *gymnasium.vector.AutoresetMode))
def test_a_vector_environment_gets_stacked_parts(mode):
    vector = gymnasium.vector.SyncVectorEnv([LONG_PUMP] * 3, autoreset_mode=mode)
    envs, action = connect(vector, objectives=[EFFORT], reward_weights=(1, 1))
    ticks = [envs.step(action) for _ in range(12)]
    _, episode = next(episode for tick in ticks for episode in tick.episodes)
    assert episode.returns["return/effort"] == -50 * 7
    assert {tuple(mask) for mask in ticks[3].step.mask.tolist()} <= {
        (True, True, False),
        (True, False, False),
    }


class Jammed(Pump):
    def draw(self):
        observation, _ = super().draw()
        return observation, {"action_mask": {"pump": self.legal * (self.time < 3)}}


@pytest.mark.parametrize(
    ("env", "where"),
    [
        (functools.partial(Jammed, length=7), "At step 3 of an episode"),
        (
            lambda: gymnasium.vector.SyncVectorEnv([lambda: Jammed(7)] * 2),
            "At step 3 of the copies: In row 0",
        ),
        (functools.partial(Side, lambda: Jammed(7)), "At step 3 of an episode: For the agent 'left'"),
        (functools.partial(JaxPump, jams_at=3), "At step 3"),
    ],
    ids=["one", "vector", "team", "compiled"],
)
def test_a_part_with_no_legal_value_is_named_with_its_step(env, where):
    envs, action = connect(env)
    with pytest.raises(tandem.UsageError, match=f"{where}.*no value for 'action.pump'"):
        for _ in range(5):
            envs.step(action)


@slow
def test_the_compiled_loop_names_it_too():
    with pytest.raises(tandem.UsageError, match=r"At step 6: .*no value for 'action.pump'"):
        tandem.train("sac", functools.partial(JaxPump, jams_at=3), steps=100, **TINY_REPLAY)


@pytest.mark.parametrize("stacked", fast_only([False, True], True))
def test_an_agent_takes_parts_from_demonstrations_and_from_its_loop(stacked):
    actions = [{"pump": 2, "valve": [75.0]}] * 20
    if stacked:
        actions = {"pump": np.full(20, 2), "valve": np.full((20, 1), 75.0)}
    episode = {
        "observations": np.zeros((21, 1)),
        "actions": actions,
        "rewards": np.ones(20),
        "terminated": True,
    }
    settings = {"hidden": (4,), "batch_size": 8, "n_step": 1, "demonstrations": [episode]}
    agent = tandem.Agent("sac", Pump.observation_space, Pump.action_space, **settings)
    batch = agent.sample().batch
    counted = np.asarray(batch.weight) > 0
    assert counted.any() and (batch.action.choices[counted] == 2).all()
    np.testing.assert_allclose(batch.action.continuous[counted], 0.5)

    action = agent.act([0.0])
    assert Pump.action_space.contains(action)
    agent.observe([0.0], action, 1.0, None, True, False)
    with pytest.raises(tandem.UsageError, match=r"action.valve \[101\] is outside its space"):
        agent.observe([0.0], {"pump": 0, "valve": [101]}, 1.0, [0.0], False, False)


def test_an_algorithm_of_one_s_own_is_told_what_it_must_give():
    def build(spec, key):
        def policy(models, step, memory, context):
            return models["head"](step.observation), memory

        groups = {"head": tandem.Group(tandem.nets.GaussianHead(1, spec, key))}
        return tandem.Algorithm(groups, {"none": tandem.Loss(lambda *_: 0.0, "head")}, policy)

    with pytest.raises(tandem.UsageError, match="ProductHead"):
        tandem.train(build, Pump)


@slow
def test_check_plays_them():
    assert not tandem.check(LONG_PUMP).problems and not tandem.check(Dials).problems
    findings = tandem.check(Far)
    assert findings.algorithms == ["ppo", "ippo"] and "'action_range', these fit too: mpo" in str(findings)


@slow
def test_boxes_in_a_dict_are_one_vector_for_td3():
    class Two(Far):
        action_space = spaces.Dict({"a": spaces.Box(0, 5, (1,)), "b": spaces.Box(-1, 0, ())})

        def step(self, action):
            return super().step(action["a"] + action["b"])

    action = learnt("td3", Two, 3000).policy.act([0.0])
    assert action["a"][0] + action["b"] == pytest.approx(3, abs=0.3)
