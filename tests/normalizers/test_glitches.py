"""Whole runs on signals that glitch, move or are too fine for float32."""

import functools
import logging

import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import Bench, fast_only
from signal_envs import LateRewards, Lottery, Plant, Plants, Toll

import tandem
from tandem.algorithms.critics import value_head
from tandem.algorithms.teams import critic_input
from tandem.learn.return_scale import return_scale
from tandem.types import repeated

# For each algorithm: its environment, its steps, and the least score of a policy that is not blind.
SMALL = {"hidden": (32, 32), "eval_every": 0, "progress": False, "num_envs": 4}
REPLAY = SMALL | {"steps": 4000, "batch_size": 64, "learning_starts": 400, "gamma": 0.9}
ROLLOUTS = SMALL | {"steps": 12_000, "rollout_length": 64, "gamma": 0.9}
VALUES = REPLAY | {"steps": 8000, "updates_per_decision": 0.25, "update_every": 64, "n_step": 1}
MEMBERS = {
    "mpo": (Plant, REPLAY, 16),
    "dmpo": (Plant, REPLAY, 16),
    "td3": (Plant, REPLAY, 16),
    "sac": (Plant, REPLAY, 16),
    "dqn": (functools.partial(Plant, discrete=True), VALUES, 15.5),
    "ppo": (Plant, ROLLOUTS, 16),
    "qmix": (functools.partial(Plants, discrete=True), VALUES, 30),
    "mappo": (Plants, ROLLOUTS, 32),
    "maddpg": (Plants, VALUES, 32),
}


def learns(name, faults, later=None, longer=1):
    """Whether a run with `faults` does well once they are over, or have settled into `later`."""
    env, settings, floor = MEMBERS[name]
    settings = settings | {"steps": settings["steps"] * longer, "schedule_steps": settings["steps"]}
    clean = functools.partial(env, **(later or {}))
    run = tandem.train(name, functools.partial(env, **faults), eval_env=clean, **settings)
    score = run.evaluate(episodes=10)["mean_return"]
    assert score > floor
    return run


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("name", fast_only(MEMBERS, "mpo", "ppo"))
def test_glitches_are_outlasted_and_each_reported_once(name, caplog):
    readings = {0: 1e12, 300: 65535, **dict.fromkeys(range(500, 520), -999)}
    learns(name, {"readings": readings, "rewards": {150: 1e9, 600: -1e4}})
    team = " of the team 'pump'" if name in ("qmix", "mappo", "maddpg") else ""
    assert sorted(message.partition(", far")[0] for message in warnings_in(caplog)) == [
        f"At step 0, 'observation'{team} held 1e+12 in entry 0",
        f"At step 600, 'reward'{team} held 1e+09",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpo", "td3", "sac", "dqn", "ppo", "maddpg"])
def test_a_sensor_whose_range_moves_is_followed(name, caplog):
    learns(name, {"moves_at": 250, "offset": 100}, {"offset": 100}, longer=2)
    assert not [message for message in warnings_in(caplog) if "'observation'" in message]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpo", "ppo"])
def test_a_sensor_whose_range_widens_is_followed(name):
    learns(name, {"moves_at": 250, "gain": 100}, {"gain": 100}, longer=2)


@pytest.mark.parametrize(
    ("name", "dtype", "offset"),
    [
        ("ppo", "float64", 1.7e9),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("mpo", "float64", 1.7e9),
                ("mpo", "int64", 1.7e9),
                ("sac", "int32", 2e9),
                ("td3", "float64", -1.7e12),
                ("dqn", "int64", 1.7e12),
                ("maddpg", "float64", 1.7e9),
            ]
        ),
    ],
)
def test_wide_numbers_are_learnt_from_and_an_export_that_rounds_them_says_so(name, dtype, offset, caplog):
    clock = {"offset": offset, "gain": 30, "dtype": dtype}
    run = learns(name, clock, clock)
    assert not warnings_in(caplog)
    if name not in ("dqn", "maddpg"):
        policy, shown = tandem.load(run.dir), np.array([[offset - 15], [offset + 15]], dtype)
        assert [policy.act(each)[0] for each in shown] == pytest.approx([-0.5, 0.5], abs=0.25)
        batched, _ = policy.act_batch(shown, policy.initial_state(2))
        np.testing.assert_allclose(batched, [policy.act(each) for each in shown], atol=1e-5)
    if name in ("ppo", "maddpg"):
        run.policy.export("policy.onnx")
        assert (
            "The ONNX input 'observation' is float32, which rounds its entry 0 to steps of 128" in caplog.text
        )


class TwoRewards(Plant):
    """The second reward is the same task's, a thousand times smaller, and it never glitches."""

    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def step(self, action):
        second = 1e-3 * (1 - abs(action[0] - self.target))
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, second]), *rest


