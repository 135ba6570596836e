"""JaxMARL's environments as `JaxEnv`s."""

from __future__ import annotations

import importlib
import io
import math
import numbers
import operator
import sys
from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tandem.envs.adapters.jax_spaces import gymnasium_space
from tandem.envs.compiled import CompiledEnv, blaming
from tandem.envs.jax_env import JaxEnv
from tandem.errors import UsageError, import_extra, nearest
from tandem.spaces.description import MASK_KEY
from tandem.types import Array, Info, Key, T, Tree

_STATE_KEY, _SHAPING_KEY = "world_state", "shaped_reward"


def make(name: str, shaped_reward: float = 0, **kwargs: object) -> Any:
    """A registered environment, or `smax-MAP` against the heuristic enemy.

    `shaped_reward` is the weight with which Overcooked's shaping is added to each agent's reward.
    """
    env = _make(name, kwargs)
    if shaped_reward == 0:
        return env
    shaped = _as_jax_env(env)
    shaped.set_shaped_reward(shaped_reward)
    return shaped


def _make(name: str, kwargs: Mapping[str, object]) -> Any:
    jaxmarl = _import_quietly()
    maps = importlib.import_module("jaxmarl.environments.smax.smax_env").MAP_NAME_TO_SCENARIO
    battles = {f"smax-{map_name}": scenario for map_name, scenario in maps.items()}
    if name in battles:
        return jaxmarl.make("HeuristicEnemySMAX", scenario=battles[name], **kwargs)
    if name not in jaxmarl.registered_envs:
        hint = nearest(name, [*jaxmarl.registered_envs, *battles])
        raise UsageError(f"JaxMARL has no environment '{name}'.{hint}")
    try:
        return jaxmarl.make(name, **kwargs)
    except (ImportError, ValueError) as error:
        raise UsageError(f"JaxMARL could not make '{name}': {error}") from error


def _import_quietly() -> ModuleType:
    """Importing JaxMARL prints, and resets `sys.stdout` and `sys.stderr`, which silences a notebook."""
    streams = {name: getattr(sys, name) for name in ("stdout", "stderr", "__stdout__")}
    vars(sys).update(stdout=io.StringIO(), __stdout__=io.StringIO())
    try:
        return import_extra("jaxmarl", "jaxmarl")
    finally:
        vars(sys).update(streams)


def adapt(env: object) -> CompiledEnv:
    return CompiledEnv(_as_jax_env(env))


def _as_jax_env(env: object) -> JaxMarlEnv:
    from jaxmarl import environments
    from jaxmarl.environments import storm
    from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX

    if not isinstance(env, environments.MultiAgentEnv):
        raise UsageError(
            f"{type(env).__name__} wraps JaxMARL's `step`, which hides each episode's final observation. "
            "Pass the bare environment: Tandem normalises and logs by itself."
        )
    if isinstance(env, environments.SMAX | EnemySMAX):
        return Smax(env)
    if isinstance(env, storm.InTheGrid | storm.InTheGrid_2p | storm.InTheMatrix):
        return Storm(env)
    return Particles(env) if isinstance(env, environments.SimpleMPE) else JaxMarlEnv(env)


