"""Legal-action masks that come from `action_masks()`, and those that a run cannot obey."""

from __future__ import annotations

from tandem.errors import UsageError
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import FIRST_REVISION, MASK_KEY, ONLY_AGENT, EnvSpaces, describe_agent
from tandem.spaces.notices import warn_once
from tandem.spaces.spec import Interface
from tandem.types import Info, RawValue

_UNOBEYED = (
    "The environment gives a legal-action mask, but this policy was trained without one and may choose "
    "illegal actions. A new run will not ignore the mask."
)


def with_method_mask(codec: AgentCodec, info: Info | None, mask: RawValue) -> Info:
    """`info` with the result of `action_masks()` in it. None forbids nothing."""
    return {**(info or {}), MASK_KEY: codec.actions.masks.from_method(mask)}


def warn_of_unobeyed_masks(interface: Interface, found: EnvSpaces) -> None:
    """Say so if the environment has masks that the policy was not built for."""
    trained = interface.spaces.agents
    if any(
        agent.masked and name in trained and not trained[name].masked for name, agent in found.agents.items()
    ):
        warn_once(interface, _UNOBEYED)


def refuse_unread_mask(interface: Interface, cause: str) -> None:
    """Stop at a mask that cannot be obeyed, unless the run began before such masks were noticed."""
    if interface.spaces.revision > FIRST_REVISION:
        raise UsageError(cause)
    warn_once(interface, _UNOBEYED)


def refuse_late_mask(interface: Interface, agent: str = ONLY_AGENT) -> None:
    refuse_unread_mask(
        interface,
        f"{describe_agent(agent)} has an '{MASK_KEY}' in its `info` now, but had none at first, so it may "
        "have taken illegal actions. Give it one from `reset` and on every step, or make it a key of the "
        "observation.",
    )
