"""Programs stored already compiled, so that they can load while the rest of a run is imported and set up.

Loading the learner's takes longer than any other step of a warm start, and needs no GIL.
A program's file is named by what was compiled. A small entry, whose name is known early, points to it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
from jax.experimental import serialize_executable
from jax.tree_util import PyTreeDef
from jaxlib import xla_client

from tandem.learn.compilation import Compiled
from tandem.learn.devices import on_one_cpu
from tandem.storage.code_digest import code_digest
from tandem.storage.compilation_cache import (
    ENTRY_SUFFIX,
    PROGRAM_SUFFIX,
    cache_folder,
    packed,
    unpacked,
    use_compilation_cache,
)
from tandem.storage.files import write_whole
from tandem.types import Tree

_COMPILED_AFRESH = "/jax/compilation_cache/cache_misses"


class _Entry(NamedTuple):
    digest: str  # of all that tracing read. The program may be called only if this still holds
    program: str  # its file's name
    outputs: bytes  # their structure, pickled apart, since opening it imports modules


_Loading = Future[tuple[_Entry, jax.stages.Compiled] | None]
_ahead: dict[Path | None, _Loading] = {}


def load_ahead(names: Iterable[str], identity: str | None) -> None:
    """Start to load the programs that `stored` is about to be asked for."""
    _ahead.clear()
    if identity and on_one_cpu():
        use_compilation_cache()
        _ahead.update({path: _start_loading(path) for path in (_entry_path(n, identity) for n in names)})


def stored(compiled: Compiled, name: str, identity: str | None, facts: object = None) -> Callable[..., Any]:
    """`compiled`, from a stored program where there can be one.

    An actor's `identity` and the `facts` hold all that it depends on, beside its arguments and Tandem's code.
    """
    path = _entry_path(name, identity) if identity and on_one_cpu() else None
    return _StoredProgram(compiled, path, facts) if path else compiled


class _StoredProgram:
    def __init__(self, compiled: Compiled, path: Path, facts: object) -> None:
        self._compiled, self._path, self._facts = compiled, path, facts
        started = _ahead.pop(path, None)
        self._loading = started or _start_loading(path)
        self._program: Callable[..., Any] | None = None

    def __call__(self, *args: Tree) -> Any:
        self._program = self._program or self._find(args)
        with contextlib.suppress(TypeError):  # the arguments' types have changed since the first call
            return self._program(*args)
        return self._compiled(*args)

    def _find(self, args: Tree) -> Callable[..., Any]:
        leaves, structure = jax.tree.flatten(args)
        types = repr((structure, [jax.typeof(leaf) for leaf in leaves]))
        # Only here, since this thread's options are the ones that a trace would read.
        digest = code_digest((self._path.name, self._facts, types))
        if (found := self._loading.result()) and found[0].digest == digest:
            Compiled.total_traces += 1
            return _with_structures(found[1], structure, pickle.loads(found[0].outputs))
        lowered = self._compiled.lower(*args)
        with _events_of_this_thread() as events:
            program = lowered.compile()
        # The text leaves out arguments that go unread, and the shardings say which those are.
        source = lowered.as_text(), types, program.input_shardings
        options = self._compiled.xla_options, sorted(jax.config.values.items())
        path = self._path.with_name(_name((source, options)) + PROGRAM_SUFFIX)
        with contextlib.suppress(Exception):  # a cache that is read-only still serves
            # One that came from JAX's own cache would be written without its machine code.
            if _COMPILED_AFRESH in events:
                serialized = serialize_executable.serialize(program)[0]
                _write(path, (serialized, len(leaves), len(jax.tree.leaves(program.out_info))))
            _write(self._path, _Entry(digest, path.name, pickle.dumps(program.out_tree)))
        return program


def _with_structures(flat: jax.stages.Compiled, inputs: PyTreeDef, outputs: PyTreeDef) -> Callable[..., Any]:
    def call(*args: Tree) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if structure != inputs:
            raise TypeError(f"The program was compiled for {inputs}.")
        return outputs.unflatten(flat(*leaves))

    return call


def _entry_path(name: str, identity: str) -> Path | None:
    folder = cache_folder()
    return folder and folder / (_name((name, identity, __file__)) + ENTRY_SUFFIX)


def _name(facts: object) -> str:
    """Machine code may be loaded only by the jaxlib, and on the processor, that it was made for."""
    processor = xla_client.get_topology_for_devices(jax.devices()).fingerprint()
    compiler = jax.__version__, jaxlib.__version__, processor, os.getenv("XLA_FLAGS")
    return hashlib.sha256(repr((facts, compiler)).encode()).hexdigest()


def _write(path: Path, value: object) -> None:
    write_whole(path, packed(pickle.dumps(value)))


def _start_loading(path: Path | None) -> _Loading:
    thread = ThreadPoolExecutor(1, "tandem-loader")
    loading = thread.submit(_load, path)
    thread.shutdown(wait=False)
    return loading


def _load(path: Path | None) -> tuple[_Entry, jax.stages.Compiled] | None:
    """An entry and its program, which takes and returns flat arrays."""
    with contextlib.suppress(Exception):  # absent or damaged, and each codec has errors of its own
        if path:
            entry = pickle.loads(unpacked(path.read_bytes()))
            serialized, inputs, outputs = pickle.loads(unpacked(path.with_name(entry.program).read_bytes()))
            structures = jax.tree.structure(((0,) * inputs, {})), jax.tree.structure([0] * outputs)
            return entry, serialize_executable.deserialize_and_load(serialized, *structures)
    return None


@contextlib.contextmanager
def _events_of_this_thread() -> Iterator[set[str]]:
    events, thread = set[str](), threading.get_ident()

    def note(event: str, **details: object) -> None:
        if threading.get_ident() == thread:
            events.add(event)

    jax.monitoring.register_event_listener(note)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_listener(note)
