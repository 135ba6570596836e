"""A Gymnasium space as JSON, and back. Without `detailed`, as the first release stored it."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tandem.errors import UsageError
from tandem.settings.storage import JsonObject
from tandem.spaces.kinds import unsupported


class _DiscreteOfAnyType(spaces.Discrete):
    """One that was stored without its integer type."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, spaces.Discrete) and bool(self.n == other.n and self.start == other.start)


class _MultiBinaryOfShape(spaces.MultiBinary):
    """One that was stored by its shape alone. Gymnasium tells MultiBinary(3) from MultiBinary([3])."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, spaces.MultiBinary) and self.shape == other.shape


def _bound_to_json(bound: np.ndarray) -> Any:
    """Images have one bound for every pixel, and JSON has no infinity."""
    values = bound.ravel()[:1] if (bound == bound.ravel()[:1]).all() else bound.ravel()
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def _bound_from_json(values: list[Any], shape: tuple[int, ...], dtype: str) -> np.ndarray:
    flat = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.resize(flat, shape)


def space_to_json(space: Space[object], detailed: bool) -> JsonObject:
    return _outline(space, detailed) | (_details(space) if detailed else {})


def _outline(space: Space[object], detailed: bool) -> JsonObject:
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
            parts = {key: space_to_json(space[key], detailed) for key in sorted(space.spaces)}
            return {"kind": "Dict", "spaces": parts}
        case spaces.Tuple():
            return {"kind": "Tuple", "spaces": [space_to_json(part, detailed) for part in space.spaces]}
        case spaces.Sequence():
            return {
                "kind": "Sequence",
                "item": space_to_json(space.feature_space, detailed),
                "stack": space.stack,
            }
    raise unsupported(space, "observations or actions")


def _details(space: Space[object]) -> JsonObject:
    """What the outline would lose."""
    match space:
        case spaces.Box() if space.low.dtype.kind != "f" and not space.is_bounded():
            # Integers have no infinity, so Gymnasium flags the bounds that stand for it.
            return {"bounded": [_bound_to_json(space.bounded_below), _bound_to_json(space.bounded_above)]}
        case spaces.Discrete() if space.dtype != np.int64:
            return {"dtype": str(space.dtype)}
        case spaces.MultiBinary() if isinstance(space.n, int):
            return {"n": space.n}
        case spaces.Dict() if not all(isinstance(key, str) for key in space.spaces):
            return {"keys": sorted(space.spaces)}  # JSON turns an object's own keys into text
    return {}


def space_from_json(stored: JsonObject, detailed: bool) -> Space[object]:
    match stored["kind"]:
        case "Box":
            return _box_from_json(stored)
        case "Discrete":
            typed = {"dtype": stored["dtype"]} if "dtype" in stored else {}
            discrete = spaces.Discrete if detailed else _DiscreteOfAnyType
            return discrete(stored["n"], start=stored["start"], **typed)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["dtype"], start=stored["start"])
        case "MultiBinary":
            binary = spaces.MultiBinary if detailed else _MultiBinaryOfShape
            return binary(stored.get("n") or stored["shape"])
        case "Dict":
            parts = [space_from_json(part, detailed) for part in stored["spaces"].values()]
            return spaces.Dict(dict(zip(stored.get("keys") or stored["spaces"], parts, strict=True)))
        case "Tuple":
            return spaces.Tuple([space_from_json(part, detailed) for part in stored["spaces"]])
        case "Sequence":
            return spaces.Sequence(space_from_json(stored["item"], detailed), stack=stored["stack"])
    raise UsageError(f"This run has a {stored['kind']} space, which needs a newer Tandem.")


def _box_from_json(stored: JsonObject) -> spaces.Box:
    shape, dtype = tuple(stored["shape"]), stored["dtype"]
    low, high = (_bound_from_json(stored[side], shape, dtype) for side in ("low", "high"))
    box = spaces.Box(low, high, shape, dtype)
    if "bounded" in stored:
        below, above = stored["bounded"]
        box.bounded_below = _bound_from_json(below, shape, "bool")
        box.bounded_above = _bound_from_json(above, shape, "bool")
    return box
