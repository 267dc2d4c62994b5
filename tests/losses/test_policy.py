import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import losses


def clipped(log_ratio, advantage, **options):
    """The loss of one token, and its derivative in log p."""

    def loss(logprob):
        return losses.clipped_policy_loss(logprob[None], jnp.zeros(1), jnp.array([advantage]), **options)[0]

    return jax.value_and_grad(loss)(jnp.float32(log_ratio))


@pytest.mark.parametrize(
    ("ratio", "advantage", "options", "expected"),
    [
        (1.0, 2.0, {}, (-2, -2)),
        (1.0, 2.0, {"clip_low": 0.0, "clip_high": 0.0}, (-2, -2)),
        (1.5, 1.0, {}, (-1.2, 0)),
        (1.25, 1.0, {"clip_high": 0.28}, (-1.25, -1.25)),
        (0.5, 1.0, {}, (-0.5, -0.5)),
        (0.5, -1.0, {}, (0.8, 0)),
        (5.0, -1.0, {}, (5, 5)),
        (5.0, -1.0, {"dual_clip": 3.0}, (3, 0)),
    ],
)
def test_clipped_loss_values_and_gradients(ratio, advantage, options, expected):
    assert_allclose(clipped(np.log(ratio), advantage, **options), expected, atol=1e-5)


@pytest.mark.parametrize("advantage", [1.0, 0.0, -1.0])
def test_a_log_ratio_of_100_stays_finite(advantage):
    assert np.isfinite(clipped(100.0, advantage)).all()
    assert np.isfinite(jax.value_and_grad(losses.reference_kl)(-100.0, 0.0)).all()


def test_on_policy_the_loss_reads_zero_but_has_a_gradient():
    def loss(logprobs):
        advantages = losses.group_advantages([1, 0])
        return losses.aggregate(losses.clipped_policy_loss(logprobs, logprobs, advantages), jnp.ones((2, 3)))

    value, gradient = jax.value_and_grad(loss)(-jnp.ones((2, 3)))
    assert abs(value) < 1e-7
    assert (gradient[0] < 0).all() and (gradient[1] > 0).all()


@pytest.mark.parametrize(
    ("mode", "expected"), [("sequence_mean", 2.0), ("token_mean", 1.4), ("fixed_length", 0.875), ("sequence_sum", 3.5)]
)
def test_aggregations_ignore_padding_whatever_it_holds(mode, expected):
    values = jnp.array([[1, 1, 1, 1, jnp.inf], [3, jnp.nan, 9, 9, 9], [9, 9, 9, 9, 9]])
    mask = jnp.arange(5) < jnp.array([[4], [1], [0]])
    assert_allclose(losses.aggregate(values, mask, mode, max_length=4), expected, rtol=1e-6)
    value, gradient = jax.value_and_grad(losses.aggregate)(values, jnp.zeros((3, 5)), mode, 4)
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize(
    ("estimator", "expected"), [("k3", (0.193147, 0.5)), ("k2", (0.240227, 0.693147)), ("k1", (0.693147, 1))]
)
def test_reference_kl(estimator, expected):
    value, (gradient, to_reference) = jax.value_and_grad(losses.reference_kl, (0, 1))(
        jnp.log(0.5), jnp.log(0.25), estimator
    )
    assert_allclose((value, gradient), expected, atol=1e-6)
    assert to_reference == 0


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 2), ({"per_response": True}, 3), ({"per_response": True, "reject": True}, 0)]
)
def test_sampler_correction(options, expected):
    old, mask = jnp.log(jnp.array([2.0, 2.0, 50.0])), jnp.array([True, True, False])
    weights = losses.sampler_correction(old, jnp.zeros(3), mask, cap=3, **options)
    assert_allclose(weights, [expected, expected, 0], rtol=1e-6)


def test_wrong_shapes_are_refused_and_not_broadcast():
    tokens = jnp.zeros((2, 3))
    with pytest.raises(AssertionError):
        losses.clipped_policy_loss(tokens, tokens, jnp.zeros(3))
    with pytest.raises(AssertionError):
        losses.clipped_policy_loss(tokens, tokens[:1], tokens)
    with pytest.raises(AssertionError):
        losses.aggregate(tokens, jnp.ones((2, 1)))
    with pytest.raises(AssertionError):
        losses.forward_kl(tokens, tokens, jnp.ones(3))
