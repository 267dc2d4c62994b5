"""Fine-tunes on the model's own critiques. It answers, and then critiques that answer and concludes anew. A critique is
kept if it ends at the right result, whether or not the answer did:

    L = -mean over the kept critiques' tokens of log p(c | x, y)

`rlerr` is the paper's second stage. Give it this run as `model.name`.

**Departures.** Each step has the initial model write new pairs, where the paper trains for ten epochs on a fixed set.
That set has two corrections for each confirmation, and here they come as they are found.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import derived, prompts, written
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, grouping

_CRITIQUE = "Check that answer step by step. Say whether it is right, mend any mistake, and give the final answer."


@dataclasses.dataclass(frozen=True)
class SCFT(Method):
    """Imitates the model's own critiques of its answers, where they end at the right result."""

    paper = "arXiv 2601.12720"

    recheck_prompt: str = option(_CRITIQUE, "Asks for the critique.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        writer = actor.acting_as("reference")
        groups = writer.attempt(problems)
        answers, rows = grouping.members(groups), grouping.logged(groups)
        critiques = self.second_attempts(writer, answers)
        kept = [it.row("retry", row.group, mask=it.verdict.correct) for it, row in zip(critiques, rows, strict=True)]
        kept = [row.replace(sampler_logprobs=None) for row in kept]  # They are not the policy's.
        return Collected(rows + kept, metrics=retry_metrics(len(answers), answers, critiques))

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        requests = [prompts.request(self.recheck_prompt, attempt, self) for attempt in attempts]
        return grouping.members(derived.attempt_derived(actor, attempts, requests, 1))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [written.term("retry")]

    def __post_init__(self) -> None:
        prompts.check_options({"recheck_prompt": ()}, self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        self.check_room(actor, problem)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        request = prompts.size(self.recheck_prompt, prompt_tokens, self)
        attempt, retry = derived.loads(rollout, prompt_tokens, request, trains_attempts=False)
        return [attempt, retry._replace(contexts=retry.contexts * retry.samples, samples=1)]
