"""A small function as one CPU kernel, where XLA would hand each of its operations to a pool of threads.

XLA compiles its own small loops so. The attribute that asks for it is undocumented, and an XLA that does not
know it compiles the function as usual.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters.partial_eval import dce_jaxpr

from tandem.types import Array, Shape, T, Tree

# A kernel can call no library, so its products must be left to XLA's own code.
OPTIONS: dict[str, object] = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_multi_thread_eigen": False}
# That code is vectorised up to these sizes, and many times slower than a library past them.
_MOST_ROWS, _WIDEST = 32, 128


def fits(rows: int, parameters: Iterable[Shape]) -> bool:
    """Whether networks with parameters of these shapes run sooner as one kernel, on so many rows."""
    return rows <= _MOST_ROWS and all(
        len(shape) <= 2 and max(shape, default=0) <= _WIDEST for shape in parameters
    )


def fused(function: Callable[..., T]) -> Callable[..., tuple[T, Array]]:
    """`function`, to be jitted with `OPTIONS`. It may hold no scatter, sort or callback.

    Its result comes with a number that means nothing, but which the program must return.
    """

    @functools.wraps(function)
    def call(*args: Tree) -> tuple[T, Array]:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr, used = dce_jaxpr(traced.jaxpr, True)

        @jax.jit
        def kernel(*inputs: Array) -> tuple[list[Array], Array]:
            # Before JAX 0.12, XLA aborts the process if simplifying leaves an input unread. This reads all.
            firsts = [leaf.ravel()[0].astype(jnp.float32) for leaf in inputs if leaf.size]
            return jax.core.eval_jaxpr(jaxpr, traced.consts, *inputs), functools.reduce(jnp.add, firsts)

        results, number = kernel(
            *(leaf for leaf, read in zip(jax.tree.leaves(args), used, strict=True) if read)
        )
        marked = set_xla_metadata(number, xla_cpu_small_call=True, inlineable=False)
        return jax.tree.unflatten(jax.tree.structure(shapes), results), marked

    return call
