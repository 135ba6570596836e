import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from own_algorithms import bandit
from policy_cases import (
    MIXED,
    TORQUES,
    VECTOR,
    OnnxPolicy,
    fitting_spaces,
    random_policy,
    sample,
    team_spaces,
)
from tiny_envs import QUICK, Match

import tandem
from tandem import UsageError, ops
from tandem.cli import main
from tandem.settings.names import ALGORITHMS
from tandem.spaces.description import EnvSpaces

single = EnvSpaces.single


def largest_difference(policy, env, steps):
    """Between `act` and the files, in batches of 7 and alone, each side carrying its own state.

    It is a share of the action's range. Every episode starts again half way.
    """
    files = {}
    for path in policy.export("policy.onnx"):
        file = OnnxPolicy(path)
        files[tuple(json.loads(file.metadata.get("agents", '["agent"]')))] = file
    assert sorted(agent for team in files for agent in team) == sorted(env.agents)
    seeds, largest = iter(range(10**6)), 0.0
    seen = [
        [
            {name: sample(agent.observation, next(seeds)) for name, agent in env.agents.items()}
            for _ in range(7)
        ]
        for _ in range(steps)
    ]
    expected = {}
    for row in range(7):
        for time in range(steps):
            if time in (0, steps // 2):
                policy.reset()
            own = seen[time][row]
            expected[time, row] = (
                policy.act(own) if env.several_agents else {"agent": policy.act(own["agent"])}
            )
    for team, file in files.items():
        space = env.agents[team[0]].action
        extent = space.high - space.low if isinstance(space, spaces.Box) else 1

        def own_part(by_agent, team=team):
            return [by_agent[agent] for agent in team] if env.several_agents else by_agent["agent"]

        for rows in (1, 7):
            for time in range(steps):
                if time in (0, steps // 2):
                    state = file.initial_state(rows)
                actions, state = file.act([own_part(each) for each in seen[time][:rows]], state)
                wanted = np.array([own_part(expected[time, row]) for row in range(rows)])
                assert actions.shape == wanted.shape
                assert all(space.contains(np.asarray(a)) for a in actions.reshape(-1, *space.shape))
                largest = max(largest, float((np.abs(actions - wanted) / extent).max()))
    print(f"largest difference: {largest:.1e}")
    return largest


CASES = {
    "dict-image-lstm-frames": (
        "td3",
        single(MIXED, TORQUES),
        {"recurrent": True, "memory_cell": "lstm", "frame_stack": 2, "critic_only": ["secret"]},
    ),
    "float64-scalar": ("mpo", single(VECTOR, spaces.Box(0.1, 0.3, (), np.float64)), {"preset": "reference"}),
    "multi-discrete": ("dqn", single(spaces.Discrete(5), spaces.MultiDiscrete([[2, 3], [3, 2]])), {}),
    "teams-masks-gru": ("qmix", team_spaces(discrete=True), {"recurrent": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_does(case):
    algorithm, env, settings = CASES[case]
    steps = 50 if "recurrent" in settings else 4
    assert largest_difference(random_policy(algorithm, env, **settings), env, steps) <= 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_exports(name, recurrent):
    # Where an algorithm takes both kinds of action, it meets one with memory and the other without.
    env = fitting_spaces(name)[-recurrent]
    policy = random_policy(name, env, recurrent=recurrent)
    assert largest_difference(policy, env, 50 if recurrent else 4) <= 1e-5


def test_the_batch_size_can_be_fixed():
    policy = random_policy("dqn", single(VECTOR, spaces.Discrete(4)), recurrent=True)
    file = OnnxPolicy(*policy.export("policy.onnx", batch_size=2))
    assert {port.shape[0] for port in [*file.session.get_inputs(), *file.session.get_outputs()]} == {2}
    observations = [sample(VECTOR, seed) for seed in range(2)]
    expected = policy.act_batch(observations, policy.initial_state(2))
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5),
        file.act(observations, file.initial_state(2)),
        expected,
    )
    with pytest.raises(UsageError, match="'batch_size' must be a whole number from 1"):
        policy.export("policy.onnx", batch_size=0)


def test_sequences_are_padded_inputs():
    space = spaces.Dict({"others": spaces.Sequence(VECTOR)})
    policy = random_policy("ddpg", single(space, TORQUES), max_items=3)
    items = np.random.default_rng(0).normal(size=(1, 3, 3)).astype(np.float32)
    feed = {"observation.others.items": items, "observation.others.mask": np.array([[True, True, False]])}
    action, _ = OnnxPolicy(*policy.export("policy.onnx")).act(None, **feed)
    np.testing.assert_allclose(action[0], policy.act({"others": tuple(items[0, :2])}), atol=1e-3)


def test_one_observation_gives_one_action_by_every_route(capsys):
    applied = []

    class Watched(Match):
        def step(self, action):
            applied.append((self.observe(), action))
            return super().step(action)

    run = tandem.train("sac", Watched, steps=600, action_repeat=2, **QUICK)
    before = jax.tree.map(np.array, run.policy._weights)
    applied.clear()
    run.evaluate(episodes=1)
    ((observation, evaluated),) = applied
    jax.tree.map(np.testing.assert_array_equal, before, run.policy._weights)
    main(["export", str(run.dir), "out/policy.onnx"])
    assert "Wrote out/policy.onnx" in capsys.readouterr().out
    file = OnnxPolicy("out/policy.onnx")
    assert list(file.inputs) == ["observation"] and file.metadata["action_repeat"] == "2"
    for action in (
        run.policy.act(observation),
        run.policy.act_batch([-observation, observation, -observation], run.policy.initial_state(3))[0][1],
        tandem.load(run.dir).act(observation),
        file.act([observation])[0][0],
    ):
        np.testing.assert_allclose(action, evaluated, atol=2e-5)
    assert abs(run.policy.act(-observation) - evaluated) > 0.01


def test_exporting_leaves_jax_as_it_was():
    random_policy("ddpg", single(VECTOR, TORQUES)).export("policy.onnx")
    assert jnp.cumsum.__module__.startswith("jax.")


def with_mean(mean):
    def build(spec, key):
        def policy(models, step, memory, context):
            return ops.Gaussian(mean(models["policy"](step.observation)), 1.0), memory

        return dataclasses.replace(bandit(spec, key), policy=policy)

    return random_policy(build, single(VECTOR, TORQUES))


def test_a_file_that_disagrees_is_not_written_and_an_old_one_stays():
    traces = iter(range(100))  # each trace gets another offset, so the file is not the policy
    Path("policy.onnx").write_text("old")
    with pytest.raises(UsageError, match=r"failed its check.*differ"):
        with_mean(lambda mean: jnp.tanh(mean) * 0.5 + 0.01 * next(traces)).export("policy.onnx")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("policy.onnx", "old")]


def test_a_policy_that_cannot_be_converted_leaves_no_file():
    def on_the_host(mean):
        return jax.pure_callback(np.tanh, jax.ShapeDtypeStruct(mean.shape, mean.dtype), mean)

    with pytest.raises(UsageError, match="could not convert"):
        with_mean(on_the_host).export("policy.onnx")
    assert not list(Path().iterdir())


def test_bad_paths_are_refused():
    policy = random_policy("ddpg", single(VECTOR, TORQUES))
    with pytest.raises(UsageError, match=r"ends in \.onnx"):
        policy.export("policy.txt")
    Path("taken").touch()
    with pytest.raises(UsageError, match="cannot be written"):
        policy.export("taken/policy.onnx")
