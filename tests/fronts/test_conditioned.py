"""One policy for all preferences: what it learns, and where it runs."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from objective_envs import Cruise, JaxTargets, Shaft, Targets, TornRecall, Tug, Wander
from resumable import REPLAY, TINY, assert_same_run, stop_at
from tiny_envs import QUICK, Constant, sign_of

import tandem
from tandem import UsageError
from tandem.builder.recipe import Recipe
from tandem.spaces.description import EnvSpaces
from tandem.spaces.spec import Interface
from tandem.training.task_defaults import with_task_defaults

slow = pytest.mark.slow
DIAL = np.linspace([0, 1], [1, 0], 11)


def train(env, steps, **settings):
    return tandem.train("mo-mpo", env, conditioned=True, steps=steps, **QUICK | settings)


def dialled(policy, observation=0.0):
    return policy.act_batch(np.full((11, 1), observation), None, preference=DIAL)[0][:, 0]


def assert_even(actions, low, high):
    gaps = np.diff(actions)
    assert gaps.min() > 0 and gaps.max() < (high - low) / 4
    np.testing.assert_allclose(actions[[0, -1]], [low, high], atol=0.125 * (high - low))


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"critic": "categorical", "prioritized": True},
        {"critic": "mixture"},
        {"temperature": "learnt", "bootstrap": "sample"},
    ],
)
def test_even_preferences_give_even_actions_between_two_targets(settings):
    assert_even(dialled(train(lambda: Targets(scale=1000), 4000, **settings).policy), -0.6, 0.6)


@slow
def test_an_objectives_units_leave_the_hypervolume_as_it_was():
    plain, scaled = (
        train(lambda scale=scale: Targets(scale), 4000).front().hypervolume((-1.5, -1.5 * scale)) / scale
        for scale in (1, 1000)
    )
    assert scaled == pytest.approx(plain, rel=0.03)
    assert plain > 0.97 * (1.5**2 - 1.44**2 / 6)  # the exact front's


@slow
def test_luck_in_the_first_state_does_not_move_the_trade_off():
    policy = train(lambda: Targets(luck=3.0), 10_000).policy
    for shown in (-0.8, 0.8):
        assert_even(dialled(policy, shown), -0.6, 0.6)


@slow
def test_it_reaches_the_middle_of_a_concave_front():
    assert set(map(tuple, train(Shaft, 6000).front(1).returns)) == Shaft.FRONT


@slow
@pytest.mark.parametrize("n_step", [1, 3])
def test_a_task_with_no_end_gets_a_steady_compromise(n_step):
    speed, fuel = train(Cruise, 10_000, gamma=0.9, n_step=n_step).front(1, preferences=11).returns.T / 50
    assert_even((speed - fuel)[::-1], 0, 2)
    np.testing.assert_allclose(-fuel, speed**2, atol=0.06)  # going by fits and starts would take more


@slow
def test_memory_serves_every_preference():
    run = train(lambda: TornRecall(delay=3), 8000, recurrent=True, sequence_length=8)
    assert run.evaluate(20, preference=(1, 0))["mean_return"][0] > 0.7
    assert run.evaluate(20, preference=(0, 1))["mean_return"][1] > 0.7


class Valve(Targets):
    """`Targets`, and a switch that each objective wants its own way."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Tuple([self.action_space, spaces.Discrete(2)])

    def step(self, action):
        observation, reward, *rest = super().step(action[0])
        return observation, reward + 0.2 * sign_of(action[1]) * np.array([1, -1]), *rest


@slow
def test_an_action_with_parts_follows_the_preference():
    policy = train(Valve, 4000).policy
    (high, on), (low, off) = (policy.act([0.0], preference=shares) for shares in np.eye(2))
    assert (on, off) == (1, 0)
    np.testing.assert_allclose([high[0], low[0]], [0.6, -0.6], atol=0.2)


@slow
@pytest.mark.parametrize(
    ("env", "more"),
    [
        (Wander, {"recurrent": True, "frame_stack": 2, "prioritized": True, "smoothness": 1.0}),
        (JaxTargets, {}),
        (Wander, {"subprocesses": 1, "preset": "sample-efficient"}),
        (Wander, {"workers": 1}),
        (Wander, {"workers": 1, "gradient_workers": 1}),
    ],
)
def test_it_resumes_exactly_in_each_runtime_and_exports(env, more):
    settings = TINY | REPLAY | more | {"conditioned": True}
    whole = tandem.train("mo-mpo", env, out="whole", **settings)
    stopped = tandem.train("mo-mpo", env, out="parts", callback=stop_at(300), **settings)
    early = stopped.front(1, preferences=3).returns
    resumed = tandem.train("mo-mpo", env, out="parts", resume=True, **settings)
    if "gradient_workers" not in more:
        assert_same_run("whole", "parts")
    stored = resumed.front()
    np.testing.assert_array_equal(stored.returns, whole.front().returns)
    assert (early[0] != stored.returns[0]).all()
    for index in (0, 70):
        alone = resumed.evaluate(stored.episodes, preference=stored.preferences[index])
        np.testing.assert_allclose(alone["mean_return"], stored.returns[index], rtol=1e-4, atol=1e-4)
    assert len(resumed.policy.export("policy.c")) == 2


