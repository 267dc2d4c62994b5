"""The first time a program is needed, compiles it for all of a run's shapes, so that no later step waits for one."""

import concurrent.futures
import ctypes
import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxreflect.engine import packing, replies, routing, seeing
from jaxreflect.engine.batches import Batch, batch_of
from jaxreflect.engine.cache import CacheShape
from jaxreflect.engine.gradient import HeadInput, teachers_of
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.programs import COPIES, Programs, SamplingPrograms
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Packing, PackShape
from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params, output_matrix, param_shapes
from jaxreflect.model.tokenizer import Tokens


def abstract(tree: Any, shardings: Any) -> Any:
    """The shapes of `tree`, placed by `shardings`, which may be a prefix of it."""

    def leaf(value: Any, sharding: Any) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)  # An optimiser may hold a key.
        return jax.ShapeDtypeStruct(value.shape, dtype, sharding=sharding)

    return jax.tree.map(leaf, tree, jax.tree.broadcast(shardings, tree))


def abstract_params(programs: Programs) -> Params:
    return abstract(param_shapes(programs.arch), programs.param_shardings)


def optimizer_arguments(programs: Programs) -> tuple[Any, ...]:
    """The trained weights, the optimiser's state, the gradient, its norm and the learning rate."""
    trained = lora.trainable(abstract_params(programs))
    state = abstract(programs.init_state.eval_shape(trained), programs.state_shardings)
    return trained, state, trained, np.float32(1), np.float32(1)


def pass_params(programs: Programs) -> Params:
    """The shapes of `programs.for_passes`."""
    params = abstract_params(programs)
    layers = programs.cast_layers.eval_shape(params["layers"])
    return params | {"layers": abstract(layers, programs.param_shardings["layers"])}


def abstract_batch(programs: Programs, shape: PackShape, terms: Sequence[Term] = (), balances: bool = False) -> Batch:
    packed = packing.lay_out([], {}, shape, programs.shards)
    packed = packed._replace(
        pack=packed.pack._replace(images=seeing.no_images(programs.decoder, packed.pack.tokens.shape))
    )
    batch = batch_of(packed, [], dict.fromkeys(terms, ()))
    if experts := programs.arch.experts:
        prices = np.zeros((programs.shards, experts.count), np.float32) if balances else None
        batch = batch._replace(routes=routing.unknown(programs.arch, *batch.mask.shape), prices=prices)
    return abstract(batch, programs.batch_sharding)


def teacher_input(programs: Programs, shape: PackShape) -> HeadInput:
    hidden = abstract(programs.no_hidden_states.eval_shape(shape.tokens), programs.batch_sharding)
    return HeadInput(hidden, output_matrix(abstract_params(programs)))


def sampler_params(programs: SamplingPrograms) -> Params:
    return abstract(programs.cast.eval_shape(param_shapes(programs.arch)), programs.copy_shardings)


def abstract_pool(programs: SamplingPrograms, shape: CacheShape) -> jax.ShapeDtypeStruct:
    return abstract(programs.empty_pool.eval_shape(programs.shards, shape.pages, shape.page), programs.pool_sharding)


def prefill_arguments(programs: SamplingPrograms, params: Params, shape: CacheShape) -> tuple[Any, ...]:
    images = seeing.no_images(programs.decoder, (programs.shards, shape.blocks * shape.block))
    chunk = replies.empty_chunk(programs.shards, shape)._replace(images=images)
    return abstract_pool(programs, shape), params, abstract(chunk, programs.batch_sharding)


def decode_arguments(
    programs: SamplingPrograms, params: Params, shape: CacheShape, settings: Sampling, width: int, reads: int
) -> tuple[Any, ...]:
    kernel = programs.decoder.execution.decode_attention
    slots = replies.seat([()] * programs.shards, settings, shape, kernel, width, reads)
    slots = replies.with_shifts(slots, (), programs.arch.vision)
    pool = abstract_pool(programs, shape)
    return pool, programs.for_decoding(params), abstract(slots, programs.batch_sharding), np.int32(0)


