"""MPO with several objectives."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from objective_envs import Meter, TornRecall, Tug, Walk
from tiny_envs import QUICK, Counter, Match, sign_of

import tandem
from tandem import QValueObjective, RewardObjective
from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.envs.factory import EnvFactory
from tandem.learn.cycle import Cycle
from tandem.learn.seeds import Stream, key_for

slow = pytest.mark.slow
ZERO = np.zeros(1, np.float32)


def after_one_rollout(algorithm, env, **settings):
    """A cycle, and its state once one rollout is stored."""
    source = EnvFactory(env)
    recipe = Recipe.of(algorithm, QUICK | {"buffer_size": 1000, "normalize_observations": False} | settings)
    actor = recipe.assemble(source.spaces)
    cycle, collector = Cycle(actor, recipe.settings.num_envs), LocalCollector(actor, source)
    parameters, non_trainable = actor.learner.initial_parameters(), actor.initial_non_trainable()
    state = jax.jit(cycle.init)(parameters, non_trainable, key_for(0, Stream.LEARN))
    rollout = collector.collect(actor.weights_of(state.learner), cycle.feed.ticks).rollout
    return cycle, jax.jit(cycle.add)(state, rollout)


def push(env=Tug, algorithm="mo-mpo", **settings):
    run = tandem.train(algorithm, env, **QUICK | {"steps": 1500} | settings)
    return sign_of(run.policy.act(ZERO))


@pytest.mark.parametrize("discrete", [False, pytest.param(True, marks=slow)])
def test_with_one_objective_the_update_is_mpos(discrete):
    def updated(algorithm):
        cycle, state = after_one_rollout(algorithm, lambda: Match(discrete, length=3))
        update = jax.jit(cycle.update)
        return state.learner.parameters, update(update(state)[0])[0].learner.parameters

    (start, plain), (_, apart) = updated("mpo"), updated("mo-mpo")
    assert any((start["policy"][name] != plain["policy"][name]).any() for name in plain["policy"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), plain, apart)


@pytest.mark.parametrize("critic", ["scalar", pytest.param("categorical", marks=slow)])
def test_with_three_objectives_each_sample_keeps_its_own_rewards_and_termination(critic):
    """The third objective is not linear in the observations, so only summing it step by step is right."""
    square = RewardObjective("square", lambda before, action, reward, after: before[0] * after[0] + reward[0])
    units = {"normalize_returns": False} if critic == "scalar" else {"support": (-100, 100)}
    cycle, state = after_one_rollout(
        "mo-mpo", Walk, objectives=["one", "ten", square], n_step=2, gamma=0.5, critic=critic, **units
    )

    @jax.jit
    def targets(state):
        batch = cycle.encode(state.learner.non_trainable, cycle.sample(state).batch)
        shifted = jax.tree.map(
            lambda p: p + 0.5 * jnp.cos(jnp.arange(p.size)).reshape(p.shape), state.learner.targets
        )
        learner = state.learner._replace(targets=shifted)  # so that no value is zero
        prepared = [
            cycle.learner.prepare(learner, each)["target"]
            for each in (batch, batch._replace(discount=jnp.full_like(batch.discount, 0.25)))
        ]
        atoms = jnp.linspace(-100, 100, 51)
        return batch, *(target if critic == "scalar" else target @ atoms for target, _ in prepared)

    batch, target, if_none_ended = jax.tree.map(lambda array: np.asarray(array), targets(state))
    counted = batch.weight > 0
    time = jax.tree.leaves(batch.step.observation)[0][counted, 0].astype(int)
    rewards = np.array([[1.5, 20, 2.5], [1.5, 35, 6.5], [1, 30, 7]])[time]
    assert set(time) == {0, 1, 2}
    np.testing.assert_allclose(batch.reward[counted], rewards)
    assert (np.abs(if_none_ended[counted] - rewards).mean(0) > 0.01).all()
    expected = np.where((time == 0)[:, None], if_none_ended[counted], rewards)
    np.testing.assert_allclose(target[counted], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("discrete", "settings"),
    [
        (False, {}),
        pytest.param(True, {}, marks=slow),
        pytest.param(False, {"critic": "categorical", "prioritized": True}, marks=slow),
        pytest.param(True, {"critic": "categorical"}, marks=slow),
    ],
)
def test_budgets_decide_behaviour_and_the_rewards_scale_does_not(discrete, settings):
    def push_with(budgets, scale):
        return push(lambda: Tug(discrete, scale), kl_budgets=budgets, **settings)

    first = push_with((0.3, 0.1), 1)
    assert first > 0.5
    assert push_with({"reward_1": 0.3, "reward_0": 0.1}, 1) < -0.5
    assert push_with((0.3, 0.1), 1000) == pytest.approx(first, abs=0.05)


@slow
def test_weights_unlike_budgets_depend_on_the_rewards_scale():
    assert push(algorithm="mpo", reward_weights=(3, 1)) > 0.5
    assert push(lambda: Tug(scale=1000), "mpo", reward_weights=(3, 1)) < -0.5


@slow
@pytest.mark.parametrize("discrete", [False, True])
def test_a_q_value_objective_pulls_by_its_budget_and_sees_values_in_their_own_units(discrete):
    # Only in the rewards' own units does the second outweigh the first.
    total = QValueObjective("total", lambda actions, values: 10 * values[..., 0] + values[..., 1])
    settings = {"env": lambda: Tug(discrete, 1000), "objectives": ["up", "down", total]}
    assert push(kl_budgets=(0.03, 0.001, 0.3), **settings) < -0.5
    assert push(kl_budgets=(0.3, 0.001, 0.03), **settings) > 0.5


@slow
def test_added_objectives_are_learnt_and_logged_by_name():
    objectives = [
        "alive",
        RewardObjective("high", lambda before, action, reward, after: action[0]),
        QValueObjective("small", lambda actions, values: -jnp.linalg.norm(actions, axis=-1)),
    ]
    run = tandem.train(
        "mo-mpo",
        Counter,
        objectives=objectives,
        kl_budgets=(0.01, 0.3, 0.01),
        **QUICK | {"steps": 1500, "eval_every": 1500},
    )
    logged = run.metrics[-1]
    for kind in ("train/return", "eval/return", "critic/loss", "mpo/temperature"):
        assert {f"{kind}/alive", f"{kind}/high"} <= set(logged)
    assert "mpo/temperature/small" in logged and "critic/loss/small" not in logged
    assert "eval/return" not in logged
    assert run.evaluate(2)["mean_return"] == pytest.approx([5, 5], abs=1.5)
    assert tandem.load(run.dir).act(ZERO) == run.policy.act(ZERO)  # acting needs none of the functions


@slow
def test_memory_priorities_and_n_steps_work_with_several_objectives():
    settings = QUICK | {
        "recurrent": True,
        "memory_size": 16,
        "sequence_length": 8,
        "prioritized": True,
        "n_step": 3,
    }
    for budgets, sign in [((0.3, 0.01), 1), ((0.01, 0.3), -1)]:
        run = tandem.train("mo-mpo", lambda: TornRecall(delay=3), kl_budgets=budgets, steps=3000, **settings)
        assert sign * run.evaluate(20)["mean_return"][0] > 0.6


@slow
def test_another_algorithm_learns_from_a_weighted_mo_gymnasium_reward():
    settings = QUICK | {"steps": 400, "eval_every": 400, "objectives": ["treasure", "time"]}
    run = tandem.train("sac", "deep-sea-treasure-v0", reward_weights={"time": 2, "treasure": 3}, **settings)
    last = run.metrics[-1]
    assert last["eval/return/time"] == -last["eval/length"]
    assert last["eval/return"] == pytest.approx(
        3 * last["eval/return/treasure"] + 2 * last["eval/return/time"]
    )


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("mo-mpo", {"kl_budgets": (0.1,)}, "1 values, but there are 2"),
        ("mo-mpo", {"kl_budgets": (0.1, 0)}, "kl_budgets"),
        ("mo-mpo", {"kl_budgets": {"reward_0": 0.1, "reward1": 0.1}}, "Did you mean 'reward_1'"),
        ("mo-mpo", {"objectives": ["only"]}, "name each one"),
        ("mo-mpo", {"objectives": ["same", "same"]}, "repeats a name"),
        ("mo-mpo", {"objectives": [RewardObjective("reward_0", lambda *step: 0)]}, "reward_0"),
        ("mo-mpo", {"objectives": [RewardObjective("both", lambda o, a, reward, n: reward)]}, "both"),
        ("mo-mpo", {"objectives": [QValueObjective("raw", lambda actions, values: actions)]}, "raw"),
        ("mo-mpo", {"reward_weights": (1, 1)}, "kl_budgets"),
        ("mpo", {}, "reward_weights"),
        ("mpo", {"kl_budgets": (0.1, 0.1)}, "mo-mpo"),
        ("sac", {"reward_weights": (1, 1, 1)}, "3 values, but there are 2"),
    ],
)
def test_bad_objectives_are_refused_before_any_learning(algorithm, settings, message):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.train(algorithm, Tug, out="run", steps=200, **QUICK | settings)
    assert not Path("run/metrics.jsonl").exists() or "critic" not in Path("run/metrics.jsonl").read_text()


@pytest.mark.parametrize("critic", ["scalar", pytest.param("categorical", marks=slow)])
def test_an_objective_with_its_own_discount_has_its_own_return(critic):
    units = {"normalize_returns": False} if critic == "scalar" else {"support": (-100, 100)}
    cycle, state = after_one_rollout(
        "mo-mpo", Walk, n_step=2, gamma=0.5, gammas={"reward_1": 0}, critic=critic, **units
    )
    batch = jax.jit(lambda state: cycle.encode(state.learner.non_trainable, cycle.sample(state).batch))(state)
    _, expected = jax.jit(cycle.learner.prepare)(state.learner, batch)["target"]
    counted = np.asarray(batch.weight > 0)
    time = np.asarray(jax.tree.leaves(batch.step.observation)[0])[counted, 0].astype(int)
    np.testing.assert_allclose(batch.reward[counted], np.array([[1.5, 10], [1.5, 20], [1, 30]])[time])
    np.testing.assert_allclose(
        batch.objective_discounts[counted], np.array([[0.25, 0], [0, 0], [0, 0]])[time]
    )
    np.testing.assert_allclose(expected[counted, 1], 10 * (time + 1))


@slow
def test_its_own_discount_mends_an_objective_that_one_action_barely_changes():
    def error(**settings):
        run = tandem.train("mo-mpo", Meter, kl_budgets=(0.001, 0.3), steps=6000, **QUICK | settings)
        return np.abs(run.policy.act_batch(np.linspace(-1, 1, 9)[:, None], None)[0] - 0.5).mean()

    mended, plain = error(gammas={"reward_1": 0}), error()
    assert mended < 0.15 and plain > 2 * mended


def test_a_discount_for_an_unknown_objective_is_refused():
    with pytest.raises(tandem.UsageError, match=r"'gammas' names 'enrgy'.*Did you mean 'energy'"):
        tandem.train("mo-mpo", Tug, objectives=["speed", "energy"], gammas={"enrgy": 0})
    with pytest.raises(tandem.UsageError, match=r"'gammas'.*mo-mpo"):
        tandem.train("mpo", Tug, reward_weights=(1, 1), gammas={"reward_0": 0})
