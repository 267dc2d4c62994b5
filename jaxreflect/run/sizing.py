"""A run's sizes, from what its method says that it will ask for. Training and `plan` get the same ones."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxreflect.engine import memory, optimizer, optimizer_state
from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.gradient import teachers_of
from jaxreflect.engine.programs import Programs, programs
from jaxreflect.engine.sizes import Demand, Sizes, Traffic, common_prefix
from jaxreflect.engine.terms import POLICY
from jaxreflect.engine.update_rules import Rule, find_rule
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Load, all_trained
from jaxreflect.model.config import Architecture
from jaxreflect.model.remote import is_remote
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.run.evaluation.accuracy import PROBLEMS_AT_ONCE
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.tasks.data.specs import own_verifiers
from jaxreflect.tasks.verifiers import needs_local_judge, needs_reward_model

EVALUATION, JUDGE, REWARD_MODEL = "evaluation", "judge", "reward model"  # The names of those loads.

_JUDGE_PROMPT_TOKENS = 256


class PromptLengths(NamedTuple):
    prefix: int  # What all begin with.
    usual: int
    longest: int

    @classmethod
    def of(cls, prompts: Sequence[Tokens], limit: int | None) -> "PromptLengths":
        """With a `limit`, room is left for it, so that the sizes are those that `plan` saw."""
        lengths = [len(prompt) for prompt in prompts]
        prefix = len(common_prefix(prompt[:-1] for prompt in prompts))
        return cls(prefix, int(np.quantile(lengths, 0.9)), max(limit or 0, *lengths))


def has_optimizer(config: Resolved) -> bool:
    """Adapters have one even without a loss, since a checkpoint holds them only beside its state."""
    return bool(config.method.terms(config.settings.rollout) or config.settings.lora.rank)


def local_loads(config: Resolved, prompt_tokens: int) -> list[Load]:
    """All that a run asks of its own devices."""
    loads = *config.method.loads(config.settings.rollout, prompt_tokens), *loads_beside(config.settings, prompt_tokens)
    return [load for load in loads if not is_remote(load.model)]


def loads_beside(settings: Settings, prompt_tokens: int) -> Iterator[Load]:
    """What a run samples beside its method."""
    length = settings.rollout.max_new_tokens
    verifiers = [settings.verifier, *own_verifiers(settings.data.train, *settings.data.eval)]
    if any(verifier and needs_local_judge(verifier, settings.grading) for verifier in verifiers):
        judge, count = settings.grading.judge, settings.rollout.prompts * settings.rollout.group_size
        context = prompt_tokens + length + _JUDGE_PROMPT_TOKENS
        yield Load(JUDGE, count, 1, context, judge.max_tokens, trained=False, model=judge.model)
    if any(verifier and needs_reward_model(verifier, settings.grading) for verifier in verifiers):
        sizes = settings.rollout.prompts, settings.rollout.group_size, prompt_tokens, length
        yield Load(REWARD_MODEL, *sizes, sampled=False, trained=False, model=settings.grading.reward_model, scored=True)
    if settings.eval.problems:
        yield Load(EVALUATION, settings.eval.problems, settings.eval.samples, prompt_tokens, length, trained=False)


@dataclasses.dataclass(frozen=True)
class Sizing:
    """For the policy's `arch` on `mesh`, beside the `others` that `loads` or the method name."""

    config: Resolved
    arch: Architecture
    mesh: Mesh
    loads: Sequence[Load]
    prompts: PromptLengths
    others: Mapping[str, Architecture]

    def __post_init__(self) -> None:
        rollout, optimizer = self.config.settings.rollout, self.config.settings.optimizer
        keys = {"rollout.routing_replay": rollout.routing_replay, "optimizer.balance_weight": optimizer.balance_weight}
        for key in (key for key, value in keys.items() if value and not self.arch.experts):
            raise UserError(f"{key} does nothing, since this model has no experts. Remove it.")

    def _longest(self, loads: Sequence[Load], arch: Architecture) -> int:
        lengths = (max(load.context_tokens, load.teacher_tokens or 0) + load.new_tokens for load in loads)
        return min(max(lengths), arch.max_positions)

    @property
    def demand(self) -> Demand | None:
        """None for a method that neither trains nor scores."""
        loads = [load for load in self.loads if load.trained or load.scored]
        if not loads:
            return None
        settings, (prefix, usual, _) = self.config.settings, self.prompts
        rows = sum(load.contexts * load.samples for load in [load for load in loads if load.trained] or loads)
        rows, reply = -(-rows // settings.optimizer.minibatches), max(load.new_tokens for load in loads)
        shortest = min(settings.rollout.min_new_tokens, *(load.new_tokens for load in loads))
        longest, tied = self._longest(loads, self.arch), max(load.tied for load in loads)
        return Demand(rows, loads[0].samples, prefix, usual - prefix, shortest, reply, longest, tied)

    @functools.cached_property
    def _rule(self) -> Rule:
        return find_rule(self.config.settings.optimizer.name)

    @functools.cached_property
    def needs(self) -> memory.Needs:
        settings, method, demand = self.config.settings, self.config.method, self.demand
        state = optimizer_state.size_in_bytes(optimizer.state_shapes(settings.optimizer, self._rule, self.arch))
        trained, state = len(all_trained(method)), state * has_optimizer(self.config)
        resident = memory.resident_bytes(self.arch, self.mesh, len(method.snapshots()) + trained - 1, trained * state)
        resident += sum(memory.resident_bytes(arch, self.mesh) for arch in self.others.values())
        tokens = max(demand.tied * demand.longest, demand.tokens(settings.engine.micro_batch or 1)) if demand else 0
        samplers = [self.others[load.model] for load in self.loads if load.model and load.sampled]
        sources = {(it.weights, it.model) for it in teachers_of(tuple(method.terms(settings.rollout)))}
        # Snapshots of adapters share the policy's base.
        teachers = [self.arch for name, model in sources if not (model or name == POLICY or self.arch.lora)]
        return memory.Needs(resident, tokens, samplers, teachers + [self.others[it] for _, it in sources if it])

    @functools.cached_property
    def engine(self) -> EngineConfig:
        """The config's, with every size chosen."""
        settings = self.config.settings
        return memory.fitted(settings.engine, self.arch, self.mesh, settings.mesh.sampler_tensor, self.needs)

    @property
    def programs(self) -> Programs:
        return self.programs_for(self.arch, self.mesh)

    def programs_for(self, arch: Architecture, mesh: Mesh) -> Programs:
        settings = self.config.settings
        shared = programs(arch, mesh, self.engine, settings.mesh.sampler_tensor)
        return shared.with_optimizer(settings.optimizer, self._rule) if arch == self.arch else shared

    def sizes(self, model: str | None = None, evaluating: bool = False) -> Sizes:
        """Evaluation has a sampler of its own size, so that it cannot change how a step rounds."""
        demand, rollout = self.demand, self.config.settings.rollout
        packing = self.programs.packing(demand) if demand else None
        loads = [load for load in self.loads if load.sampled and load.model == model and load.name != JUDGE]
        loads = [load for load in loads if evaluating or load.name != EVALUATION]
        if not loads:
            return Sizes(packing)
        counts = [load.samples * min(load.contexts, PROBLEMS_AT_ONCE) for load in loads if load.name == EVALUATION]
        replies = max(counts or (load.contexts * load.samples for load in loads))
        longest = self._longest(
            [load._replace(teacher_tokens=0) for load in loads], self.others.get(model or "", self.arch)
        )
        turn = rollout.turn_tokens if self.config.settings.env.name else max(load.new_tokens for load in loads)
        spread = turn - rollout.min_new_tokens * (not evaluating)
        traffic = Traffic(replies, longest, self.prompts.longest + rollout.max_new_tokens, spread)
        return Sizes(packing, traffic, keeps_routes=rollout.routing_replay and model is None and not evaluating)

    def describe(self) -> str:
        """Raises a UserError if the KV cache cannot hold one sequence."""
        programs, sizes, parts = self.programs, self.sizes(), []
        config, execution = programs.config, programs.decoder.execution
        if sizes.traffic:
            decoder = programs.sampling.decoder
            shape = memory.cache_shape(decoder, config, sizes.traffic)
            size = shape.pages * memory.page_bytes(decoder, shape.page) / 2**20
            parts.append(
                f"{shape.slots} slots, a KV cache of {shape.pages * shape.page:,} tokens ({size:,.0f} MiB a device), "
                f"decode_attention={decoder.execution.decode_attention}"
            )
        if sizes.packing:
            parts.append(
                f"micro_batch_tokens={sizes.packing.usual.tokens}, head_chunk={config.head_chunk}, "
                f"remat={config.remat}, attention={execution.attention}"
            )
        return "; ".join([*parts, f"dtype={execution.dtype}"])
