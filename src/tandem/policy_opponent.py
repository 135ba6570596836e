"""A trained policy in an opponent's seat."""

from __future__ import annotations

import functools
from os import PathLike

from tandem.errors import UsageError, nearest
from tandem.learn.actor import Actor, Weights
from tandem.policy import Policy, open_policy, parts_of
from tandem.settings.opponents import RANDOM, SELF
from tandem.spaces.description import ONLY_AGENT, AgentSpaces
from tandem.storage.folder import RunFolder
from tandem.types import Info, RawValue


class PolicyOpponent:
    """`given` is a `Policy` or a run's folder. One for a single agent may take any seat with its spaces."""

    def __init__(self, given: object, agent: str, spaces: AgentSpaces, sampled: bool) -> None:
        parts = _saved(given) if isinstance(given, str | PathLike) else parts_of(given)
        if parts is None:
            raise UsageError("it is neither a policy, a run's folder nor a function.")
        actor = parts[0]
        self._agent = agent if actor.interface.spaces.several_agents else None
        _require_fit(actor, self._agent, spaces)
        self._policy, self._sampled = Policy(*parts), sampled

    def begin(self, seed: int) -> None:
        self._policy.reset(seed)

    def act(self, observation: RawValue, info: Info | None, reward: float) -> RawValue:
        agent, deterministic = self._agent, not self._sampled
        if agent is None:
            return self._policy.act(observation, info, deterministic, reward=reward)
        return self._policy.act({agent: observation}, {agent: info}, deterministic, reward={agent: reward})[
            agent
        ]


def _saved(path: str | PathLike[str]) -> tuple[Actor, Weights]:
    folder = RunFolder(path)
    if not folder.holds_run:
        raise UsageError(
            f"there is no run there.{nearest(folder.path.name, [SELF, RANDOM])} Give '{SELF}', '{RANDOM}', a "
            "run's folder or file.py:function."
        )
    file = folder.policy_file("final")
    return _opened(str(folder.path), file.stat().st_mtime_ns if file.exists() else 0)


@functools.lru_cache(maxsize=8)  # every seat of every copy shares one compiled program
def _opened(path: str, saved_at: int) -> tuple[Actor, Weights]:
    return open_policy(path, "final", None)[:2]


def _require_fit(actor: Actor, agent: str | None, spaces: AgentSpaces) -> None:
    interface = actor.interface
    if agent is not None and agent not in interface.teams_codec.agents:
        raise UsageError(f"it has learnt to play only {list(interface.teams_codec.agents)}.")
    own = interface.spaces.agents[agent or ONLY_AGENT]
    for kind in ("observation", "action"):
        if getattr(own, kind) != getattr(spaces, kind):
            raise UsageError(
                f"it was trained for the {kind}s {getattr(own, kind)}, and this seat has "
                f"{getattr(spaces, kind)}. Choose a run on the same game."
            )
    if actor.settings.action_repeat > 1:
        raise UsageError("it holds its actions (action_repeat), and an opponent decides at every step.")
