"""A first stage turns worked solutions into puzzles, whose rewards compare a reply with the original text. The second
is GRPO on final answers.

    filling    the mean over the blanks of 1 for an equal formula, or else of the texts' similarity
    ordering   1 - sum over the n steps of |place - true place| / n^2, and 0 if the reply is no permutation

Both stages use GRPO. `puzzles=both` draws a kind for each problem. A solution that has no formula, or fewer than two
steps, gives no puzzle of that kind.

**Departures.** Formulas are equal if their numbers or their texts are, so `x + 1` and `1 + x` only come close. A reply
writes the steps out in order. The prompts are ours.

**Our reading.** We read no formula. Both rewards are ours, from third parties' descriptions.
"""

import dataclasses
import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import draws, phases, roles
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Sample, grouping, hints
from jaxreflect.rollout.contexts import reference_tokens
from jaxreflect.tasks.ballots import ballot
from jaxreflect.tasks.graders.reply import tagged

_FILL = """{problem}

Solution: {solution}

Each ? hides a formula. Give the different ones in order, as <answer>first; second</answer>."""
_SORT = "{problem}\n\nSolution: {solution}\n\nThese steps are shuffled. Write them in the right order, each unchanged."
_FORMULA = r"\$[^\s$](?:[^$\n]*[^\s$])?\$(?!\d)|(?<== )-?\d+(?:[.,/]\d+)*"


class Puzzle(NamedTuple):
    request: str
    reward: Callable[[str], float]  # Of a reply's text.


def filling_reward(given: Sequence[str], hidden: Sequence[str]) -> float:
    def one(said: str, true: str) -> float:
        said, true = said.strip("$ "), true.strip("$ ")
        keys = [found and found.key for found in (ballot(f"<answer>{text}</answer>", "final") for text in (said, true))]
        return 1.0 if keys[0] and keys[0] == keys[1] else difflib.SequenceMatcher(None, said, true).ratio()

    return sum(map(one, given, hidden)) / len(hidden)


def ordering_reward(given: Sequence[str], steps: Sequence[str]) -> float:
    """Of the lines `given`, only the last that are steps count. `steps` are all different."""
    order = [steps.index(line) for line in given if line in steps][-len(steps) :]
    if sorted(order) != [*range(len(steps))]:
        return 0.0
    return 1 - sum(abs(place - true) for place, true in enumerate(order)) / len(steps) ** 2


@dataclasses.dataclass(frozen=True)
class MRRLVR(Staged):
    """Fills in and reorders worked solutions before it trains on final answers."""

    paper = "arXiv 2511.17473"
    prompts: ClassVar = {"fill_prompt": ("solution",), "sort_prompt": ("solution",)}

    puzzle_steps: int = option(100, "The steps of the first stage.", low=0)
    puzzles: Literal["filling", "ordering", "both"] = option("both", "The kinds of puzzle in that stage.")
    blanks: int = option(3, "The most formulas that are hidden in a solution.", low=1)
    formula_pattern: str = option(_FORMULA, "Finds what may be hidden: by default, maths in $ signs, and results.")
    step_pattern: str = option(r"(?m)\S.*\S", "Finds the steps, in a solution and in a reply.")
    fill_prompt: str = option(_FILL, "Asks for what each ? in the {solution} hides.")
    sort_prompt: str = option(_SORT, "Asks for the steps of the {solution} in order.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if phases.current(actor, {"puzzles": self.puzzle_steps, "answers": 0}) == "answers":
            return Collected(grouping.flat(self.credit(actor.attempt(problems))))
        rng = actor.rng()
        kinds = {"filling": [self._filling], "ordering": [self._ordering], "both": [self._filling, self._ordering]}[
            self.puzzles
        ]
        made = [(problem, puzzle) for problem in problems if (puzzle := kinds[rng.integers(len(kinds))](problem, rng))]
        replies = actor.sample([roles.asking(actor, puzzle.request) for _, puzzle in made], actor.rollout.group_size)

        def paid(puzzle: Puzzle, samples: Sequence[Sample]) -> list[float]:
            return [puzzle.reward(actor.plain_text(sample)) * actor.is_graded(sample) for sample in samples]

        groups = [grouping.with_scores(p, it, paid(puzzle, it)) for (p, puzzle), it in zip(made, replies, strict=True)]
        actor.note("puzzle/reward", *grouping.flat(group.rewards for group in groups))
        return Collected(
            grouping.flat(self.credit(groups, "puzzle")), metrics={"puzzle/made": len(made) / len(problems)}
        )

    def _filling(self, problem: Problem, rng: np.random.Generator) -> Puzzle | None:
        solution = problem.solution or ""
        found = list(dict.fromkeys(match[0] for match in re.finditer(self.formula_pattern, solution) if match[0]))
        if not (hidden := sorted(draws.shuffled(rng, found, self.blanks), key=found.index)):
            return None
        gapped = re.sub(self.formula_pattern, lambda match: "?" if match[0] in hidden else match[0], solution)
        request = self.request(self.fill_prompt, problem, solution=gapped)
        return Puzzle(request, lambda text: filling_reward("".join(tagged(text)[-1:]).split(";"), hidden))

    def _ordering(self, problem: Problem, rng: np.random.Generator) -> Puzzle | None:
        def steps_in(text: str) -> list[str]:
            return [match[0] for match in re.finditer(self.step_pattern, text)]

        steps = steps_in(problem.solution or "")
        if not 1 < len(steps) == len(set(steps)):
            return None
        order = iter(draws.shuffled(rng, steps))
        shuffled = re.sub(self.step_pattern, lambda _: next(order), problem.solution or "")
        request = self.request(self.sort_prompt, problem, solution=shuffled)
        return Puzzle(request, lambda text: ordering_reward(steps_in(text), steps))

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("formula_pattern", "step_pattern"):
            hints.check_pattern(f"method.{key}", getattr(self, key))

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.puzzle_steps and not problem.solution:
            raise UserError(f"{problem.id} has no worked solution, from which mr_rlvr makes its puzzles.")
        if len(reference_tokens(actor.tokenizer, problem, problem.solution or "")) > actor.rollout.max_new_tokens:
            raise UserError(f"{problem.id}: its solution is longer than rollout.max_new_tokens. Raise that key.")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempts], prompts = super().loads(rollout, prompt_tokens), (self.fill_prompt, self.sort_prompt)
        request = max(self.size(prompt, prompt_tokens, solution=attempts.new_tokens) for prompt in prompts)
        return [attempts, attempts._replace(name="puzzle", context_tokens=request)]
