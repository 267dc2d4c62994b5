"""Divergences between a student's and a teacher's next-token distributions."""

import chex
import jax
import jax.numpy as jnp


def _distributions(student: jax.Array, teacher: jax.Array, mask: jax.Array | None) -> list[jax.Array]:
    chex.assert_equal_shape([student, teacher])
    logits = [student, jax.lax.stop_gradient(teacher)]
    if mask is not None:
        chex.assert_shape(mask, student.shape[:-1])
        # Equal logits have divergence 0, and whatever stood there cannot reach the gradient.
        logits = [jnp.where(mask[..., None], side, 0) for side in logits]
    return [jax.nn.log_softmax(side.astype(jnp.float32)) for side in logits]


def _summands(log_a: jax.Array, log_b: jax.Array) -> jax.Array:
    """`a log(a / b)` for each vocabulary entry, with `0 log 0 = 0`."""
    return jnp.exp(log_a) * jnp.where(log_a > -jnp.inf, log_a - log_b, 0)


def _total(summands: jax.Array, clip: float | None) -> jax.Array:
    return (summands if clip is None else jnp.minimum(summands, clip)).sum(-1)


def forward_kl(
    student_logits: jax.Array, teacher_logits: jax.Array, mask: jax.Array | None = None, *, clip: float | None = None
) -> jax.Array:
    """`KL(teacher || student) = sum_v q log(q / p)`. It lifts the tokens that the teacher supports.

    Args:
      student_logits: `[..., V]`.
      teacher_logits: `[..., V]`, which get no gradient.
      mask: `[...]`, true on the spans to train. Elsewhere value and gradient are 0.
      clip: caps each summand from above. The sum may then be negative, and a capped summand has no
        gradient: see `clipped_teacher_mass`.

    Returns:
      `[...]`, in float32.
    """
    student, teacher = _distributions(student_logits, teacher_logits, mask)
    return _total(_summands(teacher, student), clip)


def reverse_kl(
    student_logits: jax.Array, teacher_logits: jax.Array, mask: jax.Array | None = None, *, clip: float | None = None
) -> jax.Array:
    """`KL(student || teacher) = sum_v p log(p / q)`. It lowers the tokens that the teacher rejects.

    Arguments and result are those of `forward_kl`.
    """
    student, teacher = _distributions(student_logits, teacher_logits, mask)
    return _total(_summands(student, teacher), clip)


def clipped_teacher_mass(
    student_logits: jax.Array, teacher_logits: jax.Array, clip: float, *, reverse: bool = False
) -> jax.Array:
    """The teacher's probability `[...]` on the entries whose summand `clip` caps.

    In the forward KL these are the tokens that the teacher most wants raised, and the cap lowers them.
    """
    student, teacher = _distributions(student_logits, teacher_logits, None)
    summands = _summands(student, teacher) if reverse else _summands(teacher, student)
    return jnp.where(summands > clip, jnp.exp(teacher), 0).sum(-1)
