"""A `JaxEnv` once it is opened: its spaces are known, and its answers are checked and evenly typed."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from tandem.envs.adapters.gymnasium_env import reward_size
from tandem.envs.calls import Call
from tandem.envs.jax_env import JaxEnv
from tandem.errors import UsageError, nearest
from tandem.spaces.description import MASK_KEY, AgentSpaces, EnvSpaces
from tandem.spaces.kinds import is_continuous, unsupported
from tandem.spaces.nesting import leaves, nested
from tandem.types import Array, Info, Key, Tree

_ANY_KEY = np.zeros(2, np.uint32)


class Answer(NamedTuple):
    """What `JaxEnv.step` returns."""

    state: Tree
    observation: Tree
    reward: Tree
    terminated: Array
    truncated: Array
    info: Info

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


def adapt(env: object) -> CompiledEnv:
    if not isinstance(env, JaxEnv):
        raise UsageError(f"{env!r:.80} is not an environment. One written in JAX subclasses tandem.JaxEnv.")
    return CompiledEnv(env)


class CompiledEnv:
    """`reset` and `step` are for one copy. Their state is a list of arrays whose types never change."""

    def __init__(self, env: JaxEnv) -> None:
        self.env, self.defaults = env, env._defaults
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise UsageError(
                    f"{type(env).__name__} has no '{name}': set it to one of Gymnasium's spaces."
                )
        state, _, info = jax.eval_shape(self._checked_reset, _ANY_KEY)
        self.spaces = _describe(env, info)
        if env._masks_from_method:
            agents = {name: agent.with_mask_from_method() for name, agent in self.spaces.agents.items()}
            self.spaces = dataclasses.replace(self.spaces, agents=agents)
        actions = {name: _blank_action(agent.action) for name, agent in self.spaces.agents.items()}
        action = actions if env.agents else next(iter(actions.values()))
        answer = jax.eval_shape(self._checked_step, _ANY_KEY, state, action)
        for name in (MASK_KEY, "alive") if env.agents else (MASK_KEY,):
            if (name in info) != (name in answer.info):
                raise UsageError(f"'{name}' must be in the `info` of both `reset` and `step`, or of neither.")
        # Agents whose mask is in `step`'s info alone.
        self.late_masks = sorted(masks_in(answer.info).keys() - masks_in(info).keys()) if env.agents else []
        self.blank_info = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), dict(answer.info))
        self._structure: Any = jax.tree.structure(state)
        self._types = _state_types(state, answer.state)

    def reset(self, key: Key) -> Answer:
        state, observation, info = self._checked_reset(key)
        return Answer(self._flat(state), observation, None, jnp.array(False), jnp.array(False), info)

    def step(self, key: Key, state: list[Array], action: Tree) -> Answer:
        leaves = [
            jax.random.wrap_key_data(jnp.asarray(leaf)) if _is_key(kind) else leaf
            for leaf, kind in zip(state, self._types, strict=True)
        ]
        answer = self._checked_step(key, self._structure.unflatten(leaves), action)
        return answer._replace(state=self._flat(answer.state))

    def call(self, call: Call) -> tuple[CompiledEnv, object]:
        """A duplicate on which the method has been called, and its result.

        Compiled code holds an environment's attributes as constants, so a changed one is a new one.
        """
        method, args, kwargs = call
        if not hasattr(self.env, method):
            raise UsageError(f"The environment has no method '{method}'.{nearest(method, dir(self.env))}")
        env = copy.deepcopy(self.env)
        result = getattr(env, method)(*args, **kwargs)
        changed = CompiledEnv(env)
        if changed.spaces.to_json() != self.spaces.to_json() or changed._types != self._types:
            raise UsageError(f"'{method}' changed the environment's spaces or the shapes of its state.")
        return changed, result

    def close(self) -> None:
        pass

    def _flat(self, state: Tree) -> list[Array]:
        pairs = zip(jax.tree.leaves(state), self._types, strict=True)
        return [_stored(leaf if _is_key(kind) else jnp.asarray(leaf, kind.dtype)) for leaf, kind in pairs]

    def _checked_reset(self, key: Key) -> tuple[Tree, Tree, Info]:
        with must_trace(f"{type(self.env).__name__}.reset"):
            result = self.env.reset(key)
        if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], Mapping)):
            raise UsageError("A JaxEnv's `reset(key)` must return (state, observation, info).")
        return result

    def _checked_step(self, key: Key, state: Tree, action: Tree) -> Answer:
        with must_trace(f"{type(self.env).__name__}.step"):
            result = self.env.step(key, state, action)
        if not (isinstance(result, tuple) and len(result) == 6 and isinstance(result[5], Mapping)):
            raise UsageError(
                "A JaxEnv's `step(key, state, action)` must return "
                "(state, observation, reward, terminated, truncated, info)."
            )
        state, observation, reward, terminated, truncated, info = result
        return Answer(
            state, observation, reward, _flag(terminated, "terminated"), _flag(truncated, "truncated"), info
        )


@contextlib.contextmanager
def blaming(package: str, env: object) -> Iterator[None]:
    """Name a fault in one of `package`'s own environments, whose traceback its user can do nothing with."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if type(env).__module__.partition(".")[0] != package:
            raise
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(
            f"{package}'s {type(env).__name__} fails{_place_in_user_code(error)} with "
            f"{type(error).__name__}: {reason:.300}. Check its env_kwargs, or try another {package} version."
        ) from error


