"""Many copies of a compiled environment: one pure step for them all, and `BatchedEnv` on top of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.envs.adapters.mask_method import MASK_METHOD, UNCALLABLE
from tandem.envs.calls import Call
from tandem.envs.compiled import Answer, CompiledEnv
from tandem.envs.compiled_answers import AgentAnswers, TeamsAnswers, info_number, info_numbers
from tandem.envs.episode_info import read_info, read_summed, summed_keys
from tandem.envs.protocol import BatchStep, Seeds
from tandem.errors import UsageError, naming
from tandem.ops.xla import float32_products
from tandem.spaces.agent import AgentCodec
from tandem.spaces.description import ONLY_AGENT
from tandem.spaces.goals import SUCCESS
from tandem.spaces.mask_packing import no_legal_action
from tandem.spaces.masks import refuse_late_mask, refuse_unread_mask, warn_of_unobeyed_masks
from tandem.spaces.spec import Codec, Interface
from tandem.spaces.teams import TeamsCodec
from tandem.types import Array, Episode, Joint, Key, RawStep, T, TimeStep, Tree, branch, select

_WIDENINGS = [(np.float32, np.float64), (np.int32, np.int64)]
_RESET_ROUNDS, _FEWEST_RESETS = (
    32,
    16,
)  # the rounds that it takes to reset all copies, and a round's least size


class CopyState(NamedTuple):
    """Where a copy is. In a batch, every leaf has a first axis of copies."""

    state: list[Array]
    key: Key  # the episode's, from which all its randomness comes
    step: RawStep  # the latest, packed
    observation: Tree  # the latest as it was given, if a `RewardObjective` will read it
    length: Array
    returns: dict[str, Array]
    sums: dict[str, Array]  # of the `info_sums` and costs, by metric name


class Moves(NamedTuple):
    """What one step did, for each copy."""

    steps: Array  # environment steps taken
    ended: Array  # its episode has just ended
    info: dict[str, Array]  # the `info_keys`, which count where `ended`


class Program:
    """Steps copies as `Copies` does: one whose episode has ended ignores its action and starts the next."""

    def __init__(self, env: CompiledEnv, interface: Interface) -> None:
        if interface.seating:
            raise UsageError(
                "'opponent' needs a Python environment, and this one is written in JAX. Leave it out, so "
                "that all the agents learn, or let the environment's own `step` play the other seats."
            )
        self.env, self.interface, self._repeat = env, interface, interface.settings.action_repeat
        self._answers = (TeamsAnswers if interface.spaces.several_agents else AgentAnswers)(interface)
        success = [SUCCESS] if isinstance(env.blank_info.get(SUCCESS), np.ndarray) else []
        self.info_keys = tuple(dict.fromkeys((*env.env.info_keys, *interface.settings.info_keys, *success)))
        self._summed = summed_keys(interface.settings, self.info_keys)
        blank_info = {key: info_numbers(value, np) for key, value in env.blank_info.items()}
        read_info(blank_info, self.info_keys)
        read_summed(blank_info, self._summed.values(), interface.settings)
        _check_masks(env, interface)
        self._begin = jax.jit(self._begin_one) if interface.settings.jit else self._begin_one
        self._types = jax.eval_shape(self._begin, np.zeros(2, np.uint32))
        self.step_from_seeds = jax.jit(self._step_from_seeds)

    def blank(self, count: int) -> CopyState:
        """Copies that have yet to start."""
        copies = self._types._replace(step=self.interface.codec.blank())
        zeros = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), copies)
        step = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count, 0), copies.step)
        return zeros._replace(step=step)

    def step(
        self, copies: CopyState, action: Tree, starting: Array, key_of: Callable[[Array], Key]
    ) -> tuple[CopyState, Moves]:
        """Step the copies that are alive, and start each that is `starting` from `key_of(its index)`.

        Under `vmap` a branch costs both its sides, so the branches are taken for the whole batch.
        """
        acting, before = copies.step.alive, copies.length

        def advance() -> tuple[CopyState, dict[str, Array]]:
            moved, info = jax.vmap(self._decide_one)(copies, action)
            return select(acting, moved, copies), info

        no_info: dict[str, Array] = {key: jnp.zeros(acting.shape, jnp.float32) for key in self.info_keys}
        moved, info = branch(jnp.any(acting), advance, lambda: (copies, no_info))
        moves = Moves(moved.length - before, acting & ~moved.step.alive, info)
        return self._restart(moved, starting, key_of), moves

    def _restart(self, copies: CopyState, starting: Array, key_of: Callable[[Array], Key]) -> CopyState:
        """A few at a time, so that the work follows the number of episodes that have ended."""
        count, begin = len(starting), jax.vmap(lambda index: self._begin(key_of(index)))
        size = max(count // _RESET_ROUNDS, _FEWEST_RESETS)
        if size >= count:  # a real branch on a GPU too: a reset may cost far more than the wait for the host
            return jax.lax.cond(
                jnp.any(starting), lambda: select(starting, begin(jnp.arange(count)), copies), lambda: copies
            )

        def start_some(loop: tuple[CopyState, Array]) -> tuple[CopyState, Array]:
            copies, waiting = loop
            (chosen,) = jnp.nonzero(waiting, size=size, fill_value=count)
            begun = begin(jnp.minimum(chosen, count - 1))
            return jax.tree.map(
                lambda old, new: jnp.asarray(old).at[chosen].set(new, mode="drop"),
                (copies, waiting),
                (begun, jnp.zeros(size, bool)),
            )

        return jax.lax.while_loop(lambda loop: loop[1].any(), start_some, (copies, starting))[0]

    def stuck(self, step: RawStep) -> dict[str, Array]:
        """For each agent with a mask: 0 or, where it must act and may not, 1 + the first empty choice."""
        codec = self.interface.codec
        if not isinstance(codec, TeamsCodec):
            return {} if step.mask is None else {ONLY_AGENT: _first_empty(codec, step)}
        assert isinstance(step.observation, Joint)
        teams = step.observation.teams
        flags = {
            name: _first_empty(codec.teams[name], team)
            for name, team in teams.items()
            if team.mask is not None
        }
        return {agent: flags[name][..., i] for name in flags for i, agent in enumerate(codec.members[name])}

    @float32_products()
    def _step_from_seeds(
        self, copies: CopyState, action: Tree, starting: Array, seeds: Array
    ) -> tuple[CopyState, Moves]:
        return self.step(
            copies, action, starting, lambda index: jax.random.PRNGKey(jnp.asarray(seeds)[index])
        )

    @float32_products()
    def _begin_one(self, key: Key) -> CopyState:
        answer = self.env.reset(jax.random.fold_in(key, 0))
        step, returns = self._answers.pack(None, answer, jnp.zeros(self._answers.size, jnp.float32))
        step = step._replace(action=jax.tree.map(jnp.asarray, self.interface.codec.blank().action))
        sums: dict[str, Array] = dict.fromkeys(self._summed, jnp.zeros((), jnp.float32))
        return CopyState(answer.state, key, step, self._kept(answer), jnp.zeros((), jnp.int32), returns, sums)

    def _decide_one(self, copy: CopyState, action: Tree) -> tuple[CopyState, dict[str, Array]]:
        """One decision, held for `action_repeat` steps, or until the episode, its agents or a mask end it."""
        action = typed_like(copy.step.action, action)
        # A NaN stops the run, and until then the environment is spared it.
        raw_action = self._answers.to_env(jax.tree.map(jnp.nan_to_num, action))

        def once(copy: CopyState, parts: Array) -> tuple[CopyState, Array, Answer]:
            length = copy.length + 1
            answer = self.env.step(jax.random.fold_in(copy.key, length), copy.state, raw_action)
            if limit := self.interface.settings.max_episode_steps:
                answer = answer._replace(truncated=answer.truncated | (length >= limit))
            parts = parts + self._answers.parts(copy.observation, raw_action, answer)
            sums = {
                name: copy.sums[name] + info_number(answer.info[key]) for name, key in self._summed.items()
            }
            moved = copy._replace(
                state=answer.state, observation=self._kept(answer), length=length, sums=sums
            )
            return moved, parts, answer

        def again(latest: tuple[CopyState, Array, Answer]) -> Array:
            moved, _, answer = latest
            unfinished = moved.length - copy.length < self._repeat
            return (moved.length == copy.length) | (
                unfinished & ~answer.ended & self._answers.may_hold(copy.step, action, answer)
            )

        parts: Array = jnp.zeros(self._answers.size, jnp.float32)
        if self._repeat == 1:
            moved, parts, answer = once(copy, parts)
        else:
            repeated = jax.jit(once)  # traced once, for both its shapes and the loop
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(repeated, copy, parts)[2])
            with jax.disable_jit(False):  # each copy has its own count, which Python cannot loop over
                moved, parts, answer = jax.lax.while_loop(
                    again, lambda latest: repeated(*latest[:2]), (copy, parts, blank)
                )
        step, earned = self._answers.pack(copy.step, answer, parts)
        returns = jax.tree.map(jnp.add, copy.returns, earned)
        info = {key: info_number(answer.info[key]) for key in self.info_keys}
        return moved._replace(step=step._replace(action=action), returns=returns), info

    def _kept(self, answer: Answer) -> Tree:
        if not self.interface.rewards.added:
            return None
        return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), answer.observation)


def typed_like(old: T, new: T) -> T:
    """A loop's values must keep their types, which arithmetic widens if the user has enabled 64 bits."""

    def narrowed(before: Array, after: Array) -> Array:
        widened = (before.dtype, getattr(after, "dtype", None)) in _WIDENINGS
        return after.astype(before.dtype) if widened else after

    return jax.tree.map(narrowed, old, new)


