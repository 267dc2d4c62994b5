"""Two models from one base train in turns. The generator writes a request, a menu of tools and the right call, and the
solver, which is the policy, tries it. No labels are used.

    generator    form + validity + 0.5 band(p) + 0.5 coherence, where coherence is a judge's score from 0 to 1
    band(p)      0 if no try is right, or else exp(-d^2 / (2 * 0.12^2)) for the distance d from p to 0.25 to 0.75
    solver       form + (0.2 name + 0.3 F1 of the keys + 0.5 share of the equal values) / (1 + 0.25 further calls)

The solver trains on tasks that it gets right in at least a fifth of its tries, with easy, medium and hard ones at
20:50:30. A training problem only names the domain. With `task_form=question`, the generator instead asks a plain
question on the column `document`, and gives its answer. Such a task is valid if it is well formed, and a reply is right
or wrong.

**Departures.** Tasks are written and chosen in each step, and not 10,000 at a time. The limits between easy, medium and
hard are those of the band. The prompts and tags are ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load, Snapshot, TrainedModel
from jaxreflect.methods.parts import judges, phases, policy_loss, proposals, rewards, tool_tasks
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Sample, grouping, hints

_GENERATOR = "generator"


@dataclasses.dataclass(frozen=True)
class ToolR0(judges.JudgeOptions, proposals.ProposalOptions, Staged):
    """A generator learns to write tool-calling tasks at the edge of the policy's ability, which it solves."""

    paper = "arXiv 2602.21320"

    generator_steps: int = option(50, "The generator's steps in each round. They come first.", low=0)
    solver_steps: int = option(50, "The solver's steps in each round.", low=1)
    tries: int = option(8, "The solver's tries at a task, which give its pass rate.", low=1)
    task_form: Literal["tools", "question"] = option("tools", "A call of a tool, or a plain question with its answer.")
    propose_prompt: str = option(tool_tasks.PROPOSE, "Asks for a task, given the {problem} or its {document}.")
    solve_prompt: str = option(tool_tasks.SOLVE, "Sets the {question}, with the {tools} or the {document}.")
    coherence_prompt: str | None = option(tool_tasks.COHERENT, "Asks about a task's {answer}; None for no judge.")
    judged_by: judges.Who = "reference"
    judge_scale: judges.Scale = "score"
    judge_range: tuple[float, ...] = (1.0, 5.0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        phase = phases.current(actor, {_GENERATOR: self.generator_steps, "solver": self.solver_steps}, True)
        requests = [self._filled(self.propose_prompt, seed) for seed in problems]
        written = proposals.write(actor.acting_as(_GENERATOR), requests, actor.rollout.group_size, self)
        made = [self._task(actor, seed, it) for seed, each in zip(problems, written, strict=True) for it in each]
        posed = [(task, problem) for task, problem in made if problem]
        tried = self._solve(actor, posed, self.tries)
        actor.note("proposals/valid", *(problem is not None for _, problem in made))
        actor.note("proposals/in_band", *(0.25 <= g.accuracy <= 0.75 for g in tried), *[0] * (len(made) - len(posed)))

        if phase == _GENERATOR:
            bands = np.array([tool_tasks.band(group.accuracy) for group in tried])
            worth = iter(0.5 * bands + 0.5 * self._coherence(actor, posed))
            paid = grouping.split([t.form + t.validity + (next(worth) if p else 0) for t, p in made], written)
            credited = self.credit([*map(grouping.with_scores, problems, written, paid)], proposals.PROPOSAL)
            return Collected([*grouping.logged(tried, "trial"), *grouping.flat(credited)])
        chosen = [posed[place] for place in tool_tasks.curriculum([group.accuracy for group in tried], len(problems))]
        rows = grouping.flat(self.credit(self._solve(actor, chosen, actor.rollout.group_size)))
        return Collected(rewards.with_true_verdicts(actor, rows, [problem for _, problem in chosen]))

    def _filled(self, prompt: str, seed: Problem, task: tool_tasks.Task = tool_tasks.Task()) -> str:  # noqa: B008
        document = "\n\n".join(proposals.texts_in(seed, "document"))
        return self.request(prompt, seed, document=document, question=task.question, tools=task.tools)

    def _task(self, actor: Actor, seed: Problem, sample: Sample) -> tuple[tool_tasks.Task, Problem | None]:
        task = tool_tasks.read(text := proposals.text_of(actor, sample))
        if self.task_form == "question":
            found = proposals.question_and_answer(text)
            task = tool_tasks.Task(found[0], "", found[1], 1.0, 1.0) if found else tool_tasks.Task()
        setting = hints.reworded(seed, self._filled(self.solve_prompt, seed))
        asked = self._filled(self.solve_prompt, seed, task)
        return task, proposals.as_problem(actor, setting, sample, asked, self) if task.answer else None

    def _solve(self, actor: Actor, posed: Sequence[tuple[tool_tasks.Task, Problem]], n: int) -> list[Group]:
        def reward(task: tool_tasks.Task, sample: Sample) -> float:
            if self.task_form == "question":
                return 2.0 * proposals.gives(actor, sample, task.answer)
            return sum(tool_tasks.solver_rewards(actor.said(sample), task.answer)) * actor.is_graded(sample)

        replies = zip(posed, actor.sample([actor.prompt(problem) for _, problem in posed], n), strict=True)
        return [grouping.with_scores(p, each, [reward(task, it) for it in each], 1.9999) for (task, p), each in replies]

    def _coherence(self, actor: Actor, posed: Sequence[tuple[tool_tasks.Task, Problem]]) -> np.ndarray:
        if not self.coherence_prompt:
            return np.zeros(len(posed))
        requests = [self.request(self.coherence_prompt, problem, answer=task.answer) for task, problem in posed]
        return np.nan_to_num(judges.mean_vote(judges.scores(actor, requests, self)))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms_by_model(rollout, {POLICY: ("attempt",), _GENERATOR: (proposals.PROPOSAL,)}, self)

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {_GENERATOR: TrainedModel()}

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_options(self)
        hints.check_fields("method.propose_prompt", self.propose_prompt, optional=["problem", "document"])
        hints.check_fields(
            "method.solve_prompt", self.solve_prompt, needed=["question"], optional=["tools", "document"]
        )
        hints.check_fields("method.coherence_prompt", self.coherence_prompt or "", optional=["problem", "answer"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.require_text(problem, "tool_r0")
        judges.check_endpoint(actor, self)
        if "{document}" in self.propose_prompt + self.solve_prompt and not proposals.texts_in(problem, "document"):
            raise UserError(f"{problem.id} has no text in the column 'document', which the prompts show.")

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **(judges.snapshots(self) if self.coherence_prompt else {})}

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """A document is taken to be no longer than the longest prompt."""
        count, size = rollout.prompts, rollout.group_size
        request = self.size(self.propose_prompt, prompt_tokens, document=prompt_tokens)
        setting = self.size(self.solve_prompt, prompt_tokens, document=prompt_tokens)
        attempts = proposals.attempts_load(count, size, rollout, setting, self)
        trials = attempts._replace(name="trial", contexts=count * size, samples=self.tries, trained=False)
        judging = self.size(self.coherence_prompt or "", attempts.context_tokens, answer=self.proposal_tokens)
        writing = proposals.load(count, size, request, self)
        return [attempts, trials, writing, *judges.loads(count * size, judging, self)]

    @property
    def needs_verifier(self) -> bool:
        return False
