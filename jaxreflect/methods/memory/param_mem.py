"""The policy is a module that learns to write a problem's likely pitfalls from the problem alone. The solver is frozen:
it is `solver_model`, or else the initial model. After each failure of the solver the helper, by default the solver
itself, writes a note on its pitfalls, and the module imitates that:

    L = -mean over t of log p(note_t | problem, note_<t)

At inference each attempt gets a newly sampled note, and a retry also gets the solver's reflections. With empty notes
this is Reflexion. `shown=1` is the "plus" form, which also stores solved problems and shows the most similar. The
paper's module is `lora.rank=128` with `lora.alpha=32`. Without its memory, a run's model is the module, and not the
solver.

**Paper and code.** The code lets hidden tests choose what is stored and retried. Here only the verifier's verdict does.

**Departures.** The notes to learn are written during the run, after a failure, where the paper collects them before.
A stored example is shown to the first attempt, and comes from training, since an evaluation never writes.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, recall, roles, rounds, store, transcripts, trials
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Row, grouping

_PITFALLS = "pitfalls"  # The role of the module's rows.
_ASK = "{problem}\n\nDo not solve this. List the pitfalls that a solver is likely to fall into."
_TEACH = """{verdict} {feedback}

List the pitfalls of this problem, as a warning to someone who has not tried it yet. Do not mention this attempt, and \
do not give the answer."""


@dataclasses.dataclass(frozen=True)
class ParamMem(recall.RankingOptions, store.StoreOptions, WithMemory):
    """Trains a module to foresee a problem's pitfalls, and shows each attempt of a frozen solver a new sample."""

    paper = "arXiv 2602.23320"
    prompts: ClassVar = recall.PROMPTS | trials.PROMPTS | {"pitfall_prompt": ("problem",), "pitfall_note": ("memory",)}
    prompts |= {"teach_prompt": ("observation?",)}

    solver_model: str | None = option(None, "Any local model, or endpoint:NAME. Default: the initial model.")
    pitfall_prompt: str = option(_ASK, "The module's whole prompt.")
    pitfall_note: str = option("Likely pitfalls:\n{memory}", "The note that shows its reply to the solver.")
    teach_prompt: str = option(_TEACH, "Follows a failure of the solver. The module learns the reply.")
    first_temperature: float = option(0.2, "The module's temperature for a first attempt. It is 1 for a retry.", low=0)
    reflect_prompt: str = option(trials.TrialOptions.reflect_prompt, "Asks the solver to reflect before a retry.")
    reflection_prompt: str = option(trials.TrialOptions.reflection_prompt, "The note that shows its reflections.")
    remembered: int = option(3, "How many of the latest reflections a retry is shown.", low=1)
    shown: int = 0
    memory_prompt: str = "A similar problem, solved:\n{memory}"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        solver = roles.frozen(actor, self.solver_model)
        attempts = grouping.members(groups := solver.attempt(problems))
        failures = [(index, it) for index, group in enumerate(groups) for it in group.members if it.failed]
        rows = [] if self.solver_model else transcripts.logged(groups)  # Another model's tokens cannot be logged.
        notes = helper.about(solver, [failure for _, failure in failures], self.teach_prompt, self)
        for (index, failure), note in zip(failures, notes, strict=True):
            if note and len(tokens := actor.tokenizer.reply(note)) <= self.helper_tokens:
                context = roles.asking(actor, self.request(self.pitfall_prompt, failure.problem))
                rows.append(Row(context, tokens, role=_PITFALLS, group=index, notes={"problem": failure.problem.id}))
        solved = [next(filter(lambda it: it.verdict.correct, group.members), None) for group in groups if self.shown]
        texts = ((it, f"{it.problem.question}\n{transcripts.transcript(solver, it)}") for it in solved if it)
        store.write(actor, memory, [store.after(solver, attempt, text) for attempt, text in texts], self)
        return self.collected(rows, state, attempts)

    def pitfalls(self, actor: Actor, problems: Sequence[Problem], temperature: float) -> list[str]:
        """A newly sampled note for each, as the solver is shown it."""
        chats = [roles.chat_of(self.request(self.pitfall_prompt, problem)) for problem in problems]
        written = helper.samples(actor, chats, dataclasses.replace(self, helper_temperature=temperature))
        solver, texts = roles.frozen(actor, self.solver_model), (helper.note_in(actor.said(it), self) for it in written)
        return [
            helper.note(solver, it, self.pitfall_note, [text], self) for it, text in zip(problems, texts, strict=True)
        ]

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        solver, each = roles.frozen(actor, self.solver_model), [problem for problem in problems for _ in range(n)]
        examples = recall.notes(solver, each, recall.for_problems(solver, memory, each, self), self)
        notes = map(_together, examples, self.pitfalls(actor, each, self.first_temperature))
        attempts = grouping.members(solver.attempt(each, 1, notes=[*notes]))
        return grouping.regroup(problems, attempts, [range(n)] * len(problems))

    def further_attempts(self, actor: Actor, attempts: Sequence[Graded], count: int) -> list[Sequence[Graded]]:
        solver, itself = roles.frozen(actor, self.solver_model), dataclasses.replace(self, helper_model=None)

        def carry(played: Sequence[Sequence[rounds.Round]]) -> list[rounds.Carried]:
            last, carried = [trial[-1].attempt for trial in played], []
            written = helper.about(
                solver, (rounds.as_shown(trial[-1]) for trial in played), self.reflect_prompt, itself
            )
            warnings = self.pitfalls(actor, [attempt.problem for attempt in last], 1.0)
            for trial, reflection, pitfalls in zip(played, written, warnings, strict=True):
                texts = [*(earlier.carried.written for earlier in trial[1:]), reflection][-self.remembered :]
                plans = self.request(self.reflection_prompt, trial[0].attempt, reflection="\n".join(texts))
                carried.append(rounds.Carried(reflection, _together(pitfalls, plans)))
            return carried

        return rounds.outcomes(rounds.play(solver, attempts, count + 1, carry, trials.is_over), count + 1)[1:]

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        return self.further_attempts(actor, attempts, 1)[0]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [Likelihood(roles=(_PITFALLS,))]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    @property
    def answers_by_reference(self) -> bool:
        return not self.solver_model

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {} if self.solver_model else {"reference": Snapshot()}

    def other_models(self) -> Sequence[str]:
        return list(dict.fromkeys(filter(None, [self.solver_model, self.helper_model])))

    def check_room(self, actor: Actor, problem: Problem) -> None:
        """A note that does not fit is left out."""

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        *solving, notes = super().loads(rollout, prompt_tokens)
        module = notes._replace(name=_PITFALLS, context_tokens=solving[0].context_tokens, trained=True, model=None)
        notes = notes._replace(model=self.helper_model or self.solver_model)
        return [*(load._replace(model=self.solver_model) for load in solving), notes, module]


def _together(*notes: str) -> str:
    return "\n\n".join(filter(None, notes))
