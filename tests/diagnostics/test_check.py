import re

import gymnasium
import jax.numpy as jnp
import jax_envs
import numpy as np
import pytest
from gymnasium import spaces
from tiny_envs import Constant, Counter, Match
from twin_envs import JaxRelay, Relay, Walk

import tandem
from tandem.cli import main


def test_the_command_reports_spaces_episodes_speed_and_algorithms(capsys):
    main(["check", "Pendulum-v1", "--episodes", "2", "--env-kwargs", '{"max_episode_steps": 30}'])
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:])
    assert rows["action"] == "Box(-2.0, 2.0, (1,), float32)"
    assert (rows["episodes"], rows["length"]) == ("2 at random: 0 terminated, 2 cut off", "30")
    assert rows["speed"].endswith("steps a second")
    fitting = set(rows["algorithms"].split(", "))
    assert {"mpo", "td3", "ppo"} <= fitting and not {"dqn", "qmix", "mo-mpo"} & fitting
    assert rows["No"] == "problems found."


@pytest.mark.parametrize(
    ("env", "fits", "misfits"),
    [
        (lambda: Match(discrete=True, length=3), "dqn", "td3"),
        (Match(length=3), "sac", "dqn"),
        (lambda: gymnasium.make_vec("CartPole-v1", 3, "sync"), "ppo", "ddpg"),
        (Walk, "mo-mpo", "mpo"),
        (Relay, "qmix", "td3"),
        (jax_envs.Match, "mpo", "dqn"),
        pytest.param(JaxRelay, "mappo", "td3", marks=pytest.mark.slow),
        pytest.param("dm_control/cartpole-swingup", "mpo", "dqn", marks=pytest.mark.slow),
        pytest.param("pettingzoo/mpe2.simple_spread_v4", "qmix", "td3", marks=pytest.mark.slow),
        pytest.param("gymnax/CartPole-v1", "dqn", "td3", marks=pytest.mark.slow),
    ],
)
def test_sound_environments_of_every_kind_pass(env, fits, misfits):
    findings = tandem.check(env, episodes=3)
    assert findings.problems == []
    assert len(findings.lengths) == 3
    assert fits in findings.algorithms and misfits not in findings.algorithms


class Unseeded(Match):
    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.sign = 1
        return np.random.default_rng().random(1, np.float32)


class Wearing(Constant):
    """Its rewards depend on all earlier episodes."""

    def step(self, action):
        self.reward += 1
        return super().step(action)


def observing(space, value):
    return type("Faulty", (Constant,), {"observation_space": space, "observe": lambda self: value})


class Overflowing(Counter):
    observation_space = spaces.Box(0, 3, (1,))


class JaxOverflowing(jax_envs.Constant):
    observation_space = spaces.Discrete(3)

    def observe(self, time):
        return jnp.asarray(time)


class OverflowingRelay(Relay):
    def state(self):
        return np.array([self.time, 10], np.float32)


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        (Unseeded, "differ from `reset` on"),
        (Wearing, "differ from step 1 on"),
        (Overflowing, "'observation' held 4, outside its space's 0 to 3"),
        (JaxOverflowing, "'observation' held 3, outside its space's 0 to 2"),
        (OverflowingRelay, "'state' held 10"),
        (lambda: Constant(reward=np.nan), "'reward' was nan"),
        (observing(spaces.Dict(a=spaces.Box(0, 1)), {"a": [np.inf]}), "'observation.a' held inf"),
        (observing(spaces.Dict(a=spaces.Box(0, 1)), {"b": [0]}), "lacks the key 'a'"),
        (observing(spaces.Box(0, 1, (2,)), np.zeros(3)), "has shape (3,), but its space has (2,)"),
        (
            observing(spaces.Box(0, 255, (2,), np.uint8), np.full(2, 0.5)),
            "is float64, but its space is uint8",
        ),
    ],
)
def test_each_breach_is_reported_once(env, problem):
    (found,) = tandem.check(env).problems
    assert problem in found


def test_a_time_limit_can_be_given(capsys):
    main(["check", "Pendulum-v1", "--episodes", "1", "--max-episode-steps", "7"])
    assert re.search(r"length +7\b", capsys.readouterr().out)


def test_what_may_be_meant_is_a_note_and_no_problem(monkeypatch):
    monkeypatch.setattr("tandem.diagnostics.check._LONGEST_EPISODE", 50)
    endless = tandem.check(Constant, env_kwargs={"limit": 10**9})
    assert (endless.problems, endless.lengths) == ([], [])
    assert "still going after 50 steps" in str(endless)
    assert "same observation, whatever its seed" in str(tandem.check(Constant))
    assert "same observation" not in str(tandem.check(Match))
    assert "set max_items" in str(tandem.check(observing(spaces.Sequence(spaces.Discrete(2)), (0, 1))))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["plant.py:Leaky"], 1, "Problem: 'observation' held 4"),
        (["Pendulum-v9"], 2, "Pendulum"),
        (["plant.py:Talking"], 2, "Text space for actions"),
        (["Pendulum-v1", "--episodes", "0"], 2, "'episodes' cannot be 0"),
    ],
)
def test_a_problem_exits_1_and_a_mistake_2(arguments, status, message, tmp_path, capsys):
    (tmp_path / "plant.py").write_text(
        "from tiny_envs import Counter, spaces\n"
        "class Leaky(Counter): observation_space = spaces.Box(0, 3, (1,))\n"
        "class Talking(Counter):\n"
        "    def __init__(self): self.action_space = spaces.Text(5)\n"
    )
    with pytest.raises(SystemExit) as stop:
        main(["check", *arguments])
    assert stop.value.code == status
    assert message in "".join(capsys.readouterr())
