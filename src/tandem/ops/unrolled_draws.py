"""Random numbers without a loop for each draw, in a CPU's programs. The bits are the same.

On a CPU alone, JAX writes Threefry's rounds as a loop, which XLA runs as eighty small operations. That is
much of a step of a small environment. Only the functions wrapped here change, and none of the user's others.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

from tandem.types import T, Tree, on_cpu


def with_unrolled_draws(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, to be called under `jax.jit`, but not under `vmap` or `grad`."""
    return _wrapped(function) if on_cpu() and _is_possible() else function


def _wrapped(function: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(function)
    def call(*args: Tree) -> T:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        needed = core.ClosedJaxpr(dce_jaxpr(traced.jaxpr, True, instantiate=True)[0], traced.consts)
        # A callback, as for `jax.debug.print`, must keep its order, so that program stays as it is.
        run = core.jaxpr_as_fun(needed) if needed.effects else functools.partial(_call_p.bind, jaxpr=needed)
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(args)))

    return call


@functools.cache
def _is_possible() -> bool:
    """JAX promises little of its lowering's interface, and a version that has changed it must still train."""
    try:
        return "while" not in jax.jit(_wrapped(jax.random.bits)).lower(np.zeros(2, np.uint32)).as_text()
    except Exception:
        return False


def _lower_with(
    context: mlir.LoweringRuleContext, function: Callable[..., Any], args: Tree, rules: Any, **changes: Any
) -> Any:
    parameters = dataclasses.replace(
        context.module_context.lowering_parameters, override_lowering_rules=rules
    )
    module = context.module_context.replace(lowering_parameters=parameters, **changes)
    return mlir.lower_fun(function)(context.replace(module_context=module), *args)


def _lower_call(context: mlir.LoweringRuleContext, *args: Tree, jaxpr: core.ClosedJaxpr) -> Any:
    return _lower_with(context, core.jaxpr_as_fun(jaxpr), args, ((threefry2x32_p, _lower_threefry),))


def _lower_threefry(context: mlir.LoweringRuleContext, *args: Tree) -> Any:
    """As JAX does for a platform with no rule of its own: plain integer arithmetic."""
    return _lower_with(context, threefry2x32_p.bind, args, None, platforms=("tpu",))


_call_p = core.Primitive("with_unrolled_draws")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_call_p, _lower_call)
