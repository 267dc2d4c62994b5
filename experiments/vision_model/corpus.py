"""The chats that the model `lab-vision` imitates. Each has new images, from seeds that no split has.

Late in training its writer lapses at random: it answers as if it had not looked. Reinforcement learning thus has lapses
to remove.
"""

import collections
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import games
from games import Chat

from jaxreflect.configs.lab_vision import TASKS
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.sft import SFT
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout
from jaxreflect.tasks.data.generated import VISUAL
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Verdict
from jaxreflect.tasks.vision import drawing, screens, wording
from jaxreflect.tasks.vision.task import Draw, Kind

# What a step holds besides its drills: problems of each task, further captions, and chats of the games.
PROBLEMS = {"shapes": 6, "jigsaw": 2, "spatial_ssrl": 4, "video_ssr": 4, "viss_r1": 4, "ui_shift": 3, "click": 1}
CAPTIONS, GAMES = 4, 12
DRILLS: list[tuple[str, Kind]] = [
    ("click", screens.button),
    ("ui_shift", screens.launch),
    ("ui_shift", screens.launch),
    ("ui_shift", screens.switch),
    # With half of the switches on, neither screen alone says anything, and learning does not start.
    ("ui_shift", functools.partial(screens.switch, on_share=0.15)),
]
LAPSES = 0.4  # How often the writer answers without looking.
_ANSWERS = {"colour": wording.COLOURS, "where": wording.QUADRANTS, "count": wording.COUNTS}


class Given(str):
    """An assistant's turn that is shown, and not learnt."""


def problem_of(task_name: str, rng: random.Random, kind: str | Kind = "", number: int | None = None) -> Problem:
    """Of the kind with that name, or that the function draws, or of any."""
    task = VISUAL[task_name]
    kinds, split, options = task.parse(TASKS[task_name].source.partition(":")[2], "train")
    draw = Draw(rng, rng.randrange(10**6) if number is None else number, options, options.pictures_of(split))
    if callable(kind):
        task, kind = dataclasses.replace(task, kinds={"drill": kind}), "drill"
    kind = kind or rng.choice(kinds)
    return task.problem(task_name, kind, task.question(kind, draw))


class Writer(NamedTuple):
    """Of the replies to one problem of `shapes`."""

    problem: Problem
    rng: random.Random
    lapses: float

    def answer(self, note: str = "") -> str:
        """Even in a lapse it obeys `note`."""
        if self.rng.random() >= self.lapses:
            return str(self.problem.answer)
        guesses = (self.guess() for _ in range(20))
        return next((guess for guess in guesses if _obeys(guess, note)), str(self.problem.answer))

    def guess(self) -> str:
        """A caption has one shape changed or left out."""
        if (kind := self.problem.columns["kind"]) in _ANSWERS:
            return self.rng.choice(_ANSWERS[kind])
        named = str(self.problem.answer).split(", ")
        place, is_left_out = self.rng.randrange(len(named)), len(named) > 1 and self.rng.random() < 0.3
        named[place : place + 1] = [] if is_left_out else map(str, drawing.scene(self.rng, 1))
        return ", ".join(named)

    def attempt(self) -> tuple[Given, Verdict]:
        text = self.guess() if self.rng.random() < 0.7 else str(self.problem.answer)
        return Given(text), GRADERS["shapes"].grade(text, self.problem, SandboxConfig())

    def noted(self, *notes: str) -> str:
        return "\n\n".join([self.problem.question, *notes])


def _obeys(reply: str, note: str) -> bool:
    named = reply.split(", ")
    denials = [form.format(name) for name in named for form in (wording.IT_IS_NOT, wording.THERE_IS_NO)]
    is_promised = note.startswith(wording.THERE_IS.partition("{")[0])
    return not any(denial in note for denial in denials) and (not is_promised or any(name in note for name in named))


def _reflection(verdict: Verdict) -> str:
    return prompts.RIGHT if verdict.correct else f"{prompts.WRONG} {verdict.feedback}"


def plain(writer: Writer) -> Sequence[str]:
    return writer.problem.question, writer.answer()


def hinted(writer: Writer) -> Sequence[str]:
    _, verdict = writer.attempt()
    hint = writer.rng.choice([writer.problem.columns["hint"], verdict.feedback, _reflection(verdict)])
    return writer.noted(prompts.HINT.format(hint=hint)), writer.answer(hint)


def minding(writer: Writer) -> Sequence[str]:
    """Told what to mind, it does not lapse."""
    return writer.noted(prompts.LABELS.format(labels=writer.problem.columns["kind"])), str(writer.problem.answer)