def _check_masks(env: CompiledEnv, interface: Interface) -> None:
    """Before any step: which masks a compiled environment gives is fixed once it has been traced."""
    warn_of_unobeyed_masks(interface, env.spaces)
    unmasked = [name for name, agent in env.spaces.agents.items() if agent.could_take_mask]
    for agent in env.late_masks:
        if agent in unmasked:
            refuse_late_mask(interface, agent)
    has_masks = any(agent.masked for agent in env.spaces.agents.values())
    if unmasked and not has_masks and callable(getattr(env.env, MASK_METHOD, None)):
        refuse_unread_mask(interface, UNCALLABLE)


def _first_empty(codec: AgentCodec, step: TimeStep) -> Array:
    assert step.mask is not None
    empty = codec.actions.masks.empty(step.mask, jnp if isinstance(step.mask, jax.Array) else np)
    return (step.alive & empty.any(-1)) * (1 + empty.argmax(-1))


def require_legal_actions(stuck: Mapping[str, Array], codec: Codec, step: int) -> None:
    """`stuck` is from `Program.stuck`."""
    for agent, codes in stuck.items():
        if codes.any():
            masks = (codec.agents[agent] if isinstance(codec, TeamsCodec) else codec).actions.masks
            with naming(f"At step {step}"):
                raise no_legal_action(agent, masks.names[int(codes.max()) - 1])


