"""Names for stored traces and programs. A stale one would silently run other code."""

from __future__ import annotations

import functools
import hashlib
import importlib
import marshal
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType

import jax

_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy")
_IMPORTED = {"tandem", *_LIBRARIES, "gymnasium", "msgspec", "typing_extensions", *sys.stdlib_module_names} - {
    "unittest"
}
_TRACED = ("algorithms", "learn", "nets", "ops", "replay", "settings", "spaces", "trees", "types")
_MARSHAL_VERSION = 2  # later ones depend on reference counts


def code_digest(facts: object) -> str:
    """Of `facts`, and of all else that tracing Tandem's code could read in this thread."""
    return hashlib.sha256(repr((facts, *_surroundings())).encode()).hexdigest()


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
