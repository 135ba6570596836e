"""A stored trace stands in for tracing, gives the same numbers, and is never used for other code."""

import jax
import numpy as np
import pytest
from harness import Bench, fast_only
from objective_envs import Tug
from team_envs import TwoStep
from tiny_envs import Match
from twin_envs import JaxRelay

import tandem
from tandem.builder.recipe import Recipe
from tandem.envs.factory import EnvFactory
from tandem.learn import cycle
from tandem.learn.cycle import Cycle
from tandem.settings.names import ALGORITHMS
from tandem.storage import traces
from tandem.types import on_cpu, repeated


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The names of the traces that have been made, in an empty folder."""
    if not on_cpu():
        pytest.skip("traces are stored only for a CPU")
    made, trace = [], traces._trace
    monkeypatch.setattr(traces, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(
        traces, "_trace", lambda function, *args: made.append(function) or trace(function, *args)
    )
    return made


def call(identity="one", value=1.0):
    return jax.jit(traces.traced_once(lambda x: {"y": x * cycle._NEAR_BOUND}, identity))(value)["y"]


def test_another_seed_traces_nothing_and_learns_as_if_it_had(store, monkeypatch):
    Bench("mpo", Match, seed=1).train(300)
    stored = Bench("mpo", Match, seed=2).train(300)
    assert len(store) == 1
    monkeypatch.setattr(traces, "cache_folder", lambda: None)
    traced = Bench("mpo", Match, seed=2).train(300)
    assert stored.state.learner.updates > 0
    jax.tree.map(np.testing.assert_array_equal, stored.state, traced.state)


def test_other_inputs_settings_and_options_are_traced_anew(store):
    call(), call()
    assert len(store) == 1
    call("another"), call(value=np.ones(2))
    with jax.default_matmul_precision("highest"):
        call()
    assert len(store) == 4


def test_a_patched_constant_function_or_method_is_traced_anew(store, monkeypatch):
    assert call() == pytest.approx(0.8)
    monkeypatch.setattr(cycle, "_NEAR_BOUND", 0.5)
    assert call() == 0.5
    for owner, name in ((cycle, "whole_updates"), (Cycle, "report")):
        store.clear()
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *args: None)
            call(), call()
        assert len(store) == 2


def test_a_damaged_trace_is_replaced(store, tmp_path):
    call()
    (path,) = tmp_path.glob("*.trace")
    path.write_bytes(path.read_bytes()[:-9])
    assert call() == call() == pytest.approx(0.8)
    assert len(store) == 2


def test_an_environment_for_evaluation_changes_no_identity():
    spaces = EnvFactory(Match).spaces
    choices = ({}, {"eval_env": "Pendulum-v1"}, {"eval_env": lambda: Match()})
    (identity,) = {Recipe.of("mpo", settings).identity(spaces) for settings in choices}
    assert identity is not None


def test_an_actor_that_runs_the_users_code_has_no_identity():
    spaces = EnvFactory(Match).spaces
    identities = [
        Recipe.of("mpo", settings).assemble(spaces, to_train=False).identity
        for settings in ({}, {"seed": 3}, {"policy_every": 3}, {"env_kwargs": {"plant": object()}})
    ]
    assert identities[0] == identities[1] != identities[2]
    assert [identity is None for identity in identities] == [False, False, False, True]


@pytest.mark.parametrize("name", fast_only(ALGORITHMS, "td3"))
def test_the_seed_reaches_no_program_but_through_its_arguments(name):
    family = ALGORITHMS[name][0]
    env = Tug if name == "mo-mpo" else lambda: Match(discrete=name == "dqn")
    if issubclass(family, tandem.TeamSettings) and name not in ("dqn", "ppo", "mo-mpo"):
        env = JaxRelay if name.startswith("mad") else TwoStep
    spaces = EnvFactory(env).spaces

    def program(seed):
        actor = Recipe.of(name, {"seed": seed, "hidden": (8,)}).assemble(spaces)
        own = Cycle(actor, 2)
        start = actor.learner.initial_parameters(), actor.initial_non_trainable(), np.zeros(2, np.uint32)
        state, step = jax.eval_shape(own.init, *start), repeated(actor.codec.blank(), 2)
        acting = actor.blank_weights(), step, actor.initial_state(2, start[2])
        lowered = jax.jit(own.run).lower(state, own.blank_rollout()), jax.jit(actor.explore).lower(*acting)
        return [each.as_text() for each in lowered]

    assert program(1) == program(2)


def test_no_program_is_compiled_twice(caplog):
    with jax.log_compiles():
        bench = Bench("td3", Match, overlap=False).train(600)
        bench.score()
    compiled = [
        r.message.partition("Argument mapping")[0]
        for r in caplog.records
        if "Compiling jit(_trace)" in r.message
    ]
    assert len(compiled) == len(set(compiled)) >= 4
