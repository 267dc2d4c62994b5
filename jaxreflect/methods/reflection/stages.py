"""The stages from which a rollout with second attempts is built. Each takes a list, which a gate may have emptied."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import ClassVar, TypeVar

from jaxreflect.engine.rows import Row
from jaxreflect.methods import hints
from jaxreflect.methods.actor import Actor
from jaxreflect.methods.reinforcing import Reinforcing
from jaxreflect.methods.samples import Graded, Group, Sample
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Staged(Reinforcing):
    """GRPO whose later prompts are built from earlier samples. Its `loads` must cover every stage."""

    # The options that are prompts, each with the fields that it must contain. Any may contain those of `_general`.
    prompts: ClassVar[Mapping[str, Sequence[str]]] = {}
    _general: ClassVar[Sequence[str]] = ("problem",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, needed in self.prompts.items():
            hints.check_fields(f"method.{key}", getattr(self, key), needed=needed, optional=self._general)

    def request(self, prompt: str, about: Graded | Problem, **fields: str) -> str:
        problem = about.problem if isinstance(about, Graded) else about
        return hints.fill(prompt, problem=problem.question, **fields).strip()

    def size(self, prompt: str, prompt_tokens: int, **fields: int) -> int:
        """A bound on the tokens of a request, for `loads`."""
        return hints.size(prompt, problem=prompt_tokens, **fields)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        self.check_room(actor, problem)


@dataclasses.dataclass(frozen=True)
class Told(Staged):
    """Its prompts may say how an attempt did, as {verdict} or {feedback}. Both are empty where there is no score."""

    uses_verdicts = True
    _general = ("problem", "verdict", "feedback")

    right_verdict: str = option("That answer was right.", "What {verdict} says of a right answer.")
    wrong_verdict: str = option("That answer was wrong.", "What {verdict} says of a wrong one.")
    feedback_characters: int = option(500, "The verifier's {feedback} is cut after this many.", low=1)

    def request(self, prompt: str, about: Graded | Problem, **fields: str) -> str:
        verdict, feedback = "", ""
        if isinstance(about, Graded) and about.verdict.score is not None:
            verdict = self.wrong_verdict if about.failed else self.right_verdict
            feedback = hints.shortened(about.verdict.feedback, self.feedback_characters)
        return super().request(prompt, about, verdict=verdict, feedback=feedback, **fields)

    def size(self, prompt: str, prompt_tokens: int, **fields: int) -> int:
        verdict = max(len(own.encode()) for own in (self.right_verdict, self.wrong_verdict))
        return super().size(prompt, prompt_tokens, verdict=verdict, feedback=self.feedback_characters, **fields)


def reflect(actor: Actor, attempts: Sequence[Graded], requests: Sequence[str], tokens: int, n: int = 1) -> list[Sample]:
    """`n` samples of the turn after each attempt and request. They are not graded."""
    return flat(actor.reply([own.sample for own in attempts], requests, n, max_new_tokens=tokens, min_new_tokens=0))


def retry(actor: Actor, attempts: Sequence[Graded], requests: Sequence[str], n: int = 1) -> list[Group]:
    """`n` graded answers in the chat that holds each attempt."""
    return actor.verify([own.problem for own in attempts], actor.reply([own.sample for own in attempts], requests, n))


def restart(
    actor: Actor, problems: Sequence[Problem], notes: Sequence[str], n: int = 1, after: Sequence[Sample] | None = None
) -> list[Group]:
    """`n` graded answers in a new chat, with a note after each question."""
    contexts = [actor.prompt(hints.with_note(*pair)) for pair in zip(problems, notes, strict=True)]
    return actor.verify(problems, actor.sample(contexts, n, after=after))


def self_verify(
    actor: Actor, attempts: Sequence[Graded], asks: Sequence[str], rethinks: Sequence[str], *, rounds: int, tokens: int
) -> list[list[Sample]]:
    """Each attempt's chat of answers and verdicts in turn. A verdict that begins with "no" brings a new answer."""
    chats, live = [[own.sample] for own in attempts], list(range(len(attempts)))

    def extend(requests: Sequence[str], **settings: int) -> None:
        replies = actor.reply([chats[i][-1] for i in live], [requests[i] for i in live], **settings)
        for index, own in zip(live, replies, strict=True):
            chats[index] += own

    for _ in range(rounds):
        extend(asks, max_new_tokens=tokens, min_new_tokens=0)
        live = [index for index in live if re.match(r"\W*no\b", actor.said(chats[index][-1]), re.IGNORECASE)]
        extend(rethinks)
    return chats


def unless_right(attempts: Sequence[Graded], again: Callable[[list[Graded]], Sequence[Graded]]) -> list[Graded]:
    """The gate of `second_attempts`. It passes all attempts that are not known to be right."""
    retries = iter(again([own for own in attempts if not own.verdict.correct]))
    return [own if own.verdict.correct else next(retries) for own in attempts]


def replaced(items: Sequence[T], indices: Iterable[int], new: Iterable[T]) -> list[T]:
    changes = dict(zip(indices, new, strict=True))
    return [changes.get(index, item) for index, item in enumerate(items)]


def members(groups: Iterable[Group]) -> list[Graded]:
    return [member for group in groups for member in group.members]


def flat(groups: Iterable[Iterable[T]]) -> list[T]:
    return [item for group in groups for item in group]


def split(items: Iterable[T], like: Iterable[Sized]) -> list[list[T]]:
    """Undoes `flat`."""
    remaining = iter(items)
    return [list(itertools.islice(remaining, len(own))) for own in like]


def regroup(problems: Sequence[Problem], graded: Iterable[Graded], like: Iterable[Sized]) -> list[Group]:
    """A group for each problem, which may be empty, so that a row's `group` is always its problem's index."""
    return [Group.of(*pair) for pair in zip(problems, split(graded, like), strict=True)]


def logged(groups: Sequence[Group], role: str = "attempt") -> list[Row]:
    """Rows that are not trained."""
    return [member.row(role, index) for index, group in enumerate(groups) for member in group.members]
