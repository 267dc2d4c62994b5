"""The programs that a run would call, with abstract arguments at their largest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreflect.engine import inference, warmup, waves
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.gradient import HeadInput, teachers_of
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.rows import Row
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.terms import Term
from jaxreflect.engine.warmup import abstract, abstract_params
from jaxreflect.methods.base import Load
from jaxreflect.model import lora
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.plan import roofline
from jaxreflect.plan.roofline import Cost


class Phase(NamedTuple):
    name: str
    kind: str  # Which keys bear on its memory: sampling, learning or optimizer.
    batch: str  # What one call works on, for the report.
    program: Any
    static: tuple[Any, ...]
    arguments: tuple[Any, ...]
    held: Any  # What is alive during the call, arguments included, beside the resident state.
    cost: Cost  # Of all its calls in a step.


def bytes_per_device(tree: Any) -> int:
    leaves = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.ShapeDtypeStruct)]
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)


def _contexts(count: int, length: int) -> list[Tokens]:
    """They share no prefix, which is the dearest case."""
    return [(index,) * length for index in range(count)]


def sampler_weights(model: Programs, name: str) -> Iterator[Phase]:
    if model.sampling.needs_copy(params := abstract_params(model)):
        yield Phase(f"{name}: sampler's copy", "sampling", "", model.sampling.cast, (), (params,), (), Cost())


def sampling(model: Programs, load: Load, settings: Sampling) -> Iterator[Phase]:
    programs, arch, length = model.sampling, model.arch, settings.max_new_tokens
    contexts = _contexts(load.contexts, load.context_tokens)
    planned = waves.plan_waves(programs, contexts, [load.samples] * load.contexts, length)
    wave, own = planned[0], abstract_params(model)
    copied = programs.needs_copy(own)
    params = abstract(jax.eval_shape(programs.cast, own), programs.param_shardings) if copied else own
    copy = params if copied else ()
    shards, count, group = wave.members.shape[:3]
    batch = f"{len(planned)} x {shards * count * group} x ({load.context_tokens} + {length})"

    tree = abstract(wave.prompts, programs.batch_sharding)
    cost = Cost(roofline.layer_flops(arch, load.contexts, 0, load.context_tokens))
    yield Phase(f"{load.name}: prefill", "sampling", batch, programs.prefill, (), (params, tree), (copy, tree), cost)

    arguments = warmup.decode_arguments(programs, params, wave, settings, count * group)
    cache, _, prompts, slots, *_ = arguments
    sizes = load.contexts, load.samples, load.context_tokens, length
    cost = roofline.decode(arch, *sizes, len(planned) * shards, cache.keys.dtype.itemsize)
    held = copy, cache, prompts, slots
    yield Phase(f"{load.name}: decode", "sampling", batch, programs.decode, (settings, (0,)), arguments, held, cost)


def scoring(model: Programs, load: Load) -> Phase:
    count = load.contexts * load.samples
    # Each continuation after a context of its own is the dearest case.
    contexts = _contexts(min(count, model.config.micro_batch * model.shards), load.context_tokens)
    [(_, *inputs)] = inference.scoring_batches(model, contexts, [(0,) * load.new_tokens] * len(contexts))
    held = abstract(tuple(inputs), model.batch_sharding)
    batch = f"{-(-count // len(contexts))} x {len(contexts)} x ({load.context_tokens} + {load.new_tokens})"
    cost = Cost(roofline.forward(model.arch, load.contexts, load.samples, load.context_tokens, load.new_tokens).flops)
    arguments = abstract_params(model), *held, np.float32(1)
    return Phase(f"{load.name}: scoring", "learning", batch, model.score, (), arguments, held, cost)


def learning(
    programs: Programs, load: Load, terms: Sequence[Term], step: int, updates: int, others: Mapping[str, Programs]
) -> Iterator[Phase]:
    params, arch = abstract_params(programs), programs.arch
    total, tokens = lora.trainable(params), (0,) * load.new_tokens
    names = [term.teacher.context for term in terms if term.teacher and term.teacher.context]
    teacher_tokens = load.teacher_tokens or load.context_tokens
    # One micro-batch is enough, if it is a full one: all have its shape.
    contexts = min(load.contexts, programs.config.micro_batch * programs.shards)
    pairs = zip(_contexts(contexts, load.context_tokens), _contexts(contexts, teacher_tokens), strict=True)
    rows = [
        # A teacher's context may differ from sample to sample.
        Row(context, tokens, 1.0, contexts=dict.fromkeys(names, (j, *hinted[1:])), role=load.name)
        for context, hinted in pairs
        for j in range(load.samples)
    ]
    work = plan_work(rows, terms, step, programs.config.micro_batch, programs.shards)
    if not work.batches:
        return
    batch = abstract(work.batches[0], programs.batch_sharding)
    size = math.prod(batch.targets.shape[:2])

    def describe(context_tokens: int) -> str:
        return f"{-(-load.contexts * load.samples // size)} x {size} x ({context_tokens} + {load.new_tokens})"

    teachers: list[HeadInput] = []
    for teacher in teachers_of(work.terms):
        model = others[teacher.model] if teacher.model else programs
        tree = abstract(work.teacher_trees[teacher][0], programs.batch_sharding)
        length = teacher_tokens if teacher.context else load.context_tokens
        cost = Cost(updates * roofline.forward(model.arch, load.contexts, load.samples, length, load.new_tokens).flops)
        held = total, tree, [own.hidden for own in teachers]
        name = f"{load.name}: {teacher.model or teacher.weights} pass"
        yield Phase(
            name, "learning", describe(length), model.hidden_states, (), (abstract_params(model), tree), held, cost
        )
        teachers.append(warmup.teacher_input(model, tree))

    flops = roofline.forward(arch, load.contexts, load.samples, load.context_tokens, load.new_tokens).flops
    yield Phase(
        f"{load.name}: gradient",
        "learning",
        describe(load.context_tokens),
        programs.accumulate,
        (work.terms,),
        (total, params, batch, teachers),
        (total, [(batch, own.hidden) for own in teachers] * 2 or batch),  # The next micro-batch is on its way.
        Cost(updates * flops * (2 if arch.lora else 3)),
    )


def optimizer(programs: Programs, config: OptimizerConfig) -> Phase:
    arguments = warmup.optimizer_arguments(programs)
    trained, updates = arguments[0], config.updates_per_step * config.minibatches
    count = sum(leaf.size for leaf in jax.tree.leaves(trained))
    cost = Cost(bytes=updates * 7 * 4 * count)  # Four arrays are read, and three written.
    return Phase("optimizer", "optimizer", "", programs.apply_gradient, (config,), arguments, trained, cost)
