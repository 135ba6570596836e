"""An `Agent`'s arguments: which settings it refuses, its own defaults, and its spaces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from tandem.builder.recipe import Recipe
from tandem.errors import UsageError
from tandem.settings.common import Settings, wants_hindsight
from tandem.settings.mixins import NoveltySettings
from tandem.settings.mpo import MPO
from tandem.settings.sac import SAC
from tandem.spaces.description import AgentSpaces, EnvSpaces
from tandem.training.network_defaults import network_defaults

# These are about environments that Tandem steps itself.
_NOT_FOR_AGENTS = (
    *("env_kwargs", "eval_every", "eval_env", "info_keys", "best_metric", "histograms"),
    *("max_episode_steps", "info_sums", "cost_limits", "several_agents", "opponent", "eval_opponent"),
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
        defaults |= {"critics": 2, "critic": settings.critic, "layer_norm": settings.layer_norm}
        defaults["recency"] = 0.0  # an agent may be handed logs, whose order means nothing
    return recipe.with_settings(**defaults | network_defaults(recipe) | settings.given)


def spaces_of(observation: Any, action: Any, settings: Settings) -> EnvSpaces:
    """A reward vector's size is that of its names or, failing those, of its weights or budgets."""
    if all(
        isinstance(each, Mapping) and not isinstance(each, spaces.Space) for each in (observation, action)
    ):
        if not observation or observation.keys() != action.keys():
            raise UsageError(
                f"Give both spaces for every agent: there are observations for {list(observation)}, and "
                f"actions for {list(action)}."
            )
        agents = {
            str(agent): AgentSpaces(*_checked(observation[agent], action[agent])) for agent in observation
        }
        return EnvSpaces(agents, several_agents=True)
    named = sum(isinstance(objective, str) for objective in settings.objectives)
    weighed = len(settings.reward_weights or getattr(settings, "kl_budgets", None) or ())
    return EnvSpaces.single(
        *_checked(observation, action), reward_size=named or max(weighed - len(settings.objectives), 1)
    )


def _checked(observation: Any, action: Any) -> tuple[spaces.Space[object], spaces.Space[object]]:
    for name, space in (("observation_space", observation), ("action_space", action)):
        if not isinstance(space, spaces.Space):
            kind = f"{type(space).__module__}.{type(space).__name__}"
            raise UsageError(
                f"'{name}' must be a Gymnasium space, not {space!r:.80} ({kind}). For several agents, give "
                "both as dicts of spaces by agent name."
            )
    return observation, action
