from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.model.products import project
from tests.helpers import assert_trees_close


def test_a_gpu_gets_float32_logits_and_their_gradient_from_bfloat16_products_alone():
    rng = np.random.default_rng(0)
    hidden, matrix, direction = (rng.normal(size=shape).astype("f4") for shape in [(2, 5, 16), (24, 16), (2, 5, 24)])

    def on_gpu(hidden, matrix):
        return project(hidden.astype(jnp.bfloat16), matrix, SimpleNamespace(platform="gpu"), jnp.float32)

    @jax.jit
    def run():
        logits, backward = jax.vjp(on_gpu, hidden, matrix)
        return logits, *backward(direction)

    expected = hidden @ matrix.T, direction @ matrix, np.einsum("bxv,bxd->vd", direction, hidden)
    assert_trees_close(run(), expected, 1e-2)
    products = [equation for equation in run.trace().jaxpr.eqns if equation.primitive.name == "dot_general"]
    assert products and {str(operand.aval.dtype) for it in products for operand in it.invars} == {"bfloat16"}
