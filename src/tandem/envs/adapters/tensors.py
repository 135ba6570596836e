"""A batched environment whose arrays are not NumPy's: PyTorch's, JAX's, or any others that have DLPack."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from tandem.envs.adapters.gymnasium_env import STEP_RESULT, five_values, observation_and_info
from tandem.errors import UsageError
from tandem.types import Info, RawValue


def first_tensor(value: RawValue) -> Any:
    """The first of its arrays that is not NumPy's, or None."""
    if isinstance(value, Mapping | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return next((tensor for tensor in map(first_tensor, parts) if tensor is not None), None)
    return value if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) else None


def to_numpy(value: RawValue, name: str) -> RawValue:
    """With every tensor as a NumPy array. One that is on the CPU is not copied."""
    if isinstance(value, Mapping):
        return {key: to_numpy(part, f"{name}.{key}") for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(to_numpy(part, f"{name}.{index}") for index, part in enumerate(value))
    if first_tensor(value) is None:
        return value
    if isinstance(value, jax.Array):
        return np.asarray(value)
    try:
        return np.from_dlpack(value.detach() if hasattr(value, "detach") else value, device="cpu")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"'{name}' is a {getattr(value, 'dtype', 'tensor')} on the device "
            f"'{getattr(value, 'device', 'unknown')}', which DLPack cannot bring to the CPU ({error}). "
            "Give tensors of float32, integers or flags, on the CPU or a GPU."
        ) from error


class _LazyInfo(Mapping[str, RawValue]):
    """Only what is read leaves its device. Simulators put dozens of figures there at every step."""

    def __init__(self, info: Info) -> None:
        self._info, self._read = info, dict[str, RawValue]()

    def __getitem__(self, key: str) -> RawValue:
        if key not in self._read:
            self._read[key] = to_numpy(self._info[key], f"info.{key}")
        return self._read[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._info)

    def __len__(self) -> int:
        return len(self._info)


def _maker_like(example: Any, device: object) -> Callable[[np.ndarray], object]:
    """What makes a tensor of `example`'s library on `device`."""
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    else:
        packages = (sys.modules[kind.__module__.partition(".")[0]] for kind in type(example).__mro__)
        library = next((package for package in packages if hasattr(package, "from_dlpack")), None)
    if library is None:
        raise UsageError(
            f"Actions cannot be made into a {type(example).__name__}, since its package has no "
            "`from_dlpack`. Have the environment give NumPy's arrays, and take them."
        )
    if device is None or isinstance(example, jax.Array):  # JAX moves them to wherever they are used
        return library.asarray if hasattr(library, "asarray") else library.from_dlpack
    return lambda action: library.asarray(action, device=device)


class AsNumpy(VectorWrapper[Any, Any, Any]):
    """Actions go to the environment's `device`, or else to that of `example`, one of its observations."""

    def __init__(self, env: VectorEnv[Any, Any, Any], example: Any) -> None:
        super().__init__(env)
        device = getattr(env, "device", None)
        self._to_tensor = _maker_like(example, getattr(example, "device", None) if device is None else device)

    def reset(self, **arguments: Any) -> tuple[RawValue, Any]:
        observations, info = observation_and_info(self.env.reset(**arguments))
        return to_numpy(observations, "observation"), _LazyInfo(info)

    def step(self, actions: RawValue) -> tuple[Any, Any, Any, Any, Any]:
        # Copied, since a simulator may clip its actions in place.
        tensors = jax.tree.map(lambda action: self._to_tensor(action.copy()), actions)
        *arrays, info = five_values(self.env.step(tensors), STEP_RESULT)
        observations, rewards, terminated, truncated = map(to_numpy, arrays, STEP_RESULT.split(", "))
        return observations, rewards, terminated, truncated, _LazyInfo(info)
