"""Starting or resuming in a folder: what may differ from the first start. Nothing here imports JAX."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import logging
import platform
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tandem.builder.recipe import Recipe
from tandem.envs import user_code
from tandem.errors import UsageError
from tandem.settings import storage
from tandem.settings.common import Settings
from tandem.settings.opponents import each_opponent
from tandem.settings.storage import JsonObject
from tandem.storage.files import FORMAT_VERSION, write_json
from tandem.storage.folder import RunFolder
from tandem.storage.migrations import migrate_settings
from tandem.training.network_defaults import network_defaults

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.spaces.description import EnvSpaces

logger = logging.getLogger("tandem")

_LIBRARIES = ("tandem-rl", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")


def settle_recipe(recipe: Recipe, folder: RunFolder | None, resume: bool) -> Recipe:
    """The recipe to run in `folder`. On resuming, settings that were left out keep their stored values."""
    if resume and folder is None:
        raise UsageError(
            "To resume, say which folder: give --out (out=...). It is made if it does not exist."
        )
    if folder is None or not folder.holds_run:
        schedule_steps = recipe.settings.schedule_steps or recipe.settings.steps
        return recipe.with_settings(schedule_steps=schedule_steps, **network_defaults(recipe))
    if not resume:
        _refuse_taken(folder)
    about = folder.description()
    stored = migrate_settings(folder.settings(), recipe.settings.fields())
    if recipe.family != about["family"] or (recipe.user_build and _differ(recipe.name, about["algorithm"])):
        raise UsageError(
            f"{folder.path} holds a run of the algorithm '{about['algorithm']}', not '{recipe.name}'. "
            "Resume it with that, or choose another --out."
        )
    given = {
        name: value
        for name, value in recipe.settings.given.items()
        if (name, value is None) != ("schedule_steps", True)
    }
    # Another name stands for other settings even where it sets none, as 'mpo' does beside 'dmpo'.
    compared = (
        given
        if recipe.name == about["algorithm"]
        else {*recipe.settings.fields()} - {"num_envs", "schedule_steps"} | {*given}
    )
    values = json.loads(json.dumps(storage.to_json(recipe.settings)))
    resumable = recipe.settings.marked("resumable")
    changes = [
        f"'{name}' was {json.dumps(stored[name])} and is now {json.dumps(values[name])}"
        for name in stored
        if name in compared
        and name not in resumable
        and _comparable(values[name], name) != _comparable(stored[name], name)
    ]
    if changes:
        raise UsageError(
            f"{folder.path} cannot be resumed with other settings: {'; '.join(changes)}. Keep those as they "
            f"were, or choose another --out. Only these may change: {', '.join(resumable)}."
        )
    merged = storage.from_json(stored) | given
    missing = [name for name, value in merged.items() if storage.not_stored(value)]
    if missing and not (missing == ["demonstrations"] and _checkpoints_hold_logs(folder)):
        raise UsageError(
            f"This run's {', '.join(map(repr, missing))} held your own Python objects, which a run does not "
            "store. To resume, pass them again: repeat the first call, with resume=True."
        )
    return dataclasses.replace(
        recipe, name=about["algorithm"], settings=type(recipe.settings).restored(merged)
    )


def refuse_agents_folder(folder: RunFolder) -> None:
    if folder.description().get("driven"):
        raise UsageError(f"{folder.path} was written by an Agent: resume it with Agent(..., resume=True).")


def require_same_env(folder: RunFolder, env: object) -> None:
    """Only names can be compared. Whatever makes the environment, its spaces are checked later."""
    stored = folder.description()["env"]
    if stored is not None and isinstance(env, str) and _without_folder(env) != _without_folder(stored):
        raise UsageError(
            f"{folder.path} holds a run on the environment '{stored}', not '{env}'. "
            "Resume it with that, or choose another --out."
        )


def claim_folder(recipe: Recipe, out: str | PathLike[str] | None, resume: bool, label: str) -> RunFolder:
    """The folder, made and locked. The caller unlocks it."""
    folder = RunFolder.fresh(recipe.name, label) if out is None else RunFolder(out)
    folder.lock()
    try:
        if not folder.holds_run:
            _refuse_if_used_otherwise(folder)
        elif not resume:
            _refuse_taken(folder)
    except UsageError:
        folder.unlock()
        raise
    return folder


def spaces_to_train_for(earlier: RunFolder | None, found: EnvSpaces, settings: Settings) -> EnvSpaces:
    """The `found` spaces with what is known of logs or, to resume the run in `earlier`, as it knew them."""
    from tandem.training.log_spaces import online_spaces, require_same_logs

    if earlier is None:
        return online_spaces(found, settings)
    require_same_logs(earlier, getattr(settings, "demonstrations", None))
    stored = earlier.description().get("spaces")
    return found if stored is None else found.as_known_to(stored)


def require_same_spaces(folder: RunFolder, actor: Actor) -> None:
    stored = folder.description().get("spaces")
    if stored is not None and not actor.interface.spaces.matches(stored):
        raise UsageError(
            f"{folder.path} holds a run on an environment ({folder.description()['env_label']}) with other "
            "observations, actions or agents. Resume it with that, or choose another --out."
        )


def describe_run(folder: RunFolder, recipe: Recipe, actor: Actor, about: JsonObject) -> None:
    """Write settings.json, and then run.json, which is what makes a folder a run's."""
    versions = {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in _LIBRARIES
    }
    earlier = folder.description().get("versions", {}) if folder.holds_run else {}
    if changes := [
        f"{name} {old} to {versions.get(name)}" for name, old in earlier.items() if old != versions.get(name)
    ]:
        logger.warning(
            "Versions have changed (%s), so this run may differ from an unbroken one.", ", ".join(changes)
        )
    write_json(folder.settings_file, storage.to_json(recipe.settings))
    facts = {
        "objectives": list(actor.interface.rewards.names),
        "versions": versions,
        "spaces": actor.interface.spaces.to_json(),
        "source": recipe.source,
    }
    write_json(folder.description_file, {"format": FORMAT_VERSION, **about, **facts})


