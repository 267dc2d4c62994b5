"""Two models train in turns. The instructor adds constraints to a seed question, and the follower, which is the policy,
answers. The follower as it was at the start of the round rejects constraints that conflict, and judges each of the
others.

    s             the share of the added constraints that a reply meets
    instructor    1 - s for one reply, and 0 if its constraints are malformed or rejected
    follower      s

Only that filter stops impossible instructions from winning. With `checked_by=verifier`, the verifier is shown the
question with one added constraint at a time, and takes the judge's place. An instruction that it refuses is rejected.

**Paper and code.** The README pays the instructor `s`, and the code `1 - s`, which we follow.

**Departures.** The instructor writes each step's instructions as the follower needs them, and not a data set
beforehand. All rounds have the same length. The instructor earns 0 if the reply is cut off, or asking for length would
win. The prompts are ours.
"""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.methods.base import Collected, Load, Snapshot, TrainedModel
from jaxreflect.methods.parts import constraints, judges, phases, policy_loss, proposals, ratings, rewards, rubrics
from jaxreflect.methods.parts.pool import require_unlabelled
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Sample, grouping, hints

_ADD = "{problem}\n\nDo not answer. Write a few constraints that make this request harder, one on each line."
_POSSIBLE = "{problem}\n\nDo not answer. Can one response meet all of these constraints? End with yes or no."
_INSTRUCTOR = "instructor"


class Instruction(NamedTuple):
    problem: Problem
    added: list[rubrics.Criterion]


@dataclasses.dataclass(frozen=True)
class SEIF(judges.ShownOptions, judges.VerdictScaleOptions, proposals.ProposalOptions, Staged):
    """An instructor learns to add constraints that the policy misses, and the policy learns to meet them."""

    paper = "arXiv 2605.07465"
    prompts: ClassVar = {"propose_prompt": ("problem",), "judge_prompt": ("response", "criterion")}

    instructor_steps: int = option(20, "The instructor's steps in each round. They come first.", low=0)
    follower_steps: int = option(40, "The follower's steps in each round.", low=1)
    propose_prompt: str = option(_ADD, "Asks the instructor for constraints on the {problem}.")
    criterion_pattern: str = option(rubrics.LINES, "Finds each constraint in its reply, as the group `criterion`.")
    most_criteria: int = option(5, "A proposal with more constraints is malformed.", low=1)
    possible_prompt: str | None = option(_POSSIBLE, "Asks whether they can all be met; None for no filter.")
    checked_by: Literal["judge", "verifier"] = option("judge", "What says whether a constraint is met.")
    judge_prompt: str = option(ratings.MEETS, "Asks the judge whether a {response} meets a {criterion}, as yes or no.")
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        phase = phases.current(actor, {_INSTRUCTOR: self.instructor_steps, "follower": self.follower_steps}, True)
        size, requests = actor.rollout.group_size, [self.request(self.propose_prompt, seed) for seed in problems]
        written = proposals.write(actor.acting_as(_INSTRUCTOR), requests, size if phase == _INSTRUCTOR else 1, self)
        seeded = [(seed, sample) for seed, samples in zip(problems, written, strict=True) for sample in samples]
        made = self._instructions(actor, seeded)
        kept = [instruction for instruction in made if instruction]
        groups = self._follow(actor, kept, 1 if phase == _INSTRUCTOR else size)

        rows = grouping.logged(groups) if phase == _INSTRUCTOR else grouping.flat(self.credit(groups))
        rows = rewards.with_true_verdicts(actor, rows, [instruction.problem for instruction in kept])
        if phase == _INSTRUCTOR:
            met = (group.rewards[0] if group.samples[0].stopped else 1 for group in groups)
            paid = grouping.split([1 - next(met) if instruction else 0.0 for instruction in made], written)
            proposing = [*map(grouping.with_scores, problems, written, paid)]
            rows += grouping.flat(self.credit(proposing, proposals.PROPOSAL))
        return Collected(rows)

    def _instructions(self, actor: Actor, written: Sequence[tuple[Problem, Sample]]) -> list[Instruction | None]:
        def instruction(seed: Problem, sample: Sample) -> Instruction | None:
            added = rubrics.from_text(proposals.text_of(actor, sample), self.criterion_pattern)
            question = " ".join([seed.question, *(constraint.text for constraint in added)])
            problem = proposals.as_problem(actor, seed, sample, question, self)
            problem = proposals.gradable(actor, problem) if self.checked_by == "verifier" else problem
            return Instruction(problem, added) if problem and 0 < len(added) <= self.most_criteria else None

        made = [instruction(*pair) for pair in written]
        if self.possible_prompt:
            requests = [self.request(self.possible_prompt, it.problem) for it in made if it]
            is_possible = iter(judges.mean_vote(judges.scores(actor, requests, self._judge)) > 0.5)
            made = [it if it and next(is_possible) else None for it in made]
        actor.note("proposals/valid", *map(bool, made))
        return made

    def _follow(self, actor: Actor, instructions: Sequence[Instruction], n: int) -> list[Group]:
        problems, added = [it.problem for it in instructions], [it.added for it in instructions]
        if self.checked_by == "judge":
            groups = ratings.rated_groups(actor, problems, n, self._judge, added)
        else:
            samples = actor.sample([*map(actor.prompt, problems)], n)
            replies = [(it, sample) for it, group in zip(instructions, samples, strict=True) for sample in group]
            checks = [[(constraints.with_only(it.problem, it.added, [c]), s) for c in it.added] for it, s in replies]
            met = map(statistics.fmean, grouping.split(constraints.by_verifier(actor, grouping.flat(checks)), checks))
            groups = [*map(grouping.with_scores, problems, samples, grouping.split(met, samples))]
        actor.note("constraints/met", *(s for group in groups for s in group.rewards if not np.isnan(s)))
        return groups

    @property
    def _judge(self) -> ratings.RatingOptions:
        shared = [field.name for field in dataclasses.fields(ratings.RatingOptions) if hasattr(self, field.name)]
        every = self.instructor_steps + self.follower_steps
        return ratings.RatingOptions(judged_by="periodic", judge_refresh=every, **{k: getattr(self, k) for k in shared})

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms_by_model(rollout, {POLICY: ("attempt",), _INSTRUCTOR: (proposals.PROPOSAL,)}, self)

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {_INSTRUCTOR: TrainedModel()}

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_scale(self)
        hints.check_pattern("method.criterion_pattern", self.criterion_pattern, "criterion")
        hints.check_fields("method.possible_prompt", self.possible_prompt or "{problem}", needed=["problem"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.checked_by == "verifier":
            require_unlabelled(actor, problem, "Set method.checked_by=judge, or use a verifier of constraints.")

    def snapshots(self) -> Mapping[str, Snapshot]:
        is_asked = self.possible_prompt or self.checked_by == "judge"
        return {**super().snapshots(), **(judges.snapshots(self._judge) if is_asked else {})}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, size, asked = rollout.prompts, rollout.group_size, prompt_tokens + self.proposal_tokens
        attempts = proposals.attempts_load(count, size, rollout, prompt_tokens, self)
        return [
            attempts,
            attempts._replace(name="trial", contexts=count * size, samples=1, trained=False),
            proposals.load(count, size, self.size(self.propose_prompt, prompt_tokens), self),
            *ratings.loads(count * size, asked + len(self.possible_prompt or ""), rollout.max_new_tokens, self._judge),
        ]

    @property
    def needs_verifier(self) -> bool:
        return self.checked_by == "verifier"
