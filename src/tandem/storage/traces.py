"""Functions stored already traced, since JAX's cache looks a program up only after tracing it."""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Callable
from pathlib import Path

import jax
from jax.tree_util import PyTreeDef

from tandem.errors import RunError
from tandem.learn.cycle import Cycle
from tandem.learn.devices import on_one_cpu
from tandem.ops.unrolled_draws import with_unrolled_draws
from tandem.storage.code_digest import code_digest
from tandem.storage.compilation_cache import TRACE_SUFFIX, cache_folder, packed, unpacked
from tandem.storage.files import write_whole
from tandem.types import Array, Tree


def traced_cycle(cycle: Cycle) -> Callable[..., Tree]:
    """`cycle.run`, from a stored trace where there can be one."""
    return traced_once(cycle.run, cycle.actor.identity)


def traced_once(function: Callable[..., Tree], identity: str | None) -> Callable[..., Tree]:
    """`function`, to be called under `jax.jit`, where a trace from an earlier process may stand in for it.

    `identity` holds all that it depends on, beside its arguments and Tandem's code. With None, or on other
    devices than one CPU, it is left as it is.
    """
    if identity is None or not on_one_cpu():
        return function

    @functools.wraps(function)
    def call(*args: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(args)
        trace = functools.partial(_trace, function, structure, leaves)
        facts = function.__qualname__, identity, structure, [jax.typeof(leaf) for leaf in leaves]
        # A fresh trace takes the same route as a stored one, which can change the last bit of a result.
        folder = cache_folder()
        exported, outputs = _stored(folder, facts, trace) if folder else _opened(trace())
        return outputs.unflatten(exported.call(*leaves))

    return call


def _stored(folder: Path, facts: object, trace: Callable[[], bytes]) -> tuple[jax.export.Exported, PyTreeDef]:
    path = folder / f"{code_digest(facts)}{TRACE_SUFFIX}"
    with contextlib.suppress(Exception):  # absent or damaged, and each codec has errors of its own
        return _opened(path.read_bytes())
    entry = trace()
    with contextlib.suppress(RunError):  # a cache that is read-only still serves
        write_whole(path, entry)
    return _opened(entry)


def _trace(function: Callable[..., Tree], structure: PyTreeDef, leaves: list[Array]) -> bytes:
    outputs = []

    def flat(*leaves: Array) -> list[Array]:
        results, output = jax.tree.flatten(function(*structure.unflatten(leaves)))
        outputs.append(output)
        return results

    types = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in map(jax.typeof, leaves)]
    exported = jax.export.export(jax.jit(with_unrolled_draws(flat)))(*types)
    return packed(pickle.dumps((exported.serialize(), outputs[0])))


def _opened(entry: bytes) -> tuple[jax.export.Exported, PyTreeDef]:
    serialized, outputs = pickle.loads(unpacked(entry))
    return jax.export.deserialize(serialized), outputs
