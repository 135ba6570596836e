"""The user's code, sent to another process. It is pickled in transit only: nothing pickled is ever stored."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import io
import marshal
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium

from tandem.envs import user_code
from tandem.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Shipment:
    """A value, with the Gymnasium environments that are registered where it came from."""

    value: bytes
    registry: dict[str, bytes]

    @classmethod
    def of(cls, value: object, registry: bool = True) -> Shipment:
        try:
            pickled = dumps(value)
        except Exception as error:
            raise UsageError(
                f"Your environment or algorithm cannot be sent to another process: {error}. "
                "Let its maker open any files and connections itself, or put it in a file and name it as "
                "file.py:make_env."
            ) from error
        specs = {}
        for name, spec in gymnasium.registry.items() if registry else ():
            with contextlib.suppress(Exception):  # most are not needed; one that is will be reported by name
                specs[name] = dumps(_portable(spec))
        return cls(pickled, specs)

    def open(self) -> Any:
        # A package that is imported later registers its own again.
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        for name, spec in self.registry.items():
            if name not in gymnasium.registry:
                with contextlib.suppress(Exception):
                    gymnasium.registry[name] = cloudpickle.loads(spec)
        return cloudpickle.loads(self.value)


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


class _Pickler(cloudpickle.CloudPickler):
    """Also sends functions and classes of modules that a worker could not import by name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.by_value: set[types.ModuleType] = set()

    def reducer_override(self, value: object) -> Any:
        if value is dataclasses.MISSING:  # a copy would pass for the default of a user's own setting
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, types.CodeType):
            # cloudpickle forgets the file's name, without which a worker's traceback shows none of its lines.
            return marshal.loads, (marshal.dumps(value),)
        module = sys.modules.get(value.__module__) if isinstance(value, type | types.FunctionType) else None
        if module is not None and module not in self.by_value and not _importable(module.__name__):
            name = getattr(value, "__name__", "")
            if user_code.FILE_MODULE in module.__name__ and getattr(module, name, None) is value:
                return user_code.load_reference, (f"{module.__file__}:{name}",)
            cloudpickle.register_pickle_by_value(module)
            self.by_value.add(module)
        reduced = super().reducer_override(value)
        # This opens cloudpickle's result, which is not public. It must stay: an Equinox module of the user's
        # script would otherwise arrive with no fields, and cloudpickle has no hook for making a class.
        if isinstance(value, type) and isinstance(reduced, tuple) and _is_equinox_module(value):
            declared = vars(value).get("__annotations__", {})
            fields = {
                field.name: dict(field.metadata)
                for field in dataclasses.fields(value)
                if field.name in declared
            }
            return _declare_module, (fields, "__init__" in vars(value), *reduced[:2]), *reduced[2:]
        return reduced


def _is_equinox_module(kind: type) -> bool:
    return "equinox" in sys.modules and issubclass(kind, sys.modules["equinox"].Module)


def _declare_module(
    fields: dict[str, dict[str, Any]],
    has_init: bool,
    make_class: Callable[..., type],
    arguments: tuple[Any, ...],
) -> type:
    """cloudpickle makes an empty class and then fills it, but Equinox reads the fields as it is made."""
    metaclass, name, bases, namespace, *rest = arguments
    namespace = namespace | {"__annotations__": dict.fromkeys(fields, Any)}
    namespace |= {
        field: dataclasses.field(metadata=metadata, kw_only=True) for field, metadata in fields.items()
    }
    namespace |= {"__init__": lambda self: None} if has_init else {}
    return make_class(metaclass, name, bases, namespace, *rest)


def _importable(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "__main__" or user_code.FILE_MODULE in name:
        return False
    return any(finder.find_spec(package, None) for finder in sys.meta_path)


def _portable(spec: Any) -> Any:
    """A worker's `__main__` is not the user's script, so an entry point there is sent as the class itself."""
    if isinstance(spec.entry_point, str):
        module, _, name = spec.entry_point.partition(":")
        if module in sys.modules and not _importable(module):
            spec = copy.copy(spec)
            spec.entry_point = getattr(sys.modules[module], name)
    return spec
