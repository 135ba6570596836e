"""One team's deterministic policy as a C99 file, which needs no heap and no library but libm."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.export import c_header
from tandem.export.c_operations import helpers, translate
from tandem.export.c_program import NoCounterpart, Program, in_array
from tandem.export.tracing import decide, raw_action, trace
from tandem.inference.deployed import Deployed
from tandem.learn.actor import Weights
from tandem.spaces.description import MASK_KEY
from tandem.types import Array, select

_LARGEST_CHOICE = 2**24  # float holds every whole number up to here


class Files(NamedTuple):
    source: str
    header: str


def convert(deployed: Deployed, weights: Weights, name: str, stem: str) -> Files:
    """For the team `name`. `stem` is its files' name, without their endings."""
    team, weights = deployed.teams[name], jax.device_get(weights)
    if any(feature.image for feature in jax.tree.leaves(team.codec.features)):
        raise UsageError("This policy reads images, which export to C does not cover: export it as ONNX.")
    sizes, blanks = c_header.sizes_of(team), c_header.observation_parts(team)
    leading = (1, len(team.agents)) if team.agents else (1,)

    def policy(observation: Array, mask: Array, state: Array) -> tuple[Array, ...]:
        usable = jnp.isfinite(observation).all(-1)
        if sizes["state"]:
            usable &= jnp.isfinite(state).all(-1)
        given = _unpacked(jnp.where(usable[..., None], observation, 0), blanks)
        if team.traded_off:
            usable &= (given["preference"] >= 0).all(-1) & (given["preference"] > 0).any(-1)
        if sizes["mask"]:
            given[MASK_KEY] = mask != 0
            usable &= ~team.codec.actions.masks.empty(mask != 0, jnp).any(-1)
        action, after = decide(deployed, weights, name, given | ({"state": state} if sizes["state"] else {}))
        parts = [part.reshape(*leading, -1).astype(jnp.float32) for part in raw_action(team, action)]
        action = jnp.where(usable[..., None], jnp.concatenate(parts, -1), jnp.nan)
        return (action,) if after is None else (action, select(usable, after, state))

    program = Program()
    arrays = {key: in_array(key, (*leading, size), "float") for key, size in sizes.items()}
    arrays["mask"] = in_array("mask", arrays["mask"].shape, "int32_t")
    inputs = [arrays[key] for key in ("observation", "mask", "state")]
    traced = trace(
        policy, *(np.zeros(x.shape, np.float32 if x.type == "float" else np.int32) for x in inputs)
    )
    try:
        # All results are found before any is written, so the caller's arrays may overlap.
        results = [program.stored(result) for result in translate(program, traced, inputs)]
    except NoCounterpart as error:
        raise UsageError(
            f"This policy uses {error}, which export to C does not cover. Use plainer operations in your "
            "own code, or export it as ONNX."
        ) from None
    for key, result in zip(("action", "state"), results, strict=False):
        program.copy(arrays[key], result)
    constants, body, stack = program.finish()
    unused = "".join(
        f"    (void){key};\n" for key in ("observation", "mask", "state") if f"{key}[" not in body
    )
    sections = [
        f'/* {c_header.ORIGIN} See {stem}.h. */\n#include "{stem}.h"',
        "#include <math.h>\n#include <stdint.h>",
        constants,
        *helpers(body),
        f"{c_header.signature(stem)}\n{{\n{unused}{body}\n}}\n",
    ]
    repeat = deployed.actor.settings.action_repeat
    return Files("\n\n".join(filter(None, sections)), c_header.header(team, stem, repeat, stack))


def _unpacked(observation: Array, blanks: Mapping[str, Array]) -> dict[str, Array]:
    """The named inputs that lie end to end in C's `observation`."""
    given, start = {}, 0
    for name, blank in blanks.items():
        size = math.prod(blank.shape)
        part = observation[..., start : start + size].reshape(*observation.shape[:-1], *blank.shape)
        if blank.dtype.kind in "iu":  # C leaves a cast undefined if the number does not fit
            part = jnp.round(jnp.clip(part, -_LARGEST_CHOICE, _LARGEST_CHOICE))
        given[name], start = part.astype(blank.dtype), start + size
    return given
