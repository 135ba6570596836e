"""Functions stored already traced. JAX's cache saves compiling, but looks a program up only after tracing it.

A stale trace would silently run other code. So its name is a digest of all that tracing could have read.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import marshal
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType

import jax
from jax.tree_util import PyTreeDef

from tandem.errors import RunError
from tandem.learn.cycle import Cycle
from tandem.learn.devices import on_one_cpu
from tandem.storage.compilation_cache import TRACE_SUFFIX, cache_folder, packed, unpacked
from tandem.storage.files import write_whole
from tandem.types import Array, Tree

_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy")
_IMPORTED = {"tandem", *_LIBRARIES, "gymnasium", "msgspec", "typing_extensions", *sys.stdlib_module_names} - {
    "unittest"
}
_TRACED = ("algorithms", "learn", "nets", "ops", "replay", "settings", "spaces", "trees", "types")
_MARSHAL_VERSION = 2  # later ones depend on reference counts


def traced_cycle(cycle: Cycle) -> Callable[..., Tree]:
    """`cycle.run`, from a stored trace where there can be one."""
    return traced_once(cycle.run, cycle.actor.identity if cycle.settings.jit else None)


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
    digest = hashlib.sha256(repr((facts, *_surroundings())).encode()).hexdigest()
    path = folder / f"{digest}{TRACE_SUFFIX}"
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
    exported = jax.export.export(jax.jit(flat))(*types)
    return packed(pickle.dumps((exported.serialize(), outputs[0])))


def _opened(entry: bytes) -> tuple[jax.export.Exported, PyTreeDef]:
    serialized, outputs = pickle.loads(unpacked(entry))
    return jax.export.deserialize(serialized), outputs


def _surroundings() -> Iterator[object]:
    yield jax.default_backend(), sorted(jax.config.values.items())
    yield sys.version, [importlib.import_module(name).__version__ for name in _LIBRARIES]
    # The files stand for modules that are yet to be imported.
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        yield str(path), path.stat().st_mtime_ns
    # What is in memory differs from them if they were edited after the import, or if it was patched.
    for name, module in sorted(sys.modules.copy().items()):
        if name.startswith("tandem.") and name.split(".")[1] in _TRACED:
            yield name, list(_definitions(vars(module), name))


def _definitions(namespace: Mapping[str, object], module: str) -> Iterator[tuple[str, object]]:
    """The code of a module's functions and methods, and its plain constants."""
    for name, value in sorted(namespace.items()):
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if callable(value) and _is_a_patch(value):
            yield name, uuid.uuid4()  # it may read anything, so no stored trace can stand for it
        elif isinstance(value, FunctionType):
            yield name, hashlib.sha256(marshal.dumps(value.__code__, _MARSHAL_VERSION)).hexdigest()
        elif isinstance(value, type) and value.__module__ == module:
            yield name, list(_definitions(vars(value), ""))
        elif name.isupper() and isinstance(value, int | float | str | tuple):
            yield name, hex(value) if isinstance(value, int) else value  # `repr` refuses a huge one


def _is_a_patch(value: object) -> bool:
    if isinstance(value, functools.partial):
        return _is_a_patch(value.func)
    if isinstance(value, FunctionType):  # its globals, unlike its `__module__`, are not copied by `wraps`
        home = value.__globals__.get("__name__", "")
    else:
        home = (value if isinstance(value, type) else type(value)).__module__
    return home.partition(".")[0] not in _IMPORTED and not home.startswith("namedtuple_")
