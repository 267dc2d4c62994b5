"""Before each action the helper is shown the last `window` steps, numbered, and names the most relevant. The model then
acts on that step and the current observation alone. An unreadable choice means the latest step, and always choosing
that is `rollout.history=1`. **No weights change,** and the memory ends with its episode, so a step only plays and logs.

It needs no run: `jaxreflect eval --env NAME --config.method.name=dynamic_history` works on any model.

**Departures.** The paper's benchmark needs a browser and images, and is left out.

**Our reading.** We had only the abstract, so all of this is the simplest reading. A chosen step is shown with what
followed it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, transcripts, turn_hooks
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, Situation, View, grouping, hints

_CHOOSE = """{problem}

Your recent steps:
{steps}

You now see:
{observation}

Which of those steps matters most for your next action? Reply with its number."""


@dataclasses.dataclass(frozen=True)
class DynamicHistory(WithMemory):
    """Chooses before each action which of its recent steps to look at."""

    paper = "arXiv 2507.00938"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = {"choose_prompt": ("steps", "observation?"), "steps_note": ("memory",)}

    window: int = option(3, "The latest steps, among which it chooses.", low=1)
    kept: int = option(1, "The most steps that an action is shown.", low=1)
    choose_prompt: str = option(_CHOOSE, "Asks for the numbers of the best {steps} for this {observation}.")
    steps_note: str | None = option(None, "Shows the chosen steps as a note, a line each, and not as earlier turns.")
    helper_tokens: int = 64

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = self.answer_with(actor, problems, actor.rollout.group_size, ())
        return self.collected(transcripts.logged(groups), {}, grouping.members(groups))

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        def before_turn(situations: Sequence[Situation]) -> list[View]:
            asked = [it for it in situations if len(self.candidates(it)) > self.kept]
            replies, views = iter(helper.ask(actor, [self.choice(actor, it) for it in asked], self)), []
            for situation, numbers in zip(situations, map(self.candidates, situations), strict=True):
                chosen = helper.numbers_in(next(replies), numbers)[: self.kept] if len(numbers) > self.kept else []
                actor.note("history/earlier", *(number != numbers[-1] for number in chosen))
                views.append(
                    self.view(actor, situation, [number - 1 for number in sorted(chosen or numbers[-self.kept :])])
                )
            return views

        by_turn = turn_hooks.turn_by_turn(actor, self.kept)
        return turn_hooks.attempt(by_turn, problems, n, before_turn)

    def view(self, actor: Actor, situation: Situation, places: Sequence[int]) -> View:
        if not self.steps_note:
            return View(history=places)
        lines = [f"{actor.said(situation.turns[place])} {situation.turns[place].outcome}" for place in places]
        return View(helper.note(actor, situation.problem, self.steps_note, lines, self), history=())

    def candidates(self, situation: Situation) -> range:
        """The numbers of its latest steps, from 1."""
        return range(1, len(situation.turns) + 1)[-self.window :]

    def choice(self, actor: Actor, situation: Situation) -> str:
        def line(number: int) -> str:
            turn = situation.turns[number - 1]
            texts = (
                hints.shortened(" ".join(it.split()), self.feedback_characters)
                for it in (actor.said(turn), turn.outcome)
            )
            return f"{number}. {' -> '.join(texts)}"

        steps = "\n".join(map(line, self.candidates(situation)))
        return self.request(
            self.choose_prompt, situation.problem, steps=steps, observation=situation.position.observation
        )

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        if rollout.history is not None:
            raise UserError("This method chooses the history itself. Unset rollout.history, and use method.kept.")
