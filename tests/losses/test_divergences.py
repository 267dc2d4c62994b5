import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from jaxreflect.losses import forward_kl, reverse_kl
from jaxreflect.losses.divergences import clipped_teacher_mass

STUDENT, TEACHER = jnp.log(jnp.array([0.2, 0.5, 0.3])), jnp.log(jnp.array([0.6, 0.3, 0.1]))


@pytest.mark.parametrize(
    ("divergence", "value", "gradient"),
    [(forward_kl, 0.396058, [-0.4, 0.2, 0.2]), (reverse_kl, 0.365274, [-0.292777, 0.072776, 0.220001])],
)
def test_values_and_gradients(divergence, value, gradient):
    found, (to_student, to_teacher) = jax.value_and_grad(divergence, (0, 1))(STUDENT + 7, TEACHER)
    assert_allclose(found, value, atol=2e-6)
    assert_allclose(to_student, gradient, atol=2e-6)
    assert not to_teacher.any()


def test_the_vocabulary_clip_lowers_the_token_that_the_teacher_prefers():
    value, gradient = jax.value_and_grad(forward_kl)(STUDENT, TEACHER, clip=0.05)
    assert_allclose(value, -0.213109, atol=1e-6)
    assert_allclose(gradient, [0.08, -0.1, 0.02], atol=1e-6)
    assert_allclose(reverse_kl(STUDENT, TEACHER, clip=0.05), -0.119722, atol=1e-6)
    assert_allclose(clipped_teacher_mass(STUDENT, TEACHER, "forward", clip=0.05), 0.6, atol=1e-6)
    assert_allclose(clipped_teacher_mass(STUDENT, TEACHER, "reverse", clip=0.05), 0.4, atol=1e-6)


@pytest.mark.parametrize("divergence", [forward_kl, reverse_kl])
def test_outside_the_span_there_is_no_value_and_no_gradient(divergence):
    student, teacher = jnp.stack([STUDENT, STUDENT * jnp.nan]), jnp.stack([TEACHER, TEACHER])
    mask = jnp.array([True, False])
    assert_allclose(divergence(student, teacher, mask), [divergence(STUDENT, TEACHER), 0], atol=1e-7)
    gradient = jax.grad(lambda logits: divergence(logits, teacher, mask).sum())(student)
    assert gradient[0].all() and (gradient[1] == 0).all()


def test_a_token_that_the_teacher_rules_out_adds_nothing():
    value, gradient = jax.value_and_grad(forward_kl)(STUDENT, jnp.log(jnp.array([1.0, 0, 0])))
    assert_allclose(value, -jnp.log(0.2), rtol=1e-6)
    assert_allclose(gradient, [-0.8, 0.5, 0.3], atol=1e-6)


def test_half_precision_logits_are_normalised_in_float32():
    assert forward_kl(STUDENT.astype(jnp.bfloat16), TEACHER.astype(jnp.bfloat16)).dtype == jnp.float32