@contextlib.contextmanager
def must_trace(what: str) -> Iterator[None]:
    """Explain JAX's complaint about the user's code, at the line that caused it."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        place = _place_in_user_code(error)
        raise UsageError(
            f"{what} cannot be compiled{place}: {str(error).splitlines()[0]} "
            "Use jax.numpy rather than NumPy, and jnp.where rather than `if`."
        ) from error


def _place_in_user_code(error: Exception) -> str:
    place, frame = "", error.__traceback__
    while frame is not None:
        package = frame.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("jax", "numpy", "tandem", "contextlib"):
            place = f" ({frame.tb_frame.f_code.co_filename}, line {frame.tb_lineno})"
        frame = frame.tb_next
    return place


def _flag(value: object, name: str) -> Array:
    if isinstance(value, Mapping) or sum(map(jnp.size, jax.tree.leaves(value))) != 1:
        raise UsageError(
            f"`{name}` must be one flag for the whole episode. Say which agents have left in info['alive']."
        )
    return jnp.asarray(value, bool).reshape(())


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _stored(leaf: Array) -> Array:
    """Typed random keys as plain integers, which a checkpoint can hold."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _state_types(first: Tree, later: Tree) -> list[jax.ShapeDtypeStruct]:
    """A type for each leaf that holds both: a position that starts as a plain 0 must not stay an integer."""
    structures: list[Any] = [jax.tree.structure(first), jax.tree.structure(later)]
    if structures[0] != structures[1]:
        raise UsageError(
            f"`reset` and `step` must give states of one structure, but they give "
            f"{structures[0]} and {structures[1]}."
        )
    types = []
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        if a.shape != b.shape:
            raise UsageError(
                f"state{jax.tree_util.keystr(path)} has shape {a.shape} after `reset` and {b.shape} after "
                "`step`. Keep every shape the same."
            )
        types.append(jax.ShapeDtypeStruct(a.shape, a.dtype if _is_key(a) else jnp.result_type(a, b)))
    return types


def _blank_action(space: Space[object]) -> Tree:
    shapes = []
    for _, part, _ in leaves(space, "action"):
        if part.shape is None:
            raise unsupported(part, "actions")
        shapes.append(jax.ShapeDtypeStruct(part.shape, np.float32 if is_continuous(part) else np.int32))
    return nested(space, iter(shapes))


def _describe(env: JaxEnv, info: Info) -> EnvSpaces:
    def space(name: str, agent: str | None = None) -> Space[object]:
        value = getattr(env, name)
        if agent is not None and isinstance(value, dict):
            value = of_agent(value, agent, name)
        if not isinstance(value, Space):
            raise UsageError(
                f"'{name}' must be one of Gymnasium's spaces, or a dict of them if `agents` is set, "
                f"but it is {value!r:.80}."
            )
        return value

    if not env.agents:
        masked = MASK_KEY in info
        return EnvSpaces.single(space("observation_space"), space("action_space"), masked, reward_size(env))
    agents = {
        agent: AgentSpaces(
            space("observation_space", agent), space("action_space", agent), agent in masks_in(info)
        )
        for agent in env.agents
    }
    return EnvSpaces(agents, True, env.state_space, reward_size(env))


def masks_in(info: Info) -> Info:
    """Several agents' masks by name. Those that have none are left out."""
    masks = info.get(MASK_KEY, {})
    if not isinstance(masks, Mapping):
        raise UsageError(f"With several agents, info['{MASK_KEY}'] must be a dict by agent.")
    return masks


def of_agent(values: object, agent: str, what: str) -> Any:
    if not isinstance(values, Mapping) or agent not in values:
        raise UsageError(f"{what} must be a dict with an entry for every agent, and has none for '{agent}'.")
    return values[agent]
