"""A layer's matrix product, with derivatives written for XLA's fast CPU kernels."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from tandem.types import BFLOAT16_PRODUCTS, Array

# A thinner layer gains nothing from bfloat16, and it is one that reads observations or writes values.
_WIDE = 64


def product(inputs: Array, weight: Array) -> Array:
    """[..., I] by [I, O]."""
    if inputs.ndim != 2:
        rows = inputs.reshape(math.prod(inputs.shape[:-1]), inputs.shape[-1])
        return product(rows, weight).reshape(*inputs.shape[:-1], weight.shape[1])
    if jax.config.jax_default_matmul_precision != BFLOAT16_PRODUCTS:  # type: ignore[attr-defined]
        return _in_float32(inputs, weight)
    if min(weight.shape) < _WIDE:
        return jnp.matmul(inputs, weight, precision="highest")
    return _in_bfloat16(inputs, weight)


@jax.custom_jvp
def _in_float32(rows: Array, weight: Array) -> Array:
    return rows @ weight


# The usual derivative, written so that the weight's gradient is a product of untransposed matrices.
# XLA's fast CPU kernels take only those: a small network's step is up to a third quicker.
_in_float32.defjvps(
    lambda tangent, _, rows, weight: tangent @ weight,
    lambda tangent, _, rows, weight: jnp.einsum("ib,io->bo", jax.lax.optimization_barrier(rows.T), tangent),
)


@jax.custom_vjp
def _in_bfloat16(left: Array, right: Array) -> Array:
    """Cast by hand, both ways: on a CPU, JAX's precision setting and its derivatives stay in float32."""
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(left, right, precision="default", preferred_element_type=jnp.float32)


def _slopes(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    # Flattening makes XLA really transpose. A mere view would send the product back to float32.
    left, right = (jax.lax.optimization_barrier(x.T.ravel()).reshape(x.T.shape) for x in inputs)
    return _in_bfloat16(slope, right), _in_bfloat16(left, slope)


_in_bfloat16.defvjp(lambda left, right: (_in_bfloat16(left, right), (left, right)), _slopes)
