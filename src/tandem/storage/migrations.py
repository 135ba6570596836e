"""The one table of what has changed in stored runs since format 1. Nothing here imports JAX.

Arrays are stored under their dotted paths in the learner's state, and settings under their names. To
rename or add either, give it a line here.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tandem.types import Array

# How keys used to start, and how they start now. Later parts of a key may be names that a user chose.
RENAMED_ARRAYS: dict[str, str] = {
    "own.running_returns": "own.statistics.past_returns",
    "train.running_returns": "train.statistics.past_returns",
    "conditions": "non_trainable",
    "own.learner.conditions": "own.learner.non_trainable",
    "own.weights.conditions": "own.weights.non_trainable",
    "extra.best.conditions": "extra.best.non_trainable",
    "train.learner.conditions": "train.learner.non_trainable",
    "own.credit": "own.updates_due",
    "train.credit": "train.updates_due",
    "pilot": "stream",
    "extra.pilot": "extra.stream",
}

# Paths that an older run lacks, wherever they stand in a key.
# They start as zeros, which must mean "as before".
ADDED_ARRAYS: list[str] = [
    "non_trainable.reward_bounds",
    "non_trainable.scale_growth",
    "statistics.spreads",
    "statistics.watches",
    "statistics.rewards",
    "statistics.largest_rewards",
    "statistics.open_returns",
    "statistics.unreviewed",
    "mean_remainder",
    "remainder",
]

# How the keys start that nothing reads any more. Replay's frames are the observations of earlier rows.
REMOVED_ARRAYS: tuple[str, ...] = ("carry.frames.", "train.store.ring.rows.carry.frames.")

# Settings that an older run lacks, and the value that it had in effect, whatever today's default is.
ADDED_SETTINGS: dict[str, object] = {
    "devices": 1,
    "bfloat16": "off",
    "max_episode_steps": None,
    "info_sums": [],
    "images": "large",
    "double_precision": False,
    "input_norm": False,
    "novelty": 0.0,
    "hindsight": False,
    "smoothness": 0.0,
    "subprocesses": 0,
    "target_kl": None,
    "adaptive_lr": False,
    "pessimism": "always",
    "recency": 0.0,
    "weight_decay": 0.0,
    "td_lambda": 1.0,
    "prior_stddev": 1.0,
    "action_range": None,
    "max_joint_actions": 65_536,
    "atari_preprocessing": False,
    "several_agents": None,
    "reward_clip": None,
    "convolutions": None,
    "image_features": 64,
    "cost_limits": None,
    "closeness": 0.0,
    "conditioned": False,
    "gammas": None,
    "one_hot_up_to": 0,
    "opponent": None,
    "eval_opponent": None,
    "pool_size": 10,
    "pool_share": 0.25,
    "trackers": [],
    # MPO and SAC once had none of these.
    "teams": "shared",
    "team_reward": "sum",
    "rewards": "individual",
    "critic_view": "own",
}

_LIVE = "non_trainable.live."


def migrate_settings(stored: Mapping[str, object], fields: Collection[str]) -> dict[str, object]:
    """A run's stored settings, with those of the present `fields` that it lacks."""
    added = {name: value for name, value in ADDED_SETTINGS.items() if name in fields}
    return added | dict(stored)


def migrate_arrays(
    stored: Mapping[str, np.ndarray], live: Mapping[str, Array] | None = None
) -> dict[str, np.ndarray]:
    """Stored arrays under their present keys.

    `live` holds the run's live settings, as its stored settings give them. Each stored set of live
    settings gains those that it lacks, and loses any that are live no longer.
    """
    arrays = {_renamed(key): array for key, array in stored.items() if not key.startswith(REMOVED_ARRAYS)}
    if live is None:
        return arrays
    for prefix in {key.partition(_LIVE)[0] + _LIVE for key in arrays if _LIVE in key}:
        # Self-play's pool has a first axis for its members.
        members = np.shape(arrays.get(prefix.removesuffix("live.") + "steps", 0))
        present = {
            prefix + name: arrays.get(prefix + name, np.broadcast_to(value, members + np.shape(value)).copy())
            for name, value in live.items()
        }
        arrays = {key: array for key, array in arrays.items() if not key.startswith(prefix)} | present
    return arrays


def with_added_arrays(
    stored: Mapping[str, np.ndarray], expected: Mapping[str, Array]
) -> dict[str, np.ndarray]:
    """`stored`, with zeros for the added arrays that it lacks. `expected` gives their shapes and types."""
    added = {
        key: np.zeros(leaf.shape, leaf.dtype)
        for key, leaf in expected.items()
        if key not in stored and any(re.search(_as_pattern(path), key) for path in ADDED_ARRAYS)
    }
    return added | dict(stored)


def _renamed(key: str) -> str:
    for old, new in RENAMED_ARRAYS.items():
        if key == old or key.startswith(f"{old}."):
            key = new + key.removeprefix(old)
    return key


def _as_pattern(path: str) -> str:
    return rf"(?<![^.]){re.escape(path)}(?![^.])"
