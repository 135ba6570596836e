"""Making an environment from its Gymnasium id, whichever installed package registers that."""

from __future__ import annotations

import importlib
import importlib.util
import re
from typing import Any

import gymnasium

from tandem.envs import user_code
from tandem.errors import UsageError, import_extra, missing_extra, nearest

# A suite registers its ids only once it is imported. How they start: its module, and its name for pip.
_SUITES = {
    r"ALE/|\w+NoFrameskip-": ("ale_py", "ale-py"),
    r"(highway|parking|merge|roundabout|intersection|racetrack|two-way|u-turn|exit|lane-keeping)-": (
        "highway_env",
        "highway-env",
    ),
    r"(MiniGrid|BabyAI)-": ("minigrid", "minigrid"),
    r"MiniWorld-": ("miniworld", "miniworld"),
    r"Fetch|Hand(Manipulate|Reach)|AdroitHand|(Point|Ant)Maze_|FrankaKitchen": (
        "gymnasium_robotics",
        "gymnasium-robotics",
    ),
    r"Panda[A-Z]": ("panda_gym", "panda-gym"),
    r"Foraging-": ("lbforaging", "lbforaging"),
    r"rware-": ("rware", "rware"),
}


def make(name: str, **kwargs: Any) -> gymnasium.Env[object, object]:
    """`name` is an id, perhaps after the module that registers it: `highway_env:parking-v0`."""
    module, _, plain = name.rpartition(":")
    if module:
        user_code.import_module(module)
    elif plain not in gymnasium.registry:
        _import_suite_of(plain)
    maker = gymnasium.make
    if name in gymnasium.registry and str(gymnasium.registry[name].entry_point).startswith("mo_gymnasium"):
        maker = import_extra("mo_gymnasium", "multi-objective").make
    try:
        return maker(plain, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(
            missing_extra("mujoco", "mujoco") if "MuJoCo" in str(error) else str(error)
        ) from None
    except gymnasium.error.DeprecatedEnv as error:
        raise UsageError(str(error)) from None
    except (gymnasium.error.Error, ImportError) as error:
        if plain in gymnasium.registry or isinstance(error, ImportError):
            raise UsageError(f"The environment '{name}' could not be made: {error}{_newest(plain)}") from None
        raise _unknown(module, plain) from None


def is_registered(name: str) -> bool:
    """Whether Gymnasium takes `name` as an id, which may lack its version."""
    return any(spec.name == name and spec.namespace is None for spec in gymnasium.registry.values())


def _import_suite_of(name: str) -> None:
    for start, (module, package) in _SUITES.items():
        if re.match(start, name):
            if importlib.util.find_spec(module) is None:
                raise UsageError(
                    f"There is no environment '{name}'. Such ids belong to {package}, which is not "
                    f"installed: pip install {package}"
                )
            user_code.import_module(module)
            return
    if name.startswith("mo-") or importlib.util.find_spec("mo_gymnasium"):
        import_extra("mo_gymnasium", "multi-objective")


def _newest(name: str) -> str:
    spec = gymnasium.registry.get(name)
    version = spec and gymnasium.envs.registration.find_highest_version(spec.namespace, spec.name)
    if spec is None or version in (None, spec.version):
        return ""
    return f" Its newest version is '{name.rpartition('-v')[0]}-v{version}'."


def _unknown(module: str, name: str) -> UsageError:
    if module:
        names = [*gymnasium.registry, *dir(user_code.import_module(module))]
        return UsageError(
            f"The module {module} neither defines nor registers '{name}'.{nearest(name, names)}"
        )
    return UsageError(
        f"There is no environment '{name}'.{nearest(name, gymnasium.registry)} Give a Gymnasium id (as "
        "MODULE:ID if a package registers it), dm_control/DOMAIN-TASK, pettingzoo/NAME, gymnax/NAME, "
        "jaxmarl/NAME, playground/NAME, file.py:make_env or package.module:make_env."
    )