def _compile(warmed: set[Any], key: Hashable, lowered: Iterable[Any]) -> None:
    """`lowered` is lazy, and is not started if `key` has been seen."""
    if key not in warmed:
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda program: program.compile(), lowered))
        warmed.add(key)
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)  # glibc would keep what the compiler's threads have freed: some hundreds of megabytes.


def sampler(programs: SamplingPrograms, params: Params, shape: CacheShape, settings: Sampling, stops: Tokens) -> None:
    def lowered() -> Iterator[Any]:
        shapes = abstract(params, jax.tree.map(lambda leaf: leaf.sharding, params))
        pages = abstract(np.zeros((programs.shards, COPIES), np.int32), programs.batch_sharding)
        yield programs.prefill.lower(*prefill_arguments(programs, shapes, shape))
        yield programs.copy_pages.lower(abstract_pool(programs, shape), pages, pages)
        for width, reads in itertools.product(shape.widths, shape.reads):
            arguments = decode_arguments(programs, shapes, shape, settings, width, reads)
            yield programs.decode.lower(settings.compiled, stops, *arguments)

    _compile(programs.warmed, (shape, settings.compiled, stops), lowered())


def scorer(programs: Programs, sizes: Packing, measure: str = "score") -> None:
    program = getattr(programs, measure)
    batches = (abstract_batch(programs, shape) for shape in sizes.shapes)
    lowered = (program.lower(pass_params(programs), *batch.to_score) for batch in batches)
    _compile(programs.warmed, (measure, sizes), lowered)


def valuer(programs: Programs, sizes: Packing) -> None:
    packs = (abstract_batch(programs, shape).pack for shape in sizes.shapes)
    _compile(programs.warmed, ("values", sizes), (programs.values.lower(pass_params(programs), pack) for pack in packs))


def learner(
    programs: Programs, sizes: Packing, terms: Sequence[Term], config: OptimizerConfig, others: Mapping[str, Programs]
) -> None:
    """Compiles for all of `terms`, and for those that are left on a step without hints or after annealing."""

    def programs_of(teacher: Teacher) -> Programs:
        return others[teacher.model] if teacher.model else programs

    def lowered() -> Iterator[Any]:
        params, arguments = pass_params(programs), optimizer_arguments(programs)
        passing = {term.teacher for term in terms if term.teacher and (term.teacher.context or callable(term.weight))}
        choices = dict.fromkeys([tuple(terms), tuple(term for term in terms if term.teacher not in passing)])
        for chosen, shape in itertools.product(filter(None, choices), sizes.shapes):
            teachers = [teacher_input(programs_of(teacher), shape) for teacher in teachers_of(chosen)]
            batch = abstract_batch(programs, shape, chosen, balances=config.balance_weight > 0)
            yield programs.accumulate.lower(chosen, arguments[0], params, batch, teachers)
        for model, shape in itertools.product(dict.fromkeys(map(programs_of, teachers_of(tuple(terms)))), sizes.shapes):
            batch, hidden = abstract_batch(model, shape), teacher_input(model, shape).hidden
            yield model.hidden_states.lower(pass_params(model), batch.pack)
            yield model.no_hidden_states.lower(shape.tokens)
            yield from (
                model.align.lower(hidden, teacher_input(model, it).hidden, batch.targets) for it in sizes.shapes
            )
        for batch in (abstract_batch(programs, shape) for shape in sizes.shapes if config.balance_weight):
            yield programs.expert_counts.lower(params, batch.pack, batch.routes, batch.mask)
        yield from (program.lower(arguments[0]) for program in (programs.zeros_like, programs.norm))
        yield programs.apply_gradient.lower(config, *arguments)

    _compile(programs.warmed, (tuple(terms), tuple(others), sizes, config, programs.apply_gradient), lowered())
    if config.minibatches > 1:
        scorer(programs, sizes)
