"""Products of activations with a layer's weight, and what keeps them fast on a CPU and on a GPU."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.model.execution import Execution

_FEW_TOKENS = 48


@dataclasses.dataclass(frozen=True)
class Selected:
    """One layer's matrix among separate arrays.

    On a CPU, slicing a stack copies the matrix, which for a few tokens costs as much as the product. Choosing
    between products copies nothing, and the rest of the layer is still compiled only once.
    """

    matrices: tuple[jax.Array, ...]
    layer: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrices[0].shape


@jax.custom_vjp
def _unfused_cotangent(array: jax.Array) -> jax.Array:
    """The identity. A weight's gradient transposes the cotangent, and on a CPU whatever is fused with that is slow."""
    return array


def _divide_by_one(_: None, cotangent: jax.Array) -> tuple[jax.Array]:
    """XLA drops a barrier before it fuses, but it never computes a division twice."""
    return (cotangent / jax.lax.optimization_barrier(jnp.ones((), cotangent.dtype)),)


_unfused_cotangent.defvjp(lambda array: (array, None), _divide_by_one)


@jax.custom_vjp
def _widening_product(rows: jax.Array, weight: jax.Array) -> jax.Array:
    """Float32 `[N, out]` from bfloat16 operands. A GPU would multiply a float32 cotangent four times slower."""
    return jnp.einsum("ni,oi->no", rows, weight, preferred_element_type=jnp.float32)


def _narrow_products(operands: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """With the cotangent rounded first, as a TPU does by itself."""
    rows, weight = operands
    cotangent = cotangent.astype(rows.dtype)
    to_weight = jnp.einsum("no,ni->oi", cotangent, rows, preferred_element_type=jnp.float32)
    return cotangent @ weight, to_weight.astype(weight.dtype)


_widening_product.defvjp(lambda *operands: (_widening_product(*operands), operands), _narrow_products)


def project(x: jax.Array, weight: jax.Array | Selected, execution: Execution, dtype: Any = None) -> jax.Array:
    """`x [..., in]` times `weight [out, in]`, with the result in `dtype`."""
    rows = x.reshape(-1, x.shape[-1])
    if execution.platform == "gpu" and dtype == jnp.float32 != x.dtype and not isinstance(weight, Selected):
        return _widening_product(rows, weight.astype(x.dtype)).reshape(*x.shape[:-1], -1)
    # XLA's CPU kernel repacks its right operand, so for a few tokens the weight has to be the left one.
    flipped = execution.platform == "cpu" and len(rows) <= _FEW_TOKENS
    if not flipped and not isinstance(weight, Selected):
        result = jnp.einsum("...i,oi->...o", x, weight.astype(x.dtype), preferred_element_type=dtype)
        return _unfused_cotangent(result) if execution.platform == "cpu" else result

    def product(matrix: jax.Array) -> jax.Array:
        operands = (matrix.astype(x.dtype), rows) if flipped else (rows, matrix.astype(x.dtype))
        return jax.lax.dot(*operands, dimension_numbers=(((1,), (1,)), ((), ())), preferred_element_type=dtype)

    if isinstance(weight, Selected):
        result = jax.lax.switch(weight.layer, [functools.partial(product, matrix) for matrix in weight.matrices])
    else:
        result = jax.lax.optimization_barrier(product(weight))  # Or the compiler would swap the operands back.
    return (result.T if flipped else result).reshape(*x.shape[:-1], -1)
