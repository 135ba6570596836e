"""Making a PettingZoo environment from its id, or from its module's name."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from types import ModuleType
from typing import Any

from tandem.errors import UsageError, import_extra, missing_extra, nearest


def make(name: str, **kwargs: object) -> Any:
    """`name` is an id such as `sisl/pursuit-v6`, or a module such as `mpe2.simple_spread_v4`."""
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if "/" in name or "-" in name:
        return _by_id(pettingzoo, name, kwargs)
    module = _import(name)
    for maker in ("parallel_env", "env"):
        if hasattr(module, maker):
            return getattr(module, maker)(**kwargs)
    raise UsageError(
        f"The module '{name}' has neither `parallel_env` nor `env`. Name an environment's own module, "
        "as in pettingzoo/mpe2.simple_spread_v4."
    )


def _by_id(pettingzoo: ModuleType, name: str, kwargs: dict[str, object]) -> Any:
    if not hasattr(pettingzoo, "parallel_registry"):
        raise UsageError(
            f"This PettingZoo is too old for ids such as '{name}'. Upgrade it, or name a module, as in "
            "pettingzoo/mpe2.simple_spread_v4."
        )
    from pettingzoo.env_registry import exceptions

    if name not in pettingzoo.parallel_registry and name not in pettingzoo.aec_registry:
        raise UsageError(
            f"PettingZoo has no environment '{name}'.{nearest(name, pettingzoo.aec_registry)} Give an id, as "
            "in pettingzoo/sisl/pursuit-v6, or a module, as in pettingzoo/mpe2.simple_spread_v4."
        )
    try:
        return pettingzoo.make("parallel" if name in pettingzoo.parallel_registry else "aec", name, **kwargs)
    except exceptions.FailedToImport as error:
        raise UsageError(f"{error} The cause: {error.__cause__}") from None


def _import(name: str) -> ModuleType:
    package = name.partition(".")[0]
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"'{name}' is not a module's name: write it as in pettingzoo/mpe2.simple_spread_v4.")
    if not importlib.util.find_spec(package) and importlib.util.find_spec(f"pettingzoo.{package}"):
        name = f"pettingzoo.{name}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "mpe2":
            raise UsageError(missing_extra("mpe2", "pettingzoo")) from None
        if not f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"'{name}' needs the package '{error.name}': install it.") from None
        parent = str(error.name).rpartition(".")[0]
        path = getattr(importlib.import_module(parent), "__path__", []) if parent else []
        known = [f"{parent}.{module.name}" for module in pkgutil.iter_modules(path)]
        raise UsageError(
            f"There is no module '{name}'.{nearest(name, known)} Name one as in "
            "pettingzoo/mpe2.simple_spread_v4."
        ) from None
