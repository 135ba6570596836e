"""The data that flows between environments, replay and losses, all pytrees, and the ways to combine them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Generic, NamedTuple, NewType, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from typing_extensions import TypeVar

Array: TypeAlias = jax.Array | np.ndarray  # the same code serves compiled loops and Python ones
Key: TypeAlias = Array  # a raw JAX random key
Tree: TypeAlias = Any  # any pytree
RawValue: TypeAlias = Any  # an observation or action as an environment has it, nested as its space is
Info: TypeAlias = Mapping[str, object]  # what an environment gives beside each observation
Shape: TypeAlias = tuple[int, ...]
Metrics: TypeAlias = dict[str, Array]

T = TypeVar("T")

BFLOAT16_PRODUCTS = "BF16_BF16_F32"  # JAX's name for bfloat16 inputs with float32 sums


class TimeStep(NamedTuple):
    """What an environment gives back on a reset or a step. Every leaf has the same leading axes.

    An episode of n steps has n + 1 of these: `first` marks the reset, and the final observation has one
    of its own, with `alive` false.

    Args:
        observation: What the policy may see. For several agents, a `Joint`.
        state: What only critics see: the `critic_only` keys, or the global state; or None.
        mask: Which actions are legal, [..., actions]; or None.
        action: The one that led here: [..., D] scaled to ±1, or an index. For teams, a dict.
        reward: The reward for that action: [...], or [..., objectives].
        discount: The environment's own: 0 on termination, 1 at a time limit.
        first: An episode, or an agent's life, starts here.
        alive: An action is taken from here.

    Example:
        def policy(models, step, memory, context):
            return tandem.ops.Categorical(models["policy"](step.observation), step.mask), memory
    """

    observation: Tree
    state: Tree
    mask: Array | None
    action: Tree
    reward: Array
    discount: Array
    first: Array
    alive: Array


# As it is packed and stored: `observation` is a flat dict of arrays, and everything is in raw units.
RawStep = NewType("RawStep", TimeStep)
# As models read it: frames are stacked, observations normalised and nested again, and rewards scaled.
EncodedStep = NewType("EncodedStep", TimeStep)
Step = TypeVar("Step", bound=TimeStep, default=EncodedStep)


class Joint(NamedTuple):
    """The observation of several agents. The step that holds it has the team's reward and flags."""

    teams: Mapping[str, TimeStep]  # each with an agent axis after the leading ones; `action` is None
    present: dict[str, Array]  # [..., agents] alive, or seeing its final observation


class Trial(NamedTuple):
    """With limits, some of training's episodes are played without noise, to measure their costs."""

    wait: Array  # episodes until this copy's next such one
    running: Array  # every action of the present episode has been the deterministic one


class Carry(NamedTuple):
    """What a policy takes from one decision to the next. Memory and frames are zeros as an episode starts."""

    memory: Tree
    frames: Tree  # earlier raw observations, for frame stacking
    trial: Trial | None = None
    preference: Array | None = None  # [objectives] that of a conditioned run's present training episode


class Row(NamedTuple):
    """What is stored each time an environment answers."""

    step: RawStep
    carry: Carry  # to be read together with `step`
    extras: Tree  # what the algorithm recorded beside `step.action`


class Rollout(NamedTuple):
    rows: Row  # [T, envs]
    written: Array  # [T, envs] false where a copy had nothing to add
    steps: Array  # [] environment steps taken, counting action repeats


class History(NamedTuple, Generic[Step]):
    """The W sequences from which a batch's W × T rows come, for models with memory."""

    memory: Tree  # [W] as stored with the first step of `burn_in`, or of `steps` if that is empty
    burn_in: Step  # [W, burn_in]
    stored: Array  # [W, burn_in] false where a sequence starts before the oldest stored row
    steps: Step  # [W, T + n_step]
    next_index: Array  # [W, T] where in `steps` each row's `next_step` is


class EpisodeStart(NamedTuple, Generic[Step]):
    """How the episodes of B rows began."""

    short: Array  # it is stored whole, and terminates soon. The other fields mean nothing without this
    step: Step  # its first
    reward: Array  # [B, objectives] the discounted sum from there to the row's step
    discount: Array  # what multiplies the value of the row's step


