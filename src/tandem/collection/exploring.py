"""The exploring policy, compiled for a Python loop, where a call costs more than its arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import jax

from tandem.learn.actor import Actor, ActorState, Weights
from tandem.learn.compilation import Compiled
from tandem.learn.devices import on_one_cpu
from tandem.ops import one_kernel
from tandem.storage.programs import stored
from tandem.types import RawStep, Tree

Explored = tuple[Tree, Tree, ActorState]


def compiled_explore(actor: Actor, copies: int) -> Callable[..., Explored]:
    """`actor.explore` for so many copies of the environment."""
    # A user's own code, which has no identity, may do what a kernel cannot: call back into Python, say.
    if actor.identity and on_one_cpu():
        shapes = [leaf.shape for leaf in jax.tree.leaves(actor.blank_weights().parameters)]
        if one_kernel.fits(copies * len(actor.interface.spaces.agents), shapes):
            return _AsOneKernel(actor, copies)
    return Compiled(actor.explore, actor.settings)


class _AsOneKernel:
    """Or as usual, if this XLA refuses."""

    def __init__(self, actor: Actor, copies: int) -> None:
        kernel = Compiled(one_kernel.fused(actor.explore), actor.settings, xla_options=one_kernel.OPTIONS)
        self._kernel = stored(kernel, "explore", actor.identity, copies)
        self._usual, self.refused = Compiled(actor.explore, actor.settings), False

    def __call__(self, weights: Weights, step: RawStep, state: ActorState) -> Explored:
        if not self.refused:
            try:
                return self._kernel(weights, step, state)[0]
            except jax.errors.JaxRuntimeError:  # it lacks an option, or an operation in a kernel
                self.refused = True
        return self._usual(weights, step, state)
