"""Finding the user's function by a name such as `path/to/plant.py:make_env` or `plants.tank:make_env`."""

import contextlib
import hashlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from tandem.errors import UsageError, nearest
from tandem.settings.storage import code_name

FILE_MODULE = "_tandem_user_"  # how the last part of such a file's module name starts


def is_reference(name: str) -> bool:
    return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")


def absolute(reference: str) -> str:
    """The reference as it is stored with a run, so that it works from any folder."""
    path, attribute = _split(reference)
    return f"{path}:{attribute}"


def load_reference(reference: str) -> Any:
    path, attribute = _split(reference)
    if not path.is_file():
        raise UsageError(
            f"There is no file {path}. Give the path of a Python file, then ':' and a name in it."
        )
    module = _import_file(path)
    if not hasattr(module, attribute):
        names = [name for name in vars(module) if not name.startswith("_")]
        raise UsageError(f"{path.name} defines no '{attribute}'.{nearest(attribute, names)}")
    return getattr(module, attribute)


def import_module(name: str) -> ModuleType:
    """One that is installed, or else in the current folder. A failure says what was really missing."""
    package = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"'{name}' is not a module's name: write it as in plants.tank:make_env.")
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        if not (Path(package).is_dir() or Path(f"{package}.py").is_file()):
            raise UsageError(
                f"There is no module '{package}': install it, or run this in the folder that has it."
            )
        _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f"The module '{name}' could not be imported: {error}") from error


def restarted(given: Any) -> Callable[[Any, Any], Any]:
    """A user's controller or opponent, for the next episode. It takes an observation and an `info`."""
    function = given() if isinstance(given, type) else given
    if not callable(function):
        raise UsageError(f"{code_name(given)} cannot be called: give it `__call__(self, observation)`.")
    owner = function.__self__ if inspect.ismethod(function) else function
    if hasattr(owner, "reset"):
        owner.reset()
    with contextlib.suppress(ValueError):  # a built-in function may have no signature
        if "info" in inspect.signature(function).parameters:
            return lambda observation, info: function(observation, info=info)
    return lambda observation, info: function(observation)


def _search(folder: Path) -> None:
    """Last, so that nothing in it hides an installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _project_of(path: Path) -> Path:
    """The folder above the file's outermost package. With no package, the current one if it is above."""
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    if packages:
        return packages[-1].parent
    return Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent


def _split(reference: str) -> tuple[Path, str]:
    if reference.endswith(".py"):
        raise UsageError(f"Say which function or class of the file to use: {reference}:NAME.")
    path, _, attribute = reference.rpartition(":")
    return Path(path).expanduser().resolve(), attribute


def _import_file(path: Path) -> ModuleType:
    # The digest keeps apart files of one name, and a file from a package of that name.
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    project = _project_of(path)
    packages = path.parent.relative_to(project).parts  # so that its relative imports work
    name = ".".join([*(packages if all(map(str.isidentifier, packages)) else ()), FILE_MODULE + digest])
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        _search(path.parent)  # so that the file can import its neighbours
        _search(project)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
