"""A problem gets `rounds` attempts in a row. After each, the helper condenses it into a state: the best answer so far,
facts with their sources, conclusions, how far each source is verified, and open gaps. The next round starts afresh from
the question and the latest state alone, and is told that it may distrust it. All rounds run, and no verdict is shown.
**No weights change,** and nothing outlasts the problem, so a step only plays and logs.

It needs no run: `jaxreflect eval --config.method.name=re_trac` works on any model.

**Departures.** The observation that ends an episode is withheld, since it may hold the verdict. By default the last
round is graded, since an environment that gives its own rewards cannot grade a text. `graded=state` gives the verifier
the last state, as the paper does. The paper's SFT of small models is not included.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, rounds, transcripts
from jaxreflect.methods.parts.rounds import Carried, Round
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, grouping

_CONDENSE = """{observation}

What was known before this attempt:
{memory}

Condense all of that into a state for the next attempt, in five parts: facts with their sources; conclusions; how far \
each source is verified; open gaps; and last the best answer so far. Put it between <note> and </note>."""
_NOTE = "What earlier attempts have found. It may be wrong, so check what you doubt:\n{memory}"


@dataclasses.dataclass(frozen=True)
class ReTRAC(WithMemory):
    """Condenses each attempt into a state, from which the next attempt starts."""

    paper = "arXiv 2602.02486"
    prompts: ClassVar = {"condense_prompt": ("memory?", "observation?"), "memory_prompt": ("memory",)}

    rounds: int = option(8, "The attempts at each problem.", low=1)
    condense_prompt: str = option(_CONDENSE, "Follows a round, with the state before it as {memory}.")
    memory_prompt: str = option(_NOTE, "The note that shows the latest state to a round.")
    graded: Literal["round", "state"] = option("round", "The answer is the last round's, or the state after it.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        trials, rows = self.play(actor, groups), transcripts.logged(groups)
        owners = (index for index, group in enumerate(groups) for _ in group.samples)
        for index, trial in zip(owners, trials, strict=True):
            rows += [later.attempt.row("retry", index) for later in trial[1:]]
        for number, ends in enumerate(rounds.outcomes(trials, self.rounds), 1):
            actor.note(f"rounds/after@{number}", *(end.verdict.correct for end in ends))
        return self.collected(rows, {}, self.answers(actor, trials))

    def play(self, actor: Actor, groups: Sequence[Group]) -> list[list[Round]]:
        return rounds.play(actor, grouping.members(groups), self.rounds, lambda trials: self.condense(actor, trials))

    def condense(self, actor: Actor, trials: Sequence[Sequence[Round]]) -> list[Carried]:
        """Where no new state can be read, the old one stays."""
        last = [trial[-1] for trial in trials]
        chats = [
            helper.after(actor, it.attempt, self.condense_prompt, self, True, memory=it.carried.written) for it in last
        ]
        states = [new or it.carried.written for new, it in zip(helper.replies(actor, chats, self), last, strict=True)]
        notes = (
            helper.note(actor, it.attempt.problem, self.memory_prompt, [text], self)
            for it, text in zip(last, states, strict=True)
        )
        return [*map(Carried, states, notes)]

    def answers(self, actor: Actor, trials: Sequence[Sequence[Round]]) -> list[Graded]:
        last = [trial[-1].attempt for trial in trials]
        if self.graded == "round":
            return last
        problems = [attempt.problem.opening_of or attempt.problem for attempt in last]
        states = zip(problems, self.condense(actor, trials), strict=True)
        return actor.grade(problems, [actor.given(actor.prompt(problem), it.written) for problem, it in states])

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        groups = actor.attempt(problems, n)
        return grouping.regroup(problems, self.answers(actor, self.play(actor, groups)), [it.samples for it in groups])

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        if self.graded == "state" and not kind.uses_verifier:
            raise UserError("This environment gives its own rewards, and grades no state. Set method.graded=round.")
