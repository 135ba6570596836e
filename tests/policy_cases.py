"""Policies with random weights for all kinds of spaces, and ONNX files fed as a user would feed them."""

import jax
import numpy as np
from gymnasium import spaces

from tandem.builder.recipe import Recipe
from tandem.policy import Policy
from tandem.settings.names import settings_named
from tandem.settings.teams import TeamCritics
from tandem.spaces.description import AgentSpaces, EnvSpaces

VECTOR = spaces.Box(-5, 5, (3,))
TORQUES = spaces.Box(np.float32([10, -100]), np.float32([20, 100]))
MIXED = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (30, 26, 3), np.uint8),
        "joints": spaces.Dict({"angles": VECTOR, "scalar": spaces.Box(0, 1, ())}),
        "mode": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2))]),
        "grid": spaces.MultiDiscrete([[2, 3], [4, 2]]),
        "secret": VECTOR,
    }
)
MASKED = spaces.Dict({"observation": VECTOR, "action_mask": spaces.MultiBinary(5)})


def team_spaces(discrete):
    """Two scouts who share weights and, when their actions are discrete, have masks; and one base."""
    scout = AgentSpaces(MASKED, spaces.Discrete(5)) if discrete else AgentSpaces(VECTOR, TORQUES)
    base = AgentSpaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(3) if discrete else spaces.Box(0, 1, (1,)))
    return EnvSpaces({"scout_0": scout, "scout_1": scout, "base": base}, several_agents=True)


def fitting_spaces(name):
    rewards = 2 if name == "mo-mpo" else 1
    one = [
        EnvSpaces.single(VECTOR, TORQUES, False, rewards),
        EnvSpaces.single(MASKED, spaces.Discrete(5, start=2), False, rewards),
    ]
    fits = [
        env
        for env in (*one, team_spaces(False), team_spaces(True))
        if not settings_named(name).misfit(env.task)
    ]
    return fits[:3] if isinstance(settings_named(name), TeamCritics) else fits[-2:]


def random_policy(algorithm, env_spaces, **settings):
    """Weights and normalisers far from their first values, so that a part left out would show."""
    actor = Recipe.of(algorithm, {"hidden": (16, 16), **settings}).assemble(env_spaces, to_train=False)
    weights, random = actor.blank_weights(), np.random.default_rng(0)

    def shake(leaf, scale):
        return (np.asarray(leaf) + scale * random.normal(size=leaf.shape)).astype(np.float32)

    parameters = jax.tree.map(lambda leaf: shake(leaf, 0.5 / np.sqrt(leaf.size**0.5)), weights.parameters)
    moments = jax.tree.map(lambda leaf: np.abs(shake(leaf, 1.0)) + 0.5, weights.non_trainable.moments)
    non_trainable = weights.non_trainable._replace(moments=moments)
    return Policy(actor, weights._replace(parameters=parameters, non_trainable=non_trainable))


def sample(space, seed):
    space.seed(seed)
    observation = space.sample()
    if isinstance(observation, dict) and "action_mask" in observation:
        observation["action_mask"][seed % len(observation["action_mask"])] = 1
    return observation


class OnnxPolicy:
    def __init__(self, path):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.inputs = {port.name: port for port in self.session.get_inputs()}
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def initial_state(self, rows):
        port = self.inputs.get("state")
        return port and np.zeros((rows, *port.shape[1:]), np.float32)

    def act(self, observations, state=None, **more):
        """`observations` is a list of raw ones or, for a team, of lists of them."""
        feed = {name: value for name, value in (more | {"state": state}).items() if value is not None}
        for name, port in self.inputs.items():
            if name not in feed:
                path = [name] if name == "action_mask" else name.split(".")[1:]
                kind = port.type[7:-1].replace("float", "float32")
                feed[name] = np.array(_pick(observations, path), kind)
        action, *state = self.session.run(None, feed)
        return action, state[0] if state else None


def _pick(value, path):
    if isinstance(value, list):
        return [_pick(item, path) for item in value]
    for key in path:
        value = value[int(key) if isinstance(value, tuple) else key]
    return value
