"""The programs that a run would call, with abstract arguments at their largest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jaxreflect.engine import memory, optimizer_state, warmup
from jaxreflect.engine.gradient import HeadInput, teachers_of
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Packing, Traffic
from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.engine.warmup import abstract_params
from jaxreflect.methods.base import Load
from jaxreflect.model import lora
from jaxreflect.model.vision import patches
from jaxreflect.plan import roofline
from jaxreflect.plan.roofline import Cost, orthogonalising_flops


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


def sampler_weights(model: Programs, name: str) -> Iterator[Phase]:
    if model.sampling.needs_copy(params := abstract_params(model)):
        yield Phase(f"{name}: sampler's copy", "sampling", "", model.sampling.cast, (), (params,), (), Cost())


def seeing(model: Programs, prompt_tokens: int) -> Iterator[Phase]:
    """The tower's programs, for the largest crop that a prompt can hold. Its time depends on the data."""
    if not (vision := model.arch.vision):
        return
    crop = patches.largest_crop(vision, prompt_tokens)
    inputs = jax.tree.map(lambda array: array[None].repeat(model.shards, 0), patches.patches_of(vision, crop))
    arguments = abstract_params(model)[vision.key], warmup.abstract(inputs, model.batch_sharding)
    batch = f"{model.shards} x {len(inputs.real[0])} patches"
    yield Phase("vision tower", "learning", batch, model.see, (), arguments, arguments[1], Cost())
    if vision.trained:
        cotangent = warmup.abstract(model.see.eval_shape(*arguments).update(dtype="float32"), model.batch_sharding)
        held, given = (lora.trainable(abstract_params(model)), _cast(model)), (arguments[0], *arguments, cotangent)
        yield Phase("vision tower's gradient", "learning", batch, model.add_tower_gradient, (), given, held, Cost())


