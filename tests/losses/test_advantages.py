import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxreflect.losses import group_advantages


@pytest.mark.parametrize(
    ("options", "first"),
    [({}, 1.4997), ({"eps": 1e-6}, 1.499997), ({"ddof": 0, "eps": 0}, 1.732051), ({"scale": "none"}, 0.75)],
)
def test_worked_example_on_the_host_and_under_jit(options, first):
    expected = [first, -first / 3, -first / 3, -first / 3]
    assert_allclose(group_advantages([1, 0, 0, 0], **options), expected, atol=1e-6)
    jitted = jax.jit(lambda rewards: group_advantages(rewards, **options))
    assert_allclose(jitted(jnp.array([1, 0, 0, 0])), expected, atol=1e-6)


@pytest.mark.parametrize("rewards", [[0] * 4, [1] * 4, [0.1] * 7, [0.3], [None, None], [0.1, None, 0.1, 0.1]])
@pytest.mark.parametrize("scale", ["group", "batch", "none"])
def test_a_flat_group_has_advantage_exactly_zero(rewards, scale):
    assert_array_equal(group_advantages(rewards, scale=scale, eps=0), 0)
    assert_array_equal(group_advantages(jnp.asarray(np.array(rewards, float)), scale=scale, eps=0), 0)


def test_a_missing_reward_stays_out_of_the_baseline():
    assert_array_equal(group_advantages([1, 0, None]), [*group_advantages([1, 0]), 0])


def test_batch_scale_centres_each_group_and_divides_by_one_deviation():
    rewards = np.array([[1.0, 0.0], [4.0, 0.0]])
    expected = np.array([[0.5, -0.5], [2, -2]]) / rewards.std(ddof=1)
    assert_allclose(group_advantages(rewards, scale="batch", eps=0), expected)
