"""An environment's spaces as plain data, so that a policy loads without its environment."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
from gymnasium import Space, spaces

from tandem.settings.common import Task
from tandem.settings.storage import JsonObject
from tandem.spaces.choices import Ranges
from tandem.spaces.kinds import combinations, has_choices, is_continuous, open_sides
from tandem.spaces.nesting import leaves
from tandem.spaces.readable import readable
from tandem.spaces.space_json import space_from_json, space_to_json

MASK_KEY = "action_mask"
ONLY_AGENT = "agent"
NO_BOUND = 1e10  # MuJoCo's mjMAXVAL, the bound that dm_control gives an actuator which has none
# The first revision of a description lacks some details of spaces. Its runs were made when masks from a
# method, or in `step`'s info alone, went unnoticed, and they go on without them.
FIRST_REVISION, REVISION = 1, 2


@dataclass(frozen=True)
class Logs:
    """What a run knows of the logs that it learns from, or that the policy it starts from did."""

    observations: tuple[str, ...] = ()  # a table's column for each entry
    actions: tuple[str, ...] = ()
    rows: int = 0  # those that this run replays
    digest: str = ""  # of those rows
    offline: bool = False  # there is no environment
    episode_length: float = 0.0  # the mean, in decisions
    mean_costs: tuple[float, ...] = ()  # of a decision, for each limit
    # The lowest and highest value that the first policy gives in each continuous dimension, where ±1 are
    # the environment's bounds. Empty if it reaches those.
    narrow_range: Ranges = ()


@dataclass(frozen=True)
class AgentSpaces:
    observation: Space[object]
    action: Space[object]
    mask_in_info: bool = False
    mask_from_method: bool = False  # the adapter puts it in `info`, from a method such as `action_masks()`
    unread: tuple[str, ...] = field(default=(), compare=False)  # the keys that `observation` has lost
    logs: Logs | None = None

    def __post_init__(self) -> None:
        observation, unread = readable(self.observation)
        object.__setattr__(self, "observation", observation)
        object.__setattr__(self, "unread", (*self.unread, *unread))

    @property
    def masked(self) -> bool:
        return self.mask_in_info or self.mask_in_observation

    @property
    def could_take_mask(self) -> bool:
        """Whether its action has a discrete part, and no mask has been found for it."""
        return not self.masked and has_choices(self.action)

    def with_mask_from_method(self) -> AgentSpaces:
        return replace(self, mask_in_info=True, mask_from_method=True)

    def as_first_known(self) -> AgentSpaces:
        """With no mask from a method, and with dm_control's mark for no bound taken as a bound."""
        agent = AgentSpaces(self.observation, self.action) if self.mask_from_method else self
        if not (isinstance(box := self.action, spaces.Box) and is_continuous(box) and not box.is_bounded()):
            return agent
        low, high = (np.nan_to_num(bound, neginf=-NO_BOUND, posinf=NO_BOUND) for bound in (box.low, box.high))
        return replace(agent, action=spaces.Box(low, high, box.shape, box.dtype.type))

    @property
    def mask_in_observation(self) -> bool:
        return isinstance(self.observation, spaces.Dict) and MASK_KEY in self.observation.spaces


