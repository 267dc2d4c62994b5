"""Compiles each phase of a run, and adds up what one chip has to hold."""

import concurrent.futures
import dataclasses
import logging
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax

from jaxreflect import plugins
from jaxreflect.engine.chips import GIB
from jaxreflect.engine.mesh import inefficiencies, make_mesh
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Traffic
from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.engine.warmup import abstract_params, optimizer_arguments
from jaxreflect.errors import UserError
from jaxreflect.methods.base import all_trained, has_scalar_head
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture, read_architecture
from jaxreflect.model.remote import is_remote
from jaxreflect.plan import cards, phases, slices
from jaxreflect.plan.phases import Phase, bytes_per_device
from jaxreflect.plan.retarget import retarget
from jaxreflect.plan.slices import Slice
from jaxreflect.run import models
from jaxreflect.run.checks import method_checks
from jaxreflect.run.environments import open_world
from jaxreflect.run.settings import ModelConfig, Resolved
from jaxreflect.run.sizing import EVALUATION, PromptLengths, Sizing, has_optimizer, local_loads
from jaxreflect.run.xla import determinism

logger = logging.getLogger(__name__)

_ASSUMED_PROMPT_TOKENS = 512
# The ways in which the compiler says how much memory it lacked. Only the last counts the arguments.
_OVERFLOW = re.compile(r"(HLO temporaries \(|Allocation \(size=|Used )([\d.]+)([KMGT]?)(\)| of \S+ hbm)")


@dataclasses.dataclass(frozen=True)
class Measured:
    phase: Phase
    peak: int  # Bytes on one chip, with all that is resident.
    compiled: Any  # None if the compiler gave up for lack of memory.


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Resolved
    tpu: Slice
    programs: Programs
    resident: Mapping[str, int]  # Bytes on one chip.
    phases: Sequence[Measured]  # Empty if the resident state alone is too large.
    notes: Sequence[str]

    @property
    def peak(self) -> int:
        return max((own.peak for own in self.phases), default=sum(self.resident.values()))

    @property
    def fits(self) -> bool:
        return self.peak <= self.tpu.chip.memory and all(own.compiled for own in self.phases)


