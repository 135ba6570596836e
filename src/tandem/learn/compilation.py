"""`jax.jit` with a limit on retraces, an eager mode, and a cache on disk."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import jax

from tandem.errors import UsageError
from tandem.learn.devices import on_every_device, on_one_cpu
from tandem.ops.unrolled_draws import with_unrolled_draws
from tandem.ops.xla import float32_products, options_for_updates
from tandem.settings.common import Settings
from tandem.trees import by_name
from tandem.types import T

_THREEFRY = "threefry2x32"


def require_usual_keys() -> None:
    """Runs make and store their random keys as raw Threefry arrays, which JAX can be told to refuse."""
    for name, usual in (("jax_default_prng_impl", _THREEFRY), ("jax_legacy_prng_key", "allow")):
        value = jax.config.values[name]
        if (value := getattr(value, "value", value)) not in (usual, "warn"):
            raise UsageError(
                f"Tandem needs JAX's usual random keys, but {name.upper()} is '{value}'. Unset that "
                f"variable, or first call jax.config.update('{name}', '{usual}')."
            )


class Compiled:
    """`function`, compiled or eager as the settings say. `traces` lists the input types of each trace.

    A function that `updates` the learner takes and returns its arrays on all of the run's devices.
    """

    total_traces: ClassVar[int] = (
        0  # of all functions, by which a caller can tell that time went on compiling
    )

    def __init__(
        self,
        function: Callable[..., object],
        settings: Settings,
        donate: Sequence[int] = (),
        limited: bool = True,
        updates: bool = False,
        xla_options: dict[str, object] | None = None,
    ) -> None:
        self.traces: list[dict[str, str]] = []
        self._function, self._settings = function, settings
        self._limit = settings.max_retraces if limited else math.inf
        self._updates, self._xla_options = updates, xla_options or {}
        self._options: dict[str, Any] = {"donate_argnums": tuple(donate)}
        if updates and settings.devices > 1:
            self._options |= dict.fromkeys(
                ("in_shardings", "out_shardings"), on_every_device(settings.devices)
            )
        elif on_one_cpu():
            # A stored trace commits its results to the device. Without this, JAX compiles a function again
            # for every mix of committed and uncommitted arguments.
            self._options["in_shardings"] = jax.sharding.make_single_device_sharding(jax.devices()[0])

    @property
    def xla_options(self) -> dict[str, object]:
        """Those for updates are tried on a tiny program, which a stored one does without."""
        if not self._updates:
            return self._xla_options
        return (
            options_for_updates(self._settings.recurrent, _widest_layer(self._settings)) | self._xla_options
        )

    @functools.cached_property
    def _jitted(self) -> jax.stages.Wrapped:
        return jax.jit(self._trace, compiler_options=self.xla_options, **self._options)

    def __call__(self, *args: object) -> Any:
        if self._settings.jit:
            return self._jitted(*args)
        with jax.disable_jit(), jax.default_prng_impl(_THREEFRY), float32_products():
            return self._function(*jax.device_put(args))

    def lower(self, *args: object) -> jax.stages.Lowered:
        """The program for arguments of these types, yet to be compiled."""
        return self._jitted.lower(*args)

    def _trace(self, *args: object) -> Any:
        named = inspect.signature(self._function).bind(*args).arguments
        types = {name: jax.typeof(leaf).str_short() for name, leaf in by_name(dict(named)).items()}
        if len(self.traces) >= self._limit:
            changes = min((_changes(earlier, types) for earlier in self.traces), key=len)
            name = getattr(self._function, "__name__", "a function").strip("_").removesuffix("_pure")
            raise UsageError(
                f"'{name}' has been compiled {self._limit} times, and "
                f"would be again: {'; '.join(changes[:3]) or 'a Python number took the place of an array'}. "
                "Keep shapes and types the same from call to call, or raise max_retraces."
            )
        self.traces.append(types)
        Compiled.total_traces += 1
        # Threefry, so that a policy acts in a program that has chosen another.
        with jax.default_prng_impl(_THREEFRY), float32_products():
            return (with_unrolled_draws(self._function) if self._updates else self._function)(*args)


class SharedPrograms:
    """Compiled functions that outlive a run, for the next seed of a sweep on the same environment."""

    def __init__(self) -> None:
        self._by_identity: dict[str, dict[Hashable, Any]] = {}

    def __len__(self) -> int:
        """How many different actors it holds functions for."""
        return len(self._by_identity)

    def get(self, identity: str | None, name: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when it was first asked for under that name, for an actor of that `identity`."""
        programs = {} if identity is None else self._by_identity.setdefault(identity, {})
        if name not in programs:
            programs[name] = make()
        return programs[name]

    def clear(self) -> None:
        self._by_identity.clear()


def _widest_layer(settings: Settings) -> int:
    """A user's settings class may give these names other types."""
    widths = [getattr(settings, name, None) for name in ("hidden", "critic_hidden", "image_features")]
    return max((width for width in jax.tree.leaves(widths) if isinstance(width, int)), default=0)


def _changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [
        f"the input '{name}' was {old.get(name, 'absent')} and is {new.get(name, 'absent')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