class Batch(NamedTuple, Generic[Step]):
    """B transitions. Losses get it with observations normalised and rewards scaled.

    Args:
        step: Where each starts, [B].
        action: Taken at `step`.
        extras: What was recorded with that action.
        reward: The discounted sum over up to `n_step` steps: [B], or [B, objectives]. Limited costs follow
            the rewards on that last axis.
        discount: What multiplies the value of `next_step`, γ included.
        next_step: Where each ends.
        weight: 0 for padding; otherwise 1, or the importance weight.
        team_returns: By team, each agent's own reward and discount, [B, agents].
        history: The sequences that the rows come from, if the algorithm has a memory.
        inner_discounts: The sum of the discounts of the states between the two steps.
        successor: The step directly after `step`, where `smoothness` needs it and `next_step` is later.
        preference: In a conditioned run, the one that each row is learnt for, [B, objectives].
        episode_start: In a conditioned run, each row's first step and its rewards since.
        objective_discounts: With the setting `gammas`, a `discount` for each part of `reward`.

    Example:
        def loss(models, batch, context):
            target = batch.reward + batch.discount * context.targets["v"](batch.next_step.observation)[:, 0]
            return batch.mean((models["v"](batch.step.observation)[:, 0] - target) ** 2)
    """

    step: Step
    action: Tree
    extras: Tree
    reward: Array
    discount: Array
    next_step: Step
    weight: Array
    team_returns: dict[str, tuple[Array, Array]]
    history: History[Step] | None
    inner_discounts: Array | None = None
    successor: Step | None = None
    preference: Array | None = None
    episode_start: EpisodeStart[Step] | None = None
    objective_discounts: Array | None = None

    def mean(self, values: Array) -> Array:
        """Average over the rows, by their weights and without padding.

        Args:
            values: One for each row, shaped as `weight` is.

        Returns:
            A scalar.
        """
        if values.shape != self.weight.shape:
            raise ValueError(f"Expected a value for each row, {self.weight.shape}, but got {values.shape}.")
        return jnp.sum(jnp.where(self.weight > 0, values, 0) * row_shares(self.weight))

    def team(self, name: str) -> Batch[Step]:
        """Take one team's own transitions.

        Args:
            name: The team's.

        Returns:
            A batch in which every leaf has an agent axis, and dead agents weigh nothing.
        """
        step = team_step(self.step, name)
        history = self.history and self.history._replace(
            memory=self.history.memory[name],
            burn_in=team_step(self.history.burn_in, name),
            steps=team_step(self.history.steps, name),
        )
        weight = jnp.where(step.alive, self.weight[:, None], 0)
        reward, discount = self.team_returns[name]
        next_step = team_step(self.next_step, name)
        inner = (
            None if self.inner_discounts is None else jnp.where(step.alive, self.inner_discounts[:, None], 0)
        )
        return Batch(
            step, self.action[name], self.extras, reward, discount, next_step, weight, {}, history, inner
        )


class Episode(NamedTuple):
    """A finished episode, for logs and evaluation."""

    returns: dict[str, float]  # "return", and "return/<name>" for each objective or team
    length: int  # in environment steps
    info: dict[str, float]  # the `info_keys` of its last step, and its sums and costs
    unseen: Mapping[str, str] = {}  # limited costs that its copy's `info` has never had, each with a hint


def team_step(step: Step, name: str) -> Step:
    """One team's part of a joint step, with that team's previous actions."""
    return step.observation.teams[name]._replace(action=None if step.action is None else step.action[name])


def row_shares(weight: Array) -> Array:
    """Weights that sum to one, or to zero if every row is padding."""
    return weight / jnp.maximum(weight.sum(), 1e-12)


def select(condition: Array, if_true: T, if_false: T | None = None, xp: ModuleType = jnp) -> T:
    """`where` over pytrees, with `condition` on the leading axes. `if_false` defaults to zeros."""
    if if_false is None:
        if_false = jax.tree.map(xp.zeros_like, if_true)

    def choose(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(condition, condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    return jax.tree.map(choose, if_true, if_false)


def by_agent(flags: Mapping[str, Array], if_true: Tree, if_false: Tree) -> Tree:
    """`select` on dicts by team, with each team's `flags` [..., agents]. None stays None."""
    return if_true and {name: select(flags[name], part, if_false[name]) for name, part in if_true.items()}


def repeated(tree: T, count: int) -> T:
    return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count, 0), tree)


def batched(tree: T) -> T:
    """As a batch of one."""
    return jax.tree.map(lambda leaf: leaf[None], tree)


def unbatched(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf[0], tree)


def stack(trees: Sequence[T], xp: ModuleType = np) -> T:
    """Equal pytrees as one, with a new first axis."""
    structure: Tree = jax.tree.structure(trees[0])
    leaves, count = jax.tree.leaves(list(trees)), structure.num_leaves  # flattened at once, which is quicker
    assert len(leaves) == count * len(trees)
    return structure.unflatten([xp.array(leaves[index::count]) for index in range(count)])


def on_cpu() -> bool:
    """Whether the learner's programs are for a CPU, and not an accelerator."""
    return jax.default_backend() == "cpu"


def branch(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`jax.lax.cond` on a CPU. A GPU would stop for the host to choose, so it computes both sides."""
    if on_cpu():
        return jax.lax.cond(condition, if_true, if_false)
    return jax.tree.map(functools.partial(jnp.where, condition), if_true(), if_false())


def run_if(condition: Array | bool, compute: Callable[[], T]) -> T:
    """`compute()`, or zeros of the same shapes if the traced `condition` is false."""
    if condition is True:
        return compute()

    def zeros() -> T:
        return jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), jax.eval_shape(compute))

    return branch(jnp.asarray(condition), compute, zeros)


def check_shapes(**arrays: tuple[Array, str]) -> None:
    """Check arrays against axis names, e.g. `q=(q, "B N"), reward=(reward, "B")`."""
    sizes: dict[str, int] = {}
    for name, (array, pattern) in arrays.items():
        axes = pattern.split()
        if len(axes) != array.ndim or any(
            sizes.setdefault(a, n) != n for a, n in zip(axes, array.shape, strict=True)
        ):
            raise ValueError(f"'{name}' should be [{', '.join(axes)}] with {sizes}, but is {array.shape}.")
