import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from jaxreflect import losses

FIRST, SECOND = [0, 0, 1, 1], [0, 1, 0, 1]


def test_only_a_reflection_on_a_failure_is_paid():
    assert_array_equal(losses.retry_reward(FIRST, SECOND), [0, 1, np.nan, np.nan])
    assert_array_equal(losses.retry_reward([None, 0], [1, None]), [np.nan, np.nan])


def test_improvement_reward():
    assert_array_equal(losses.improvement_reward(FIRST, SECOND, bonus=10), [0, 11, -10, 1])
    assert_array_equal(losses.improvement_reward(FIRST, SECOND, bonus=0), SECOND)


def test_transition_reward_under_jit():
    table = {"stayed_wrong": 0, "mended": 0.5, "broke": -0.25, "stayed_right": 0.25}
    rewards = jax.jit(losses.transition_reward)(jnp.array(FIRST), jnp.array(SECOND), **table)
    assert_array_equal(rewards, list(table.values()))


def test_schedules():
    assert [losses.hold_then_decay(step, 10, 30) for step in (0, 10, 25, 40, 99)] == [1, 1, 0.5, 0, 0]
    assert [losses.hold_then_decay(step, 2, 0) for step in range(4)] == [1, 1, 0, 0]
    assert [losses.linear_warmup(step, 4) for step in (0, 1, 3, 9)] == [0.25, 0.5, 1, 1]
    assert losses.linear_warmup(0, 0) == 1
