"""Finding the user's function by a name such as `path/to/plant.py:make_env`."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tandem.errors import UsageError, nearest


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


def _split(reference: str) -> tuple[Path, str]:
    if reference.endswith(".py"):
        raise UsageError(f"Say which function or class of the file to use: {reference}:NAME.")
    path, _, attribute = reference.rpartition(":")
    return Path(path).expanduser().resolve(), attribute


def _import_file(path: Path) -> ModuleType:
    # The digest keeps apart files of one name, and a file from a package of that name.
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    name = f"_tandem_user_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that the file can import its neighbours
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
