"""The episodes of the setting `demonstrations`, checked and packed as steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import jax
import numpy as np

from tandem.data.episodes import KEYS, ends_by_termination, minari_episodes, open_minari, require_keys
from tandem.errors import UsageError, naming
from tandem.inference.inputs import infos_of
from tandem.spaces.batches import rows_of
from tandem.spaces.spec import Interface
from tandem.spaces.transitions import Transition, pack_first_step, pack_transition, require_inside
from tandem.types import RawStep, stack


def read_demonstrations(interface: Interface, source: object) -> RawStep:
    """Every episode's steps, end to end."""
    several = interface.spaces.several_agents
    if interface.spaces.turn_based:
        raise UsageError("'demonstrations' are for agents that act at once, and this game is turn-based.")
    if several and (isinstance(source, str | PathLike) or hasattr(source, "iterate_episodes")):
        raise UsageError(
            "A Minari data set is for one agent. Give several agents' 'demonstrations' as a list."
        )
    if isinstance(source, str | PathLike):
        source = open_minari(source, "'demonstrations'")
    if hasattr(source, "iterate_episodes"):
        if interface.settings.action_repeat > 1:
            raise UsageError("A Minari data set has an action for every step: use it with action_repeat=1.")
        source = minari_episodes(source)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(
            f"'demonstrations' must be a list of episodes, each a dict with {', '.join(KEYS)}; a local "
            "Minari data set, its id or its folder; or a tandem.Dataset."
        )
    episodes = [
        (_pack_joint if several else _pack)(interface, episode, number)
        for number, episode in enumerate(source)
    ]
    if not episodes:
        raise UsageError("'demonstrations' has no episodes: give some, or leave it out.")
    return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)


def _pack(interface: Interface, episode: Any, number: int) -> RawStep:
    space = interface.agent_codec.spaces.observation
    with naming(f"In the demonstrations, episode {number}"):
        require_keys(episode)
        observations = rows_of(episode["observations"], space, "observations")
        actions = rows_of(episode["actions"], interface.agent_codec.spaces.action, "actions")
        rewards = rows_of(episode["rewards"], None, "rewards")
        infos = infos_of(episode.get("infos"), len(observations), interface.rewards.costs)
        length = len(actions)
        shown = len(observations) if len(infos) == length + 1 else len(infos)
        terminated = ends_by_termination(episode, shown, length, len(rewards))
    with naming(f"In the demonstrations, episode {number}, step 0"):
        steps = [pack_first_step(interface, observations[0], infos[0])]
    for index in range(length):
        last = index == length - 1
        transition = Transition(
            observations[index],
            actions[index],
            rewards[index],
            observations[index + 1],
            terminated=last and terminated,
            truncated=last,
            next_info=infos[index + 1],
        )
        with naming(f"In the demonstrations, episode {number}, step {index}"):
            # Never the final observation: many environments end an episode by leaving their bounds.
            require_inside(space, transition.observation)
            steps.append(pack_transition(interface, steps[-1], transition)[0])
    return stack(steps)


def _pack_joint(interface: Interface, episode: Any, number: int) -> RawStep:
    """Whoever has an action is alive. An agent that stops before the episode does has terminated."""
    with naming(f"In the demonstrations, episode {number}"):
        require_keys(episode)
        observations, actions, rewards = (episode[key] for key in KEYS[:3])
        for key in KEYS[:3]:
            if isinstance(episode[key], Mapping) or not all(
                isinstance(each, Mapping) for each in episode[key]
            ):
                raise UsageError(
                    f"with several agents, '{key}' is a list with a dict by agent name for each step."
                )
        infos, states = (episode.get(key, [None] * len(observations)) for key in ("infos", "states"))
        shown = {len(observations), len(infos), len(states)} - {len(actions) + 1} or {len(observations)}
        ends_by_termination({"terminated": False}, shown.pop(), len(actions), len(rewards))
        if interface.spaces.state is not None and "states" not in episode:
            raise UsageError("this environment has a global state: give 'states', one for each observation.")
    with naming(f"In the demonstrations, episode {number}, step 0"):
        starting = {agent: raw for agent, raw in observations[0].items() if agent in actions[0]}
        steps = [pack_first_step(interface, starting, infos[0], states[0])]
    for index, (action, reward) in enumerate(zip(actions, rewards, strict=True), 1):
        last, after = index == len(actions), observations[index]
        gone = episode["terminated"] if last else {agent: agent not in actions[index] for agent in after}
        transition = Transition(
            observations[index - 1], action, reward, after, gone, last, infos[index], states[index]
        )
        with naming(f"In the demonstrations, episode {number}, step {index - 1}"):
            steps.append(pack_transition(interface, steps[-1], transition)[0])
    return stack(steps)
