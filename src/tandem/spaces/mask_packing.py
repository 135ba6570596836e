"""Finds a step's mask of legal actions, in its observation or its `info`, and packs it."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType

import numpy as np

from tandem.errors import UsageError, naming
from tandem.spaces.agent import AgentCodec
from tandem.spaces.batches import is_listed
from tandem.spaces.description import MASK_KEY, ONLY_AGENT, describe_agent
from tandem.spaces.notices import warn_once
from tandem.types import Array, Info, RawValue, Shape


def pack_mask(
    codec: AgentCodec,
    observation: RawValue,
    info: Info | None,
    acts: Array | bool = True,
    xp: ModuleType = np,
    leading: Shape = (),
) -> Array | None:
    """The legal actions, [*leading, flags], from the observation or else from `info`."""
    if not codec.masked:
        return None
    masks = codec.actions.masks
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        raw = observation[MASK_KEY]
        mask = masks.pack(raw, xp, leading)
    else:
        info = info if isinstance(info, Mapping) else {}
        raw, mask = info.get(MASK_KEY), _mask_in_info(codec, info, acts, xp, leading)
    if xp is not np:  # compiled code cannot raise, so its caller checks
        return mask
    empty = masks.empty(mask)
    if (stuck := acts & empty.any(-1)).any():
        if not leading:
            raise no_legal_action(part=masks.first_empty(raw))
        row = int(np.argmax(stuck))
        with naming(f"In row {row}"):
            raise no_legal_action(part=masks.names[int(np.argmax(empty[row]))])
    return mask


def _mask_in_info(codec: AgentCodec, info: Info, acts: Array | bool, xp: ModuleType, leading: Shape) -> Array:
    masks = codec.actions.masks
    raw: RawValue = info.get(MASK_KEY)
    if leading and is_listed(raw):
        rows = zip(raw, np.broadcast_to(acts, leading), strict=True)
        return np.stack([_mask_in_info(codec, {MASK_KEY: row}, needed, xp, ()) for row, needed in rows])
    # A vector environment flags the copies that gave each key.
    given = np.asarray(raw is not None and (info.get(f"_{MASK_KEY}", True) if leading else True))
    if np.any(acts & ~given):
        _complain_of_missing_mask(codec)
    if raw is None:
        return xp.ones((*leading, masks.size), bool)
    if codec.spaces.mask_from_method:
        raw = masks.from_method(raw, xp, leading)
    return masks.pack(raw, xp, leading) | ~given[..., None]


def _complain_of_missing_mask(codec: AgentCodec) -> None:
    """A policy whose masks came from a method can act without one."""
    if not codec.spaces.mask_from_method:
        raise UsageError(
            "This policy obeys a legal-action mask, and got none: "
            f"put '{MASK_KEY}' in the observation or in `info`."
        )
    warn_once(
        codec,
        "This policy's environment has a method for legal-action masks, but no mask was given, so every "
        f"action counts as legal. Pass it in `info`, as in {{'{MASK_KEY}': env.action_masks()}}.",
    )


def no_legal_action(agent: str = ONLY_AGENT, part: str | None = None) -> UsageError:
    missing = "action" if part in (None, "action") else f"value for '{part}'"
    return UsageError(
        f"{describe_agent(agent)} must act, but its '{MASK_KEY}' allows no {missing}. Keep one legal "
        "(a no-op, say), or end its episode."
    )
