"""The defaults that a user's own network, or the weights of `start_from`, depend on."""

from __future__ import annotations

from tandem.builder.recipe import Recipe
from tandem.storage.folder import RunFolder
from tandem.storage.migrations import migrate_settings

# What the weights of `start_from` were made for.
_INHERITED = (
    *("images", "double_precision", "convolutions", "image_features"),
    *("atari_preprocessing", "max_joint_actions", "hidden", "layer_norm"),
)


def network_defaults(recipe: Recipe) -> dict[str, object]:
    """Values for such settings that the user has left out."""
    settings = recipe.settings
    defaults: dict[str, object] = {}
    if recipe.user_build or settings.encoder is not None:
        # The user's network is written for the space's own axes, and for pixels from 0 to 1.
        defaults["images"] = "large"
    if settings.start_from is not None and (source := RunFolder(settings.start_from)).settings_file.exists():
        stored = migrate_settings(source.settings(), _INHERITED)
        defaults |= {name: stored[name] for name in _INHERITED}
        if recipe.family == source.description()["family"] == "MPO" and "pessimism" not in settings.given:
            defaults["critics"] = stored["critics"]  # MPO's default number depends on the task
    return {name: value for name, value in defaults.items() if name not in settings.given}