@pytest.mark.slow
def test_a_glitch_in_one_objective_is_outlasted_and_named(caplog):
    glitchy = functools.partial(TwoRewards, rewards={150: 1e9})
    run = tandem.train("mo-mpo", glitchy, eval_env=TwoRewards, objectives=["big", "small"], **REPLAY)
    big, small = run.evaluate(episodes=10)["mean_return"]
    assert min(big, 1000 * small) > 16
    assert run.metrics[-1]["critic/q/big"] == pytest.approx(1000 * run.metrics[-1]["critic/q/small"], rel=0.2)
    assert "At step 600, 'reward.big' held 1e+09" in caplog.text


def choices(run):
    """For each cue: 0 or 1."""
    actions = [run.policy.act([cue, 0]) for cue in (0, 1)]
    return [int(action[0] > 0) if np.ndim(action) else int(action) for action in actions]


@pytest.mark.parametrize(
    ("name", "chance", "prize"),
    [
        ("dqn", 0.02, 200),
        *(
            pytest.param(name, *odds, marks=pytest.mark.slow)
            for name, *odds in [
                ("mpo", 0.02, 200),
                ("dmpo", 0.02, 200),
                ("sac", 0.02, 200),
                ("ddpg", 0.02, 200),
            ]
        ),
        pytest.param("ppo", 0.02, 200, marks=pytest.mark.slow),
        pytest.param("dqn", 0.005, 2000, marks=pytest.mark.slow),
    ],
)
def test_a_rare_prize_beats_a_sure_thing_that_is_worth_less(name, chance, prize, caplog):
    """PPO standardises each rollout's advantages, so its rollouts are of the default size, with prizes."""
    env = functools.partial(Lottery, name != "ddpg", chance, prize)
    settings = (
        ROLLOUTS | {"steps": 30_000, "rollout_length": 256}
        if name == "ppo"
        else REPLAY | {"steps": 12_000, "batch_size": 512}
    )
    more = {} if name == "ppo" else {"learning_starts": 8000}
    assert choices(tandem.train(name, env, **settings | more)) == [1, 1]
    assert "far beyond" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("dqn", 1), ("mpo", 1), ("ppo", 1), ("ddpg", 1), ("sac", 1e-6)])
def test_the_first_rewards_after_a_long_dry_spell_are_learnt_from(name, size, caplog):
    env = functools.partial(LateRewards, name != "ddpg", dry=12_500, size=size)
    settings = ROLLOUTS if name == "ppo" else REPLAY | {"updates_per_decision": 0.05, "buffer_size": 20_000}
    assert choices(tandem.train(name, env, **settings | {"steps": 70_000})) == [0, 1]
    assert "far beyond" not in caplog.text


class Tolls(Plants):
    """Two agents that each face a Toll."""

    def __init__(self, **options):
        self.plants = {agent: Toll(**options) for agent in self.possible_agents}

    def step(self, actions):
        results = super().step(actions)
        if all(results[2].values()):
            self.agents = []
        return results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dmpo", {"length": 10, "toll": 2.0, "prizes": (-30.0, -40.0)}),
        ("d4pg", {"discrete": False}),
        ("sac", {}),
        ("mad4pg", {"discrete": False}),
    ],
)
def test_a_categorical_critic_covers_a_prize_that_follows_many_tolls(name, options):
    teams = name == "mad4pg"
    settings = REPLAY | {"steps": 20_000, "critic": "categorical", "updates_per_decision": 0.25}
    if name in ("sac", "mad4pg"):  # the cue counts at one step in 41, which they are slower to pick out
        settings |= {"lr": 2e-3, "batch_size": 256}
    run = tandem.train(name, functools.partial(Tolls if teams else Toll, **options), **settings)
    env = Toll(**options)
    best, worst = (env.length * env.toll + prize for prize in env.prizes)
    assert (run.evaluate(episodes=20)["mean_return"] / (1 + teams) - worst) / (best - worst) > 0.9


@pytest.mark.slow
def test_dmpos_critic_knows_both_prizes_that_follow_many_tolls():
    """Its policy may not: the forty states in which actions are all alike can drown the one that counts."""
    bench = Bench("dmpo", Toll, **REPLAY | {"schedule_steps": 20_000, "lr": 2e-3, "batch_size": 256}).train(
        6000
    )
    actor, learner = bench.actor, bench.state.learner
    step = repeated(actor.codec.blank(), 2)
    frame = jax.tree.map(lambda _: np.float32([[0, 2], [1, 2]]), step.observation)
    step, _ = actor.codec.stack(step._replace(observation=frame), ())
    step, models = actor.encode(learner.non_trainable, step), actor.learner.models(learner.parameters)
    raw = models["critic"].at_candidates(critic_input(models["torso"].encoder(step.observation), step), None)
    values = value_head(actor.settings).mean(raw) * return_scale(learner.non_trainable.return_peaks["reward"])
    np.testing.assert_allclose(values.reshape(-1, 4), [[18, 13, 13, 18]] * len(values), atol=1)
