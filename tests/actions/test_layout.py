"""Nested actions and their masks, between the environment's form and the policy's."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from parts_envs import NESTED, Pump

import tandem
from tandem.builder.recipe import Recipe
from tandem.spaces.actions import actions_of
from tandem.spaces.description import AgentSpaces, EnvSpaces
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.nesting import row_at
from tandem.spaces.spec import Interface
from tandem.training.task_defaults import with_task_defaults

BOX = spaces.Box(-1, 1, (1,))
PAIR = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
SPACES = [
    NESTED,
    PAIR,
    spaces.Dict({"a": spaces.Box(0, 1, (2, 2)), "b": spaces.Box(5, 6, ())}),
    spaces.MultiDiscrete([5] * 8),
    spaces.MultiDiscrete([2, 3, 3, 2] * 5, start=[-1] * 20),
    spaces.MultiBinary(70),
    spaces.Box(-3, 3, (2,), np.int64),
    spaces.Box(0, 1, (3,), np.bool_),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
@given(st.integers(0, 10**6))
def test_an_action_comes_back_as_it_went_in(space, seed):
    space.seed(seed)
    raw, actions = space.sample(), actions_of(space)
    back = row_at(actions.to_env(jax.tree.map(lambda leaf: leaf[None], actions.from_env(raw))), 0)
    assert space.contains(back)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), back, raw)


@pytest.mark.parametrize(
    ("space", "discrete", "size", "choices"),
    [
        (NESTED, False, 3, (3, 2, 2, 2, 2, 4, 5)),
        (PAIR, True, 6, ()),
        (SPACES[2], False, 5, ()),
        (spaces.MultiDiscrete([5] * 8), False, 0, (5,) * 8),
        (spaces.MultiDiscrete([8, 8]), True, 64, ()),
        (spaces.MultiDiscrete([8, 9]), False, 0, (8, 9)),
        (spaces.Discrete(1000), True, 1000, ()),
    ],
)
def test_few_combinations_are_one_choice(space, discrete, size, choices):
    env = EnvSpaces.single(BOX, space)
    spec = Interface(env, with_task_defaults(Recipe.of("mpo"), env).settings).spec
    assert (spec.discrete, spec.action_size, spec.choices) == (discrete, size, choices)


def test_whatever_read_an_action_as_an_index_still_gets_one(caplog):
    def joint(algorithm, masked=False, **settings):
        env = EnvSpaces.single(BOX, spaces.MultiDiscrete([6] * 4), masked)
        return Interface(env, with_task_defaults(Recipe.of(algorithm, settings), env).settings).spec.discrete

    assert not joint("sac") and not joint("sac", masked=True, max_joint_actions=64)
    assert joint(lambda spec, key: None) and joint("sac", extra_losses={"own": lambda *_: 0.0})
    assert not caplog.records
    assert joint("sac", masked=True)
    assert "1,296 combinations" in caplog.text and "max_joint_actions=64" in caplog.text


def flags(text):
    return [character == "1" for character in text.replace(" ", "")]


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (NESTED, {"arm": ([0, 1, 1], None)}, "011 11111111 1111 11111"),
        (NESTED, {"gears": [[1, 0, 0, 0], [0, 0, 0, 0, 1]], "valve": None}, "111 11111111 1000 00001"),
        (
            NESTED,
            {"bits": np.tile([0, 1], (2, 2, 1)), "gears": flags("1000 00001")},
            "111 01010101 1000 00001",
        ),
        (Pump.action_space, [1, 0, 1], "101"),
        (PAIR, ([0, 1], [1, 0, 1]), "01 101"),
        (PAIR, [None, [1, 0, 1]], "11 101"),
        (PAIR, (0, 1, 1, 0, 1), "01 101"),
    ],
)
def test_a_mask_is_nested_as_the_action_is(space, mask, expected):
    masks = actions_of(space).masks
    assert masks.pack(mask).tolist() == flags(expected)
    assert masks.pack([mask] * 2, leading=(2,)).tolist() == [flags(expected)] * 2


def test_a_joint_choice_takes_a_mask_for_each_part():
    actions = actions_of(PAIR)
    legal = np.flatnonzero(actions.encode_mask(actions.masks.pack(([0, 1], [1, 0, 1]))))
    assert np.transpose(actions.to_env(legal)).tolist() == [[1, 0], [1, 2]]


def test_a_copy_that_gave_no_mask_for_a_part_may_take_any_value():
    stacked = {"pump": np.array([[1, 0, 0], [0, 0, 0]]), "_pump": np.array([True, False])}
    assert actions_of(Pump.action_space).masks.pack(stacked, leading=(2,)).tolist() == [
        flags("100"),
        flags("111"),
    ]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (NESTED, {"gear": [1]}, "Did you mean 'gears'"),
        (NESTED, {"valve": [1, 1]}, "'action.valve', which is continuous"),
        (NESTED, {"arm": [1, 1, 1]}, "'action_mask.arm' must be a tuple of 2 masks"),
        (NESTED, {"bits": [1, 1, 1, 1]}, r"'action.bits' is .*sizes \[2, 2, 2, 2\]"),
        (NESTED, np.ones(20), "Nest it as the action is"),
        (NESTED, {"gears": [[1, 1, 1, 1], [0] * 5]}, r"no value for 'action.gears\[1\]'"),
        (PAIR, ([1, 1], [0, 0, 0]), "no value for 'action.1'"),
        (spaces.MultiDiscrete([2, 3]), ([0, 0], [1, 1, 1]), r"no value for 'action\[0\]'"),
        (spaces.MultiDiscrete([2, 3]), np.zeros(6), "allows no action"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_by_its_part(space, mask, message):
    codec = Interface(EnvSpaces.single(BOX, space, mask_in_info=True), tandem.MPO()).agent_codec
    with pytest.raises(tandem.UsageError, match=message):
        pack_mask(codec, np.zeros(1), {"action_mask": mask})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"pump": 1}, "lacks its part 'action.valve'"),
        ({"pump": 3, "valve": [5]}, "action.pump 3 is outside"),
        ({"pump": 0.5, "valve": [5]}, "action.pump 0.5 is outside"),
        ({"pump": 1, "valve": [5, 5]}, "action.valve .* does not have the shape"),
    ],
)
def test_an_action_that_breaks_its_space_is_refused_by_its_part(action, message):
    with pytest.raises(tandem.UsageError, match=message):
        actions_of(Pump.action_space).from_env(action)


HALF_OPEN = spaces.Box(np.float32([-np.inf, 0, 2]), np.float32([np.inf, np.inf, 4]))


@pytest.mark.parametrize(
    ("action_range", "low", "high"), [(None, [-9, 0, 2], [9, 10, 4]), ((-5, 5), [-5, 0, 2], [5, 5, 4])]
)
def test_only_the_bounds_that_are_lacking_come_from_the_range(action_range, low, high):
    actions = actions_of(HALF_OPEN, action_range)
    assert actions.to_env(np.float32([[-9] * 3, [9] * 3])).tolist() == [low, high]


def team_of(action):
    return EnvSpaces({name: AgentSpaces(BOX, action) for name in "ab"}, several_agents=True)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        (
            "td3",
            EnvSpaces.single(BOX, NESTED),
            {},
            r"These fit it: mpo, dmpo, mog-mpo, mo-mpo, sac, ppo, ippo\.",
        ),
        ("dqn", EnvSpaces.single(BOX, NESTED), {}, "needs discrete actions. These fit it: mpo"),
        (
            "maddpg",
            team_of(NESTED),
            {},
            r"all continuous or all discrete. These fit it: mpo.*sac, ppo, ippo, mappo\.",
        ),
        ("maddpg", team_of(SPACES[3]), {}, "390,625.*These fit it: mpo.*dqn, ppo, .*qmix"),
        (
            "sac",
            EnvSpaces.single(BOX, HALF_OPEN),
            {},
            r"action_range=\(LOW, HIGH\). These fit it: ppo, ippo\.",
        ),
        ("maddpg", team_of(HALF_OPEN), {}, "action_range"),
        ("sac", EnvSpaces.single(BOX, HALF_OPEN), {"action_range": (-2, -1)}, "leaves no room"),
        ("sac", EnvSpaces.single(BOX, HALF_OPEN), {"action_range": (1, -1)}, "lowest action first"),
        ("sac", EnvSpaces.single(BOX, BOX), {"action_range": (-1, 1)}, "has bounds already"),
        ("ppo", EnvSpaces.single(BOX, HALF_OPEN), {"smoothness": 1}, "set 'action_range' too"),
        ("ppo", EnvSpaces.single(BOX, BOX), {"max_joint_actions": 4}, "has no effect"),
        ("ppo", EnvSpaces.single(BOX, spaces.Box(0, 10**6, (1,), int)), {}, "Box of floats, and round it"),
        ("ppo", EnvSpaces.single(BOX, spaces.Dict(say=spaces.Text(3))), {}, "Text space for actions"),
        ("ppo", EnvSpaces.single(BOX, spaces.Tuple([])), {}, "is empty"),
    ],
)
def test_a_space_that_does_not_fit_is_refused_with_what_would(algorithm, env, settings, message):
    with pytest.raises(tandem.UsageError, match=message):
        Interface(env, with_task_defaults(Recipe.of(algorithm, settings), env).settings)
