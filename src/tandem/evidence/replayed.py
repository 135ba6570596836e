"""Logs with, at each step, the action that a policy would have taken there."""

from __future__ import annotations

import copy
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.collection.controller import Controller
from tandem.data.dataset import Dataset
from tandem.data.packing import pack_logs
from tandem.errors import UsageError
from tandem.evidence.players import Opened, Trained
from tandem.learn.actor import Actor, Weights
from tandem.ops.product import action_vector
from tandem.ops.xla import float32_products
from tandem.settings.playing import Playing
from tandem.spaces.choices import continuous_part
from tandem.spaces.description import ONLY_AGENT, AgentSpaces, EnvSpaces
from tandem.spaces.moments import LARGEST_DEVIATION
from tandem.spaces.spec import Interface, choice_counts, continuous_size
from tandem.types import Array, Carry, RawStep, Tree, batched, stack, unbatched

_MEMORY_COMPONENTS = 8
_SATURATED = 0.005  # a share of the steps


class Replayed(NamedTuple):
    """N rows, each with a state and what led to it. States and actions are standardised vectors."""

    states: np.ndarray  # [N, S] the observation, and the policy's memory
    logged: np.ndarray  # [N, A] the action that led to the state
    chosen: np.ndarray  # [N, A] the policy's in the state
    reward: np.ndarray  # [N, C]
    names: list[str]  # of those rewards and costs
    counts: tuple[int, ...]  # of the choices that end an action


@float32_products()
def replay(player: Opened, data: Dataset) -> Replayed:
    if isinstance(player, Trained):
        interface = player.actor.interface
        _require_fit(interface, data)
        steps = _packed(data, interface)
        unread: Tree = None
        reads_reward = "reward" in player.actor.algorithm.reads
        seen = pack_logs(data, interface, any_actions=True) if reads_reward else steps._replace(reward=unread)
        states, memory, chosen = jax.device_get(jax.jit(_follow, static_argnums=0)(*player, seen))
        states = np.hstack([states, _principal_components(memory)])
    else:
        agent = AgentSpaces(data.observation_space, data.action_space, data._steps.mask is not None)
        spaces = EnvSpaces({ONLY_AGENT: agent}, reward_size=data._steps.reward[0].size)
        controller = Controller(player, spaces, Playing())
        interface = controller.interface
        _require_fit(interface, data)
        steps = _packed(data, interface)
        stacked = steps._replace(observation=(steps.observation,))
        states = interface.spec.flatten(interface.agent_codec.encode({}, stacked).observation)
        act, state = controller.begin(1)
        # A stretch's last state needs an action too, unless the episode has terminated there.
        acting = steps._replace(alive=steps.discount > 0)
        rows = (jax.tree.map(operator.itemgetter(slice(row, row + 1)), acting) for row in range(len(states)))
        chosen = stack([unbatched(act(row, state)[0]) for row in rows])

    counts, size = choice_counts(interface.spec), continuous_size(interface.spec)
    if isinstance(player, Trained) or data._chose_actions:
        chosen = interface.agent_codec.actions.applied(chosen)
    vectors = [np.array(action_vector(action, counts)) for action in (steps.action, chosen)]
    if size:  # not clipped, since later logs may go beyond the policy's range
        values = [np.asarray(continuous_part(action)) for action in (steps.action, chosen)]
        values[1] = np.clip(values[1], *_saturation(values[0][~steps.first]))
        for vector, own in zip(vectors, values, strict=True):
            vector[:, :size] = _standardized(own, values[0][~steps.first])
    logged, chosen = vectors
    rewards = interface.rewards
    several = rewards.apart and len(rewards.names) > 1
    names = [f"return/{name}" for name in rewards.names] if several else ["return"]
    names += [f"cost/{name}" for name in data._steps.costs]
    states = np.asarray(states)
    return Replayed(
        _standardized(states, states),
        logged,
        chosen,
        np.reshape(steps.reward, (len(states), -1)),
        names,
        counts,
    )


def _require_fit(interface: Interface, data: Dataset) -> None:
    if interface.spaces.several_agents:
        raise UsageError("Logs are of one agent, and this policy is for several.")
    if any(feature.image for feature in jax.tree.leaves(interface.spec.features)):
        raise UsageError("`estimate` cannot learn values from images: use `evaluate` on a simulator.")
    logs, columns = interface.spec.logs, data._columns
    if logs and logs.observations and columns:
        own, given = ([*facts.observations, *facts.actions] for facts in (logs, columns))
        if own != given:
            raise UsageError(
                f"The policy was trained on the columns {own}, not {given}: give those, in that order."
            )


def _packed(data: Dataset, interface: Interface) -> RawStep:
    """With every cost that the logs have, and with rewards as they are."""
    interface = copy.copy(interface)
    interface.rewards = rewards = copy.copy(interface.rewards)
    rewards.clip, rewards.costs = None, tuple(data._steps.costs)
    return pack_logs(data, interface, any_actions=True)


def _follow(actor: Actor, weights: Weights, steps: RawStep) -> tuple[Array, Array, Tree]:
    """What is seen [N, F], the memory [N, M] and the action. The memory follows what really happened."""

    def joined(tree: Tree) -> Array:
        return jnp.concatenate([jnp.zeros(0), *(leaf.ravel() for leaf in jax.tree.leaves(tree))])

    def advance(carry: Carry, step: RawStep) -> tuple[Carry, tuple[Array, Array, Tree]]:
        step, carry = batched((step, carry))
        choice = actor.choose(weights, step, carry, np.zeros(2, np.uint32), training=False)
        seen = joined([choice.step.observation, choice.step.state])
        return unbatched(choice.carry), (
            seen,
            joined(choice.carry.memory),
            unbatched(choice.distribution.mode()),
        )

    return jax.lax.scan(advance, actor.blank_carry(), steps)[1]


def _principal_components(memory: np.ndarray) -> np.ndarray:
    """With all of a memory's units as inputs, the networks would learn each transition by heart."""
    centred = memory - memory.mean(0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_MEMORY_COMPONENTS:]


def _saturation(logged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An extreme that the `logged` values [N, D] often sit at is the actuator's own limit."""
    low, high = logged.min(0), logged.max(0)
    at_low, at_high = (((logged == end).mean(0) > _SATURATED) & (low < high) for end in (low, high))
    return np.where(at_low, low, -np.inf), np.where(at_high, high, np.inf)


def _standardized(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """By the middle of the `usual` values, so that a glitch does not flatten the rest."""
    inner = np.clip(usual, *np.quantile(usual, [0.001, 0.999], axis=0)) if usual.size else usual
    spread = np.where(inner.std(0) > 0, inner.std(0), usual.std(0)) + 1e-6 * np.abs(inner).mean(0) + 1e-12
    return np.clip((values - inner.mean(0)) / spread, -LARGEST_DEVIATION, LARGEST_DEVIATION).astype(
        np.float32
    )
