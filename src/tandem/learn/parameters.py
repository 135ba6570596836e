"""A model as a flat dict of arrays by name, which is how it is stepped, stored and sent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError, nearest
from tandem.types import Array, Tree


def path_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".") or "value"


def by_name(tree: Tree) -> dict[str, Any]:
    """Every leaf of a pytree under its dotted path."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def fill(template: Tree, arrays: Mapping[str, Any], what: str) -> Tree:
    """The inverse of `by_name`. Arrays that don't fit `template` are refused by name."""
    expected = by_name(template)
    for name in arrays.keys() - expected.keys():
        raise UsageError(f"{what}: there is nothing named '{name}'.{nearest(name, expected)}")
    for name, leaf in expected.items():
        if name not in arrays:
            raise UsageError(f"{what}: '{name}' is missing.")
        if np.shape(arrays[name]) != leaf.shape:
            raise UsageError(
                f"{what}: '{name}' has shape {np.shape(arrays[name])}, but {leaf.shape} is needed."
            )
    leaves = [np.asarray(arrays[name], leaf.dtype) for name, leaf in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


class Blueprint:
    """All of a model but its parameters: the structure, and leaves such as functions and integers."""

    def __init__(self, model: Tree) -> None:
        leaves = jax.tree.leaves_with_path(model)
        self._structure: Any = jax.tree.structure(model)
        self._names = [path_name(path) if _is_parameter(leaf) else None for path, leaf in leaves]
        self._constants = [None if _is_parameter(leaf) else leaf for _, leaf in leaves]

    def parameters(self, model: Tree) -> dict[str, Array]:
        leaves = self._structure.flatten_up_to(model)
        return {name: leaf for name, leaf in zip(self._names, leaves, strict=True) if name}

    def model(self, parameters: Mapping[str, Array]) -> Tree:
        pairs = zip(self._names, self._constants, strict=True)
        return self._structure.unflatten([parameters[name] if name else constant for name, constant in pairs])


def _is_parameter(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic) and jnp.issubdtype(leaf.dtype, jnp.floating)
