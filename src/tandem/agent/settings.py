"""Which settings an `Agent` refuses, and where its defaults are not those of `train`."""

from __future__ import annotations

from gymnasium import spaces

from tandem.builder.recipe import Recipe
from tandem.errors import UsageError
from tandem.settings.common import NoveltySettings, wants_hindsight
from tandem.settings.mpo import MPO
from tandem.settings.sac import SAC

# These are about environments that Tandem steps itself.
_NOT_FOR_AGENTS = (
    *("env_kwargs", "eval_every", "eval_env", "info_keys", "best_metric", "histograms"),
    *("max_episode_steps", "info_sums", "cost_limits", "several_agents"),
    *("subprocesses", "workers", "gradient_workers", "ray_address", "worker_resources"),
)


def for_one_stream(recipe: Recipe) -> Recipe:
    given = recipe.settings.given
    unused = [name for name in _NOT_FOR_AGENTS if given.get(name)]
    if given.get("num_envs", 1) != 1:
        unused.append("num_envs")
    if not given.get("atari_preprocessing", True):
        unused.append("atari_preprocessing")
    if recipe.settings.devices > 1:
        raise UsageError("An Agent learns on one device: leave 'devices' out, or use `tandem.train`.")
    if wants_hindsight(recipe.settings):
        raise UsageError(
            "'hindsight' needs an environment's `compute_reward`, and an Agent has no environment: "
            "use `tandem.train`."
        )
    if unused:
        raise UsageError(
            f"An Agent has no use for '{unused[0]}', since your loop steps the environment: leave it out."
        )
    return recipe.with_settings(num_envs=1)


def with_fixed_networks(recipe: Recipe, action_space: object) -> Recipe:
    """A new agent's defaults. What an earlier `get_state` or `get_weights` gave must go on fitting.

    Those hold no settings, so tuning may not add a network to an agent, or take one away.
    """
    settings = recipe.settings
    defaults: dict[str, object] = {}
    if settings.start_from is None:  # or else that run decides
        defaults["convolutions"] = None
        if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary):
            defaults["max_joint_actions"] = settings.max_joint_actions
    if isinstance(settings, NoveltySettings):
        defaults["novelty"] = 0.0
    if isinstance(settings, MPO | SAC) and settings.preset != "reference":
        defaults["critics"] = 2
    return recipe.with_settings(**defaults | settings.given)
