"""Atari's preprocessing, the published networks, and the encoder's size."""

import functools

import jax
import numpy as np
import pytest
from envs.stepping import Anything, connect, to_the_end
from gymnasium import spaces
from parts_envs import Side
from policy_cases import random_policy
from scipy.signal import correlate
from tiny_envs import Constant

import tandem
from tandem.builder.recipe import Recipe
from tandem.envs.factory import EnvFactory
from tandem.nets.convolutions import LayeredEncoder
from tandem.spaces.description import EnvSpaces
from tandem.storage.migrations import migrate_settings
from tandem.training.task_defaults import with_task_defaults

SCREEN = EnvSpaces.single(spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(6))


@pytest.mark.parametrize(
    ("name", "kwargs", "settings", "shape"),
    [
        ("ALE/Pong-v5", {}, {}, (84, 84)),
        ("ale_py:ALE/Pong-v5", {"repeat_action_probability": 0}, {}, (84, 84)),
        ("ALE/Pong-v5", {"obs_type": "ram"}, {}, (128,)),
        ("ale_py:ALE/Pong-v5", {}, migrate_settings({}, ["atari_preprocessing"]), (210, 160, 3)),
    ],
)
def test_a_game_is_preprocessed_unless_told_otherwise(name, kwargs, settings, shape):
    factory = EnvFactory(name, kwargs, Anything(**settings))
    assert factory.spaces.agents["agent"].observation.shape == shape
    assert factory.defaults == ({"frame_stack": 4, "reward_clip": 1} if shape == (84, 84) else {})
    env = factory.peek().env
    frames = [env.step(0)[4]["episode_frame_number"] for _ in range(2)]
    assert frames[1] - frames[0] == 4


@pytest.mark.parametrize(("env", "total"), [(Constant, 1), (lambda **kw: Side(lambda: Constant(**kw)), 2)])
def test_clipping_changes_what_is_learnt_and_not_what_is_logged(env, total):
    last = to_the_end(*connect(functools.partial(env, reward=-7.0), reward_clip=2))[-1]
    assert last.step.reward[0] == -2 * total and dict(last.episodes)[0].returns["return"] == -35 * total
    with np.errstate(invalid="ignore"):
        last = to_the_end(*connect(functools.partial(env, reward=np.inf), reward_clip=2))[-1]
    assert not np.isfinite(last.step.reward[0])


def parameters(algorithm, env=SCREEN, **settings):
    recipe = with_task_defaults(Recipe.of(algorithm, {"frame_stack": 4, **settings}), env)
    actor = recipe.assemble(env, to_train=False)
    return sum(leaf.size for leaf in jax.tree.leaves(actor.for_policy(actor.blank_weights()).parameters))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_the_reference_presets_have_the_network_of_mnih_et_al(algorithm):
    layers = [(8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64), (7 * 7 * 64, 512), (512, 6)]
    assert parameters(algorithm, preset="reference") == sum((fan_in + 1) * size for fan_in, size in layers)


def test_the_encoder_s_size_is_a_setting():
    count = parameters("dqn", convolutions=[[2, 42, 42]], image_features=3, hidden=[])
    assert count == (42 * 42 * 4 + 1) * 2 + (2 * 2 * 2 + 1) * 3 + (3 + 1) * 6
    assert parameters("dqn", image_features=128) > parameters("dqn")


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (4, 2), (3, 1), (2, 3)])
def test_the_layers_compute_what_scipy_does(side, stride):
    encoder = LayeredEncoder((7, 9, 2), [(2, side, stride)], 5, np.zeros(2, np.uint32))
    image = np.random.default_rng(0).normal(size=(7, 9, 2)).astype(np.float32)
    channels = [correlate(image, encoder.kernels[0][..., index], "valid") for index in range(2)]
    convolved = np.concatenate(channels, -1)[::stride, ::stride].clip(0).ravel()
    expected = (convolved @ encoder.projection.weight + encoder.projection.bias).clip(0)
    assert expected.any()
    np.testing.assert_allclose(encoder(image), expected, atol=1e-5)


@pytest.mark.slow
def test_the_layers_export():
    policy = random_policy("ppo", SCREEN, convolutions=[[4, 8, 4], [4, 4, 2]], frame_stack=2)
    assert policy.export("policy.onnx")[0].exists()  # only once it has agreed with the policy


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (SCREEN, {"convolutions": [[8, 8, 16], [8, 8, 1]]}, "kernel of 8, .* only 5 x 5"),
        (SCREEN, {"convolutions": []}, "has no layers"),
        (SCREEN, {"image_features": 8, "images": "none"}, "has no effect"),
        (EnvSpaces.single(spaces.Box(0, 1), spaces.Discrete(2)), {"image_features": 8}, "without an image"),
    ],
)
def test_sizes_that_cannot_apply_are_refused(env, settings, message):
    with pytest.raises(tandem.UsageError, match=message):
        parameters("dqn", env, **settings)


def test_only_a_game_can_go_without_its_preprocessing():
    with pytest.raises(tandem.UsageError, match="no effect without an id such as ALE"):
        tandem.train("dqn", "CartPole-v1", atari_preprocessing=False)