def sampling(model: Programs, load: Load, traffic: Traffic, settings: Sampling) -> Iterator[Phase]:
    programs, arch = model.sampling, model.arch
    shape = memory.cache_shape(programs.decoder, model.config, traffic)
    params = warmup.sampler_params(programs)
    copy = params if programs.needs_copy(abstract_params(model)) else ()

    arguments = warmup.prefill_arguments(programs, params, shape)
    batch = f"{programs.shards} x {shape.blocks * shape.block} tokens"
    cost = Cost(roofline.layer_flops(arch, load.contexts, 0, load.context_tokens))
    held = copy, arguments[0], arguments[2]
    yield Phase(f"{load.name}: prefill", "sampling", batch, programs.prefill, (), arguments, held, cost)

    arguments = warmup.decode_arguments(programs, params, shape, settings, shape.slots, shape.reads[-1])
    pool, _, slots, _ = arguments
    batch = f"{programs.shards} x {shape.slots} slots, {shape.pages * shape.page} tokens"
    # Replies of the full length may fill the pool before the slots.
    at_once = max(min(shape.slots, shape.pages * shape.page // load.new_tokens), 1)
    passes = -(-load.contexts * load.samples // (at_once * programs.shards)) * programs.shards
    sizes = load.contexts, load.samples, load.context_tokens, load.new_tokens
    cost = roofline.decode(arch, *sizes, passes, pool.dtype.itemsize, programs.mesh.shape["expert"])
    static = settings.compiled, (0,)
    yield Phase(
        f"{load.name}: decode", "sampling", batch, programs.decode, static, arguments, (copy, pool, slots), cost
    )


def _forward_flops(model: Programs, load: Load, context_tokens: int) -> float:
    return roofline.forward(model.arch, load.contexts, load.samples, context_tokens, load.new_tokens).flops


def _cast(model: Programs) -> Any:
    """The weights that `for_passes` makes anew."""
    pairs = zip(*map(jax.tree.leaves, (warmup.pass_params(model), abstract_params(model))), strict=True)
    return [cast for cast, stored in pairs if cast.dtype != stored.dtype]


def scoring(model: Programs, load: Load, packing: Packing) -> Phase:
    shape = packing.shapes[-1]
    inputs, batch = warmup.abstract_batch(model, shape).to_score, f"{model.shards} x {shape.tokens} tokens"
    program, inputs = (model.values, inputs[:1]) if load.model and model.arch.scalar_head else (model.score, inputs)
    arguments, cost = (warmup.pass_params(model), *inputs), Cost(_forward_flops(model, load, load.context_tokens))
    return Phase(f"{load.name}: scoring", "learning", batch, program, (), arguments, (inputs, _cast(model)), cost)


def learning(
    programs: Programs,
    load: Load,
    packing: Packing,
    terms: Sequence[Term],
    config: OptimizerConfig,
    others: Mapping[str, Programs],
) -> Iterator[Phase]:
    """`terms` are those of one model that are on."""
    covering = tuple(term for term in terms if term.roles is None or load.name in term.roles)
    if not covering:
        return
    # A micro-batch may hold rows of any role, so it has all terms.
    terms, shape, total = tuple(terms), packing.shapes[-1], lora.trainable(abstract_params(programs))
    batch = warmup.abstract_batch(programs, shape, terms, balances=config.balance_weight > 0)
    size, updates = f"{programs.shards} x {shape.tokens} tokens", config.updates_per_step
    models = {teacher: others[teacher.model] if teacher.model else programs for teacher in teachers_of(terms)}
    copies: dict[tuple[str, str | None], Programs] = {(terms[0].trains, None): programs}
    copies |= {(it.weights, it.model): model for it, model in models.items() if it.model or not programs.arch.lora}
    always = total, [_cast(model) for model in copies.values()]

    if config.balance_weight:
        name, cost = (
            f"{load.name}: counting experts",
            Cost(updates * _forward_flops(programs, load, load.context_tokens)),
        )
        inputs = warmup.pass_params(programs), batch.pack, batch.routes, batch.mask
        yield Phase(name, "learning", size, programs.expert_counts, (), inputs, (_cast(programs), batch), cost)

    teachers: list[HeadInput] = []
    for teacher, model in models.items():
        teachers.append(warmup.teacher_input(model, shape))
        if teacher in teachers_of(covering):
            length = (teacher.context and load.teacher_tokens) or load.context_tokens
            cost, name = Cost(updates * _forward_flops(model, load, length)), teacher.model or teacher.weights
            arguments, held = (warmup.pass_params(model), batch.pack), (always, [it.hidden for it in teachers])
            yield Phase(f"{load.name}: {name} pass", "learning", size, model.hidden_states, (), arguments, held, cost)

    yield Phase(
        f"{load.name}: {_its('gradient', terms[0].trains)}",
        "learning",
        size,
        programs.accumulate,
        (terms,),
        (total, warmup.pass_params(programs), batch, teachers),
        (always, [(batch, [it.hidden for it in teachers])] * 2),  # The next micro-batch is on its way.
        Cost(updates * _forward_flops(programs, load, load.context_tokens) * (2 if programs.arch.lora else 3)),
    )


def _its(what: str, model: str) -> str:
    return what if model == POLICY else f"{model}'s {what}"


def optimizer(programs: Programs, config: OptimizerConfig, model: str = POLICY) -> Phase:
    arguments = warmup.optimizer_arguments(programs)
    trained, updates = arguments[0], config.updates_per_step * config.minibatches
    count = sum(leaf.size for leaf in jax.tree.leaves(trained))
    # The weights and the state are read and written, and the gradient is read.
    moved = 3 * 4 * count + 2 * optimizer_state.size_in_bytes(arguments[1])
    cost = Cost(updates * orthogonalising_flops(trained) * (config.name == "muon"), updates * moved)
    return Phase(
        _its("optimizer", model), "optimizer", "", programs.apply_gradient, (config,), arguments, trained, cost
    )
