"""An environment's spaces as plain data, so that a policy loads without its environment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError
from tandem.settings.common import Task

MASK_KEY = "action_mask"
ONLY_AGENT = "agent"


@dataclass(frozen=True)
class AgentSpaces:
    observation: Space[Any]
    action: Space[Any]
    mask_in_info: bool = False

    @property
    def mask_in_observation(self) -> bool:
        return isinstance(self.observation, spaces.Dict) and MASK_KEY in self.observation.spaces


@dataclass(frozen=True)
class EnvSpaces:
    agents: dict[str, AgentSpaces]  # a one-agent environment has the key ONLY_AGENT
    several_agents: bool = False
    state: Space[Any] | None = None  # the global state, if several agents have one
    reward_size: int = 1

    @classmethod
    def single(
        cls, observation: Space[Any], action: Space[Any], mask_in_info: bool = False, reward_size: int = 1
    ) -> EnvSpaces:
        return cls({ONLY_AGENT: AgentSpaces(observation, action, mask_in_info)}, reward_size=reward_size)

    @property
    def task(self) -> Task:
        boxes = [isinstance(agent.action, spaces.Box) for agent in self.agents.values()]
        return Task(self.several_agents, discrete=not all(boxes), continuous=any(boxes))

    def to_json(self) -> dict[str, Any]:
        agents = {
            name: {
                "observation": _to_json(agent.observation),
                "action": _to_json(agent.action),
                "mask_in_info": agent.mask_in_info,
            }
            for name, agent in self.agents.items()
        }
        return {
            "agents": agents,
            "several_agents": self.several_agents,
            "state": None if self.state is None else _to_json(self.state),
            "reward_size": self.reward_size,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> EnvSpaces:
        agents = {
            name: AgentSpaces(
                _from_json(agent["observation"]), _from_json(agent["action"]), agent["mask_in_info"]
            )
            for name, agent in stored["agents"].items()
        }
        state = None if stored["state"] is None else _from_json(stored["state"])
        return cls(agents, stored["several_agents"], state, stored["reward_size"])


def unsupported(space: Any, role: str) -> UsageError:
    return UsageError(
        f"Tandem cannot use a {type(space).__name__} space for {role}. Use Gymnasium's Box, Discrete, "
        "MultiDiscrete or MultiBinary; observations may nest them in Dict, Tuple and Sequence."
    )


def _bound_to_json(bound: np.ndarray) -> Any:
    """Images have one bound for every pixel, and JSON has no infinity."""
    values = bound.ravel()[:1] if (bound == bound.ravel()[:1]).all() else bound.ravel()
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def _bound_from_json(values: list[Any], shape: tuple[int, ...], dtype: str) -> np.ndarray:
    flat = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.resize(flat, shape)


def _to_json(space: Space[Any]) -> dict[str, Any]:
    dtype = str(space.dtype)
    match space:
        case spaces.Box():
            low, high = _bound_to_json(space.low), _bound_to_json(space.high)
            return {"kind": "Box", "low": low, "high": high, "shape": list(space.shape), "dtype": dtype}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            counts, start = space.nvec.tolist(), space.start.tolist()
            return {"kind": "MultiDiscrete", "nvec": counts, "start": start, "dtype": dtype}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": [int(size) for size in space.shape]}
        case spaces.Dict():
            return {"kind": "Dict", "spaces": {key: _to_json(space[key]) for key in sorted(space.spaces)}}
        case spaces.Tuple():
            return {"kind": "Tuple", "spaces": [_to_json(part) for part in space.spaces]}
        case spaces.Sequence():
            return {"kind": "Sequence", "item": _to_json(space.feature_space), "stack": space.stack}
    raise unsupported(space, "observations or actions")


def _from_json(stored: dict[str, Any]) -> Space[Any]:
    match stored["kind"]:
        case "Box":
            shape, dtype = tuple(stored["shape"]), stored["dtype"]
            low, high = (_bound_from_json(stored[side], shape, dtype) for side in ("low", "high"))
            return spaces.Box(low, high, shape, dtype)
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["dtype"], start=stored["start"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["shape"])
        case "Dict":
            return spaces.Dict({key: _from_json(part) for key, part in stored["spaces"].items()})
        case "Tuple":
            return spaces.Tuple([_from_json(part) for part in stored["spaces"]])
        case "Sequence":
            return spaces.Sequence(_from_json(stored["item"]), stack=stored["stack"])
    raise UsageError(f"This run has a {stored['kind']} space, which needs a newer Tandem.")
