"""Random numbers without a loop for each draw, in a CPU's programs. The bits are the same.

On a CPU alone, JAX writes Threefry's rounds as a loop, which XLA runs as eighty small operations. That is
much of a step of a small environment. Only the functions wrapped here change, and none of the user's others.
`jax.extend` is imported on use, since a stored program does without it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

from tandem.types import T, Tree, on_cpu

if TYPE_CHECKING:
    from jax.extend.core import Primitive

# JAX promises little of its lowering's interface, so a later version keeps its loops until it has been tried.
LATEST_TRIED = (0, 12, 1)


def with_unrolled_draws(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, to be called under `jax.jit`, but not under `vmap` or `grad`."""
    if not on_cpu() or jax.__version_info__ > LATEST_TRIED:
        return function

    @functools.wraps(function)
    def call(*args: Tree) -> T:
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
            return function(*args)  # as under `jax.disable_jit`, or when `jax.debug_nans` runs it again
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        needed, _ = dce_jaxpr(traced.jaxpr, True, instantiate=True)
        run = functools.partial(jax.core.eval_jaxpr, needed, traced.consts)
        if not traced.effects:  # a callback, as for `jax.debug.print`, must keep its order
            run = functools.partial(_primitive().bind, run=run, types=tuple(traced.out_avals))
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(args)))

    return call


@functools.cache
def _primitive() -> Primitive:
    """A call of its `run`, within which Threefry is lowered as for a platform with no rule of its own."""
    from jax.extend.core import Primitive
    from jax.extend.random import threefry2x32_p

    def lower_threefry(context: mlir.LoweringRuleContext, *args: Tree) -> Any:
        return _lower_with(context, threefry2x32_p.bind, args, None, platforms=("tpu",))

    def lower_call(
        context: mlir.LoweringRuleContext, *args: Tree, run: Callable[..., Any], types: Tree
    ) -> Any:
        return _lower_with(context, run, args, ((threefry2x32_p, lower_threefry),))

    primitive = Primitive("with_unrolled_draws")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, run, types: types)
    mlir.register_lowering(primitive, lower_call)
    return primitive


def _lower_with(
    context: mlir.LoweringRuleContext, function: Callable[..., Any], args: Tree, rules: Any, **changes: Any
) -> Any:
    module = context.module_context
    parameters = dataclasses.replace(module.lowering_parameters, override_lowering_rules=rules)
    module = module.replace(lowering_parameters=parameters, **changes)
    return mlir.lower_fun(function)(context.replace(module_context=module), *args)
