import dataclasses
import itertools
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_policy import STRICT, CPolicy
from gymnasium import spaces
from own_algorithms import bandit
from policy_cases import MASKED, MIXED, TORQUES, VECTOR, fitting_spaces, random_policy, sample, team_spaces

from tandem import UsageError, ops
from tandem.settings.names import ALGORITHMS
from tandem.spaces.description import EnvSpaces
from tandem.spaces.nesting import leaves

single = EnvSpaces.single
NO_IMAGE = spaces.Dict({key: part for key, part in MIXED.items() if key != "camera"})
PARTS = spaces.Dict({"dose": TORQUES, "pump": spaces.Discrete(3, start=1), "valves": spaces.MultiBinary(2)})


def largest_difference(policy, env, steps=100):
    """Between `act` and the files, each carrying its own state, as a share of the action's range."""
    files = [CPolicy(path) for path in policy.export("policy.c") if path.suffix == ".c"]
    seeds, largest, seen = itertools.count(), 0.0, set()
    for time in range(steps):
        if time == steps // 2:
            for each in (policy, *files):
                each.reset()
        raw = {name: sample(agent.observation, next(seeds)) for name, agent in env.agents.items()}
        expected = policy.act(raw) if env.several_agents else {"agent": policy.act(raw["agent"])}
        for file in files:
            team = list(file.places["AGENT"]) or ["agent"]
            mask = [raw[agent]["action_mask"] for agent in team] if file.places["LEGAL"] else ()
            found = file.act([file.flattened(raw[agent]) for agent in team], mask).reshape(len(team), -1)
            for agent, action in zip(team, found, strict=True):
                parts = leaves(env.agents[agent].action, "action")
                wanted = np.concatenate([np.ravel(part.of(expected[agent])) for part in parts])
                extent = np.concatenate([np.ravel(range_of(part.space)) for part in parts])
                largest = max(largest, np.max(np.abs(action - wanted) / extent))
                seen.add(agent)
    assert seen == set(env.agents)
    print(f"largest difference: {largest:.1e}")
    return largest


def range_of(space):
    return space.high - space.low if isinstance(space, spaces.Box) else np.ones(space.shape)


CASES = {
    "dict-lstm-frames": (
        "td3",
        single(NO_IMAGE, TORQUES),
        {"recurrent": True, "memory_cell": "lstm", "frame_stack": 2, "critic_only": ["secret"]},
    ),
    "parts": ("mpo", single(spaces.Box(-5, 5, (3,), np.float64), PARTS), {"hidden": (64, 12)}),
    "teams-masks-gru": ("qmix", team_spaces(discrete=True), {"recurrent": True}),
}
SLOW_CASES = {
    "float64-scalar": ("mpo", single(VECTOR, spaces.Box(0.1, 0.3, (), np.float64)), {"preset": "reference"}),
    "joint-choices": ("dqn", single(spaces.Discrete(5), spaces.MultiDiscrete([[2, 3], [3, 2]])), {}),
    "many-choices": ("dqn", single(VECTOR, spaces.MultiDiscrete([3] * 20)), {"recurrent": True}),
    "parts-with-memory": ("sac", single(VECTOR, PARTS), {"recurrent": True}),
    "parts-on-policy": ("ppo", single(VECTOR, PARTS), {"activation": "elu"}),
    "long-tuple": ("ppo", single(spaces.Tuple([VECTOR] * 12), spaces.Discrete(1)), {}),
}


@pytest.mark.parametrize(
    "case", [*CASES, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW_CASES)]
)
def test_the_file_acts_as_the_policy_does(case):
    algorithm, env, settings = (CASES | SLOW_CASES)[case]
    assert largest_difference(random_policy(algorithm, env, **settings), env) <= 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_exports(name, recurrent):
    # Where an algorithm takes both kinds of action, it meets one with memory and the other without.
    env = fitting_spaces(name)[-recurrent]
    assert largest_difference(random_policy(name, env, recurrent=recurrent), env) <= 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_builds_for_a_cortex_m4_with_nothing_but_libm(case):
    assert shutil.which("arm-none-eabi-gcc"), "install gcc-arm-none-eabi and libnewlib-arm-none-eabi"
    algorithm, env, settings = CASES[case]
    source = random_policy(algorithm, env, **settings).export("policy.c")[0]
    target = [
        "-mcpu=cortex-m4",
        "-mthumb",
        "-mfloat-abi=hard",
        "-mfpu=fpv4-sp-d16",
        "-O2",
        "-Wdouble-promotion",
    ]
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *target, "-c", source, "-o", "policy.o"], check=True)
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", "policy.o"], text=True).split()
    assert set(needed) <= {"expf", "logf", "log1pf", "tanhf", "sqrtf", "rintf", "memcpy", "memset"}


