"""DRIFT's rhythm gate: worked values, and the gradient of the loss behind it."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxreflect.losses.teaching import rhythm_gate
from jaxreflect.methods.registry import METHODS
from tests.methods.teaching import collect, loss_and_gradient

DRIFT = METHODS["drift"]
TEACHER = jnp.array([[2.0, 1.0, 0.0, 0.0, 1.0]])  # With a window of 2 its drops are 1.5, 1.5, 0, 0 and 0.
STUDENT = jnp.array([[1.0, 1.0, 1.0, 0.0, 0.0]])  # Its drops are 0, 0.5, 1, 0.5 and 0.
EVERYWHERE = jnp.ones((1, 5), bool)


def test_the_gate_opens_where_the_teachers_entropy_drops_further():
    assert_allclose(rhythm_gate(STUDENT, TEACHER, EVERYWHERE, window=2, scale=2), [[0.75, 0.5, 0, 0, 0]])
    assert_allclose(rhythm_gate(STUDENT, TEACHER, EVERYWHERE, window=2, scale=1.25), [[1, 0.8, 0, 0, 0]])
    assert not rhythm_gate(TEACHER, TEACHER, EVERYWHERE, window=2, scale=2).any()
    # A rise in the student's entropy is no drop in the teacher's.
    assert not rhythm_gate(-TEACHER, 0 * TEACHER, EVERYWHERE, window=2, scale=2)[0, :2].any()


def test_the_gate_ignores_masked_places_and_has_no_gradient():
    mask = jnp.array([[True, True, True, False, False]])
    spoilt = jnp.where(mask, TEACHER, jnp.nan)
    assert_allclose(rhythm_gate(STUDENT, spoilt, mask, window=2, scale=2), [[0.75, 0.75, 0, 0, 0]])
    assert not jax.grad(lambda values: rhythm_gate(STUDENT, values, mask, window=2, scale=2).sum())(TEACHER).any()


def test_only_the_gated_token_of_a_right_response_is_boosted():
    method, student = DRIFT(distill_only_steps=0, rhythm_window=1, rhythm_scale=1), np.array([0.5, 0.25, 0.25])
    collected = collect(method, ("abc", "abc", "xyz"))
    level, advantage = method.difficulty(collected.state["histories"]["p"]), collected.rows[0].advantages
    # The student leads at all four tokens, by b = 2 exp(-0.2). The teacher's entropy falls only after the second.
    unsure, sure = [0.25, 0.375, 0.375], [0.25, 0.749, 0.001]
    drop = 1.082196 - 0.569955
    weights = 1 + level.mid * np.array([0, drop, 0, 0]) * (2 * np.exp(-0.2) - 1)
    _, gradient = loss_and_gradient(
        method, collected.rows, student=student, teacher=np.array([unsure, unsure, sure, sure])
    )
    expected = -level.policy_weight * advantage * weights[:, None] * (np.eye(3)[0] - student)
    assert_allclose(12 * gradient[0], expected, atol=1e-5)
