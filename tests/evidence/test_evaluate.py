import json
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from limit_envs import JaxWear, Wear
from policy_cases import MASKED, MIXED, VECTOR, random_policy, sample
from scipy import stats
from team_envs import Scripted
from tiny_envs import QUICK

import tandem
from tandem import UsageError
from tandem.cli import main
from tandem.spaces.description import EnvSpaces


def constant(level):
    return lambda observation: [level]


def test_the_paired_difference_the_worst_episodes_and_the_limits():
    scores = tandem.evaluate(
        lambda price: price / 2, Wear, 30, baseline=constant(0.4), cost_limits={"wear": 2.5}
    )
    own, other = np.array(scores["returns"]), np.array(scores["baseline"]["returns"])
    # Only if both saw the same prices: the policy's wear is Σp²/4 and its return Σp²/2.
    np.testing.assert_allclose(scores["limits"]["wear"]["costs"], own / 2, rtol=1e-5)
    assert np.corrcoef(own, other)[0, 1] > 0.95
    difference, interval = scores["difference"]["return"], stats.ttest_rel(own, other).confidence_interval()
    assert list(difference.values()) == pytest.approx([np.mean(own - other), *interval])
    assert scores["difference"]["cost/wear"]["mean"] == pytest.approx(own.mean() / 2 - 1.6)
    assert scores["worst"] == np.argsort(own)[:3].tolist()
    assert 0 < scores["limits"]["wear"]["share_over"] == np.mean(own > 5) < 1
    assert scores["baseline"]["limits"]["wear"]["share_over"] == 0
    json.dumps(scores, allow_nan=False)


@pytest.mark.parametrize("env", [Wear, pytest.param(JaxWear, marks=pytest.mark.slow)])
def test_a_policy_and_its_act_as_a_function_score_alike(env):
    policy = random_policy(
        "td3", EnvSpaces.single(Wear.observation_space, Wear().action_space), recurrent=True
    )
    scores = tandem.evaluate(policy, env, 4, baseline=policy.act, cost_limits={"wear": 1}, plot="episode.svg")
    assert len(set(scores["returns"])) == 4
    assert scores["returns"] == pytest.approx(scores["baseline"]["returns"], abs=1e-5)
    assert scores["limits"]["wear"]["mean"] == pytest.approx(
        scores["baseline"]["limits"]["wear"]["mean"], abs=1e-5
    )
    assert all(
        f">{word}<" in Path("episode.svg").read_text() for word in ("observation", "action", "baseline")
    )


class Ramp:
    def __init__(self):
        self.reset()

    def reset(self):
        self.level = 0.0

    def __call__(self, observation):
        self.level += 0.1
        return self.level


@pytest.mark.parametrize("controller", [Ramp, Ramp(), Ramp().__call__])
def test_a_controller_starts_each_episode_afresh(controller):
    scores = tandem.evaluate(controller, Wear, 3, cost_limits={"wear": 4})
    assert scores["limits"]["wear"]["costs"] == pytest.approx([3.85] * 3)


@pytest.mark.parametrize(
    "space",
    [
        MIXED,
        MASKED,
        spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
        spaces.Discrete(3, start=4),
        spaces.Sequence(VECTOR),
    ],
    ids=["mixed", "masked", "float64", "discrete", "sequence"],
)
def test_a_function_sees_the_observation_as_it_was_given(space):
    given, seen = [sample(space, seed) for seed in range(3)], []

    class Shows(gymnasium.Env):
        observation_space, action_space = space, spaces.Discrete(5)

        def reset(self, *, seed=None, options=None):
            self.left = iter(given[1:])
            return given[0], {}

        def step(self, action):
            observation = next(self.left)
            return observation, 0.0, observation is given[-1], False, {}

    def note(observation):
        seen.append(observation)
        return int(np.argmax(observation["action_mask"])) if space is MASKED else 0

    tandem.evaluate(note, Shows, 1)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-14, strict=True), seen, given[:2])


@pytest.mark.slow
def test_a_function_may_control_a_team():
    policy = tandem.train("iql", Scripted, steps=300, **QUICK).policy
    scores = tandem.evaluate(policy, Scripted, 2, baseline=policy.act, plot="team.png")
    assert scores["returns"] == scores["baseline"]["returns"] and Path("team.png").exists()


@pytest.mark.parametrize(
    ("policy", "more", "message"),
    [
        (constant(np.nan), {}, "give finite numbers"),
        (lambda observation: [0, 0], {}, "does not have the shape of its space"),
        (lambda observation: None, {}, "action"),
        (3, {}, "'policy' must be a Policy"),
        (constant(0), {"cost_limits": {"waer": 1}}, "no `info` had it. Did you mean 'wear'"),
        (constant(0), {"plot": "episode.txt"}, "ending picks its format"),
    ],
)
def test_bad_input_names_its_cause(policy, more, message):
    with pytest.raises(UsageError, match=message):
        tandem.evaluate(policy, Wear, 2, **more)


@pytest.mark.slow
def test_the_command_compares_with_a_file_or_a_run(capsys):
    Path("plant.py").write_text("from limit_envs import Wear\n\ndef pid(observation):\n    return [1.0]\n")
    run = tandem.train(
        "sac", "plant.py:Wear", steps=600, action_repeat=2, cost_limits={"wear": 5}, out="run", **QUICK
    )
    main(["eval", "run", "--baseline", "plant.py:pid", "--plot", "worst.png"])
    printed = capsys.readouterr().out
    assert "Means over 100 episodes" in printed and "worse than the baseline" in printed
    assert "The baseline BREAKS the limit of 5 on wear, with a mean of 10. 100% of its episodes" in printed
    main(["eval", "run", "--baseline", "run", "--episodes", "10", "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert scores["returns"] == run.evaluate()["returns"] and scores["difference"]["return"]["high"] == 0