class CompiledCopies:
    """`BatchedEnv` for a Python loop, as in `tandem.check`: one compiled call a step."""

    needs_action = True

    def __init__(self, program: Program, count: int, seeds: Seeds) -> None:
        self.program, self.count, self._seeds = program, count, seeds
        self.copies = self.program.blank(count)
        self.started = [0] * count

    def step(self, action: Tree) -> BatchStep:
        acting = np.asarray(self.copies.step.alive)
        starting, seeds = np.zeros(self.count, bool), np.zeros(self.count, np.uint32)
        for index in np.flatnonzero(~acting).tolist():
            if (seed := self._seeds(index, self.started[index])) is not None:
                starting[index], seeds[index] = True, seed
                self.started[index] += 1
        with jax.disable_jit(not self.program.interface.settings.jit):
            self.copies, moves = self.program.step_from_seeds(self.copies, action, starting, seeds)
        copies, moves = jax.tree.map(np.asarray, (self.copies._replace(state=[]), moves))
        require_legal_actions(
            self.program.stuck(copies.step), self.program.interface.codec, int(copies.length.max())
        )
        ended = np.flatnonzero(moves.ended).tolist()
        episodes = [(index, episode_of(copies, moves.info, index)) for index in ended]
        return BatchStep(copies.step, acting | starting, int(moves.steps.sum()), episodes)

    def call(self, call: Call) -> list[object]:
        env, result = self.program.env.call(call)
        self.program = Program(env, self.program.interface)
        return [result] * self.count

    def close(self) -> None:
        pass


def episode_of(copies: CopyState, info: dict[str, Array], index: int) -> Episode:
    return Episode(
        _floats(copies.returns, index), int(copies.length[index]), _floats(info | copies.sums, index)
    )


def _floats(columns: Mapping[str, Array], index: int) -> dict[str, float]:
    return {name: float(column[index]) for name, column in columns.items()}
