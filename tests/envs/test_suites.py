"""The quirks of gymnax, JaxMARL and dm_control."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.stepping import connect, to_the_end
from harness import fast_only

import tandem
from tandem.envs.adapters import dm_control_env
from tandem.envs.factory import EnvFactory
from tandem.spaces.description import FIRST_REVISION

pytestmark = pytest.mark.filterwarnings("ignore:scatter inputs", "ignore:Explicitly requested dtype")
GAMES = ["Breakout-MinAtar", "SpaceInvaders-MinAtar", "Asterix-MinAtar", "Pong-misc"]
SPEED = tandem.RewardObjective("speed", lambda before, action, reward, after: after["velocity"][0])


def ending(name, **kwargs):
    """The length and the last discount of an episode in which the first action is always taken."""
    ticks = to_the_end(*connect(name, count=1, kwargs=kwargs))
    return len(ticks) - 1, ticks[-1].step.discount[0]


@pytest.mark.parametrize("name", fast_only(GAMES, "Breakout-MinAtar"))
def test_a_games_time_limit_is_no_termination(name):
    assert ending(f"gymnax/{name}", max_steps_in_episode=3) == (3, 1)


@pytest.mark.slow
def test_a_game_that_is_lost_on_its_last_step_has_terminated():
    length, discount = ending("gymnax/Breakout-MinAtar")
    assert discount == 0 and ending("gymnax/Breakout-MinAtar", max_steps_in_episode=length) == (length, 0)


def test_a_deadline_that_the_agent_sees_is_a_termination():
    assert ending("gymnax/DiscountingChain-bsuite") == (100, 0)


def test_a_fault_in_gymnax_itself_is_named():
    with pytest.raises(tandem.UsageError, match=r"gymnax's SimpleBandit fails \(.*bandit.py.*IndexError"):
        connect("gymnax/SimpleBandit-bsuite")


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "task"), [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_gymnax_trains_with_64_bit_types_enabled(algorithm, task):
    command = ["-m", "tandem", "train", algorithm, f"gymnax/{task}", "--steps", "1500", "--hidden", "4"]
    subprocess.run([sys.executable, *command], env=os.environ | {"JAX_ENABLE_X64": "1"}, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["storm_2p", "storm_np", "storm"])
def test_storm_gives_each_agent_its_own_action_and_observation(name):
    adapter = EnvFactory(f"jaxmarl/{name}").peek().env
    key = jax.random.PRNGKey(0)
    actions = {agent: jnp.int32(1 - index) for index, agent in enumerate(adapter.agents)}

    @jax.jit
    def both():
        state = adapter.reset(key)[0]
        return adapter.step(key, state, actions)[1], adapter.env.step_env(
            key, state, tuple(actions.values())
        )[0]

    by_name, in_order = both()
    for index, agent in enumerate(adapter.agents):
        own = in_order[index] if name == "storm_2p" else jax.tree.map(lambda x, i=index: x[i], in_order)
        jax.tree.map(np.testing.assert_array_equal, by_name[agent], own)


@pytest.mark.slow
def test_overcookeds_shaping_is_added_with_its_weight():
    kwargs = {"shaped_reward": 0.5, "max_steps": 200}
    envs, _ = connect("jaxmarl/overcooked", 4, kwargs=kwargs, info_sums=["shaped_reward", "unshaped_reward"])
    random = np.random.default_rng(0)
    ticks = [envs.step({"agent": random.integers(6, size=(4, 2), dtype=np.int32)}) for _ in range(201)]
    assert sum(episode.info["shaped_reward_sum"] for _, episode in ticks[-1].episodes) > 0
    for _, episode in ticks[-1].episodes:
        each = episode.info["unshaped_reward_sum"] + 0.5 * episode.info["shaped_reward_sum"]
        assert episode.returns["return"] == pytest.approx(2 * each)
    with pytest.raises(tandem.UsageError, match="has no 'shaped_reward'"):
        connect("jaxmarl/MPE_simple_v3", kwargs={"shaped_reward": 1})
    with pytest.raises(tandem.UsageError, match="give a number"):
        connect("jaxmarl/overcooked", kwargs={"shaped_reward": "yes"})


@pytest.mark.parametrize("task", ["lqr_2_1", "lqr_6_2"])
def test_lqr_needs_a_range_and_has_one_model(task):
    with pytest.raises(tandem.UsageError, match=r"is unbounded.*action_range"):
        connect(f"dm_control/lqr-{task}")
    envs, action = connect(f"dm_control/lqr-{task}", seeds=lambda *_: 0, action_range=(-5, 5))
    velocity = [envs.step(action + 1) for _ in range(5)][-1].step.observation["observation.velocity"]
    assert velocity[0].any() and (velocity[0] == velocity[1]).all()
    simulator = envs.simulators.members[0]
    assert (simulator.env.physics.control() == 5).all()
    # The first release took dm_control's mark for a bound, and its runs go on with that.
    assert (simulator.spaces.as_of(FIRST_REVISION).agents["agent"].action.high == 1e10).all()


def stepped_directly(name, kwargs, steps):
    """dm_control's own time steps under one action: the first, and up to `steps` more."""
    env = dm_control_env.make(name, **kwargs)
    env.task.random.seed(0)
    seen = [env.reset()]
    while len(seen) <= steps and not seen[-1].last():
        seen.append(env.step(env.action_spec().maximum))
    return seen


@pytest.mark.parametrize(
    ("name", "kwargs", "limit"),
    [
        ("cartpole-swingup", {}, 8),
        ("cartpole-swingup", {"time_limit": 0.07}, 100),
        ("cartpole-swingup", {"environment_kwargs": {"flat_observation": True}, "time_limit": 0.07}, 100),
        *(
            pytest.param(name, {}, 8, marks=pytest.mark.slow)
            for name in ["walker-walk", "finger-spin", "hopper-hop", "quadruped-walk", "reacher-hard"]
        ),
    ],
    ids=str,
)
def test_a_repeated_action_shows_dm_controls_own_observations_wherever_the_episode_ends(name, kwargs, limit):
    settings = {"action_repeat": 3, "max_episode_steps": limit}
    envs, action = connect(f"dm_control/{name}", 1, lambda *_: 0, kwargs, **settings)
    ticks, expected = to_the_end(envs, action + 1), stepped_directly(name, kwargs, limit)
    assert len(ticks) == 4
    for tick, step in zip(ticks, [*expected[::3], expected[-1]], strict=True):
        for key, value in step.observation.items():
            np.testing.assert_allclose(tick.step.observation[f"observation.{key}"].ravel(), value, 1e-5, 1e-6)


@pytest.mark.parametrize(("objectives", "calls"), [((), 1), (("reward", SPEED), 3)])
def test_a_repeated_action_is_observed_once_unless_an_objective_reads_each_step(
    objectives, calls, monkeypatch
):
    weights = {"objectives": objectives, "reward_weights": (1, 1)} if objectives else {}
    envs, action = connect("dm_control/cartpole-swingup", 1, action_repeat=3, **weights)
    envs.step(action)
    kind, seen = type(envs.simulators.members[0].env.task), []
    observe = kind.get_observation
    monkeypatch.setattr(kind, "get_observation", lambda *args: seen.append(0) or observe(*args))
    envs.step(action)
    assert len(seen) == calls