def _checkpoints_hold_logs(folder: RunFolder) -> bool:
    agents = folder.description().get("spaces", {}).get("agents", {})
    return any(agent.get("logs", {}).get("rows") for agent in agents.values()) and bool(
        folder.checkpoint_steps()
    )


def _refuse_taken(folder: RunFolder) -> None:
    raise UsageError(
        f"{folder.path} already holds a run. Continue it with --resume (resume=True), "
        "or choose another --out."
    )


def _refuse_if_used_otherwise(folder: RunFolder) -> None:
    """A run replaces these, and here they are some other program's."""
    metrics, checkpoints = folder.metrics_file, folder.checkpoints_folder
    if (metrics.exists() and metrics.stat().st_size) or any(checkpoints.glob("*")):
        raise UsageError(
            f"{folder.path} has a {metrics.name} or {checkpoints.name} but no run.json: choose another --out."
        )


def _differ(name: str, other: str) -> bool:
    """Whether two functions have other names, wherever they were defined."""
    return name.rpartition(".")[2] != other.rpartition(".")[2]


def _comparable(value: object, name: str = "") -> Any:
    """A stored setting, with the user's functions, and opponents' files, known by their own names alone."""
    if name == "opponent" and not storage.not_stored(storage.from_json({name: value})):
        return each_opponent(lambda each: PurePath(each).name, value)
    if isinstance(value, dict):
        return {
            key: str(item).rpartition(".")[2] if key == "python" else _comparable(item)
            for key, item in value.items()
        }
    return [_comparable(item) for item in value] if isinstance(value, list) else value


def _without_folder(env: str) -> str:
    """So that a project can be moved between starts."""
    return PurePath(env).name if user_code.is_reference(env) else env