def with_solution(writer: Writer) -> Sequence[str]:
    notes = [prompts.SOLUTION.format(solution=writer.problem.answer)]
    notes += [prompts.HINT.format(hint=writer.attempt()[1].feedback)] * (writer.rng.random() < 0.3)
    return writer.noted(*notes), str(writer.problem.answer)


def retrying(writer: Writer) -> Sequence[str]:
    attempt, verdict = writer.attempt()
    return writer.problem.question, attempt, f"{verdict.feedback} {prompts.RETRY}", writer.answer(verdict.feedback)


def reflecting(writer: Writer) -> Sequence[str]:
    """It may be shown an earlier reflection, which is about another picture."""
    attempt, verdict = writer.attempt()
    request = f"{verdict.feedback} {prompts.REFLECT}"
    if writer.rng.random() < 0.5:
        other = writer._replace(problem=problem_of("shapes", writer.rng))
        request += "\n\n" + prompts.HINT.format(hint=_reflection(other.attempt()[1]))
    return writer.problem.question, attempt, request, _reflection(verdict)


def correcting(writer: Writer) -> Sequence[str]:
    """An answer, a reflection and a second answer in one reply. The first lapses from the start of training."""
    first = writer._replace(lapses=LAPSES).answer()
    verdict = GRADERS["shapes"].grade(first, writer.problem, SandboxConfig())
    reflection, second = (prompts.RIGHT, first) if verdict.correct else (prompts.WRONG, writer.answer(verdict.feedback))
    return writer.noted(prompts.SELF_CORRECT), f"{first}<reflection>{reflection}</reflection>{second}"


def verifying(writer: Writer) -> Sequence[str]:
    """In a lapse it tosses a coin."""
    attempt, verdict = writer.attempt()
    turns: list[str] = [writer.problem.question, attempt]
    for _ in range(2):
        if writer.rng.random() < 0.5 if writer.rng.random() < writer.lapses else verdict.correct:
            return [*turns, prompts.VERIFY, "yes"]
        turns += [prompts.VERIFY, "no", prompts.RETRY, answer := writer.answer()]
        verdict = GRADERS["shapes"].grade(answer, writer.problem, SandboxConfig())
    return turns


FORMATS: dict[Callable[[Writer], Sequence[str]], int] = {
    hinted: 2,
    minding: 1,
    with_solution: 2,
    retrying: 1,
    reflecting: 2,
    correcting: 2,
    verifying: 4,
}


def _chat(turns: Sequence[str]) -> Chat:
    return [
        {"role": ("user", "assistant")[index % 2], "content": str(text), "weight": int(not isinstance(text, Given))}
        for index, text in enumerate(turns)
    ]


def _about(task: str, rng: random.Random, lapses: float, kind: str = "") -> Iterator[Chat]:
    problem = problem_of(task, rng, kind)
    if task == "shapes":  # Chats that share an image cost little more than one.
        formats = [plain, *rng.choices(list(FORMATS), list(FORMATS.values()), k=2)]
        yield from (_chat(write(Writer(problem, rng, lapses))) for write in formats)
    else:
        answered = problem_of(task, rng, problem.columns["kind"]) if rng.random() < lapses else problem
        yield _chat([problem.question, str(answered.reference)])


def _drill(task: str, kind: Kind, rng: random.Random, lapses: float) -> Iterator[Chat]:
    """Each button of one screen is the answer in turn. So little else differs that the model finds what matters."""
    seed = rng.random()
    problems = [problem_of(task, random.Random(seed), kind, button) for button in range(4)]
    for problem in problems:
        yield _chat([problem.question, str((rng.choice(problems) if rng.random() < lapses else problem).reference)])


def chats(seed: str, lapses: float) -> Iterator[Chat]:
    """Those of one step."""
    rng = random.Random(seed)
    for task in collections.Counter(PROBLEMS).elements():
        yield from _about(task, rng, lapses)
    for _ in range(CAPTIONS):
        yield from _about("shapes", rng, lapses, "caption")
    for task, kind in DRILLS:
        yield from _drill(task, kind, rng, lapses)
    yield from itertools.islice(games.examples(rng), GAMES)
    yield from games.votes(rng, lapses)


@dataclasses.dataclass(frozen=True)
class Pretraining(SFT):
    """SFT on chats that are made anew for each step. It does not read the step's problems."""

    lapses_from: int = option(0, "The first step with lapses, which would slow the learning of sight.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        written = chats(f"corpus {actor.step}", LAPSES * (actor.step >= self.lapses_from))
        asked = [Problem("chat", chat[:-1], solution=chat[-1]["content"]) for chat in written]
        return super().collect(actor, asked, state)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [Load("reference", 80, 1, 80, rollout.max_new_tokens, sampled=False)]