@dataclass(frozen=True)
class EnvSpaces:
    agents: dict[str, AgentSpaces]  # a one-agent environment has the key ONLY_AGENT
    several_agents: bool = False
    state: Space[object] | None = None  # the global state, if several agents have one
    reward_size: int = 1
    revision: int = field(default=REVISION, compare=False)
    turn_based: bool = False  # its several agents move one at a time

    @classmethod
    def single(
        cls,
        observation: Space[object],
        action: Space[object],
        mask_in_info: bool = False,
        reward_size: int = 1,
    ) -> EnvSpaces:
        return cls({ONLY_AGENT: AgentSpaces(observation, action, mask_in_info)}, reward_size=reward_size)

    @property
    def logs(self) -> Logs | None:
        return None if self.several_agents else self.agents[ONLY_AGENT].logs

    def with_agent(self, **changes: Any) -> EnvSpaces:
        """These spaces of one agent, with some fields of its `AgentSpaces` changed."""
        return replace(self, agents={ONLY_AGENT: replace(self.agents[ONLY_AGENT], **changes)})

    @property
    def task(self) -> Task:
        actions = [[leaf.space for leaf in leaves(agent.action, "")] for agent in self.agents.values()]
        kinds = [{is_continuous(part) for part in parts} for parts in actions]
        boxes = [part for parts in actions for part in parts if is_continuous(part)]
        return Task(
            self.several_agents,
            discrete=any(False in kind for kind in kinds),
            continuous=bool(boxes),
            mixed=any(len(kind) > 1 for kind in kinds),
            unbounded=any(np.any(open_sides(box)) for box in boxes),
            combinations=max(map(combinations, actions)),
            turn_based=self.turn_based,
            agents=len(self.agents),
        )

    def cautions(self) -> list[str]:
        unread = dict.fromkeys(key for agent in self.agents.values() for key in agent.unread)
        if not unread:
            return []
        return [
            f"No network can read {', '.join(unread)}, so the policy does without. "
            "To use it, encode it as numbers."
        ]

    def matches(self, stored: JsonObject) -> bool:
        """Whether a stored description is of these spaces, in all the details that it has."""
        described = replace(self, revision=_revision_of(stored)).to_json()
        return stored == json.loads(json.dumps(described))

    def as_known_to(self, stored: JsonObject) -> EnvSpaces:
        """These spaces without what the stored run could not notice, and with what it knew of logs."""
        known, agent = self.as_of(_revision_of(stored)), EnvSpaces.from_json(stored).agents.get(ONLY_AGENT)
        if self.several_agents or agent is None or agent.logs is None or agent.logs.offline:
            return known
        by_column = {"observation": agent.observation} if agent.logs.observations else {}
        return known.with_agent(logs=agent.logs, **by_column)

    def as_of(self, revision: int) -> EnvSpaces:
        if revision > FIRST_REVISION:
            return self
        agents = {name: agent.as_first_known() for name, agent in self.agents.items()}
        return replace(self, agents=agents, revision=revision)

    def to_json(self) -> JsonObject:
        detailed = self.revision > FIRST_REVISION
        agents = {
            name: {
                "observation": space_to_json(agent.observation, detailed),
                "action": space_to_json(agent.action, detailed),
                "mask_in_info": agent.mask_in_info,
                **({"mask_from_method": True} if agent.mask_from_method else {}),
                **({"logs": asdict(agent.logs)} if agent.logs else {}),
            }
            for name, agent in self.agents.items()
        }
        return {
            "agents": agents,
            "several_agents": self.several_agents,
            "state": None if self.state is None else space_to_json(self.state, detailed),
            "reward_size": self.reward_size,
            **({"revision": self.revision} if detailed else {}),
            **({"turn_based": True} if self.turn_based else {}),
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> EnvSpaces:
        revision = _revision_of(stored)
        detailed = revision > FIRST_REVISION
        agents = {
            name: AgentSpaces(
                space_from_json(agent["observation"], detailed),
                space_from_json(agent["action"], detailed),
                agent["mask_in_info"],
                agent.get("mask_from_method", False),
                logs=msgspec.convert(agent.get("logs"), Logs | None),
            )
            for name, agent in stored["agents"].items()
        }
        state = None if stored["state"] is None else space_from_json(stored["state"], detailed)
        turn_based = stored.get("turn_based", False)
        return cls(agents, stored["several_agents"], state, stored["reward_size"], revision, turn_based)


def _revision_of(stored: JsonObject) -> int:
    return stored.get("revision", FIRST_REVISION)


def describe_agent(agent: str) -> str:
    """The subject of a message."""
    return "The agent" if agent == ONLY_AGENT else f"The agent '{agent}'"
