"""A program stored already compiled, so that it can load while the rest of a run is set up.

Loading the learner's takes longer than any other step of a warm start, and needs no GIL.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jaxlib import xla_client

from tandem.learn.compilation import Compiled
from tandem.storage.code_digest import code_digest
from tandem.storage.compilation_cache import PROGRAM_SUFFIX, cache_folder, packed, unpacked
from tandem.storage.files import write_whole
from tandem.types import Tree

_COMPILED_AFRESH = "/jax/compilation_cache/cache_misses"


class StoredProgram:
    """`compiled`, whose program starts to load at once if an earlier process has stored it.

    `facts` hold all that the function depends on, beside its arguments and Tandem's code.
    """

    def __init__(self, compiled: Compiled, facts: object) -> None:
        self._compiled, self._facts = compiled, facts
        self._program: Callable[..., Any] | None = None
        self._expected = self._path()
        thread = ThreadPoolExecutor(1, "tandem-loader")
        self._loading = thread.submit(_load, self._expected)
        thread.shutdown(wait=False)

    def __call__(self, *args: Tree) -> Any:
        self._program = self._program or self._find(args)
        if self._program is not self._compiled:
            with contextlib.suppress(TypeError):  # the arguments' types have changed since the first call
                return self._program(*args)
        return self._compiled(*args)

    def _find(self, args: Tree) -> Callable[..., Any]:
        path = self._path()  # again, since this thread's options are the ones that a trace would read
        if path is None:
            return self._compiled
        leaves, structure = jax.tree.flatten(args)
        types = repr((structure, [jax.typeof(leaf) for leaf in leaves]))
        stored = self._loading.result() if path == self._expected else _load(path)
        if stored and stored[0] == types:
            Compiled.total_traces += 1
            return stored[1]
        with _events_of_this_thread() as events:
            program = self._compiled.compile(*args)
        # One that came from JAX's own cache would be written without its machine code.
        if _COMPILED_AFRESH in events:
            with contextlib.suppress(Exception):  # a cache that is read-only still serves
                write_whole(path, packed(pickle.dumps((types, serialize_executable.serialize(program)))))
        return program

    def _path(self) -> Path | None:
        if not (folder := cache_folder()):
            return None
        processor = xla_client.get_topology_for_devices(jax.devices()).fingerprint()
        return folder / f"{code_digest((self._facts, processor, os.getenv('XLA_FLAGS')))}{PROGRAM_SUFFIX}"


def _load(path: Path | None) -> tuple[str, jax.stages.Compiled] | None:
    """A program, after its arguments' types."""
    with contextlib.suppress(Exception):  # absent or damaged, and each codec has errors of its own
        if path:
            types, serialized = pickle.loads(unpacked(path.read_bytes()))
            return types, serialize_executable.deserialize_and_load(*serialized)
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
