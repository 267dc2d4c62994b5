"""The loss of one micro-batch and its gradient."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreflect.engine.batches import Batch
from jaxreflect.engine.head import forward, map_chunks, token_logprobs
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.model import lora
from jaxreflect.model.attention import take
from jaxreflect.model.decoder import Decoder, Params, by_vocabulary, head_weight, logits, output_matrix, scalars
from jaxreflect.model.vision.config import TRAINED

BALANCE = "loss/balance"


class HeadInput(NamedTuple):
    """The student's or a teacher's view of a batch. Its logits exist only inside a chunk."""

    hidden: Any  # [B, X, D]
    matrix: Any  # [V, D]
    scalar_head: Any = None  # [1, D]


class Report(NamedTuple):
    losses: dict[str, jax.Array]  # Sums, by metric name.
    means: dict[str, tuple[jax.Array, jax.Array]]  # Sum and count, by metric name.
    old_logprobs: jax.Array  # [B, X]
    gaps: dict[str, jax.Array]  # [B, X] by term: its teacher's log-probability less the student's, or NaN.
    features: Any = None  # The gradient `[B, X, F, D]` of the images' features, if the tower is trained.


def teachers_of(terms: tuple[Term, ...]) -> list[Teacher]:
    return list(dict.fromkeys(term.teacher for term in terms if term.teacher))


def batch_loss(
    decoder: Decoder,
    chunk: int,
    terms: tuple[Term, ...],
    student: HeadInput,
    batch: Batch,
    teachers: list[HeadInput],
) -> tuple[jax.Array, Report]:
    """This batch's share of the loss. `teachers` is in the order of `teachers_of(terms)`."""
    slots = [teachers_of(terms).index(term.teacher) + 1 if term.teacher else 0 for term in terms]
    hiddens, matrices, _ = zip(student, *jax.lax.stop_gradient(teachers), strict=True)
    matrices = tuple(by_vocabulary(matrix, decoder.execution) for matrix in matrices)

    def head(piece: Any) -> tuple[list[jax.Array], list[Mapping[str, jax.Array]]]:
        states, targets, temperature = piece
        pairs = zip(states, matrices, strict=True)
        tempered = [logits(state, matrix, decoder.execution) / temperature[..., None] for state, matrix in pairs]
        # On a CPU, a sum of products over [1, C, V] takes twenty times as long as one over [C, V].
        flat = [side.reshape(targets.size, -1) for side in tempered]
        seen = [flat[slot] if slot else None for slot in slots]
        reduced = [dict(term.reduce(flat[0], other)) for term, other in zip(terms, seen, strict=True)]
        shaped = jax.tree.map(lambda values: values.reshape(targets.shape), reduced)
        return [token_logprobs(side, targets) for side in tempered], shaped

    def untaught(piece: Any) -> tuple[list[jax.Array], list[Mapping[str, jax.Array]]]:
        """The compiler drops the teachers' logits, since nothing reads them."""
        (student, *others), reduced = head(piece)
        kept = [jax.tree.map(jnp.zeros_like, own) if slot else own for slot, own in zip(slots, reduced, strict=True)]
        return [student, *map(jnp.zeros_like, others)], kept

    inputs, most = (hiddens, batch.targets, batch.temperature), batch.places[0].size
    reads_logits = any(term.reads_logits for term in terms)
    if not reads_logits:
        outputs = [jnp.zeros_like(batch.advantages)] * len(hiddens), [dict[str, jax.Array]() for _ in terms]
    elif teachers:
        taught = jnp.stack([own != 0 for own, slot in zip(batch.weights, slots, strict=True) if slot]).any(0)
        outputs = map_chunks(untaught, inputs, batch.mask, chunk, most, dearer=(head, taught))
    else:
        outputs = map_chunks(head, inputs, batch.mask, chunk, most)
    packed_old = jnp.where(jnp.isnan(batch.old_logprobs), jax.lax.stop_gradient(outputs[0][0]), batch.old_logprobs)
    # Terms need know neither of packs nor of shards: they see all rows as one [N, T].
    scores = None if student.scalar_head is None else scalars(student.hidden, student.scalar_head)
    (logprobs, reduced), old, scores, rows = jax.tree.map(
        lambda array: take(array, batch.places).reshape(-1, batch.places.shape[-1]),
        (outputs, packed_old, scores, batch._replace(pack=(), places=(), routes=None, prices=None)),
    )
    scores = jnp.zeros_like(old) if scores is None else scores
    sampled = rows.mask & ~jnp.isnan(rows.sampler_logprobs) & reads_logits
    sampler = jnp.where(sampled, rows.sampler_logprobs, old)

    gaps = {
        term.name: jnp.where(weights != 0, outputs[0][slot] - packed_old, jnp.nan)
        for term, slot, weights in zip(terms, slots, batch.weights, strict=True)
        if slot
    }
    losses, means = {}, {"sampler_gap": (jnp.abs(sampler - old).sum(), sampled.sum())}
    for term, slot, own, weights in zip(terms, slots, reduced, rows.weights, strict=True):
        active = weights != 0
        # Elsewhere the teacher may not have been asked, and the result must not depend on whether it was.
        teacher = jnp.where(active, logprobs[slot], old) if slot else old
        own = {name: jnp.where(active, value, 0) for name, value in own.items()} if slot else own
        extras = {name: rows.extras[name] for name in term.extras}
        values = TokenValues(logprobs[0], old, sampler, teacher, rows.advantages, rows.mask, own, active, extras)
        values = values._replace(values=scores, ties=rows.ties[:, 0] if term.compares_rows else None)
        losses[f"loss/{term.name}"] = (weights * jnp.where(active, term.loss(values), 0)).sum()
        for name, value in {**own, **term.statistics(values)}.items():
            counted = active.any(-1) if jnp.ndim(value) == 1 else active
            means[f"{term.name}/{name}"] = (jnp.where(counted, value, 0).sum(), counted.sum())
    return jnp.asarray(sum(losses.values())), Report(losses, means, packed_old, gaps)


def accumulate(
    decoder: Decoder,
    chunk: int,
    terms: tuple[Term, ...],
    total: Params,
    params: Params,
    batch: Batch,
    teachers: list[HeadInput],
) -> tuple[Params, Report]:
    """Adds this batch's gradient with respect to the trainable parameters to `total`."""
    images = batch.pack.images

    def loss(trained: Params, features: Any = None) -> tuple[tuple[jax.Array, Params | None], Report]:
        whole = lora.combine(params, trained) | {"layers": params["layers"]}
        pack = batch.pack if features is None else batch.pack._replace(images=images._replace(features=features))
        result = forward(decoder, whole, pack, sink=trained["layers"], routes=batch.routes)
        student = HeadInput(result.hidden, output_matrix(whole), head_weight(whole))
        value, report = batch_loss(decoder, chunk, terms, student, batch, teachers)
        if result.routing and batch.prices is not None:
            balance = (result.routing.probabilities * batch.mask[..., None] * batch.prices[:, None]).sum()
            value, report = value + balance, report._replace(losses=report.losses | {BALANCE: balance})
        return (value, result.sink), report

    # The layers' matrices may have been cast, but their total is in float32.
    inputs = lora.trainable(params) | {"layers": total["layers"]}, images.features if TRAINED in total else None
    _, backward, report = jax.vjp(loss, *inputs, has_aux=True)
    gradient, of_features = backward((jnp.float32(1), total["layers"]))
    # The layers' gradient has been added to their total already.
    return jax.tree.map(jnp.add, total, gradient) | {"layers": gradient["layers"]}, report._replace(
        features=of_features
    )
