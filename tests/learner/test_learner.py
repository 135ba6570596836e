"""The learner on losses whose gradients are known."""

import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces
from harness import Bench
from tiny_envs import Match

import tandem
from tandem import Algorithm, Group, Loss, Stage, Target
from tandem.learn.learner import Learner, NonTrainable
from tandem.learn.live import live_values
from tandem.spaces.description import EnvSpaces
from tandem.spaces.spec import Interface
from tandem.types import Batch

BATCH = Batch(None, np.arange(4.0), *[None] * 4, np.ones(4, np.float32), {}, None)
PLAIN = optax.identity()  # as a direction: the step is the rate times the clipped gradient


def zeros(*names):
    return {name: np.zeros((), np.float32) for name in names or ["x"]}


def run(groups, losses, updates=1, steps=0, settings=None, kind=tandem.OffPolicy, **fields):
    """The learner's state after each update."""
    settings = kind(**{"lr": 1.0, "lr_schedule": "constant", "steps": 100} | (settings or {}))
    spec = Interface(EnvSpaces.single(spaces.Discrete(1), spaces.Discrete(1)), settings).spec
    learner = Learner(Algorithm(groups, losses, None, **fields), settings)
    non_trainable = NonTrainable(
        {}, {"reward": np.float32(0), "teams": {}}, live_values(settings, spec), np.int32(steps)
    )

    def go():
        state = learner.init(learner.initial_parameters(), non_trainable, np.zeros(2, np.uint32))
        return jax.lax.scan(
            lambda state, _: (
                (learner.update(state, learner.gradient_fn(state, jax.device_put(BATCH)))[0],) * 2
            ),
            state,
            length=updates,
        )[1]

    return jax.device_get(jax.jit(go)())


def descend(group="a", slope=1.0):
    return Loss(lambda models, *_: slope * sum(models[group].values()), group)


def test_a_loss_trains_only_its_groups_and_gradients_come_before_any_step():
    groups = {
        name: Group({"x": np.float32(start)}, optax.sgd(1.0))
        for name, start in {"a": 2, "b": 3, "c": 5}.items()
    }

    def product(models, *_):
        return models["a"]["x"] * models["b"]["x"] * models["c"]["x"]

    after = run(groups, {"first": Loss(product, "a"), "second": Loss(product, ["a", "b"])}).parameters
    assert [after[name]["x"][0] for name in "abc"] == [2 - 15 - 15, 3 - 10, 5]


def test_a_group_that_is_not_due_keeps_its_optimiser_state():
    states = run({"a": Group(zeros(), every=2)}, {"loss": descend()}, updates=4)
    np.testing.assert_allclose(states.parameters["a"]["x"], [0, -1, -1, -2], atol=1e-4)
    assert optax.tree.get(states.optimizers["a"], "count").tolist() == [0, 1, 1, 2]


def test_targets_move_by_tau_on_their_own_periods():
    groups = {
        "a": Group(zeros(), direction=PLAIN, target=Target()),
        "b": Group(zeros(), direction=PLAIN, target=Target(1.0, 3)),
    }
    targets = run(
        groups, {"a": descend("a"), "b": descend("b")}, updates=4, settings={"tau": 0.5, "target_every": 2}
    ).targets
    assert targets["a"]["x"].tolist() == [0, -1, -1, -2.5] and targets["b"]["x"].tolist() == [0, 0, -3, -3]


@pytest.mark.parametrize(("clip_by", "step"), [("global", 2**0.5), ("tensor", 2)])
def test_clipping_uses_the_configured_norm(clip_by, step):
    groups = {name: Group(zeros("x", "y"), direction=PLAIN) for name in "ab"} | {
        "c": Group(zeros(), direction=PLAIN, dual=True)
    }
    settings = {"max_grad_norm": 2, "clip_by": clip_by, "groups": {"b": {"max_grad_norm": 1}}}
    after = run(groups, {name: descend(name, 10.0) for name in "abc"}, settings=settings).parameters
    np.testing.assert_allclose([after[name]["x"][0] for name in "abc"], [-step, -step / 2, -10], rtol=1e-6)


@pytest.mark.parametrize(("steps", "linear", "cosine"), [(25, 0.8, 0.8828), (1000, 0.2, 0.2)])
def test_each_group_has_its_own_rate_and_schedule(steps, linear, cosine):
    settings = {"lr_schedule": "linear", "lr_final": 0.2, "groups": {"b": {"lr": 2, "lr_schedule": "cosine"}}}
    groups = {name: Group(zeros(), direction=PLAIN) for name in "ab"}
    after = run(groups, {name: descend(name) for name in "ab"}, steps=steps, settings=settings).parameters
    np.testing.assert_allclose([after["a"]["x"][0], after["b"]["x"][0]], [-linear, -2 * cosine], atol=1e-4)


