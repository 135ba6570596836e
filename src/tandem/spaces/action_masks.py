"""Legal-action masks, from the forms that environments give to one array of flags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError, nearest
from tandem.spaces.action_layout import ActionLayout, DiscreteLeaf
from tandem.spaces.batches import is_listed
from tandem.spaces.choices import end_to_end, in_blocks
from tandem.spaces.description import MASK_KEY
from tandem.spaces.nesting import Path, children, nested
from tandem.spaces.notices import warn_once
from tandem.types import Array, RawValue, Shape


class PartMasks:
    """A flag for each value of each choice, end to end."""

    def __init__(self, layout: ActionLayout) -> None:
        self.layout, self.counts = layout, layout.counts
        self.size = sum(self.counts)
        self.names = [name for part in layout.discrete for name in part.names]

    def pack(self, raw: RawValue, xp: ModuleType = np, leading: Shape = ()) -> Array:
        """[*leading, size], from masks that are nested as the space is, or from one array of them all."""
        if leading and is_listed(raw):
            return np.stack([self.pack(row) for row in raw])
        parts = self.layout.discrete
        if self.layout.is_nested and _is_nested(raw):
            found = _by_path(self.layout.space, raw, ())
            self._refuse_continuous(found)
            return xp.concatenate(
                [_of_part(part, found.get(part.leaf.path), xp, leading) for part in parts], -1
            )
        if len(parts) == 1:
            return _of_leaf(parts[0], raw, xp, leading)
        flags = _flags(raw, xp, leading)
        # A Dict's keys have two orders, as written and as sorted.
        if flags.shape[-1] != self.size or any(isinstance(key, str) for p in parts for key in p.leaf.path):
            raise UsageError(
                f"'{MASK_KEY}' is one array of {flags.shape[-1]} entries. Nest it as the action is, with a "
                f"mask for each of {[part.leaf.name for part in parts]}."
            )
        return flags

    def from_method(self, raw: RawValue, xp: ModuleType = np, leading: Shape = ()) -> RawValue:
        """What `action_masks()` gave, for `pack` to read as sb3-contrib would. None forbids nothing."""
        if raw is not None:
            return raw
        legal = (
            np.ones(sum(p.counts), bool) if isinstance(p, DiscreteLeaf) else None for p in self.layout.parts
        )
        return nested(self.layout.space, legal)

    def empty(self, mask: Array, xp: ModuleType = np) -> Array:
        """[..., choices] those that have no legal value."""
        return xp.concatenate([~block.any(-1) for block in in_blocks(mask, self.counts)], -1)

    def filled(self, mask: Array) -> Array:
        """With every value legal in a choice that had none."""
        blocks = in_blocks(mask, self.counts)
        return end_to_end([block | ~jnp.any(block, -1, keepdims=True) for block in blocks])

    def allows(self, mask: Array, choices: Array) -> Array:
        """Whether one action's `choices` [choices] are all legal."""
        return cast(Array, mask[choices + np.cumsum((0, *self.counts[:-1]))].all())

    def first_empty(self, raw: RawValue) -> str | None:
        """The name of the first choice that one `raw` mask leaves no legal value."""
        return self.names[int(np.argmax(self.empty(self.pack(raw))))]

    def _refuse_continuous(self, found: Mapping[Path, _Given]) -> None:
        for part in self.layout.continuous:
            masks, _ = found.get(part.leaf.path, (None, None))
            if any(mask is not None for mask in (masks if is_listed(masks) else [masks])):
                raise UsageError(
                    f"'{MASK_KEY}' has a mask for '{part.leaf.name}', which is continuous: give None for it, "
                    "or leave it out."
                )


class CombinationMasks(PartMasks):
    """A flag for each combination of one array's choices. So those are one choice here."""

    def __init__(self, layout: ActionLayout) -> None:
        self.layout, self._by_part = layout, PartMasks(layout)
        self.size = math.prod(layout.counts)
        self.counts, self.names = (self.size,), ["action"]

    def pack(self, raw: RawValue, xp: ModuleType = np, leading: Shape = ()) -> Array:
        """From a mask for each choice, or else from one array.

        The array has a flag for each combination or, if its size says so, the choices' masks end to end.
        """
        if leading and is_listed(raw):
            return np.stack([self.pack(row) for row in raw])
        counts = self.layout.counts
        if _lists_masks(counts, raw):
            return combined(self._by_part.pack(raw, xp, leading), counts)
        flags = _flags(raw, xp, leading)
        size = flags.shape[-1]
        fits_parts = len(counts) > 1 and size == sum(counts)
        if size != self.size:
            if fits_parts:
                return combined(flags, counts)
            fault = f"'{MASK_KEY}' has {size} entries, but {self.layout.space} has {self.size} actions."
            fix = f" Give masks of sizes {list(counts)}, or one array with a flag for each action."
            raise UsageError(fault + fix * (len(counts) > 1))
        if fits_parts:
            warn_once(
                self,
                f"An '{MASK_KEY}' of {self.size} entries for {self.layout.space} is read as a flag for each "
                "combination of its parts. If it is the parts' masks end to end, give a list of masks.",
            )
        return flags

    def from_method(self, raw: RawValue, xp: ModuleType = np, leading: Shape = ()) -> RawValue:
        raw, counts = super().from_method(raw), self.layout.counts
        if _lists_masks(counts, raw):
            return raw
        flags = _flags(raw, xp, leading)
        return tuple(xp.split(flags, np.cumsum(counts)[:-1], -1)) if flags.shape[-1] == sum(counts) else flags

    def empty(self, mask: Array, xp: ModuleType = np) -> Array:
        return cast(Array, ~mask.any(-1, keepdims=True))

    def filled(self, mask: Array) -> Array:
        return mask | ~jnp.any(mask, -1, keepdims=True)

    def first_empty(self, raw: RawValue) -> str | None:
        by_part = _lists_masks(self.layout.counts, raw) or np.size(raw) != self.size
        return self._by_part.first_empty(raw) if by_part else None


