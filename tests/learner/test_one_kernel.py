"""Exploring as one kernel gives the usual program's answers, and is left to small built-in networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from limit_envs import Wear
from parts_envs import Pump
from team_envs import TwoStep
from tiny_envs import Match

from tandem.builder.recipe import Recipe
from tandem.collection import exploring
from tandem.collection.collector import LocalCollector
from tandem.envs.factory import EnvFactory
from tandem.learn.compilation import Compiled
from tandem.ops import one_kernel
from tandem.types import on_cpu

pytestmark = pytest.mark.skipif(not on_cpu(), reason="only a CPU's programs are fused so")


def collecting(algorithm="mpo", env=Match, **settings):
    factory = EnvFactory(env)
    actor = Recipe.of(algorithm, {"hidden": (16,), "num_envs": 4} | settings).assemble(factory.spaces)
    return actor, LocalCollector(actor, factory)


def assert_explores_as_usual(actor, collector):
    weights, random = actor.blank_weights(), np.random.default_rng(0)
    weights = weights._replace(
        parameters=jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype(x.dtype), weights.parameters),
        non_trainable=weights.non_trainable._replace(steps=np.int32(10**6)),
    )
    usual = Compiled(actor.explore, actor.settings)
    for _ in range(3):
        collector.collect(weights, 1)
        found, wanted = (f(weights, collector._step, collector._state) for f in (collector._explore, usual))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5, strict=True), found, wanted)


@pytest.mark.parametrize(
    ("algorithm", "env", "own"),
    [
        ("mpo", Match, {}),
        ("ppo", Pump, {"recurrent": True, "memory_size": 8}),
        ("qmix", TwoStep, {}),
        pytest.param("sac", Wear, {"cost_limits": {"cost": 1.0}, "frame_stack": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_small_policy_explores_as_one_kernel(algorithm, env, own):
    actor, collector = collecting(algorithm, env, **own)
    assert_explores_as_usual(actor, collector)
    assert not collector._explore.refused


def test_it_explores_as_usual_where_xla_refuses(monkeypatch):
    monkeypatch.setattr(one_kernel, "OPTIONS", {"xla_cpu_has_no_such_option": True})
    actor, collector = collecting(novelty=0, hidden=(12,))
    assert_explores_as_usual(actor, collector)
    assert collector._explore.refused


@pytest.mark.parametrize("own", [{"hidden": (129,)}, {"num_envs": 33}, {"jit": False}])
def test_what_a_kernel_would_slow_is_compiled_as_usual(own):
    assert type(collecting(**own)[1]._explore) is Compiled


def test_so_is_a_users_own_code():
    actor, _ = collecting()
    actor.identity = None
    assert type(exploring.compiled_explore(actor, 4)) is Compiled


def test_one_call_holds_it_all_and_inputs_may_go_unread():
    def function(rows, cancelled, unused, empty):
        return jnp.concatenate([jnp.tanh(rows @ rows.T).sum(0), empty]) + 0 * cancelled

    inputs = np.eye(4, 3, dtype=np.float32), np.arange(4), np.ones(2), np.ones(0)
    program = (
        jax.jit(one_kernel.fused(function), compiler_options=one_kernel.OPTIONS).lower(*inputs).compile()
    )
    np.testing.assert_allclose(program(*inputs)[0], np.tanh([1, 1, 1, 0]), 1e-6)
    entry = program.as_text().partition("ENTRY")[2]
    assert entry.count(" call(") == 1 and " fusion(" not in entry