def test_an_input_that_act_would_refuse_gives_nan_and_leaves_the_state():
    policy = random_policy("dqn", single(MASKED, spaces.Discrete(5, start=2)), recurrent=True)
    file = CPolicy(policy.export("policy.c")[0])
    assert file.act([1, 2, 3], [0, 0, 0, 7, 0]) == [5]
    before = file.state.copy()
    for observation, mask in ([[1, np.nan, 3], [1] * 5], [[1, 2, -np.inf], [1] * 5], [[1, 2, 3], [0] * 5]):
        assert np.isnan(file.act(observation, mask)).all()
        np.testing.assert_array_equal(file.state, before)
    assert before.any()


def test_names_stay_text():
    names = [
        "*/ int broken; /*",
        "ends in\\",
        "a\nb",
        "what??/",
        "Temp °C",
        "temp-c",
        "温度",
        "\u202e",
        "v0",
        "size",
    ]
    space = spaces.Dict({name: spaces.Box(-1, 1, ()) for name in names})
    policy = random_policy("ddpg", single(space, TORQUES))
    file = CPolicy(policy.export("my-pump.v2.c")[0])
    assert sorted(file.places["IN"]) == sorted(f"observation.{name}" for name in names)
    assert "void my_pump_v2_act(" in file.header and '"observation.Temp °C"' in file.header
    observation = sample(space, 0)
    np.testing.assert_allclose(file.act(file.flattened(observation)), policy.act(observation), atol=1e-3)


def with_mean(mean, reads=()):
    def build(spec, key):
        def policy(models, step, memory, context):
            return ops.Gaussian(mean(models["policy"](step.observation), step), 1.0), memory

        return dataclasses.replace(bandit(spec, key), policy=policy, reads=reads)

    return random_policy(build, single(VECTOR, TORQUES))


def test_a_users_own_operations_and_the_previous_reward():
    def mean(output, step):
        x = step.observation
        attention = jax.nn.softmax(jnp.einsum("bi,bj->bji", x, jnp.sin(x[:, ::-1])))
        mixed = jnp.einsum("bij,bj->bi", attention, jax.nn.gelu(x, approximate=False))[:, ::2]
        ends = jnp.stack([x.min(-1), jnp.abs(x).prod(-1) ** 0.5], -1)
        return 0.2 * jnp.tanh(output + mixed + ends % 0.7 + jax.nn.softplus(step.reward)[:, None])

    policy = with_mean(mean, reads=("reward",))
    file = CPolicy(policy.export("policy.c")[0])
    assert file.places["IN"] == {"observation": 0, "reward": 3}
    for seed, reward in enumerate([0, -0.3, 0.2]):
        observation = sample(VECTOR, seed)
        expected = policy.act(observation, reward=reward)
        np.testing.assert_allclose(file.act([*observation, reward]), expected, atol=1e-3)


def test_a_failed_export_leaves_no_file():
    traces = itertools.count()  # each trace gets another offset, so the file is not the policy
    for policy, message in [
        (with_mean(lambda mean, step: jnp.tanh(mean) * 0.5 + 0.01 * next(traces)), "C file failed its check"),
        (with_mean(lambda mean, step: jnp.sort(mean)), "the operation 'sort'"),
        (random_policy("ddpg", single(MIXED, TORQUES)), "reads images.*ONNX"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.export("policy.c")
        assert not list(Path().iterdir())


def test_bad_names_are_refused_and_a_users_own_header_is_kept():
    policy = random_policy("ddpg", single(VECTOR, TORQUES))
    for name in ("2nd.c", 'a"b.c', "my policy.c"):
        with pytest.raises(UsageError, match="named after its file"):
            policy.export(name)
    with pytest.raises(UsageError, match="'batch_size' is for ONNX"):
        policy.export("policy.c", batch_size=1)
    Path("main.h").write_text("int mine;")
    with pytest.raises(UsageError, match=r"main\.h is there already"):
        policy.export("main.c")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("main.h", "int mine;")]


def test_without_a_compiler_it_says_that_nothing_was_checked(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    written = random_policy("ddpg", single(VECTOR, TORQUES)).export("policy.c")
    assert written == [Path("policy.c"), Path("policy.h")]
    assert "not checked against the policy" in caplog.text
