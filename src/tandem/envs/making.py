"""From a name, a maker or an instance to one environment behind its adapter."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from tandem.envs import user_code
from tandem.envs.adapters import atari, gymnasium_ids, old_gym
from tandem.envs.adapters.batched_simulators import as_vector_env
from tandem.envs.adapters.gymnasium_env import GymSimulator
from tandem.envs.adapters.gymnasium_vector import GymVector
from tandem.envs.adapters.other_teams import RllibTeam, TupleTeam, is_rllib, is_tuple_team
from tandem.envs.adapters.pettingzoo_env import ParallelSimulator
from tandem.envs.protocol import Opened
from tandem.errors import UsageError
from tandem.settings.common import Settings

# Each of these modules has `make(name, **kwargs)`, and is imported only when it is needed.
_PACKAGES = {
    "dm_control": "tandem.envs.adapters.dm_control_env",
    "pettingzoo": "tandem.envs.adapters.pettingzoo_names",
    "open_spiel": "tandem.envs.adapters.open_spiel_env",
    "gymnax": "tandem.envs.adapters.gymnax_env",
    "jaxmarl": "tandem.envs.adapters.jaxmarl_env",
    "playground": "tandem.envs.adapters.playground_env",
}
# The package of an environment's base class, and the module and callable that adapt it.
_ADAPTERS = {
    "dm_env": ("tandem.envs.adapters.dm_control_env", "DmSimulator"),
    "pettingzoo": ("tandem.envs.adapters.pettingzoo_env", "adapt"),
    "pyspiel": ("tandem.envs.adapters.open_spiel_env", "adapt"),
    "gymnax": ("tandem.envs.adapters.gymnax_env", "adapt"),
    "jaxmarl": ("tandem.envs.adapters.jaxmarl_env", "adapt"),
    "mujoco_playground": ("tandem.envs.adapters.playground_env", "adapt"),
    "tandem": ("tandem.envs.compiled", "adapt"),
}
_CONFIG_NAMES = ("config", "env_config", "cfg")


class Conventions(NamedTuple):
    """The settings that say how an environment is to be read, before its spaces are known."""

    atari_preprocessing: bool = True
    several_agents: bool | None = None

    @classmethod
    def of(cls, settings: Settings | None) -> Conventions:
        return cls(settings.atari_preprocessing, settings.several_agents) if settings else cls()

    def preprocesses(self, env: object, kwargs: Mapping[str, object]) -> bool:
        return self.atari_preprocessing and atari.is_preprocessed(env, kwargs)


def is_instance(env: object) -> bool:
    steps = hasattr(env, "step") or hasattr(env, "new_initial_state")  # the second is OpenSpiel's
    return not isinstance(env, str | type) and (steps or _is_gymnax_pair(env))


def maker_of(env: Any, kwargs: Mapping[str, object], conventions: Conventions) -> Callable[..., object]:
    if not isinstance(env, str):
        return env
    if user_code.is_reference(env):
        return user_code.load_reference(env)
    package, _, name = env.partition("/")
    if package in _PACKAGES:
        return functools.partial(importlib.import_module(_PACKAGES[package]).make, name)
    module, _, attribute = env.rpartition(":")
    if module and attribute.isidentifier():
        maker = getattr(user_code.import_module(module), attribute, None)
        if callable(maker) and not gymnasium_ids.is_registered(attribute):
            return maker
    return functools.partial(atari.make if conventions.preprocesses(env, kwargs) else gymnasium_ids.make, env)


def arguments_for(
    maker: Callable[..., object], kwargs: Mapping[str, object], index: int
) -> dict[str, object]:
    """A maker that takes only a `config`, as RLlib's do, gets `kwargs` as that dict."""
    try:
        parameters = dict(inspect.signature(maker).parameters)
    except (TypeError, ValueError):
        parameters = {}
    numbered = {"env_index": index} if parameters.pop("env_index", None) else {}
    if len(parameters) == 1:
        (only,) = parameters.values()
        wanted = only.name not in kwargs and (kwargs or only.default is only.empty)
        if only.name in _CONFIG_NAMES and only.kind is not only.VAR_KEYWORD and wanted:
            kwargs = {only.name: dict(kwargs)}
    return {**kwargs, **numbered}


def adapt(env: Any, conventions: Conventions) -> Opened:
    opened = _adapt(env, conventions.several_agents)
    wanted = conventions.several_agents
    if wanted is not None and wanted != opened.spaces.several_agents:
        raise UsageError(
            "'several_agents' says how to read a Gymnasium environment's Tuple spaces, and has no effect on "
            f"a {type(env).__name__}: leave it out."
        )
    return opened


def _adapt(env: Any, several_agents: bool | None) -> Opened:
    if _is_gymnax_pair(env):
        return importlib.import_module(_PACKAGES["gymnax"]).adapt(*env)
    if isinstance(env, VectorEnv):
        return GymVector(env)
    if batched := as_vector_env(env):
        return GymVector(batched)
    if is_rllib(env):
        return ParallelSimulator(RllibTeam(env))
    bases = [kind.__module__.partition(".")[0] for kind in type(env).__mro__]
    package = None if "gymnasium" in bases else next((base for base in bases if base in _ADAPTERS), None)
    if package is None and hasattr(env, "possible_agents"):
        package = "pettingzoo"
    if package is not None:
        module, adapter = _ADAPTERS[package]
        return getattr(importlib.import_module(module), adapter)(env)
    missing = [
        name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)
    ]
    if missing:
        raise UsageError(
            f"{env!r:.80} is not an environment: it lacks {', '.join(missing)}. See Gymnasium's Env."
        )
    if old_gym.has_old_spaces(env):
        env = old_gym.converted(env)
    return ParallelSimulator(TupleTeam(env)) if is_tuple_team(env, several_agents) else GymSimulator(env)


def _is_gymnax_pair(env: object) -> bool:
    """An environment and its parameters, as `gymnax.make` returns them."""
    return isinstance(env, tuple) and len(env) == 2 and hasattr(env[0], "step_env")
