"""The `JaxEnv` protocol and the adapters, stepped from Python as evaluation steps them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.stepping import connect, to_the_end
from gymnasium import spaces
from jax_envs import Constant, Match

import tandem
from tandem.builder.recipe import Recipe
from tandem.envs.factory import EnvFactory
from tandem.training.task_defaults import with_task_defaults


def test_an_episode_depends_on_its_seed_alone_and_a_copy_without_one_idles():
    class Noise(Constant):
        def reset(self, key):
            return jax.random.wrap_key_data(key), jax.random.uniform(key, (1,)), {}  # a typed key as state

        def step(self, key, state, action):
            return state, jax.random.uniform(key, (1,)), 0, False, False, {}

    envs, action = connect(Noise, count=4, seeds=lambda copy, episode: (7, 8, 7, None)[copy])
    ticks = [envs.step(action) for _ in range(3)]
    seen = np.array([tick.step.observation["observation"][:, 0] for tick in ticks])
    assert seen[:, 0].tolist() == seen[:, 2].tolist()
    assert len(set(seen[:, :2].ravel())) == 6
    assert [(tick.written.tolist(), tick.steps) for tick in ticks[1:]] == [([True, True, True, False], 3)] * 2


def test_a_state_that_starts_as_an_integer_may_become_a_float():
    class Drifting(Constant):
        def step(self, key, state, action):
            return state + 0.25, jnp.array([state + 0.25]), 0, False, False, {}

    envs, action = connect(Drifting)
    assert [envs.step(action).step.observation["observation"][0, 0] for _ in range(3)] == [0, 0.25, 0.5]


def test_steps_that_need_no_reset_pay_for_none():
    resets = []

    class Watched(Constant):
        def reset(self, key):
            jax.debug.callback(lambda: resets.append(1))
            return super().reset(key)

    envs, action = connect(Watched, count=1)
    for _ in range(12):  # two episodes of five steps and a reset
        envs.step(action)
    jax.effects_barrier()
    assert len(resets) == 2


def changed(**attributes):
    return type("Faulty", (Match,), attributes)


def answering(**changes):
    def step(self, key, state, action):
        names = "state", "observation", "reward", "terminated", "truncated", "info"
        return tuple((dict(zip(names, Match.step(self, key, state, action), strict=True)) | changes).values())

    return changed(step=step)


def branching(self, key, state, action):
    return Match.step(self, key, state if action[0] > 0 else -state, action)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (tandem.JaxEnv, "has no 'observation_space'"),
        (changed(action_space=3), "'action_space' must be one of Gymnasium's spaces"),
        (changed(action_space=spaces.Dict({"a": spaces.Text(2)})), "cannot use a Text space for actions"),
        (changed(reset=lambda self, key: (0, jnp.zeros(1))), r"must return \(state, observation, info\)"),
        (changed(step=lambda self, key, state, action: (state,) * 5), "terminated, truncated, info"),
        (
            changed(step=branching),
            r"Faulty.step cannot be compiled \(.*test_environments.py, line \d+\).*jnp.where",
        ),
        (answering(state=jnp.zeros(2)), r"shape \(1,\) after `reset` and \(2,\) after `step`"),
        (answering(state={"x": 0}), "states of one structure"),
        (answering(terminated={"a": True}), "one flag for the whole episode"),
        (answering(info={"action_mask": jnp.ones(2)}), "both `reset` and `step`"),
        (answering(observation=jnp.zeros(3)), r"shape \(3,\), but its space has \(1,\)"),
        (answering(reward=jnp.zeros(2)), "reward_space"),
        (changed(agents=("a", "b"), action_space={"a": spaces.Discrete(2)}), "has none for 'b'"),
    ],
)
def test_a_faulty_environment_is_refused_with_the_cause(env, message):
    with pytest.raises(tandem.UsageError, match=message):
        envs, action = connect(env)
        envs.step(action)


def test_an_agent_that_must_act_needs_a_legal_action():
    def reset(self, key):
        return *Match.reset(self, key)[:2], {"action_mask": jnp.zeros(2)}

    def step(self, key, state, action):
        return state, state, 0, True, False, {"action_mask": jnp.zeros(2)}

    envs, action = connect(changed(action_space=spaces.Discrete(2), reset=reset, step=step))
    with pytest.raises(tandem.UsageError, match="must act, but its 'action_mask' allows no action"):
        envs.step(action)


def test_a_missing_info_key_is_refused_before_any_step():
    with pytest.raises(tandem.UsageError, match="Did you mean 'won'"):
        connect(answering(info={"won": True}), info_keys=["wn"])


def test_gymnax_tells_a_time_limit_from_a_fall_and_keeps_the_final_observation():
    envs, push_left = connect("gymnax/CartPole-v1")
    fall = to_the_end(envs, push_left)
    length = len(fall) - 1
    assert fall[-1].step.discount[0] == 0
    assert abs(fall[-1].step.observation["observation"][0, 2]) > 0.2, "the fallen pole, not a fresh one"
    assert dict(fall[-1].episodes)[0][:3] == ({"return": length}, length, {})

    for limit, discount in [(length - 1, 1), (length, 0)]:  # falling on the last step is still falling
        ticks = to_the_end(*connect("gymnax/CartPole-v1", kwargs={"max_steps_in_episode": limit}))
        assert (len(ticks) - 1, ticks[-1].step.discount[0]) == (limit, discount)


def test_gymnax_is_taken_as_its_own_make_returns_it_but_not_wrapped():
    gymnax = pytest.importorskip("gymnax")
    env, params = gymnax.make("Pendulum-v1")
    assert EnvFactory((env, params.replace(max_torque=1.0))).spaces.agents["agent"].action.high == 1
    assert EnvFactory(env).spaces.agents["agent"].action.high == 2
    with pytest.raises(tandem.UsageError, match="bare environment"):
        EnvFactory(pytest.importorskip("gymnax.wrappers").LogWrapper(env)).peek()
    with pytest.raises(tandem.UsageError, match="Did you mean 'CartPole-v1'"):
        EnvFactory("gymnax/Cartpole-v0").peek()
    with pytest.raises(tandem.UsageError, match="gravitas"):
        EnvFactory("gymnax/CartPole-v1", {"gravitas": 1}).peek()


@pytest.mark.slow
def test_particles_end_by_their_time_limit_with_every_agent_alive():
    ticks = to_the_end(*connect("jaxmarl/MPE_simple_spread_v3"))
    last, team = ticks[-1].step, ticks[-1].step.observation.teams["agent"]
    assert len(ticks) - 1 == 26
    assert last.discount[0] == 1 and team.discount[0].all() and team.mask is None
    total = sum(tick.step.observation.teams["agent"].reward[0].sum() for tick in ticks)
    assert dict(ticks[-1].episodes)[0].returns["return"] == pytest.approx(total, rel=1e-5)
    before = ticks[-2].step.observation.teams["agent"].observation["observation"][0]
    np.testing.assert_allclose(team.observation["observation"][0], before, atol=0.3)


@pytest.mark.slow
def test_smax_reports_wins_deaths_and_time_limits():
    def battle(**kwargs):
        """Each ally shoots the first enemy in range, and otherwise walks east."""
        envs, action = connect("jaxmarl/smax-3m", count=1, kwargs=kwargs, team_reward="mean")
        ticks = [envs.step(action)]
        while ticks[-1].step.alive[0]:
            targets = ticks[-1].step.observation.teams["ally"].mask[..., 5:]
            shot = np.where(targets.any(-1), 5 + targets.argmax(-1), 1)
            ticks.append(envs.step({"ally": shot.astype(np.int32)}))
        return ticks[-1].step, ticks[-1].episodes[0][1]

    step, episode = battle(enemy_shoots=False)
    assert (episode.info, step.discount[0]) == ({"won": 1}, 0)
    assert episode.returns["return"] == pytest.approx(2), "all the enemy's health, and the bonus"
    assert step.state["state"].shape == (1, 72)

    step, episode = battle(max_steps=2)
    assert (episode.info, step.discount[0]) == ({"won": 0}, 1)
    assert step.observation.teams["ally"].discount.all()


@pytest.mark.slow
def test_allies_in_smax_learn_from_the_teams_reward_unless_told_otherwise():
    def rewards(env, **given):
        factory = EnvFactory(env)
        recipe = Recipe.of(tandem.PPO(**given))
        return with_task_defaults(recipe, factory.spaces, factory.defaults).settings.rewards

    assert rewards("jaxmarl/smax-3m") == "team"
    assert rewards("jaxmarl/smax-3m", rewards="individual") == "individual"
    assert rewards("jaxmarl/SMAX") == "individual", "both sides learn here"


@pytest.mark.slow
def test_importing_jaxmarl_prints_nothing_and_leaves_the_streams_alone():
    script = """
import io, sys
from tandem.envs.adapters import jaxmarl_env
sys.stdout = mine = io.StringIO()
jaxmarl_env.make("MPE_simple_v3")
assert sys.stdout is mine and not mine.getvalue()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""
