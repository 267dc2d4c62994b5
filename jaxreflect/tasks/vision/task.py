"""What the visual sources share: the spec `TASK[:KIND...][:SPLIT][:OPTION=VALUE...]`, seeds and the control."""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from jaxreflect.errors import unknown
from jaxreflect.options import build, option
from jaxreflect.tasks.problem import Problem

T = TypeVar("T")

SPLITS = {"train": 1024, "validation": 256, "test": 256}  # With their usual sizes.


@dataclasses.dataclass(frozen=True)
class Options:
    size: int | None = option(None, "Problems in the split; None for its usual number.", low=1, high=1_000_000)
    side: int = option(256, "Of a picture, in pixels.", low=16, high=2048)
    shuffled: bool = option(False, "A control: each problem shows the images of another, so only chance is left.")


class Question(NamedTuple):
    shown: str  # The images, with their labels.
    asked: str
    answer: str
    solution: str | None = None
    columns: Mapping[str, str] = {}


class Draw(NamedTuple):
    """What a kind of question is made from."""

    rng: random.Random
    number: int  # Among the problems of its kind.
    options: Any

    def in_turn(self, answers: Sequence[T]) -> T:
        """Keeps the answers balanced, also among the first few problems of a split."""
        return answers[self.number % len(answers)]


@dataclasses.dataclass(frozen=True)
class Task:
    """A source of problems, whose verifier has the same name. Its kinds of question take turns."""

    name: str
    kinds: Mapping[str, Callable[[Draw], Question]]
    options: type[Options] = Options

    def held_out(self, spec: str) -> str:
        kept = [part for part in spec.split(":") if part and part not in SPLITS and not part.startswith("size=")]
        return ":".join([self.name, *kept, "test"])

    def problems(self, spec: str, default_split: str) -> list[Problem]:
        """`spec` is what follows the task's name."""
        kinds, split, options = self._parse(spec, default_split)
        chosen = [kinds[index % len(kinds)] for index in range(options.size or SPLITS[split])]
        questions = [
            self.kinds[kind](Draw(random.Random(f"{self.name} {split} {index}"), index // len(kinds), options))
            for index, kind in enumerate(chosen)
        ]
        if options.shuffled:
            for first in range(len(kinds)):  # Another kind may show another number of images.
                questions[first :: len(kinds)] = _with_shuffled_images(questions[first :: len(kinds)])
        return [
            self._problem(f"{self.name}:{split}:{index}", kind, question)
            for index, (kind, question) in enumerate(zip(chosen, questions, strict=True))
        ]

    def _problem(self, name: str, kind: str, question: Question) -> Problem:
        prompt = question.shown + question.asked
        columns = {"prompt": prompt, "answer": question.answer, "kind": kind, **question.columns}
        return Problem(name, prompt, question.answer, question.solution, columns, verifier=self.name)

    def _parse(self, spec: str, split: str) -> tuple[list[str], str, Options]:
        kinds, options = [], {}
        for key, equals, value in (part.partition("=") for part in spec.split(":") if part):
            if equals:
                options[key] = value
            elif key in self.kinds:
                kinds.append(key)
            elif (split := key) not in SPLITS:
                raise unknown(f"kind or split of {self.name}:", key, (*self.kinds, *SPLITS))
        return kinds or list(self.kinds), split, build(self.options, options, f"{self.name}:")


def _with_shuffled_images(questions: Sequence[Question]) -> list[Question]:
    others = random.Random(0).sample(questions, len(questions))
    return [question._replace(shown=other.shown) for question, other in zip(questions, others, strict=True)]
