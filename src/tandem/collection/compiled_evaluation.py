"""Evaluation of an environment that is written in JAX. Episodes stay on the device until they have ended."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.collection.action_change import ActionChange
from tandem.collection.collector import require_finite
from tandem.envs.compiled_copies import CopyState, Program, episode_of, require_legal_actions, typed_like
from tandem.learn.actor import Actor, Weights
from tandem.learn.compilation import Compiled
from tandem.types import Array, Carry, Episode, repeated, select

BLAME = "In evaluation, the policy", "In evaluation, the environment"
_FIRST_TICKS = 256
_SECONDS_A_CALL = 0.25  # Python sees Ctrl-C and shows progress only between calls


class _Playing(NamedTuple):
    copies: CopyState
    carry: Carry
    waiting: Array  # [copies] is yet to start
    info: dict[str, Array]  # [copies] the `info_keys` of each episode's last step
    change: ActionChange


class CompiledPlayer:
    def __init__(self, actor: Actor, program: Program, sampled: bool = False) -> None:
        self._actor, self._program, self._sampled = actor, program, sampled
        self._advance = Compiled(self._play_on, actor.settings, limited=False)

    def play(
        self, weights: Weights, count: int, seeds: Sequence[int], report: Callable[[int, int], None]
    ) -> list[Episode]:
        """An episode for each seed, on that many of `count` copies. `report` hears how far they are."""
        program, copies = self._program, self._program.blank(count)
        info: dict[str, Array] = {key: np.zeros(count, np.float32) for key in program.info_keys}
        carry = repeated(self._actor.blank_carry(), count)
        playing = _Playing(
            copies,
            carry,
            np.arange(count) < len(seeds),
            info,
            ActionChange.empty(copies.step, program.interface.scales_actions),
        )
        padded = np.resize(np.array(seeds, np.uint32), count)
        going_on, steps, ticks = len(seeds), 0, _FIRST_TICKS
        while going_on:
            report(len(seeds) - going_on, steps)
            started = time.perf_counter()
            playing = self._advance(weights, playing, padded, np.int32(ticks))
            step, lengths = jax.device_get((playing.copies.step, playing.copies.length))
            going_on, steps = int(step.alive.sum()), int(lengths.sum())
            require_finite({"action": step.action}, BLAME[0], steps)
            require_finite(step, BLAME[1], steps)
            require_legal_actions(program.stuck(step), program.interface.codec, steps)
            ticks = int(np.clip(ticks * _SECONDS_A_CALL / (time.perf_counter() - started), 1, 4 * ticks))
        ended = jax.device_get(playing._replace(copies=playing.copies._replace(state=[])))
        episodes = [episode_of(ended.copies, ended.info, index) for index in range(len(seeds))]
        return [
            episode._replace(info=ended.change.figures(index) | episode.info)
            for index, episode in enumerate(episodes)
        ]

    def _play_on(self, weights: Weights, playing: _Playing, seeds: Array, ticks: Array) -> _Playing:
        """For at most `ticks`, and no further than a step that is faulty."""

        def unfinished(loop: tuple[_Playing, Array]) -> Array:
            playing, done = loop
            step = playing.copies.step
            sound = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(step)]
            sound += [~jnp.any(flags) for flags in self._program.stuck(step).values()]
            return (done < ticks) & (step.alive | playing.waiting).any() & jnp.stack(sound).all()

        def tick(loop: tuple[_Playing, Array]) -> tuple[_Playing, Array]:
            (copies, carry, waiting, info, change), done = loop
            moving = copies.step.alive | waiting
            if self._sampled:
                keys = jnp.stack([seeds, ~copies.length.astype(jnp.uint32)], 1)
                action, next_carry = self._actor.sample(weights, copies.step, carry, keys)
            else:
                action, next_carry = self._actor.exploit(weights, copies.step, carry)
            copies, moves = self._program.step_from_seeds(copies, action, waiting, seeds)
            after = _Playing(
                copies,
                typed_like(carry, next_carry),
                jnp.zeros_like(waiting),
                select(moves.ended, moves.info, info),
                typed_like(change, change.after(copies.step, moving, jnp)),
            )
            return after, done + 1

        zero: Array = jnp.zeros((), jnp.int32)
        return jax.lax.while_loop(unfinished, tick, (playing, zero))[0]
