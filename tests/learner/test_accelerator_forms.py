"""The forms that a GPU gets, run on the CPU, give the CPU's own results."""

import jax
import jax_envs
import numpy as np
import pytest
from harness import Bench
from resumable import Drift, last_state

import tandem
from tandem.builder.recipe import Recipe
from tandem.envs.factory import EnvFactory
from tandem.learn.compilation import Compiled
from tandem.ops.xla import options_for_updates
from tandem.storage.folder import RunFolder
from tandem.training.train import _fit_to

SHORT = {"hidden": (64, 64), "steps": 300, "learning_starts": 250, "batch_size": 16, "progress": False}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    def pretend():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        options_for_updates.cache_clear()
        jax.clear_caches()

    if jax.default_backend() != "cpu":
        pytest.skip("the CPU's forms are needed to compare with")
    yield pretend
    options_for_updates.cache_clear()


def test_an_update_has_no_branch_or_barrier(as_on_a_gpu):
    def program():
        bench = Bench("td3", Drift, novelty=0.5, hidden=(4,))
        return jax.jit(lambda state: bench.cycle.update(state)[0].learner).lower(bench.state).as_text()

    tricks = ("stablehlo.case", "optimization_barrier")
    assert all(map(program().count, tricks))
    as_on_a_gpu()
    assert not any(map(program().count, tricks))


def test_products_keep_float32s_digits_unless_the_user_has_chosen(as_on_a_gpu):
    def precision():
        seen = []
        Compiled(
            lambda: seen.append(jax.config.jax_default_matmul_precision), Recipe.of("td3", {}).settings
        )()
        return seen[0]

    assert precision() is None
    as_on_a_gpu()
    assert precision() == "highest"
    with jax.default_matmul_precision("tensorfloat32"):
        assert precision() == "tensorfloat32"


def test_a_compiled_environment_keeps_those_digits_under_a_controller_written_in_python(as_on_a_gpu):
    seen = set()

    class Watched(jax_envs.Match):
        def step(self, key, state, action):
            seen.add(jax.config.jax_default_matmul_precision)
            return super().step(key, state, action)

    as_on_a_gpu()
    tandem.evaluate(np.sign, Watched, episodes=2)
    assert "highest" in seen


@pytest.mark.parametrize(
    ("algorithm", "env", "given", "copies"),
    [
        ("ppo", jax_envs.Match, {}, 512),
        ("ppo", jax_envs.Match, {"steps": 10**9}, 4096),
        ("ppo", jax_envs.Match, {"steps": 10**5}, 8),
        ("ppo", jax_envs.Match, {"num_envs": 3}, 3),
        ("ppo", jax_envs.Match, {"rollout_length": 128}, 8),
        ("ppo", jax_envs.Match, {"recurrent": True}, 8),
        ("ppo", Drift, {}, 8),
        ("sac", jax_envs.Match, {}, 8),
    ],
)
def test_ppo_takes_as_many_compiled_copies_as_its_steps_allow(algorithm, env, given, copies, as_on_a_gpu):
    def fitted():
        recipe = Recipe.of(algorithm, {"steps": 10**7} | given)
        return _fit_to(recipe, EnvFactory(env), None)[0].settings.num_envs

    assert fitted() == given.get("num_envs", 8)
    as_on_a_gpu()
    assert fitted() == copies


def test_a_run_keeps_its_copies_when_it_resumes_on_another_device(as_on_a_gpu):
    def stop(run, row):
        run.stop()

    own = {"out": "run", "callback": stop, "progress": False}
    tandem.train("ppo", jax_envs.Match, steps=10**7, hidden=(4,), log_every=1000, **own)
    as_on_a_gpu()
    tandem.train("ppo", jax_envs.Match, resume=True, **own)
    assert RunFolder("run").settings()["num_envs"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "own", "tolerance"),
    [
        ("mpo", Drift, {}, 1e-4),
        ("td3", jax_envs.Match, {}, 1e-4),
        ("sac", Drift, {"bfloat16": "all", "overlap": False, "novelty": 0}, 0.1),
    ],
)
def test_a_run_learns_the_same(algorithm, env, own, tolerance, as_on_a_gpu):
    def outcome():
        run = tandem.train(algorithm, env, **SHORT | own | {"eval_episodes": 2, "eval_every": 300})
        assert last_state(run.dir)[0]["own.learner.updates"] > 10
        return [run.metrics[-1][name] for name in ("loss/critic", "eval/return")]

    plain = outcome()
    as_on_a_gpu()
    np.testing.assert_allclose(outcome(), plain, rtol=10 * tolerance, atol=tolerance)
