"""Turns a step's rows into updated weights."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import flops, routing, seeing, warmup
from jaxreflect.engine.batches import Batch, TeacherPasses, Work, plan_work
from jaxreflect.engine.gradient import BALANCE, HeadInput, Report, teachers_of
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.rows import Row, minibatches
from jaxreflect.engine.sizes import NO_RUN, Sizes
from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params, output_matrix

Others = Mapping[str, tuple[Programs, Params]]  # By name, the other models that may teach.

_ALONE: Others = {}


class Update(NamedTuple):
    params: Params
    state: Any  # The optimiser's.
    metrics: dict[str, float]
    gaps: dict[int, dict[str, np.ndarray]]  # `Report.gaps` as `[T]`, by the index of a row that a teacher saw.
    flops: float = 0  # Of the model's passes, without padding and recomputation.


def _trained_by(terms: Sequence[Term]) -> str:
    [name] = {term.trains for term in terms} or {POLICY}
    return name


def total_gradient(
    programs: Programs, weights: Mapping[str, Params], work: Work, interruptible: bool = True, others: Others = _ALONE
) -> tuple[Params, list[Report]]:
    """The gradient of the whole loss with respect to the model that it trains, and a report on each micro-batch."""
    student, teachers = _trained_by(work.terms), teachers_of(work.terms)
    total, params = programs.zeros_like(lora.trainable(weights[student])), programs.for_passes(weights[student])

    @functools.cache
    def model_of(name: str, other: str | None) -> tuple[Programs, Params]:
        if other:
            return others[other][0], others[other][0].for_passes(others[other][1])
        if programs.arch.lora:  # All share the frozen base.
            return programs, lora.combine(params, lora.trainable(weights[name]))
        return programs, params if name == student else programs.for_passes(weights[name])

    reports: list[Report] = []
    of_features: seeing.Features = {}
    for index, batch in enumerate(work.batches):
        if interruptible:
            hosts.pause()
        views = [
            _teachers_view(*model_of(teacher.weights, teacher.model), work.teacher_passes[teacher][index], batch)
            for teacher in teachers
        ]
        total, report = programs.accumulate(work.terms, total, params, _on_devices(programs, params, batch), views)
        if programs.arch.vision and report.features is not None:
            seeing.add_feature_gradient(programs.arch.vision, of_features, batch.pack, np.asarray(report.features))
        # Waiting for the previous batch keeps the device busy without queueing every batch's memory.
        jax.block_until_ready(reports[-1:])
        reports.append(report._replace(features=None))
    return seeing.with_tower_gradient(programs, params, total, of_features) if of_features else total, reports


def _on_devices(programs: Programs, params: Params, batch: Batch) -> Batch:
    return programs.put(batch._replace(pack=seeing.with_images(programs, params, batch.pack)))


def _teachers_view(programs: Programs, params: Params, passes: TeacherPasses, batch: Batch) -> HeadInput:
    hidden = programs.no_hidden_states(batch.targets.shape[1])
    for pack, sources in passes:
        pack, sources = programs.put((seeing.with_images(programs, params, pack), sources))
        hidden = programs.align(hidden, programs.hidden_states(params, pack), sources)
    return HeadInput(hidden, output_matrix(params))


def update(
    programs: Programs,
    config: OptimizerConfig,
    weights: Mapping[str, Params],
    state: Any,
    rows: Sequence[Row],
    terms: Sequence[Term],
    step: int,
    sizes: Sizes = NO_RUN,
    others: Others = _ALONE,
    rate_factor: float = 1.0,
    interruptible: bool = True,
    penalty: Callable[..., Any] | None = None,
    routes: routing.Routes | None = None,
) -> Update:
    """Learns from `rows`, with terms that all train the same model. Its old weights and state are used up.

    A step with nothing to learn from changes nothing: Adam's momentum does not move the weights either.
    """
    layout = terms, step, programs.config.micro_batch, programs.shards, sizes
    works = [work for own in minibatches(rows, config.minibatches) if (work := plan_work(own, *layout)).batches]
    if programs.arch.experts:
        works = [_with_routes(programs, work, rows, routes) for work in works]
    if sizes.packing and terms:  # Also if this step has nothing to learn, so that no later one waits for the compiler.
        warmup.learner(programs, sizes.packing, terms, config, {name: model for name, (model, _) in others.items()})
    params, rate = weights[student := _trained_by(terms)], config.rate(step) * rate_factor
    if any(term.reads_logits for term in terms):
        works[1:] = [_with_old_logprobs(programs, params, work, interruptible) for work in works[1:]]
    reports: list[list[Report]] = []  # Of each update.
    norms: list[float] = []
    penalties: list[dict[str, jax.Array]] = []
    for _, index in itertools.product(range(config.updates_per_step), range(len(works))):
        # After the first update the old state is gone, so the step can no longer be abandoned.
        may_stop = interruptible and not norms
        if config.balance_weight:
            works[index] = _with_prices(programs, params, works[index], config.balance_weight, may_stop)
        total, latest = total_gradient(programs, {**weights, student: params}, works[index], may_stop, others)
        if penalty:
            fixed = {name: lora.trainable(other) for name, other in weights.items() if name != student}
            total, found = programs.penalise(penalty, total, lora.trainable(params), fixed)
            penalties.append(found)
        norms.append(float(programs.norm(total)))
        if math.isfinite(norms[-1]):
            scalars = np.float32(norms[-1]), np.float32(rate)
            trained, state = programs.apply_gradient(config, lora.trainable(params), state, total, *scalars)
            params = lora.combine(params, jax.block_until_ready(trained))
        del total
        reports.append(latest)
        if len(norms) == 1:  # The first update has just computed the old policy's log-probabilities.
            pairs = zip(works[0].batches, latest, strict=True)
            works[0] = works[0]._replace(
                batches=[batch._replace(old_logprobs=own.old_logprobs) for batch, own in pairs]
            )

    metrics = _means(terms, reports, config.balance_weight > 0) | {
        "grad_norm": sum(norms) / max(len(norms), 1),
        "learning_rate": rate,
        "rows/trained": sum(work.rows_run for work in works),
        "tokens/trained": sum(int(batch.mask.sum()) for work in works for batch in work.batches),
        "updates/non_finite": sum(not math.isfinite(norm) for norm in norms),
    }
    if penalties:
        metrics |= {name: float(np.mean([found[name] for found in penalties])) for name in penalties[0]}
        metrics["loss"] += metrics["loss/weights"]
    gaps = {index: own for pair in zip(works, reports, strict=False) for index, own in _gaps(*pair).items()}
    necessary = config.updates_per_step * sum(_flops(programs, work, others) for work in works)
    return Update(params, state, metrics, gaps, necessary)


def _flops(programs: Programs, work: Work, others: Others) -> float:
    total = 0.0
    for batch in work.batches:
        predicted = int(batch.mask.sum()) * any(term.reads_logits for term in work.terms)
        forward = flops.of_pack(programs.arch, batch.pack) + flops.of_head(programs.arch, predicted)
        total += forward * (2 if programs.arch.lora else 3)
        total += 0 if batch.prices is None else flops.of_pack(programs.arch, batch.pack)
    for teacher, batches in work.teacher_passes.items():
        arch = others[teacher.model][0].arch if teacher.model else programs.arch
        for pack, sources in itertools.chain(*batches):
            total += flops.of_pack(arch, pack) + flops.of_head(arch, int((sources < pack.tokens.shape[1]).sum()))
    return total


def _with_old_logprobs(programs: Programs, params: Params, work: Work, interruptible: bool) -> Work:
    """For rows that are first trained on after the weights have moved."""

    params = programs.for_passes(params)

    def scored(batch: Batch) -> Batch:
        if interruptible:
            hosts.pause()
        present = np.asarray(programs.score(params, *_on_devices(programs, params, batch).to_score))
        return batch._replace(old_logprobs=np.where(np.isnan(batch.old_logprobs), present, batch.old_logprobs))

    return work._replace(batches=[scored(batch) for batch in work.batches])


def _with_routes(programs: Programs, work: Work, rows: Sequence[Row], routes: routing.Routes | None) -> Work:
    def of(batch: Batch, spans: Any) -> np.ndarray:
        if routes is None:
            return routing.unknown(programs.arch, *batch.mask.shape)
        return routes.in_pack(programs.arch, batch.pack, spans, rows)

    pairs = zip(work.batches, work.spans, strict=True)
    return work._replace(batches=[batch._replace(routes=of(batch, spans)) for batch, spans in pairs])


def _with_prices(programs: Programs, params: Params, work: Work, weight: float, interruptible: bool) -> Work:
    """For the balance loss `M sum_e f_e P_e`, where `f_e` of the trained tokens choose expert `e`, whose mean
    probability is `P_e`.

    `f` has no gradient. Once a pass has counted it over all micro-batches, the loss is a plain sum over tokens.
    """
    params, counts = programs.for_passes(params), np.zeros((), np.int64)
    for batch in work.batches:
        if interruptible:
            hosts.pause()
        placed = _on_devices(programs, params, batch)
        counts = counts + np.asarray(programs.expert_counts(params, placed.pack, placed.routes, placed.mask))
    tokens = sum(int(batch.mask.sum()) for batch in work.batches)
    shares = counts / (tokens * programs.arch.layers)
    prices = np.tile(weight * len(shares) * shares / tokens, (programs.shards, 1)).astype(np.float32)
    return work._replace(batches=[batch._replace(prices=prices) for batch in work.batches])


def _means(terms: Sequence[Term], reports: Sequence[Sequence[Report]], balances: bool) -> dict[str, float]:
    """The losses as means over the updates, and the terms' statistics as means over their tokens."""
    metrics = {"loss": 0.0} | {f"loss/{term.name}": 0.0 for term in terms} | ({BALANCE: 0.0} if balances else {})
    sums: dict[str, np.ndarray] = {}
    for losses, means in jax.device_get([(report.losses, report.means) for own in reports for report in own]):
        for name, value in losses.items():
            metrics[name] += float(value) / len(reports)
            metrics["loss"] += float(value) / len(reports)
        for name, pair in means.items():
            sums[name] = sums.get(name, 0) + np.asarray(pair, float)
    return metrics | {name: float(total / count) for name, (total, count) in sums.items() if count}


def _gaps(work: Work, reports: Sequence[Report]) -> dict[int, dict[str, np.ndarray]]:
    found: dict[int, dict[str, np.ndarray]] = {}
    for spans, report in zip(work.spans, reports, strict=True):
        for name, gaps in jax.device_get(report.gaps).items():
            for index, span in spans.items():
                if not np.isnan(gaps[span]).all():
                    found.setdefault(index, {})[name] = gaps[span]
    return found
