"""One team's deterministic policy as a plain function of arrays, from raw observations to raw actions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from tandem.inference.deployed import Deployed, DeployedTeam, Inputs
from tandem.learn.actor import Weights
from tandem.spaces.action_layout import ContinuousLeaf, DiscreteLeaf
from tandem.spaces.description import MASK_KEY
from tandem.spaces.observations import rounded
from tandem.types import Array, Tree

Traceable = Callable[..., tuple[Array, ...]]


def named_inputs(inputs: Inputs) -> dict[str, Array]:
    """A team's inputs under their names in a file."""
    others = {
        MASK_KEY: inputs.mask,
        "reward": inputs.reward,
        "state": inputs.state,
        "preference": inputs.preference,
    }
    return rounded(inputs.observation) | {name: value for name, value in others.items() if value is not None}


def decide(
    deployed: Deployed, weights: Weights, name: str, given: Mapping[str, Array]
) -> tuple[Tree, Array | None]:
    """The action of the team `name` in the policy's units, and its next state, from its `named_inputs`."""
    rows = next(iter(given.values())).shape[0]
    # The other teams are zeros, which the check holds this team to ignore.
    inputs = {other: _blank(team, rows) for other, team in deployed.teams.items()}
    observation = {key: given.get(key, zeros) for key, zeros in inputs[name].observation.items()}
    inputs[name] = Inputs(
        observation,
        given.get(MASK_KEY),
        given.get("reward"),
        inputs[name].present,
        given.get("state"),
        given.get("preference"),
    )
    actions, states = deployed.decide(weights, inputs)
    return actions[name], states[name]


def raw_action(team: DeployedTeam, action: Tree) -> list[Array]:
    """An array for each leaf of the action space."""
    raw = team.codec.actions.to_env(action, jnp)
    return [_inside(part, part.leaf.of(raw)) for part in team.codec.actions.layout.parts]


def trace(function: Traceable, *shapes: Array | jax.ShapeDtypeStruct) -> ClosedJaxpr:
    """The function without what its results do not depend on, which would have to be converted too."""
    with jax.disable_jit():  # jax2onnx 0.17 cannot read a nested call from JAX 0.12
        traced = jax.make_jaxpr(lambda *arrays: function(*arrays))(*shapes)  # a new function: no cached trace
    needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    return ClosedJaxpr(needed, traced.consts)


def _blank(team: DeployedTeam, rows: int) -> Inputs:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *leaf.shape[1:])), team.blank(1))


def _inside(part: ContinuousLeaf | DiscreteLeaf, raw: Array) -> Array:
    """The nearest float32 to a float64 bound may lie outside it."""
    if isinstance(part, DiscreteLeaf) or part.space.dtype != np.float64:
        return raw
    low, high = part.low, part.high
    inner_low, inner_high = low.astype(np.float32), high.astype(np.float32)
    inner_low = np.where(inner_low < low, np.nextafter(inner_low, np.float32(np.inf)), inner_low)
    inner_high = np.where(inner_high > high, np.nextafter(inner_high, np.float32(-np.inf)), inner_high)
    return jnp.minimum(jnp.maximum(raw, inner_low), inner_high)
