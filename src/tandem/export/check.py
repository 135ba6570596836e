"""Holds exported files to the policy that they came from, on made-up observations."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from tandem.export.tracing import named_inputs
from tandem.inference.deployed import Deployed, DeployedTeam, Inputs
from tandem.learn.actor import Weights
from tandem.learn.compilation import Compiled
from tandem.spaces.action_layout import ContinuousLeaf, DiscreteLeaf
from tandem.spaces.choices import end_to_end, in_blocks
from tandem.spaces.moments import Moments
from tandem.spaces.observations import rounded
from tandem.types import Array

_STEPS, _ROWS = 30, 7
_TOLERANCE = 1e-4  # of an action's range; rounding gives about a hundredth of this
_TIES = 0.005  # the share of discrete choices that rounding may tip

# Runs one team's file on its `named_inputs`. It gives each leaf of the action and then any next state.
Runner = Callable[[Mapping[str, Array]], list[np.ndarray]]


class Disagreement(Exception):
    """Says how a file failed its check."""


def check(runners: Mapping[str, Runner], deployed: Deployed, weights: Weights) -> None:
    """Both get the same inputs at each step, in a batch and alone. The first row starts again half way."""
    random = np.random.default_rng(0)
    decide = Compiled(deployed.decide, deployed.actor.settings)
    moments = jax.device_get(weights.non_trainable.moments)
    moments = moments["teams"] if deployed.several_agents else dict.fromkeys(deployed.teams, moments)
    states = {name: team.blank(_ROWS).state for name, team in deployed.teams.items()}
    agreed: dict[tuple[str, ContinuousLeaf | DiscreteLeaf], list[Array]] = collections.defaultdict(list)
    for step in range(_STEPS):
        inputs = {
            name: _made_up(team, moments[name], deployed, random)._replace(state=states[name])
            for name, team in deployed.teams.items()
        }
        with jax.default_matmul_precision("highest"):  # a GPU's own default keeps about three digits
            actions, states = jax.tree.map(np.array, decide(weights, inputs))
        for name, run in runners.items():
            team = deployed.teams[name]
            for rows in (slice(None), slice(1)):
                feed = {key: value[rows] for key, value in named_inputs(inputs[name]).items()}
                outputs, parts = run(feed), team.codec.actions.layout.parts
                expected = team.codec.to_env(jax.tree.map(operator.itemgetter(rows), actions[name]))
                for part, found in zip(parts, outputs, strict=False):
                    agreed[name, part].append(_agrees(part, found, part.leaf.of(expected)))
                # A choice that was tipped is in the state too.
                if team.state_size and all(agreed[name, part][-1].all() for part in parts):
                    _require_same_state(outputs[-1], states[name][rows])
            if step == _STEPS // 2 and team.state_size:
                states[name][0] = 0
    for (name, part), flags in agreed.items():
        wrong = 1 - np.concatenate(flags).mean()
        if wrong > (_TIES if isinstance(part, DiscreteLeaf) else 0):
            where = f" of the team '{name}'" if deployed.several_agents else ""
            raise Disagreement(f"{wrong:.1%} of the actions{where} differ from the policy's")


def _agrees(part: ContinuousLeaf | DiscreteLeaf, found: np.ndarray, expected: Array) -> Array:
    if found.shape != expected.shape:
        raise Disagreement(f"its action has shape {found.shape}, where the policy's has {expected.shape}")
    if isinstance(part, DiscreteLeaf):
        return (found == expected).ravel()
    extent = 2 * part.radius.reshape(part.space.shape)
    extent = np.where(np.isfinite(part.high - part.low), extent, extent + np.abs(expected))
    allowed = _TOLERANCE * extent + 2 * np.finfo(part.space.dtype).eps * np.abs(expected)
    return (np.abs(found - expected) <= allowed + 2e-7 * np.abs(expected)).ravel()


def _require_same_state(found: np.ndarray, expected: np.ndarray) -> None:
    if found.shape != expected.shape or not np.allclose(found, expected, _TOLERANCE, _TOLERANCE):
        raise Disagreement("its next state differs from the policy's")


def _made_up(
    team: DeployedTeam, moments: Mapping[str, Moments], deployed: Deployed, random: np.random.Generator
) -> Inputs:
    """Samples of the observation space, moved to where training's observations were."""
    inputs, space = team.blank(_ROWS), copy.deepcopy(team.codec.spaces.observation)
    space.seed(int(random.integers(2**31)))
    for index in np.ndindex(_ROWS, *([len(team.agents)] if team.agents else [])):
        raw = _sample(space, deployed.actor.settings.max_items or 0, random)
        for name, value in rounded(team.codec.visible.pack(raw)).items():
            inputs.observation[name][index] = value
    for name, value in inputs.observation.items():
        if name in moments and value.dtype.kind == "f":
            mean, stddev = moments[name].mean, np.sqrt(moments[name].variance)
            if value.shape[value.ndim - mean.ndim :] != mean.shape:  # an image whose channels are not last
                mean, stddev = mean.mean(), stddev.mean()
            value[...] = mean + stddev * random.normal(size=value.shape)
    if inputs.mask is not None:
        blocks = in_blocks(random.random(inputs.mask.shape), team.codec.actions.masks.counts)
        inputs.mask[...] = end_to_end([b >= np.minimum(b.max(-1, keepdims=True), 0.5) for b in blocks], np)
    if inputs.reward is not None:
        inputs.reward[...] = random.normal(size=inputs.reward.shape)
    if inputs.preference is not None:
        inputs.preference[...] = random.random(inputs.preference.shape)
    return inputs


def _sample(space: Space[object], most_items: int, random: np.random.Generator) -> Any:
    """`space.sample()`, but with short sequences, and with modest numbers where the bounds are huge."""
    match space:
        case spaces.Dict():
            return {key: _sample(part, most_items, random) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(_sample(part, most_items, random) for part in space)
        case spaces.Sequence():
            count = random.integers(1, most_items + 1)
            items = [_sample(space.feature_space, most_items, random) for _ in range(count)]
            return jax.tree.map(lambda *parts: np.stack(parts), *items) if space.stack else items
        case spaces.Box() if space.dtype != np.uint8:
            return np.clip(random.normal(size=space.shape), space.low, space.high)
    return space.sample()
