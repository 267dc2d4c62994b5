"""The fused kernels against the plain path: Splash in Pallas's interpreter, and cuDNN's call through XLA."""

import jax
import numpy as np
import pytest

from jaxreflect.engine import inference
from jaxreflect.engine.mesh import MeshConfig, make_mesh
from jaxreflect.engine.sampler import Sampling
from jaxreflect.model import attention
from jaxreflect.model.attention import Level
from jaxreflect.model.execution import Execution
from jaxreflect.model.kernels import Window
from tests.engine.test_learner import ROWS, TERMS, gradient_and_loss, naive
from tests.helpers import assert_trees_close, tiny_model


def level(lengths, parents, size):
    return Level(np.zeros((2, len(lengths[0]), size), int), np.array(lengths), np.array(parents))


# Padding in every level, an empty prompt, an unused slot, and lengths on both sides of a tile.
TREE = (
    level([[19], [19]], [[0], [0]], 24),
    level([[140, 0], [3, 192]], [[0, 0], [0, 0]], 192),
    level([[150, 1, 77], [192, 0, 130]], [[0, 1, 0], [1, 0, 0]], 192),
)


@pytest.mark.parametrize("fused", ["splash", "cudnn"])
def test_a_kernel_gives_the_values_and_gradients_of_plain_attention_with_and_without_a_window(tiny, fused):
    real = attention.flatten([np.arange(own.tokens.shape[-1]) < own.lengths[..., None] for own in TREE])
    rng = np.random.default_rng(0)
    q, k, v, direction = (rng.normal(0, 0.7, (*real.shape, heads, 16)).astype("f4") for heads in (4, 2, 2, 4))
    mesh = make_mesh(MeshConfig(1, 2, 2), tiny.programs.arch)

    @jax.jit(static_argnums=0)
    def run(kernel, active):
        def attend(q, k, v):
            execution, window = Execution(mesh=mesh, attention=kernel), Window(50, active)
            mixed, _ = attention.tree_attention(execution, TREE, attention.place(TREE), q, k, v, window)
            return mixed * real[..., None, None]

        mixed, backward = jax.vjp(attend, q, k, v)
        return mixed, backward(direction)

    for active in (True, False):
        assert_trees_close(run(fused, active), run("xla", active), 1e-5)


@pytest.mark.tpu
def test_training_and_prefill_with_splash_equal_the_dense_reference(tiny):
    model = tiny_model(attention="splash", micro_batch=16)
    expected = naive(reference_weight=0, forward_weight=0, reverse_weight=0)[1]
    assert_trees_close(gradient_and_loss(model, ROWS, TERMS[:1])[0], expected, 1e-4)
    arguments = tiny.weights["policy"], [row.context for row in ROWS[:2]], 1, Sampling(4), (256,), (0,)
    ours, plain = (inference.sample(own.programs, *arguments) for own in (model, tiny))
    np.testing.assert_allclose([g[0].logprobs for g in ours], [g[0].logprobs for g in plain], atol=1e-5)