@slow
def test_it_learns_from_logs_and_is_estimated_at_a_preference():
    actions = np.random.default_rng(0).uniform(-1, 1, (1500, 1, 1)).astype(np.float32)
    steps = {"observations": np.zeros((2, 1)), "terminated": True}
    data = tandem.Dataset([steps | {"actions": a, "rewards": -((a - [0.6, -0.6]) ** 2)} for a in actions])
    run = tandem.train(
        "mo-mpo", data, conditioned=True, steps=2000, closeness=0, hidden=(32, 32), progress=False
    )
    assert_even(dialled(run.policy), -0.6, 0.6)
    found = tandem.estimate(run, data, preference=(1, 0)).policy
    assert [found[f"return/reward_{i}"]["mean"] for i in (0, 1)] == pytest.approx([0, -1.44], abs=0.3)


@slow
def test_an_agent_learns_it_in_the_users_own_loop():
    env, small = Targets(), {"hidden": (32, 32), "learning_starts": 200, "steps": 4000}
    agent = tandem.Agent(
        "mo-mpo",
        env.observation_space,
        env.action_space,
        objectives=["high", "low"],
        conditioned=True,
        **small,
    )
    for _ in range(4000):
        observation, _ = env.reset()
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        agent.update()
    assert_even(dialled(agent.policy), -0.6, 0.6)


class Seven(Constant):
    reward_space = spaces.Box(-1, 1, (7,))

    def step(self, action):
        return self.observe(), np.zeros(7), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("mpo", Tug, {"reward_weights": (1, 1)}, "'conditioned'.*mo-mpo"),
        ("sac", Tug, {}, "no setting 'conditioned'"),
        ("mo-mpo", Constant, {}, r"2 to 6 objectives, and this run has 1 \(reward\)"),
        ("mo-mpo", Seven, {}, "2 to 6 objectives, and this run has 7"),
        ("mo-mpo", Tug, {"kl_budgets": (0.1, 0.2)}, "cannot go with 'kl_budgets'"),
        ("mo-mpo", Tug, {"cost_limits": {"wear": 1}}, "cannot go with 'cost_limits'"),
        ("mo-mpo", Tug, {"gammas": {"reward_0": 0}}, "cannot go with 'gammas'"),
        ("mo-mpo", Tug, {"bootstrap": "shared"}, "cannot go with bootstrap='shared'"),
        ("mo-mpo", Tug, {"objectives": [tandem.QValueObjective("q", jax.numpy.add)]}, "a QValueObjective"),
    ],
)
def test_where_it_cannot_apply_it_is_refused(algorithm, env, settings, message):
    with pytest.raises(UsageError, match=message):
        tandem.train(algorithm, env, conditioned=True, **settings)


def test_small_integer_boxes_are_read_one_hot_too():
    def encoded(algorithm, space, value, **settings):
        task = EnvSpaces.single(space, spaces.Discrete(2), reward_size=2)
        recipe = with_task_defaults(Recipe.of(algorithm, settings | {"normalize_observations": False}), task)
        layout = Interface(task, recipe.settings).codec.visible
        return layout.encode(layout.pack(value), {}).tolist()

    cell = spaces.Box(np.array([-1, 0]), np.array([1, 1]), dtype=np.int32)
    assert encoded("mo-mpo", cell, [1, 0], conditioned=True) == [1, 0, 0, 0, 1, 1, 0]
    assert encoded("mo-mpo", cell, [5, 1], one_hot_up_to=5) == [5, 1, 0, 0, 0, 0, 1]
    assert encoded("mo-mpo", cell, [1, 0]) == [1, 0]
    assert encoded("mo-mpo", spaces.Box(0, 256, (1,), np.int32), [7], conditioned=True) == [7]
    with pytest.raises(UsageError, match="'one_hot_up_to' has no effect without an integer Box with up to 4"):
        encoded("mo-mpo", cell, [1, 0], one_hot_up_to=4)
