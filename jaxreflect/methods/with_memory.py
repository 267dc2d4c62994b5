"""The bases of the methods that learn in text. A subclass writes `collect` and `answer_with`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect import plugins
from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, Rollouts, Snapshot, State
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, policy_loss, prompts, similarity, store
from jaxreflect.rollout import Actor, Environment, Graded, Rollout, Row, hints
from jaxreflect.rollout.episodes import outcome_metrics, safety_metrics


@dataclasses.dataclass(frozen=True)
class WithMemory(helper.HelperOptions, Method):
    """Changes no weights, so its policy may be behind an endpoint. Its entries are in the state, under `memory`."""

    # The options that are prompts, each with its fields. Any may contain {problem}, {verdict} and {feedback}.
    prompts: ClassVar[Mapping[str, Sequence[str]]] = {}

    def opened(self, state: Any) -> tuple[State, list[Entry]]:
        """A step's state, and the list of entries in it, which the step may change."""
        state = state or {}
        return state, state.setdefault(store.MEMORY, [])

    def collected(self, rows: Sequence[Row], state: State, attempts: Sequence[Graded]) -> Collected:
        """With the metrics of the step's answers."""
        metrics = outcome_metrics(attempts) | safety_metrics([attempt.sample for attempt in attempts])
        return Collected(rows, state, metrics | {"memory/entries": len(state.get(store.MEMORY, ()))})

    def request(self, prompt: str, about: Any, **fields: str) -> str:
        """`prompt`, with `fields` and what is known of the attempt or problem filled in."""
        return prompts.request(prompt, about, self, **fields)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return []

    def memory_of(self, state: Any) -> Sequence[Entry] | None:
        return (state or {}).get(store.MEMORY, []) if isinstance(self, store.SeedingOptions) else None

    def first_state(self, actor: Actor, rollouts: Rollouts) -> Any:
        if self.helper_function:
            plugins.load_object(self.helper_function)
        if isinstance(self, similarity.SimilarityOptions):
            actor.once(lambda: similarity.prepare(self))
        return store.first_state(actor, self) if isinstance(self, store.SeedingOptions) else None

    def __post_init__(self) -> None:
        helper.check_options(self)
        prompts.check_options(self.prompts, self)
        if isinstance(self, similarity.SimilarityOptions):
            similarity.check_options(self)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        """Any will do."""

    def other_models(self) -> Sequence[str]:
        return [self.helper_model] if self.helper_model else []

    def largest_call(self, rollout: Rollout) -> int:
        """The most prompts in one call to the policy or the helper."""
        return rollout.prompts * rollout.group_size

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """Those of the first attempts, of any others, and of the helper. Notes have a budget, so these never grow."""
        wording = max(hints.size(getattr(self, key) or "") for key in self.prompts)
        noted, length = prompt_tokens + wording + self.note_tokens, rollout.max_new_tokens
        asked, count = noted + length + self.feedback_characters + self.evidence_tokens, self.largest_call(rollout)
        return [
            Load("attempt", rollout.prompts, rollout.group_size, noted, length, trained=False),
            Load("trial", count, 1, noted + length, length, trained=False),
            Load("note", count, 1, asked, self.helper_tokens, trained=False, model=self.helper_model),
        ]


@dataclasses.dataclass(frozen=True)
class TrainedWithMemory(policy_loss.LossOptions, WithMemory):
    """Also trains the policy, with GRPO's loss."""

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms(rollout, self)

    def __post_init__(self) -> None:
        super().__post_init__()
        policy_loss.check_options(self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return policy_loss.snapshots(self)

    @property
    def needs_updates(self) -> bool:
        return policy_loss.needs_updates(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempts, *others = super().loads(rollout, prompt_tokens)
        return [attempts._replace(trained=True), *others]
