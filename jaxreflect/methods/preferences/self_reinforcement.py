"""A model that was fine-tuned on a few labelled problems teaches itself on the rest, by preferring its own replies to
those of the model before it.

    round 0        fine-tuning on the references of the first `labelled_problems`
    each later     y_w from the model at the start of this round, and y_l from the one at the start of the last

The earlier model is also DPO's `p_ref`. A pair is kept only if the judge rates `y_w` higher. No other problem's answer
reaches training.

**Our reading.** We read no formula. The rule of the filter, the hand-over between rounds and rounds of one length are
ours. The judge is the live policy.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.methods.base import Collected, Load, Rollouts, Snapshot
from jaxreflect.methods.on_pairs import OnPairs
from jaxreflect.methods.parts import judges, pairs, phases, ratings, rewards
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, hints
from jaxreflect.rollout.contexts import reference_tokens

_RATE = ratings.SHOWING + "How good is the response? Think briefly, and end with a score from 0 to 10."


@dataclasses.dataclass(frozen=True)
class SelfReinforcement(phases.TuningOptions, ratings.RatingOptions, OnPairs):
    """Fine-tunes on a few labels, and then prefers each round's replies to those of the round before."""

    paper = "arXiv 2405.04086"

    labelled_problems: int = option(256, "How many of the first training problems are labelled.", low=1)
    round_steps: int = option(100, "The steps of each round, and of the fine-tuning.", low=1)
    judge_prompt: str = _RATE
    judge_scale: judges.Scale = "score"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if phases.current(actor, {"tuning": self.round_steps, "preferring": 0}) == "tuning":
            return phases.tune(actor, self._labelled(actor), None, self)
        contexts = [*map(actor.prompt, problems)]
        sides = zip(actor.sample(contexts, weights="tuned"), actor.sample(contexts, weights="earlier"), strict=True)
        rated = ratings.rate_groups(actor, problems, [tuned + earlier for tuned, earlier in sides], self)
        found = [pairs.of_samples(actor, g.problem, *g.samples) if g.rewards[0] > g.rewards[1] else None for g in rated]
        rows = [
            m.row(role, i)
            for i, g in enumerate(rated)
            for m, role in zip(g.members, ("attempt", "earlier"), strict=True)
        ]
        actor.note("judge/score", *(row.reward for row in rows[::2] if row.reward is not None))
        return Collected([*rewards.with_true_verdicts(actor, rows, problems), *pairs.rows(actor, found)])

    def _labelled(self, actor: Actor) -> list[Any]:
        def row(problem: Problem) -> Any:
            reference = hints.reference_of(problem, "one of the first method.labelled_problems")
            actor.check_reply(problem, tokens := reference_tokens(actor.tokenizer, problem, reference))
            return phases.for_tuning(actor, problem.id, actor.prompt(problem), tokens)

        return [*map(row, itertools.islice(actor.problems, self.labelled_problems))]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [self.preference(Teacher("earlier")), phases.tuning_term()]

    def snapshots(self) -> Mapping[str, Snapshot]:
        rounds = {"tuned": Snapshot(self.round_steps), "earlier": Snapshot(self.round_steps, of="tuned")}
        return {**rounds, **judges.snapshots(self)}

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        ratings.check_options(self)

    def first_state(self, actor: Actor, rollouts: Rollouts) -> None:
        self._labelled(actor)  # So that a problem without a reference is refused before any weights load.

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        ratings.check_problem(actor, problem, self)

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, answer = rollout.prompts, rollout.max_new_tokens
        return [
            Load("attempt", count, 1, prompt_tokens, answer, trained=False),
            *ratings.loads(2 * count, prompt_tokens, answer, self),
            pairs.load(count, prompt_tokens, answer),
            phases.tuning_load(rollout, prompt_tokens, self),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
