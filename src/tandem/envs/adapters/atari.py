"""The standard preprocessing of Atari games.

Machado et al. 2018, Revisiting the Arcade Learning Environment: sticky actions, and no signal of lost lives.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing

from tandem.envs.adapters import gymnasium_ids
from tandem.errors import import_extra

# Replay stores each frame once, and scores are logged unclipped, so these two are not wrappers.
DEFAULTS: Mapping[str, object] = {"frame_stack": 4, "reward_clip": 1.0}


def is_game(env: object) -> bool:
    return isinstance(env, str) and env.removeprefix("ale_py:").startswith("ALE/")


def is_preprocessed(env: object, kwargs: Mapping[str, object]) -> bool:
    """Whoever chooses the frames through the game's own arguments gets those."""
    return is_game(env) and not kwargs.keys() & {"obs_type", "frameskip"}


def make(name: str, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Its step is four frames, and shows the brighter of the last two in 84 × 84 shades of grey."""
    game = gymnasium_ids.make(name, frameskip=1, obs_type="grayscale", **kwargs)
    import_extra("cv2", "atari")
    return AtariPreprocessing(game)
