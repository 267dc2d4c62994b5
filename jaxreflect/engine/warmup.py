"""The first time a program is needed, compiles it for all of a run's sizes, so that no later step waits for one."""

import concurrent.futures
import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxreflect.engine import cache as kv
from jaxreflect.engine import squeeze, waves
from jaxreflect.engine.batches import Batch, Work, extras_of
from jaxreflect.engine.gradient import HeadInput, teachers_of
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.programs import Programs, SamplingPrograms
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Sizes
from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.model import lora
from jaxreflect.model.attention import Tree
from jaxreflect.model.decoder import Params, output_matrix, param_shapes
from jaxreflect.model.tokenizer import Tokens


def abstract(tree: Any, shardings: Any) -> Any:
    """The shapes of `tree`, placed by `shardings`, which may be a prefix of it."""

    def leaf(value: Any, sharding: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding)

    return jax.tree.map(leaf, tree, jax.tree.broadcast(shardings, tree))


def abstract_params(programs: Programs) -> Params:
    return abstract(param_shapes(programs.arch), programs.param_shardings)


def optimizer_arguments(programs: Programs) -> tuple[Any, ...]:
    """The trained weights, the optimiser's state, the gradient, its norm and the learning rate."""
    trained = lora.trainable(abstract_params(programs))
    state = abstract(programs.init_state.eval_shape(trained), programs.state_shardings)
    return trained, state, trained, np.float32(1), np.float32(1)


def teacher_input(programs: Programs, tree: Tree) -> HeadInput:
    shape, dtype = (*tree[-1].tokens.shape, programs.arch.width), programs.decoder.execution.dtype
    hidden = jax.ShapeDtypeStruct(shape, dtype, sharding=programs.batch_sharding)
    return HeadInput(hidden, output_matrix(abstract_params(programs)))


def decode_arguments(
    programs: SamplingPrograms, params: Params, wave: waves.Wave, settings: Sampling, width: int
) -> Any:
    tree, length = abstract(wave.prompts, programs.batch_sharding), settings.max_new_tokens
    prompts = abstract(programs.prefill.eval_shape(params, tree), programs.prompt_shardings)
    zeros = np.zeros(wave.members.shape[:3], np.int32).reshape(programs.shards, -1)
    cache = abstract(programs.empty_cache.eval_shape(*zeros.shape, kv.capacity(length)), programs.cache_sharding)
    uniforms = np.zeros((*zeros.shape, min(waves.STRETCH, length)), np.float32)
    recent = np.zeros((*zeros.shape, settings.remembered), np.int32)
    slots = abstract(waves.seat(wave, zeros[:, :width], recent, zeros > 0, uniforms), programs.batch_sharding)
    return cache, programs.for_decoding(params), prompts, slots, np.int32(0), np.int32(0)


def _resized(array: Any, length: int) -> Any:
    return np.zeros((*array.shape[:-1], length), array.dtype)


def _rungs(length: int, rungs: tuple[int, ...]) -> tuple[int, ...]:
    """A length outside the run's belongs to contexts that a method has built, whose others cannot be foreseen."""
    return rungs if length in rungs else (length,)


def _variants(tree: Tree, level: int, rungs: tuple[int, ...]) -> Iterator[Tree]:
    for length in _rungs(tree[level].tokens.shape[-1], rungs):
        levels = list(tree)
        levels[level] = tree[level]._replace(tokens=_resized(tree[level].tokens, length))
        yield tuple(levels)


def _prompt_level(tree: Tree, sizes: Sizes) -> int:
    return min(bool(sizes.prefix), len(tree) - 1)


def _compile(warmed: set[Any], key: Hashable, example: Any, lowered: Iterable[Any]) -> None:
    """`lowered` is lazy, and is not started if an `example` of this shape has been seen."""
    key = key, jax.tree.structure(example), *(leaf.shape for leaf in jax.tree.leaves(example))
    if key not in warmed:
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda own: own.compile(), lowered))
        warmed.add(key)


def sampler(
    programs: SamplingPrograms, params: Params, wave: waves.Wave, settings: Sampling, stop_ids: Tokens, sizes: Sizes
) -> None:
    def lowered() -> Iterator[Any]:
        ladder = waves.widths(wave.members[0, ..., 0].size, settings)
        for tree in _variants(wave.prompts, -1, sizes.prompts):
            yield programs.prefill.lower(params, abstract(tree, programs.batch_sharding))
            for width in ladder:
                arguments = decode_arguments(programs, params, wave._replace(prompts=tree), settings, width)
                yield programs.decode.lower(settings, stop_ids, *arguments)
                if width < ladder[0]:
                    yield programs.compact.lower(arguments[0], arguments[3].seats.sequence)

    if sizes.replies:
        _compile(programs.warmed, (settings, stop_ids, sizes), wave, lowered())


def learner(
    programs: Programs, work: Work, terms: Sequence[Term], config: OptimizerConfig, others: Mapping[str, Programs]
) -> None:
    """Compiles for all of `terms` too, and for those that are left on a step without hints or after annealing."""
    if not (work.batches and work.sizes.replies):
        return
    params, sizes = abstract_params(programs), work.sizes

    def programs_of(teacher: Teacher) -> Programs:
        return others[teacher.model] if teacher.model else programs

    def trees(tree: Tree) -> Iterator[Tree]:
        own = _variants(tree, _prompt_level(tree[:-1], sizes), sizes.prompts)
        every = itertools.chain.from_iterable(_variants(variant, -1, sizes.replies) for variant in own)
        every = itertools.chain.from_iterable(map(squeeze.shapes, every)) if sizes.squeeze else every
        return (abstract(variant, programs.batch_sharding) for variant in every)

    def batches(batch: Batch) -> Iterator[Batch]:
        for tree in trees(batch.tree):
            length = tree[-1].tokens.shape[-1]
            arrays = jax.tree.map(lambda array, length=length: _resized(array, length), batch._replace(tree=()))
            yield abstract(arrays, programs.batch_sharding)._replace(tree=tree)

    def lowered(terms: tuple[Term, ...], batch: Batch) -> Iterator[Any]:
        for resized in batches(batch):
            teachers = [teacher_input(programs_of(own), resized.tree) for own in teachers_of(terms)]
            yield programs.accumulate.lower(terms, lora.trainable(params), params, resized, teachers)

    passing = {own.teacher for own in terms if own.teacher and (own.teacher.context or callable(own.weight))}
    for chosen in dict.fromkeys([work.terms, tuple(terms), tuple(own for own in terms if own.teacher not in passing)]):
        if chosen:
            array = work.batches[0].advantages
            batch = work.batches[0]._replace(
                weights=(array,) * len(chosen), extras=dict.fromkeys(extras_of(chosen), array)
            )
            _compile(programs.warmed, (chosen, sizes), batch, lowered(chosen, batch))
    for teacher, (first, *_) in work.teacher_trees.items():
        model = programs_of(teacher)
        passes = (model.hidden_states.lower(abstract_params(model), tree) for tree in trees(first))
        _compile(model.warmed, sizes, first, passes)
    if config.minibatches > 1:
        old = (programs.score.lower(params, b.tree, b.targets, b.temperature) for b in batches(work.batches[0]))
        _compile(programs.warmed, ("old", sizes), work.batches[0].tree, old)

    def update() -> Iterator[Any]:
        arguments = optimizer_arguments(programs)
        yield from (own.lower(arguments[0]) for own in (programs.zeros_like, programs.norm))
        yield programs.apply_gradient.lower(config, *arguments)

    _compile(programs.warmed, config, (), update())
