"""The environments and opponents that a run names: where their code is, and whether it may be imported.

Nothing here imports JAX, or any of that code.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

from tandem.envs import user_code
from tandem.errors import UsageError
from tandem.settings.opponents import RANDOM, SELF, each_opponent
from tandem.settings.storage import JsonObject
from tandem.storage.folder import RunFolder


def locate(name: str, folder: RunFolder, about: JsonObject, fix: str) -> str:
    """`name` as it is to be loaded now, once the user has been told of any code that it will import.

    `about` is the description that holds it, and `fix` the flag by which the user may name it instead.
    """
    if user_code.is_reference(name):
        stored, _, attribute = name.rpartition(":")
        path = _find_file(Path(stored), folder, about.get("dir"))
        if path is None:
            raise UsageError(
                f"{folder.path} was trained with {stored}, which is neither there nor beside the run. "
                f"Say where it is with {fix} FILE.py:{attribute}."
            )
        name, code, files = f"{path}:{attribute}", str(path), [path]
    elif module := _module_in(name):
        code, files = f"the module {module}", list(_files_of(module))
    else:
        return name
    for file in files:
        if file.resolve().is_relative_to(folder.path.resolve()):
            raise UsageError(
                f"{folder.path} names {file}, which is inside the run's own folder and so is not imported "
                f"unasked. If you trust it, name it yourself: {fix} {name}"
            )
    # Not a warning, and flushed, since what follows may never return.
    print(
        f"Importing {code if code.isprintable() else repr(code)}, which {folder.path} names.",
        file=sys.stderr,
        flush=True,
    )
    return name


def locate_opponents(opponent: object, folder: RunFolder | None, fix: str = "--opponent") -> object:
    """`locate` for each function that a stored `opponent` names. A `Policy` has no `folder` to go by."""

    def found(each: object) -> object:
        if not (isinstance(each, str) and user_code.is_reference(each)):
            return each
        if folder is None:
            raise UsageError(
                f"This policy's opponent was {each}, which is not imported unasked: give 'opponent'."
            )
        return locate(each, folder, folder.description(), fix)

    return each_opponent(found, opponent)


def with_whole_paths(opponent: object) -> object:
    """The caller's `opponent` as it is stored, so that it is found from any folder."""

    def whole(each: Any) -> object:
        if not isinstance(each, str | os.PathLike) or each in (SELF, RANDOM):
            return each
        name = os.fspath(each)
        return (
            user_code.absolute(name)
            if user_code.is_reference(name)
            else str(_absolute(Path(name).expanduser()))
        )

    return each_opponent(whole, opponent)


def place_of(folder: RunFolder, envs: Iterable[Any]) -> str | None:
    """What a description holds as "dir": where the run is, if it has files to find from there."""
    names = [name for env in envs for name in (env.values() if isinstance(env, dict) else [env])]
    has_files = any(isinstance(name, str) and user_code.is_reference(name) for name in names)
    return str(_absolute(folder.path)) if has_files else None


def names_the_same(env: object, stored: object) -> bool:
    """Whether both are names of one environment, wherever its file has been moved to."""
    if not (isinstance(env, str) and isinstance(stored, str)):
        return False
    if user_code.is_reference(env):
        return PurePath(env).name == PurePath(stored).name
    return env == stored


def _find_file(stored: Path, folder: RunFolder, written_in: str | None) -> Path | None:
    """`written_in` is where the run's folder was then. Runs of Tandem 0.1 do not say."""
    here = _absolute(folder.path)
    if written_in is None:
        candidates = list(_guesses(stored, here))
    elif stored.is_absolute():
        route = os.path.relpath(stored, written_in)
        candidates = [_absolute(start / route) for start in (here, here.resolve())]
    else:
        candidates = []
    return next((path.resolve() for path in [*candidates, stored.expanduser()] if path.is_file()), None)


def _absolute(path: Path) -> Path:
    """Links are not followed, since a project's runs/ is often one."""
    return Path(os.path.normpath(path.absolute()))


def _guesses(stored: Path, here: Path) -> Iterator[Path]:
    """Ever shorter ends of the stored path, below each folder that may be the project's."""
    parts = stored.parts[1:] if stored.is_absolute() else stored.parts
    for project in here.parents:
        unmoved = stored.is_relative_to(project)
        if unmoved and stored.is_file():
            return
        shortest = 1 if stored.is_absolute() else len(parts)
        yield from (project.joinpath(*parts[-count:]) for count in range(len(parts), shortest - 1, -1))
        if unmoved:
            break
    yield here / stored.name


def _module_in(name: str) -> str | None:
    """The module of `module:Id-v0` or `pettingzoo/module`."""
    if ":" in name:
        return name.partition(":")[0]
    package, _, rest = name.partition("/")
    return rest if package == "pettingzoo" and all(part.isidentifier() for part in rest.split(".")) else None


def _files_of(module: str) -> Iterator[Path]:
    """Those that importing it could run, found without importing its packages."""
    for entry in [*sys.path, ""]:
        place = Path(entry).absolute()
        for part in module.split("."):
            for pattern in (
                (f"{part}.py*", f"{part}.*so", f"{part}/__init__.*") if part.isidentifier() else ()
            ):
                yield from place.glob(pattern)
            place /= part