class JaxMarlEnv(JaxEnv):
    """Calls `step_env`, since `step` replaces an episode's final observation with the next one's first."""

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, tuple(map(str, env.agents))
        self._names = dict(zip(self.agents, env.agents, strict=True))  # some are numbers
        self._shaping = 0.0
        with blaming("jaxmarl", env):
            observations, state = jax.eval_shape(self._reset, np.zeros(2, np.uint32))
        # From what is observed, since several environments declare another size.
        self.observation_space = {name: _box(observations[agent]) for name, agent in self._names.items()}
        self.action_space = {
            name: gymnasium_space(env.action_space(agent)) for name, agent in self._names.items()
        }
        self.state_space = _box(observations[_STATE_KEY]) if _STATE_KEY in observations else None
        self._masked = all(isinstance(space, spaces.Discrete) for space in self.action_space.values())
        self._masks_from_method = self._masked and hasattr(env, "get_legal_moves")  # Hanabi's name for it
        try:
            jax.eval_shape(self._masks, state)
        except NotImplementedError:
            self._masked = self._masks_from_method = False

    def set_shaped_reward(self, weight: float) -> None:
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise UsageError(f"'{_SHAPING_KEY}' is the weight of the shaping: give a number, not {weight!r}.")
        self._shaping = float(weight)

    def reset(self, key: Key) -> tuple[Tree, Tree, Info]:
        observations, state = self._reset(key)
        everyone = dict.fromkeys(self.agents, True)
        return state, self._by_name(observations), self._info(state, observations, everyone)

    def step(
        self, key: Key, state: Tree, action: Tree
    ) -> tuple[Tree, Tree, Tree, Array | bool, Array | bool, Info]:
        actions = {agent: action[name] for name, agent in self._names.items()}
        with blaming("jaxmarl", self.env):
            observations, state, rewards, dones, info = self._step(key, state, actions)
        rewards = self._by_name(rewards)
        if _SHAPING_KEY in info:
            info = {**info, "unshaped_reward": rewards}
        if self._shaping:
            rewards = self._shaped(rewards, info)
        ended = jnp.asarray(dones["__all__"], bool)
        truncated = ended & self._out_of_time(state)
        info = {**info, **self._info(state, observations, self._alive(self._by_name(dones), truncated))}
        return state, self._by_name(observations), rewards, ended & ~truncated, truncated, info

    def _reset(self, key: Key) -> tuple[Mapping[Hashable, Tree], Tree]:
        return self.env.reset(key)

    def _step(self, key: Key, state: Tree, actions: Mapping[Hashable, Array]) -> tuple[Tree, ...]:
        return self.env.step_env(key, state, actions)

    def _shaped(self, rewards: dict[str, Array], info: Mapping[str, Tree]) -> dict[str, Array]:
        if _SHAPING_KEY not in info:
            raise UsageError(
                f"{type(self.env).__name__} has no '{_SHAPING_KEY}' in its `info`: leave it out."
            )
        shaping = self._by_name(info[_SHAPING_KEY])
        return {name: reward + self._shaping * shaping[name] for name, reward in rewards.items()}

    def _out_of_time(self, state: Tree) -> Array:
        """JaxMARL has one flag for both endings, so this is asked when that is raised."""
        limit = getattr(self.env, "max_steps", None)
        time = getattr(state, "step", None)
        return jnp.array(False) if limit is None or time is None else time >= limit

    def _alive(self, dones: dict[str, Array], truncated: Array) -> dict[str, Array]:
        """A time limit marks every agent as done, though it ends no life."""
        return {name: truncated | jnp.logical_not(done) for name, done in dones.items()}

    def _info(
        self, state: Tree, observations: Mapping[Hashable, Tree], alive: Mapping[str, Array | bool]
    ) -> dict[str, object]:
        info: dict[str, object] = {"alive": alive}
        if self._masked:
            info[MASK_KEY] = self._masks(state)
        if self.state_space is not None:
            info["state"] = observations[_STATE_KEY]
        return info

    def _masks(self, state: Tree) -> dict[str, Array]:
        method = self.env.get_legal_moves if self._masks_from_method else self.env.get_avail_actions
        return self._by_name(method(state))

    def _by_name(self, values: Mapping[Hashable, T]) -> dict[str, T]:
        return {name: values[agent] for name, agent in self._names.items()}


class Particles(JaxMarlEnv):
    """MPE, whose episodes end only at their time limit."""

    def _out_of_time(self, state: Tree) -> Array:
        return jnp.array(True)


class Storm(JaxMarlEnv):
    """STORM gives and takes its agents' values in order, not by name, and they all end together."""

    def _reset(self, key: Key) -> tuple[Mapping[Hashable, Tree], Tree]:
        observations, state = self.env.reset(key)
        return self._by_agent(observations), state

    def _step(self, key: Key, state: Tree, actions: Mapping[Hashable, Array]) -> tuple[Tree, ...]:
        in_order = tuple(actions[agent] for agent in self.env.agents)
        observations, state, rewards, dones, info = self.env.step_env(key, state, in_order)
        dones = dict.fromkeys([*self.env.agents, "__all__"], dones["__all__"])
        return self._by_agent(observations), state, self._by_agent(rewards), dones, info

    def _by_agent(self, values: Tree) -> dict[Hashable, Tree]:
        """From a tuple, or from arrays with a first axis of agents."""
        if isinstance(values, tuple):
            return dict(enumerate(values))
        return {agent: jax.tree.map(operator.itemgetter(agent), values) for agent in self.env.agents}


class Smax(JaxMarlEnv):
    """A battle ends by itself once a side has fallen, and is won if that is only the enemy."""

    info_keys = ("won",)

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if len(env.agents) == env.num_allies:
            # SMAX pays the dead too. An agent's own return ends with its life, so it would learn to flee.
            self._defaults = {"rewards": "team"}

    def _standing(self, state: Tree) -> tuple[Array, Array]:
        battle: Any = getattr(state, "state", state)  # a scripted enemy's state wraps the battle's
        alive = battle.unit_alive
        return alive[: self.env.num_allies].any(), alive[self.env.num_allies :].any()

    def _out_of_time(self, state: Tree) -> Array:
        allies, enemies = self._standing(state)
        return allies & enemies

    def _alive(self, dones: dict[str, Array], truncated: Array) -> dict[str, Array]:
        return {name: ~dead for name, dead in dones.items()}

    def _info(
        self, state: Tree, observations: Mapping[Hashable, Tree], alive: Mapping[str, Array | bool]
    ) -> dict[str, object]:
        allies, enemies = self._standing(state)
        return super()._info(state, observations, alive) | {"won": allies & ~enemies}


def _box(observation: Tree) -> spaces.Space[object]:
    if isinstance(observation, Mapping):
        return spaces.Dict({key: _box(part) for key, part in observation.items()})
    if observation.dtype == np.uint8:
        return spaces.Box(0, 255, observation.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, observation.shape, np.float32)