def make_plan(config: Resolved, tpu: Slice) -> Plan:
    config, changed_keys = retarget(config, tpu)
    determinism.configure(config.settings.engine.deterministic)
    config = dataclasses.replace(config, method=method_checks.with_lag(config))
    settings, method = config.settings, config.method
    open_world(settings, method, [])  # It refuses what a run would.
    arch, devices = _architecture(settings.model), slices.devices(tpu)

    prompt_tokens = settings.rollout.max_prompt_tokens or min(_ASSUMED_PROMPT_TOKENS, arch.max_positions // 2)
    if prompt_tokens + settings.rollout.max_new_tokens > arch.max_positions:
        raise UserError(
            f"Prompts of {prompt_tokens} tokens and {settings.rollout.max_new_tokens} new ones exceed the model's "
            f"window of {arch.max_positions}. Lower rollout.max_prompt_tokens or rollout.max_new_tokens."
        )
    with plugins.blame_plugin(config.method_name):
        loads = local_loads(config, prompt_tokens)
        local = (name for name in method.other_models() if not is_remote(name))
        names = dict.fromkeys([*local, *(load.model for load in loads if load.model)])
    archs, lengths = {name: models.open_source(name).arch for name in names}, PromptLengths(0, *[prompt_tokens] * 2)
    mesh = make_mesh(settings.mesh, arch, devices)
    trained = models.adapted(arch, settings.lora, has_scalar_head(method), settings.model.train_tower)
    sizing = Sizing(config, trained, mesh, loads, lengths, archs)
    programs = sizing.programs
    others = {name: sizing.programs_for(it, make_mesh(settings.mesh, it, devices)) for name, it in archs.items()}

    params = abstract_params(programs)
    state = {POLICY: params} | ({"optimizer": optimizer_arguments(programs)[1]} if has_optimizer(config) else {})
    for name in (name for name in all_trained(method) if name != POLICY):
        state |= {name: lora.trainable(params), f"{name}'s optimizer": state["optimizer"]}
    state |= dict.fromkeys(method.snapshots(), lora.trainable(params))
    state |= {name: abstract_params(own) for name, own in others.items()}
    resident = {name: bytes_per_device(tree) for name, tree in state.items()}

    notes = inefficiencies(programs.mesh, arch, settings.rollout.prompts * settings.rollout.group_size)
    notes += changed_keys
    if settings.rollout.max_prompt_tokens is None:
        notes.append(f"Prompts are assumed to have {prompt_tokens} tokens. Set rollout.max_prompt_tokens.")
    if sum(resident.values()) > tpu.chip.memory:
        return Plan(config, tpu, programs, resident, [], notes)

    notes.append(f"Sizes for each data shard: {sizing.describe()}.")
    results = _compile(list(_phases(sizing, others)))
    # Programs stay loaded once they have run.
    code = {_program_of(phase): compiled.memory_analysis() for phase, compiled, _ in results if compiled}
    resident["programs"] = sum(analysis.generated_code_size_in_bytes for analysis in code.values())
    below = sum(resident.values())
    measured = [Measured(phase, below + bytes_per_device(phase.held) + more, own) for phase, own, more in results]
    return Plan(config, tpu, programs, resident, measured, notes)


def _architecture(config: ModelConfig) -> Architecture:
    if not config.shape:
        return models.configured(models.open_source(config.name), config).arch
    try:
        return read_architecture(config.shape, config.image_options)
    except UserError as error:
        raise UserError(f"Cannot use model.shape: {error}") from None


def _phases(sizing: Sizing, others: Mapping[str, Programs]) -> Iterator[Phase]:
    settings, programs, loads = sizing.config.settings, sizing.programs, sizing.loads
    terms, trained = sizing.config.method.terms(settings.rollout), all_trained(sizing.config.method)

    def on_at(step: int) -> list[Term]:
        return [it for it in terms if not it.teacher or (it.weight(step) if callable(it.weight) else it.weight)]

    dearest = max(map(on_at, range(min(settings.steps, 10_000))), key=len)
    for name in dict.fromkeys(load.model for load in loads if load.sampled):
        yield from phases.sampler_weights(others[name] if name else programs, name or POLICY)
    yield from phases.seeing(programs, loads[0].context_tokens)
    for load in loads:
        model, sizes = others[load.model] if load.model else programs, sizing.sizes(load.model, load.name == EVALUATION)
        # A method cannot use contexts that overflow the window.
        load = load._replace(context_tokens=min(load.context_tokens, model.arch.max_positions - load.new_tokens))
        if load.sampled:
            source, longest = settings.eval if load.name == EVALUATION else settings.rollout, sum(load[3:5])
            traffic = sizes.traffic or Traffic(load.contexts * load.samples, longest, longest, 0)
            yield from phases.sampling(model, load, traffic, Sampling(load.new_tokens, **source.decoding()))
        if load.scored and sizes.packing:
            yield phases.scoring(model, load, sizes.packing)
        if load.trained and sizes.packing:
            for name in trained:
                its_terms = [term for term in dearest if term.trains == name]
                yield from phases.learning(programs, load, sizes.packing, its_terms, settings.optimizer, others)
            if (parts := settings.optimizer.minibatches) > 1:  # All but the first need the old policy's pass.
                later = load._replace(
                    name=f"{load.name}, old policy", contexts=-(-load.contexts * (parts - 1) // parts)
                )
                yield phases.scoring(programs, later, sizes.packing)
    for name in trained if terms else ():
        yield phases.optimizer(programs, settings.optimizer, name)


def _program_of(phase: Phase) -> Hashable:
    """Equal for the phases that run the same program, as the loads of one method mostly do."""
    return phase.program, phase.static, tuple(jax.tree.leaves(phase.arguments))


def _compile(all_phases: Sequence[Phase]) -> list[tuple[Phase, Any, int]]:
    """Each phase with its compiled program, and the bytes that a call needs beyond its arguments."""

    def build(phase: Phase, lowered: Any) -> tuple[Phase, Any, int]:
        given = bytes_per_device(phase.arguments)
        try:
            compiled = lowered.compile()
        except jax.errors.JaxRuntimeError as error:
            cards.explain_missing_cudnn(error)
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if not (found := _OVERFLOW.search(str(error))):
                raise UserError(f"The compiler has no room for {phase.name}: {str(error)[:300]}") from None
            size = int(float(found[2]) * 1024 ** ("", *"KMGT").index(found[3]))
            return phase, None, size - given * (found[1] == "Used ")
        sizes = compiled.memory_analysis()
        padding = max(sizes.argument_size_in_bytes - given, 0)  # A TPU stores arrays in whole tiles.
        return (
            phase,
            compiled,
            padding + sizes.output_size_in_bytes - sizes.alias_size_in_bytes + sizes.temp_size_in_bytes,
        )

    distinct = list({_program_of(phase): phase for phase in reversed(all_phases)}.values())[::-1]
    logger.info("Compiling %d programs, at up to a few minutes each", len(distinct))
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        lowered = (phase.program.lower(*phase.static, *phase.arguments) for phase in distinct)
        results = {}
        for phase, compiled, more in pool.map(build, distinct, lowered):
            logger.info("%s: %.2f GiB beside what is resident", phase.name, (bytes_per_device(phase.held) + more) / GIB)
            results[_program_of(phase)] = compiled, more
    return [(phase, *results[_program_of(phase)]) for phase in all_phases]