def combined(mask: Array, counts: Sequence[int]) -> Array:
    """From [..., sum of counts] to a flag for each combination, in which the last choice changes fastest."""
    flags, start = mask[..., : counts[0]], counts[0]
    for count in counts[1:]:
        pairs = flags[..., None] & mask[..., None, start : start + count]
        flags, start = pairs.reshape(*mask.shape[:-1], flags.shape[-1] * count), start + count
    return flags


_Given = tuple[RawValue, RawValue]  # a part's mask and, from a vector environment, which copies gave one


def _by_path(space: Space[object], raw: RawValue, path: Path, given: RawValue = None) -> dict[Path, _Given]:
    parts = children(space)
    if parts is None or raw is None:
        return {path: (raw, given)}
    name = ".".join(map(str, (MASK_KEY, *path)))
    if isinstance(space, spaces.Tuple) and _is_list(raw) and len(raw) == len(parts):
        raw = dict(enumerate(raw))
    elif isinstance(space, spaces.Tuple) or not isinstance(raw, Mapping):
        kind = f"tuple of {len(parts)} masks" if isinstance(space, spaces.Tuple) else "dict of masks"
        raise UsageError(f"'{name}' must be a {kind}, as the action is, but it is {raw!r:.80}.")
    for key in raw.keys() - parts.keys() - {f"_{key}" for key in parts}:
        raise UsageError(
            f"'{name}' has the key {key!r}, which is not one of the action's, {list(parts)}."
            f"{nearest(str(key), map(str, parts))}"
        )
    found: dict[Path, _Given] = {}
    for key, part in parts.items():
        flags = None if f"_{key}" in parts else raw.get(f"_{key}")
        found |= _by_path(part, raw.get(key), (*path, key), flags)
    return found


def _of_part(part: DiscreteLeaf, found: _Given | None, xp: ModuleType, leading: Shape) -> Array:
    """A part that has no mask is all legal."""
    raw, given = found or (None, None)
    if raw is None:
        return xp.ones((*leading, sum(part.counts)), bool)
    if leading and is_listed(raw):
        return np.stack([_of_part(part, (row, None), xp, ()) for row in raw])
    flags = _of_leaf(part, raw, xp, leading)
    return flags if given is None else flags | ~np.asarray(given)[..., None]


def _of_leaf(part: DiscreteLeaf, raw: RawValue, xp: ModuleType, leading: Shape) -> Array:
    """From its entries' masks, nested as it is shaped, or end to end."""
    masks = [raw]
    if _lists_masks(part.counts, raw):
        masks = _innermost_of_batch(raw) if leading else _innermost(raw)
    flags = [_flags(mask, xp, leading) for mask in masks]
    sizes = [mask.shape[-1] for mask in flags]
    if sizes not in (part.counts, [sum(part.counts)]):
        found = f"{sizes[0]} entries" if len(sizes) == 1 else f"masks of sizes {sizes}, one for each part"
        raise UsageError(
            f"'{MASK_KEY}' has {found}, but '{part.leaf.name}' is {part.space}. Give masks of sizes "
            f"{part.counts}: a flag for each value."
        )
    return xp.concatenate(flags, -1)


def _lists_masks(counts: Sequence[int], raw: object) -> bool:
    return len(counts) > 1 and (isinstance(raw, tuple) or (_is_list(raw) and _holds_masks(raw)))


def _is_nested(raw: RawValue) -> bool:
    if isinstance(raw, Mapping):
        return True
    return _is_list(raw) and any(
        e is None or isinstance(e, Mapping) or _is_list(e) or np.ndim(e) for e in raw
    )


def _is_list(value: object) -> bool:
    return isinstance(value, tuple) or is_listed(value)


def _holds_masks(value: Any) -> bool:
    """Whether its entries are more than single flags."""
    if _is_list(value):
        return any(_is_list(entry) or np.ndim(entry) for entry in value)
    return np.ndim(value) > 1


def _innermost(masks: Any) -> list[Any]:
    """The flat masks within nested lists, tuples and arrays."""
    if not _holds_masks(masks):
        return [masks]
    return [mask for part in masks for mask in _innermost(part)]


def _innermost_of_batch(masks: RawValue) -> list[Array]:
    """As `_innermost`, where each array has a first axis of rows."""
    tables = [np.reshape(leaf, (len(leaf), -1, leaf.shape[-1])) for leaf in jax.tree.leaves(masks)]
    return [mask for table in tables for mask in table.swapaxes(0, 1)]


def _flags(raw: RawValue, xp: ModuleType, leading: Shape) -> Array:
    try:
        values = xp.asarray(raw, np.float32)
    except (TypeError, ValueError):
        values = None
    if raw is None or values is None:
        raise UsageError(f"'{MASK_KEY}' must be flags, 1 for a legal action, but it is {raw!r:.80}.")
    return values.reshape(*leading, -1) != 0