def layer():
    return {"weight": np.full((2, 3), 4, np.float32), "bias": np.full(3, 4, np.float32)}


def squares(group):
    return Loss(lambda models, *_: sum((leaf**2).sum() for leaf in models[group].values()), group)


def test_weight_decay_is_adamws_on_matrices_and_spares_multipliers():
    groups = {"a": Group(layer()), "b": Group(layer()), "dual": Group(layer(), dual=True)}
    settings = {"lr": 0.1, "max_grad_norm": None, "weight_decay": 0.5, "groups": {"b": {"weight_decay": 2}}}
    losses = {name: squares(name) for name in groups}
    after = run(groups, losses, updates=3, settings=settings, kind=tandem.QLearning).parameters
    for name, decay in {"a": 0.5, "b": 2, "dual": 0}.items():
        adamw, expected = optax.adamw(0.1, weight_decay=decay, mask={"weight": True, "bias": False}), layer()
        state = adamw.init(expected)
        for _ in range(3):
            change, state = adamw.update(jax.tree.map(lambda leaf: 2 * leaf, expected), state, expected)
            expected = optax.apply_updates(expected, change)
        for part, values in expected.items():
            np.testing.assert_allclose(after[name][part][-1], values, rtol=1e-5)


@pytest.mark.parametrize("live", [False, True])
def test_a_users_own_setting_of_that_name_decays_nothing(live):
    class Own(tandem.OffPolicy):
        weight_decay: float = tandem.setting(0.5, "Read by the user's loss.", live=live)

    after = run({"a": Group(layer(), direction=PLAIN)}, {"loss": squares("a")}, kind=Own).parameters
    assert (after["a"]["weight"] == 4 - 2 * 4).all()


def test_every_pass_of_a_plan_steps_and_sees_each_row_once_with_what_was_prepared_for_it():
    def loss(models, batch, context):
        return models["a"]["x"] * (10**batch.action * (context.prepared == -batch.action)).sum()

    plan = [Stage(["loss"], epochs=3, minibatches=2)]
    state = run(
        {"a": Group(zeros(), optax.sgd(1.0))},
        {"loss": Loss(loss, "a")},
        plan=plan,
        prepare=lambda _, batch, __: -batch.action,
    )
    assert state.parameters["a"]["x"][0] == pytest.approx(-3333) and state.updates[0] == 1


def test_a_projection_changes_the_stored_value():
    group = Group(zeros(), optax.sgd(1.0), project=lambda model: {"x": model["x"].clip(-1.5)})
    assert run({"a": group}, {"loss": descend()}, updates=3).parameters["a"]["x"].tolist() == [-1, -1.5, -1.5]


def test_an_unknown_group_is_named():
    with pytest.raises(tandem.UsageError, match=r"'crtic'.*Did you mean 'critic'"):
        run({"critic": Group(zeros())}, {"loss": descend("crtic")})


def test_fused_updates_equal_single_ones_and_need_one_program():
    bench = Bench("mpo", Match).train(400)
    traces = len(bench.runtime.updater._run.traces)
    rollout = bench.runtime.pending._replace(
        written=np.zeros_like(bench.runtime.pending.written), steps=np.int32(0)
    )

    def after(credits):
        state = jax.tree.map(jax.numpy.copy, bench.state)
        for updates_due in credits:
            state, _ = bench.runtime.updater.run(
                state._replace(updates_due=jax.numpy.float32(updates_due)), rollout
            )
        return jax.device_get(state.learner)

    fused, single = after([7]), after([1] * 7)
    assert fused.updates == bench.state.learner.updates + 7
    jax.tree.map(np.testing.assert_array_equal, fused, single)
    assert len(bench.runtime.updater._run.traces) == traces == 1


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 8])
def test_updates_and_target_periods_count_the_same_however_many_copies(num_envs):
    settings = {"tau": 1.0, "target_every": 96, "learning_starts": 0, "overlap": False}
    bench = Bench("mpo", lambda: Match(length=10**6), num_envs=num_envs, **settings)
    while bench.state.learner.updates < 200:
        before = jax.tree.map(np.array, bench.state.learner)
        after = bench.train(bench.runtime.steps + 1).state.learner
        assert after.updates == bench.runtime.steps // 2
        moved = not np.array_equal(
            *(each.targets["critic"]["members.0.layers.0.bias"] for each in (before, after))
        )
        assert moved == (after.updates // 96 > before.updates // 96)
