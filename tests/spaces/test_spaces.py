import json

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tandem
from tandem.spaces.actions import actions_of
from tandem.spaces.description import EnvSpaces
from tandem.spaces.observations import flatten, layout_of, size_of
from tandem.spaces.spec import Interface

BOXES = [
    spaces.Box(10, 20, ()),
    spaces.Box(np.float32([-1, -100]), np.float32([1, 100])),
    spaces.Box(0.1, 0.3, (2, 3), np.float64),
    spaces.Box(np.float32([0, 5]), np.float32([0.02, 5])),
]
CHOICES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
    spaces.MultiBinary((2, 2)),
]
NESTED = spaces.Dict(
    {"z": spaces.Tuple([spaces.Box(0, 255, (3, 16, 20), np.uint8), CHOICES[0]]), "a": BOXES[0]}
)


@pytest.mark.parametrize("space", BOXES, ids=str)
@given(st.sampled_from([-1.0, 1.0]) | st.floats(-50, 50, width=32))
def test_any_continuous_output_lands_in_the_space(space, output):
    actions = actions_of(space)
    raw = actions.to_env(np.full(actions.size, output, np.float32))
    assert space.contains(raw)
    expected = np.where((space.high > space.low).ravel(), np.clip(output, -1, 1), 0)
    np.testing.assert_allclose(actions.from_env(raw), expected, atol=1e-6)


@pytest.mark.parametrize("space", CHOICES, ids=str)
def test_every_index_is_a_different_discrete_action(space):
    actions = actions_of(space)
    raw = actions.to_env(np.arange(actions.size))
    assert all(space.contains(one) for one in raw)
    assert actions.from_env(raw, (actions.size,)).tolist() == list(range(actions.size))


def test_a_mask_for_each_part_allows_only_their_combinations():
    actions = actions_of(spaces.MultiDiscrete([2, 3]))
    legal = np.flatnonzero(actions.masks.pack((np.array([0, 1]), np.array([1, 0, 1]))))
    assert actions.to_env(legal).tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize("space", [*BOXES, *CHOICES, NESTED], ids=str)
def test_different_observations_encode_differently(space):
    layout = layout_of(space, "observation", tandem.MPO())
    space.seed(0)
    packed = jax.tree.map(lambda *x: np.stack(x), *(layout.pack(space.sample()) for _ in range(20)))
    encoded = jax.jit(lambda packed: flatten(layout.encode(packed, {}), layout.features))(packed)
    assert encoded.shape == (20, size_of(layout.features)) and encoded.dtype == np.float32
    joined = np.concatenate([part.reshape(20, -1) for part in packed.values()], 1)
    assert len(np.unique(encoded, axis=0)) == len(np.unique(joined, axis=0)) > 1


@pytest.mark.parametrize("space", [*BOXES, *CHOICES, NESTED, spaces.Box(-np.inf, np.inf, (2,))], ids=str)
def test_spaces_survive_strict_json(space):
    described = EnvSpaces.single(space, BOXES[2])
    assert EnvSpaces.from_json(json.loads(json.dumps(described.to_json(), allow_nan=False))) == described


def test_key_order_does_not_matter_and_a_missing_key_is_named():
    layout, raw = layout_of(NESTED, "observation", tandem.MPO()), NESTED.sample()
    jax.tree.map(np.testing.assert_array_equal, layout.pack(raw), layout.pack(dict(reversed(raw.items()))))
    with pytest.raises(tandem.UsageError, match="lacks the key 'z'"):
        layout.pack({"a": raw["a"]})


@pytest.mark.parametrize(
    ("space", "raw", "message"),
    [
        (BOXES[1], np.zeros(3), r"shape \(3,\), but its space has \(2,\)"),
        (CHOICES[0], 2, "outside its space"),
    ],
)
def test_an_observation_that_breaks_its_space_is_refused(space, raw, message):
    with pytest.raises(tandem.UsageError, match=message):
        layout_of(space, "observation", tandem.MPO()).pack(raw)


@pytest.mark.parametrize(
    ("config", "observation", "action", "message"),
    [
        (tandem.MPO(), BOXES[0], spaces.Box(-np.inf, 1, (1,)), "unbounded.*finite bounds"),
        (tandem.MPO(), spaces.Text(5), BOXES[0], "Text space"),
        (tandem.DDPG(), BOXES[0], CHOICES[0], "needs continuous actions. These fit it: mpo, .*sac"),
        (tandem.SAC(critic_only=["b"]), NESTED, BOXES[0], "'critic_only' names 'b'"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_at_once(config, observation, action, message):
    with pytest.raises(tandem.UsageError, match=message):
        Interface(EnvSpaces.single(observation, action), config)
