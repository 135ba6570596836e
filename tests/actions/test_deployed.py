"""Actions with several parts through `Policy` and ONNX."""

import itertools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import fast_only
from parts_envs import NESTED, Pump
from policy_cases import VECTOR, OnnxPolicy, random_policy

import tandem
from tandem.spaces.description import AgentSpaces, EnvSpaces
from tandem.spaces.nesting import leaves

PAIR = spaces.Tuple([spaces.Discrete(2), spaces.Dict({"b": spaces.Discrete(3, start=4)})])
MEMORY = {"recurrent": True, "memory_size": 4}
# An algorithm, a space, settings, and a mask as `act` takes it and as the file does.
EXPORTED = {
    "nested": ("mpo", NESTED, MEMORY, {"arm": ([0, 1, 0], None)}, [0, 1, 0] + [1] * 17),
    "joint": ("dqn", PAIR, {}, ([1, 1], {"b": [0, 1, 1]}), [1, 1, 0, 1, 1]),
    "branches": ("dqn", spaces.MultiBinary(20), MEMORY, [[0, 1]] + [[1, 1]] * 19, [0] + [1] * 39),
    "sac": ("sac", NESTED, {}, None, None),
    "unbounded": ("ppo", spaces.Dict(a=spaces.Box(0, np.inf, (2,), np.float64), b=PAIR), {}, None, None),
}


@pytest.mark.parametrize("case", fast_only(EXPORTED, "nested"))
def test_the_file_has_an_output_for_each_part_and_agrees_with_act(case):
    algorithm, space, settings, mask, flat_mask = EXPORTED[case]
    policy = random_policy(algorithm, EnvSpaces.single(VECTOR, space, mask is not None), **settings)
    (path,) = policy.export("policy.onnx")
    file, parts = OnnxPolicy(path), leaves(space, "action")
    state, seen = file.initial_state(1), set()
    for observation in np.random.default_rng(0).uniform(-5, 5, (20, 3)).astype(np.float32):
        action = policy.act(observation, {"action_mask": mask})
        assert space.contains(action)
        feed = {"observation": observation[None], "action_mask": np.array([flat_mask], bool), "state": state}
        feed = {name: feed[name] for name in file.inputs}
        for part in parts:
            (found,) = file.session.run([part.name], feed)
            np.testing.assert_allclose(found[0], part.of(action), rtol=1e-4, atol=1e-4)
        if state is not None:
            (state,) = file.session.run(["next_state"], feed)
        seen.add(str(action))
    assert len(seen) > 1


def test_densities_in_the_environment_s_units_sum_to_one():
    policy = random_policy("sac", EnvSpaces.single(VECTOR, Pump.action_space, mask_in_info=True))
    width = 100 / 512
    pumps, valves = np.transpose(list(itertools.product([0, 2], np.arange(width / 2, 100, width))))
    info = {"action_mask": {"pump": np.tile([1, 0, 1], (len(pumps), 1))}}
    observations, actions = np.zeros((len(pumps), 3)), {"pump": pumps, "valve": valves[:, None]}
    log_probs = policy.log_prob(observations, actions, info=info)
    assert np.exp(log_probs).sum() * width == pytest.approx(1, abs=0.03)
    listed = [{"pump": pump, "valve": [valve]} for pump, valve in zip(pumps, valves, strict=True)]
    np.testing.assert_array_equal(policy.log_prob(observations, listed, info=info), log_probs)
    with pytest.raises(tandem.UsageError, match=r"'actions.valve' has shape \(1024,\)"):
        policy.log_prob(observations, actions | {"valve": valves}, info=info)


@pytest.mark.slow
def test_a_team_s_parts_come_back_by_agent():
    env = EnvSpaces({name: AgentSpaces(VECTOR, NESTED) for name in ("a_0", "a_1")}, several_agents=True)
    policy = random_policy("mappo", env)
    observations = {"a_0": np.zeros((4, 3)), "a_1": np.ones((4, 3))}
    actions, _, details = policy.act_batch(observations, None, details=True)
    alone = policy.act({"a_1": np.ones(3)})["a_1"]
    assert NESTED.contains(alone)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[0], b, rtol=1e-4), actions["a_1"], alone)
    np.testing.assert_allclose(
        policy.log_prob(observations, actions)["a_0"], details["log_prob"]["a_0"], atol=1e-3
    )
    assert len(policy.export("team.onnx")) == 1
