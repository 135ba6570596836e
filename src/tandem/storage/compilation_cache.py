"""Upkeep of JAX's cache of compiled programs, which never replaces a cut entry.

JAX's own size limit is not used: it needs `flock`, and fails on entries that were written without it.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import platformdirs

# Private, but only these know which codec JAX has chosen for its entries.
from jax._src.compilation_cache import compress_executable, decompress_executable

from tandem.errors import RunError, UsageError
from tandem.storage.files import read_json, write_whole

packed, unpacked = compress_executable, decompress_executable
TRACE_SUFFIX, PROGRAM_SUFFIX, ENTRY_SUFFIX = ".trace", ".program", ".entry"
_INDEX = ".checked-by-tandem.json"
_FIRST_BYTES = {b"\x78", b"\x28"}  # of zlib and Zstandard. Which one JAX uses depends on what is installed
_MOST_CACHE_BYTES = 500 * 10**6


@functools.cache
def use_compilation_cache() -> None:
    """Keep compiled programs between processes, unless the user has configured JAX's cache already.

    Whoever can write the cache can run code, so it lives in the user's own folder, never in a run's.
    """
    if not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    if (chosen := jax.config.jax_compilation_cache_dir) is not None:  # type: ignore[attr-defined]
        if chosen:
            tidy(Path(chosen), math.inf)  # its size is the user's affair
        return
    folder = platformdirs.user_cache_path("tandem")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return
    tidy(folder, _MOST_CACHE_BYTES)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def cache_folder() -> Path | None:
    """Where JAX keeps compiled programs, if it does so in a local folder."""
    config = jax.config.values
    folder = config["jax_enable_compilation_cache"] and config["jax_compilation_cache_dir"]
    return Path(folder) if folder and Path(folder).is_dir() else None


def tidy(folder: Path, most_bytes: float) -> None:
    """Delete damaged entries, and the least recently used beyond `most_bytes`. Each is checked once."""
    try:
        checked = read_json(folder / _INDEX)
    except UsageError:
        checked = {}
    kept, total = {}, 0
    for name, stat in sorted(_files(folder), key=lambda file: -max(file[1].st_atime, file[1].st_mtime)):
        stamp = [stat.st_size, stat.st_mtime_ns]
        total += stat.st_size
        with contextlib.suppress(OSError):
            if total <= most_bytes and (
                checked.get(name) == stamp or _is_whole((folder / name).read_bytes())
            ):
                kept[name] = stamp
            else:
                (folder / name).unlink()
    if kept != checked:
        with contextlib.suppress(RunError):  # a cache that is read-only still serves
            write_whole(folder / _INDEX, json.dumps(kept).encode())


def _files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Every start lists them, and with thousands a `Path` for each would take a tenth of a second."""
    with contextlib.suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if file.name.endswith(("-cache", TRACE_SUFFIX, PROGRAM_SUFFIX, ENTRY_SUFFIX)):
                with contextlib.suppress(OSError):  # other processes share the folder
                    yield file.name, file.stat()


def _is_whole(entry: bytes) -> bool:
    if entry[:1] in _FIRST_BYTES - {packed(b"")[:1]}:
        return True  # it is another installation's to judge
    try:
        return bool(unpacked(entry))
    except Exception:  # each codec has errors of its own
        return False
