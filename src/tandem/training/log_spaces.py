"""The spaces of a run that learns from logs, or that starts from one which did."""

from __future__ import annotations

import dataclasses
import logging
import math

import numpy as np
from gymnasium import Space, spaces

from tandem.data.dataset import Dataset
from tandem.data.logged_spaces import logged_range
from tandem.data.packing import logged_costs
from tandem.errors import UsageError, naming
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.q_learning import QLearning
from tandem.spaces.action_layout import ActionLayout
from tandem.spaces.choices import Ranges
from tandem.spaces.description import ONLY_AGENT, AgentSpaces, EnvSpaces, Logs
from tandem.storage.folder import RunFolder

logger = logging.getLogger("tandem")

_FEW_VALUES = 10


def offline_spaces(data: Dataset, settings: Settings) -> EnvSpaces:
    steps, action = data._steps, data.action_space
    if data._columns and not data._chose_actions:
        if isinstance(settings, QLearning):
            with naming("Q-learning makes choices"):
                action = logged_range(steps.action, discrete=True)
        elif not (steps.action % 1).any() and np.ptp(steps.action) < _FEW_VALUES:
            logger.warning(
                "The logged actions are a few whole numbers, and the policy will give any value between. If "
                "they are choices, give action_space='discrete' (--action-space discrete)."
            )
    source = starting_agent(settings)
    if source and not data._chose_actions:
        action = _joined(action, source.action)
    length = len(data) / len(data._episodes)
    costs = logged_costs(data, tuple(cost_limits_of(settings)))[~steps.first]
    for name, column in zip(cost_limits_of(settings), costs.T, strict=True):
        if not np.ptp(column):
            logger.warning(
                "The cost '%s' never varies in the logs, so nothing shows what brings it on, and only "
                "'closeness' holds the policy to its limit. Give a cost that rises as the danger nears.",
                name,
            )
    facts = _facts_of(data)
    logs = dataclasses.replace(
        facts,
        offline=True,
        episode_length=min(length, (settings.max_episode_steps or math.inf) / settings.action_repeat),
        mean_costs=tuple(costs.mean(0, dtype=float).tolist()),
        narrow_range=_narrow_range(source, action, facts),
    )
    agent = AgentSpaces(data.observation_space, action, steps.mask is not None, logs=logs)
    return EnvSpaces({ONLY_AGENT: agent}, reward_size=steps.reward[0].size)


def online_spaces(found: EnvSpaces, settings: Settings) -> EnvSpaces:
    """An environment's spaces, with what is known from a Dataset of `demonstrations` or `start_from`."""
    data, source = getattr(settings, "demonstrations", None), starting_agent(settings)
    if isinstance(data, Dataset):
        logs, observation = _facts_of(data), data.observation_space
    elif source and source.logs:
        logs, observation = Logs(source.logs.observations, source.logs.actions), source.observation
    else:
        return found
    if found.several_agents:
        raise UsageError("Logs are of one agent, and this environment has several.")
    agent = found.agents[ONLY_AGENT]
    logs = dataclasses.replace(logs, narrow_range=_narrow_range(source, agent.action, logs))
    if not logs.observations:
        return found.with_agent(logs=logs)
    if isinstance(agent.observation, spaces.Dict):
        fits = set(logs.observations) <= set(agent.observation.spaces) and not agent.mask_in_observation
    else:
        fits = isinstance(agent.observation, spaces.Box) and agent.observation.shape == observation.shape
    if not fits:
        raise UsageError(
            f"The environment's observation is {agent.observation}, and the logs' is "
            f"{list(logs.observations)}. Give those as a vector in that order, or as a Dict by those names."
        )
    return found.with_agent(logs=logs, observation=observation)


def starting_agent(settings: Settings) -> AgentSpaces | None:
    """The spaces of the run that `start_from` names, if that has one agent."""
    if settings.start_from is None:
        return None
    with naming("'start_from'"):
        stored = RunFolder(settings.start_from).description().get("spaces")
    return (
        None if stored is None or stored["several_agents"] else EnvSpaces.from_json(stored).agents[ONLY_AGENT]
    )


def require_same_logs(folder: RunFolder, data: object) -> None:
    """`data` is what the call that resumes the run was given, which may be no Dataset."""
    stored = EnvSpaces.from_json(known).logs if (known := folder.description().get("spaces")) else None
    if isinstance(data, Dataset) and data._digest != (stored and stored.digest):
        raise UsageError(
            f"{folder.path} holds a run that did not learn from these logs. Resume it with its own, or begin "
            f"a new run from its policy with --start-from {folder.path}."
        )


def _facts_of(data: Dataset) -> Logs:
    names = (data._columns.observations, data._columns.actions) if data._columns else ((), ())
    return Logs(*names, rows=len(data._steps.first), digest=data._digest)


def _joined(one: Space[object], other: Space[object]) -> Space[object]:
    if isinstance(one, spaces.Box) and isinstance(other, spaces.Box) and one.shape == other.shape:
        low, high = np.minimum(one.low, other.low), np.maximum(one.high, other.high)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32)) if other.is_bounded() else one
    return one


def _narrow_range(source: AgentSpaces | None, action: Space[object], logs: Logs) -> Ranges:
    """Where the actions of the `source` policy lie within the new run's."""
    if source is None:
        return ()
    if source.logs and source.logs.observations and logs.observations:
        names = [(facts.observations, facts.actions) for facts in (source.logs, logs)]
        if names[0] != names[1]:
            raise UsageError(
                f"'start_from' was trained on the columns {names[0]}: give those, in that order."
            )
    old, new = ActionLayout(source.action), ActionLayout(action)
    inherited = source.logs.narrow_range if source.logs else ()
    if not old.size or old.size != new.size:
        return ()
    (old_centre, old_radius), (centre, radius) = (
        [np.concatenate([getattr(part, name) for part in layout.continuous]) for name in ("centre", "radius")]
        for layout in (old, new)
    )
    ends = (old_centre + old_radius * np.array([[-1], [1]]) - centre) / np.where(radius > 0, radius, 1)
    ends = np.where(radius > 0, ends, [[-1], [1]])
    if np.allclose(np.abs(ends), 1, atol=2e-6):
        return inherited
    if (
        inherited
        or np.abs(ends).max() > 1 + 1e-3
        or not all(part.space.is_bounded() for part in new.continuous)
    ):
        raise UsageError(
            f"'start_from' has the actions {source.action}, which cannot be carried over to {action}. Give "
            "both runs the same bounded space: for a Dataset, as its `action_space`."
        )
    ends[1] = np.maximum(ends[1], ends[0] + 1e-6)
    return tuple(zip(*np.clip(ends, -1, 1 + 1e-6).tolist(), strict=True))
