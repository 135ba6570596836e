"""Whether logged actions vary enough to show what others would have done."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np

from tandem.data.records import Steps
from tandem.types import Tree

_FEWEST_ROWS, _MOST_ROWS, _QUERIES = 200, 5000, 600
_MOST_FEATURES = 100
_APART = 20  # rows. Nearer ones may share their noise
_NO_NOISE = 0.02  # of an action's standard deviation
_ADVICE = "Little can be learnt from that but to copy it. Log with some noise or test steps on the actions."


def variation_warning(steps: Steps, names: Sequence[str]) -> str | None:
    """`names` are those of a table's action columns."""
    acted = np.flatnonzero(~steps.first)
    constant = np.concatenate([np.ravel(x.min(0) == x.max(0)) for x in jax.tree.leaves(steps.action)])
    if constant.any():
        return f"{_subject(constant, names)} never varies. {_ADVICE}"
    rows = np.random.default_rng(0).choice(acted, min(len(acted), _MOST_ROWS), replace=False)
    if (
        len(rows) < _FEWEST_ROWS
        or sum(x[0].size for x in jax.tree.leaves(steps.observation)) > _MOST_FEATURES
    ):
        return None
    observations, actions = _matrix(steps.observation, rows - 1), _matrix(steps.action, rows)
    low, middle, high = np.quantile(observations, [0.05, 0.5, 0.95], axis=0)
    observations = np.clip((observations - middle) / np.where(high > low, high - low, 1), -5, 5)
    queries = slice(_QUERIES)
    squares = (observations**2).sum(1) - 2 * observations[queries] @ observations.T
    squares[np.abs(rows[queries, None] - rows) < _APART] = np.inf
    near = np.argsort(squares, 1)[:, : 2 * observations.shape[1] + 10]
    offsets = observations[near] - observations[queries, None]
    noiseless = np.array([_follows(action, action[near], offsets) for action in actions.T])
    if noiseless.any():
        return f"{_subject(noiseless, names)} follows from the observation, with no noise. {_ADVICE}"
    return None


def _follows(action: np.ndarray, neighbours: np.ndarray, offsets: np.ndarray) -> bool:
    """Whether the first Q of `action` can be told from `neighbours` [Q, K] at `offsets` [Q, K, F]."""
    own = action[: len(neighbours)]
    if len(np.unique(action)) <= 10:
        # A rule errs only at its boundaries. Noise also leaves single choices that no neighbour shares.
        agrees = neighbours[:, :8] == own[:, None]
        return bool(agrees[:, 0].mean() > 0.85 and (~agrees.any(1)).mean() < 0.004)
    inputs = np.concatenate([np.ones((*neighbours.shape, 1)), offsets], -1)
    fitted = (np.linalg.pinv(inputs, 1e-6) @ neighbours[..., None])[:, 0, 0]
    return bool(np.quantile(np.abs(fitted - own), 0.75) < _NO_NOISE * action.std())


def _matrix(tree: Tree, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([leaf[rows].reshape(len(rows), -1) for leaf in jax.tree.leaves(tree)], 1).astype(
        float
    )


def _subject(flags: np.ndarray, names: Sequence[str]) -> str:
    entry = int(flags.argmax())
    if names:
        return f"The logged action '{names[entry]}'"
    return "The logged action" if flags.all() else f"Entry {entry} of the logged action"
