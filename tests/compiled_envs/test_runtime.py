"""The compiled runtime, mostly under an algorithm so small that it compiles in a moment."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.stepping import connect
from jax_envs import Constant, Counter, Match
from twin_envs import JaxRelay, JaxWalk, Relay, Walk

import tandem
from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.collection.compiled import CompiledSource
from tandem.envs.factory import EnvFactory
from tandem.learn.compilation import SharedPrograms
from tandem.learn.cycle import Cycle
from tandem.learn.return_scale import return_scale
from tandem.ops.distributions import ByTeam, Categorical, Gaussian, TanhGaussian, legal_only
from tandem.training.runtime import Runtime
from tandem.training.train import follow
from tandem.trees import by_name
from tandem.types import on_cpu

SMALL = {"num_envs": 4, "update_every": 16, "batch_size": 8, "buffer_size": 4000, "learning_starts": 0}
QUIET = {"eval_every": 0, "progress": False}


class ForTeamsToo(tandem.OffPolicy, tandem.TeamSettings):
    pass


@tandem.with_settings(ForTeamsToo)
def onlooker(spec, key):
    """Acts at random, and learns one number: the value of doing so."""

    def at_random(own, step):
        zeros = jnp.zeros((*step.first.shape, own.action_size))
        return (
            Categorical(legal_only(zeros, step.mask))
            if own.discrete
            else TanhGaussian(Gaussian(zeros, zeros + 1))
        )

    def policy(models, step, memory, context):
        teams = {name: at_random(own, step.observation.teams[name]) for name, own in spec.teams.items()}
        return ByTeam(teams) if teams else at_random(spec, step), memory

    def loss(models, batch, context):
        target = batch.reward + batch.discount * jax.lax.stop_gradient(models["value"])
        return batch.mean((target - models["value"]) ** 2)

    groups = {"value": tandem.Group(np.zeros((), np.float32))}
    return tandem.Algorithm(groups, {"value": tandem.Loss(loss, "value")}, policy)


def start(env, algorithm=onlooker, **settings):
    source = EnvFactory(env)
    actor = Recipe.of(algorithm, SMALL | {"overlap": False} | settings).assemble(source.spaces)
    cycle = Cycle(actor, actor.settings.num_envs)
    if source.compiled:
        return Runtime(cycle, CompiledSource(cycle, source.peek()))
    return Runtime(cycle, LocalCollector(actor, source))


def play(runtime, steps, stride=None):
    """The mean of each figure about episodes, once `steps` have been taken."""
    sums = {}
    while runtime.steps < steps:
        advance = runtime.advance(min(runtime.steps + stride, steps) if stride else steps)
        totals = [(name, rows) for name, rows in advance.totals.items() if name.startswith("train/")]
        for episode in advance.episodes:
            figures = {**episode.returns, "length": episode.length, **episode.info}
            totals += [(f"train/{name}", [value, 1]) for name, value in figures.items()]
        for name, rows in totals:
            sums[name] = sums.get(name, 0) + np.reshape(rows, (-1, 2)).sum(0, float)
    return {name: total / count for name, (total, count) in sums.items()}


def assert_equal(first, second, rtol=0):
    first, second = by_name(first), by_name(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol, err_msg=name, strict=True)


def drift(observation, action, reward, next_observation):
    return next_observation["place"][0] - 2 * observation["place"][0] + action


WALK = {"objectives": ("gain", "cost"), "reward_weights": (1, 0.5), "info_keys": ("right",)}
HELD_WALK = WALK | {
    "action_repeat": 2,
    "frame_stack": 2,
    "objectives": ("gain", "cost", tandem.RewardObjective("drift", drift)),
    "reward_weights": (1, 0.5, 2),
}


@pytest.mark.parametrize(
    ("in_numpy", "in_jax", "settings"),
    [
        pytest.param(Walk, JaxWalk, HELD_WALK, id="one agent, holding actions"),
        pytest.param(Relay, JaxRelay, {"team_reward": "mean"}, id="teams"),
        pytest.param(
            Walk, JaxWalk, WALK | {"algorithm": "sac", "hidden": (8,)}, id="sac", marks=pytest.mark.slow
        ),
        pytest.param(
            Relay, JaxRelay, {"action_repeat": 3}, id="teams, holding actions", marks=pytest.mark.slow
        ),
    ],
)
def test_numpy_and_jax_give_the_same_rollouts_and_logs(in_numpy, in_jax, settings):
    with contextlib.closing(start(in_numpy, **settings)) as looping:
        compiled = start(in_jax, **settings)
        expected, found = play(looping, 400), play(compiled, 400)

    # A GPU's division, as in a team's mean reward, can differ from NumPy's in the last bit.
    assert_equal(compiled.state.store, looping.state.store, rtol=0 if on_cpu() else 3e-7)
    assert compiled.steps == looping.steps
    assert int(compiled.state.learner.updates) == int(looping.state.learner.updates) > 0
    assert found == pytest.approx(expected, rel=1e-6)
    stored = jax.tree.map(lambda leaf: np.asarray(leaf[:200]), compiled.state.store.ring.rows.step)
    assert set(stored.discount[~stored.alive]) == {0, 1}, "both kinds of ending were met"


def test_replay_holds_the_final_observation_and_no_step_across_a_reset():
    runtime = start(lambda: Counter(limit=3))
    logged = play(runtime, 300)
    batch = jax.jit(runtime.cycle.feed.view.read)(
        runtime.state.store.ring, jnp.arange(40), jnp.zeros(40, int), 1.0
    )
    kept = np.asarray(batch.weight) > 0
    before, after = (
        np.asarray(step.observation[0]["observation"])[kept, 0] for step in (batch.step, batch.next_step)
    )
    assert set(zip(before, after, strict=True)) == {(0, 1), (1, 2), (2, 3)}
    assert logged == {"train/return": 3, "train/length": 3}


def test_replay_is_updated_in_place():
    runtime = start(Counter, buffer_size=1_000_000)
    arguments = runtime.state, runtime.source.collection, np.int32(1), np.int32(1)
    program = runtime.source.run_cycles.lower(*arguments).compile()
    smallest_column = min(leaf.nbytes for leaf in jax.tree.leaves(runtime.state.store.ring.rows))
    assert program.memory_analysis().temp_size_in_bytes < smallest_column / 2


def test_a_time_limit_bootstraps():
    runtime = start(Constant, gamma=0.9, lr=0.05, steps=4000)
    play(runtime, 4000)
    learner = runtime.state.learner
    value = learner.parameters["value"]["value"] * return_scale(learner.non_trainable.return_peaks["reward"])
    assert float(value) == pytest.approx(10, abs=0.2)


def test_nothing_depends_on_where_calls_end():
    whole, in_pieces = start(Match), start(Match)
    assert play(whole, 1000) == play(in_pieces, 1000, stride=30)
    assert_equal((whole.state, whole.source.collection), (in_pieces.state, in_pieces.source.collection))
    assert len(in_pieces.source.run_cycles.traces) == 1
    signs = np.asarray(whole.state.store.ring.rows.step.observation["observation"][:400, 0]).reshape(-1, 4)
    assert len({column.tobytes() for column in signs.T}) == 4, "each copy has its own random stream"
    assert abs(signs.mean()) < 0.3, "and so has each episode"


def test_a_call_is_short_however_far_it_is_asked_to_go(monkeypatch):
    runtime = start(Match)
    monkeypatch.setattr("tandem.collection.compiled._SECONDS_A_CALL", 0)
    play(runtime, 1000)  # the first samples are reviewed after every cycle
    assert [len(runtime.advance(10**9).totals["train/return"]) for _ in range(3)] == [1, 1, 1]
    monkeypatch.setattr("tandem.collection.compiled._SECONDS_A_CALL", 10**6)
    assert [len(runtime.advance(10**9).totals["train/return"]) for _ in range(4)] == [1, 2, 4, 8]


def without_times(run):
    return [{name: value for name, value in row.items() if name != "time"} for row in run.metrics]


def test_a_resumed_run_equals_an_unbroken_one_and_keeps_what_was_called(tmp_path):
    def train(out, stop_at=None):
        def callback(run, metrics):
            if len(run.metrics) == 1:
                assert run.call_envs("set_reward", 2.0) == [1.0] * 4
            if len(run.metrics) == stop_at:
                run.stop()

        settings = SMALL | {"steps": 400, "log_every": 100, "eval_every": 200, "progress": False}
        return tandem.train(onlooker, Counter, out=tmp_path / out, resume=True, callback=callback, **settings)

    unbroken = train("unbroken")
    assert train("broken", stop_at=2).steps < 400
    assert without_times(train("broken")) == without_times(unbroken)
    assert [unbroken.metrics[i]["train/return"] for i in (0, -1)] == [5, 10]
    assert unbroken.metrics[-1]["eval/return"] == 5, "evaluation has its own environment"


class Failing(Counter):
    def __init__(self, fault):
        super().__init__(limit=1000)
        self.fault = fault

    def step(self, key, state, action):
        time, observation, reward, *rest = super().step(key, state, action)
        values = {"observation": observation, "reward": reward}
        values[self.fault] += jnp.where(time == 25, jnp.nan, 0)
        return time, values["observation"], values["reward"], *rest


@pytest.mark.parametrize("fault", ["reward", pytest.param("observation", marks=pytest.mark.slow)])
def test_a_nan_stops_the_run_at_its_step_and_the_last_good_weights_stay(fault):
    runtime = start(lambda: Failing(fault))
    with pytest.raises(tandem.RunError, match=f"environment gave nan in '{fault}' at step 100"):
        play(runtime, 10_000)
    assert runtime.steps < 120
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(runtime.weights))
    assert 80 < runtime.weights.non_trainable.steps < 100


@pytest.mark.slow
def test_a_live_agent_with_no_legal_action_is_named():
    class Cornered(JaxRelay):
        def observe(self, time, acted, alive):
            observations, info = super().observe(time, acted, alive)
            info["action_mask"]["scout_1"] *= time != 1
            return observations, info

    with pytest.raises(tandem.UsageError, match="'scout_1' must act"):
        play(start(Cornered), 100)


@pytest.mark.slow
def test_eager_running_gives_the_same_rollouts():
    eager, compiled = start(JaxWalk, jit=False, **HELD_WALK), start(JaxWalk, **HELD_WALK)
    assert play(eager, 50) == play(compiled, 50)
    assert_equal(eager.state.store, compiled.state.store)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("sac", {"n_step": 5}),
        pytest.param("mpo", {"n_step": 1}, marks=pytest.mark.slow),
        pytest.param("ppo", {"steps": 20_000}, marks=pytest.mark.slow),
    ],
)
def test_a_one_step_task_is_learnt(algorithm, settings):
    common = {"steps": 2500, "hidden": (32,), "batch_size": 64}
    run = tandem.train(algorithm, Match(), **common | QUIET | settings)
    assert run.evaluate(episodes=20)["mean_return"] > 0.7


class Ragged(Counter):
    """Each episode draws its own length, and counts how many resets were computed."""

    resets = 0

    def reset(self, key):
        def count(keys):
            Ragged.resets += len(keys)
            return np.zeros(len(keys), np.int32)

        zero = jax.pure_callback(count, np.int32(0), key, vmap_method="expand_dims")
        return (zero, jax.random.randint(key, (), 40, 90)), self.observe(0), {}

    def step(self, key, state, action):
        time, limit = state[0] + 1, state[1]
        return (time, limit), self.observe(time), 1.0, False, time >= limit, {}


def test_many_copies_pay_only_for_the_resets_of_those_that_end():
    def lengths(count):
        envs, action = connect(Ragged, count, seeds=lambda copy, episode: 1000 * episode + copy)
        Ragged.resets = 0
        ended = [pair for _ in range(150) for pair in envs.step(action).episodes]
        return [(copy, episode.length) for copy, episode in ended]

    few, many = lengths(8), lengths(500)
    assert [pair for pair in many if pair[0] < 8] == few
    assert len(many) < Ragged.resets < 3 * len(many)


def test_runs_that_share_programs_are_evaluated_on_their_own_environments():
    shared, returns = SharedPrograms(), []
    settings = {"steps": 16, "num_envs": 2, "rollout_length": 8, "hidden": (8,), "eval_every": 16}
    for index, eval_env in enumerate([None, lambda: Constant(reward=2.0), lambda: Constant(reward=3.0)]):
        recipe = Recipe.of("ppo", settings | {"eval_env": eval_env, "progress": False})
        returns.append(
            follow(recipe, Constant, f"run{index}", False, shared=shared).metrics[-1]["eval/return"]
        )
    assert returns == [5, 10, 15]
