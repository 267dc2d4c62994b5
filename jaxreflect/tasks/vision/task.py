"""What the visual sources share: the spec `TASK[:KIND...][:SPLIT][:OPTION=VALUE...]`, seeds and the control."""

import collections
import dataclasses
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from PIL.Image import Image

from jaxreflect import images
from jaxreflect.errors import UserError, unknown
from jaxreflect.options import build, option
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.vision import wording
from jaxreflect.tasks.vision.landscapes import Landscapes
from jaxreflect.tasks.vision.pictures import Folder, Pictures

T = TypeVar("T")

SPLITS = {"train": 1024, "validation": 256, "test": 256}  # With their usual sizes.
_TRIES = 200  # For a crop that has only one right answer.


@dataclasses.dataclass(frozen=True)
class Options:
    size: int | None = option(None, "Problems in the split; None for its usual number.", low=1, high=1_000_000)
    side: int = option(256, "Of a picture, in pixels.", low=16, high=2048)
    shuffled: bool = option(False, "A control: each problem shows the images of another, so only chance is left.")

    def pictures_of(self, split: str) -> Pictures:
        return Landscapes(self.side)


@dataclasses.dataclass(frozen=True)
class PictureOptions(Options):
    """Those of the self-supervised tasks."""

    pictures: str | None = option(None, "A folder of pictures. Without one, or videos, landscapes are drawn.")
    videos: str | None = option(None, "A folder with a sub-folder of frames for each video.")
    think: bool = option(False, "Asks for reasoning before the answer, which the format then requires.")

    def pictures_of(self, split: str) -> Pictures:
        if self.pictures is not None and self.videos is not None:
            raise UserError("Give pictures= or videos=, not both. To mix them, give data.train a list of sources.")
        folder = self.videos if self.pictures is None else self.pictures
        return Landscapes(self.side) if folder is None else Folder(folder, split, self.side, self.pictures is None)


@dataclasses.dataclass(frozen=True)
class VideoOptions(PictureOptions):
    frames: int = option(12, "In a video.", low=2, high=256)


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
    pictures: Pictures

    def in_turn(self, answers: Sequence[T]) -> T:
        """Keeps the answers balanced, also among the first few problems of a split."""
        return answers[self.number % len(answers)]

    def tagged(self, shown: str, asked: str, answer: str, reply: str | None = None, **columns: str) -> Question:
        """A question whose reply stands in tags. By default a right one holds just the answer."""
        thought, request = ("<think></think>", wording.THINK_FIRST) if self.options.think else ("", wording.TAGS_ALONE)
        return Question(shown, asked + request, answer, thought + (reply or in_tags(answer)), columns)


Kind = Callable[[Draw], Question | None]  # None rejects the crop that it drew.


def in_tags(text: str, tag: str = "answer") -> str:
    return f"<{tag}> {text}</{tag}>"


def listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def labelled(groups: Sequence[Sequence[Image]], first: int = 1) -> str:
    """A numbered line for each group of images."""
    return "".join(f"{number}: {''.join(map(images.image, group))}\n" for number, group in enumerate(groups, first))


@dataclasses.dataclass(frozen=True)
class Task:
    """A source of problems, whose verifier has the same name. Its kinds of question take turns."""

    name: str
    kinds: Mapping[str, Kind]
    options: type[Options] = Options
    usual: tuple[str, ...] = ()  # The kinds of a spec that names none, unless that is all of them.

    def held_out(self, spec: str) -> str:
        kept = [part for part in spec.split(":") if part and part not in SPLITS and not part.startswith("size=")]
        return ":".join([self.name, *kept, "test"])

    def problems(self, spec: str, default_split: str) -> list[Problem]:
        """`spec` is what follows the task's name."""
        kinds, split, options = self.parse(spec, default_split)
        pictures = options.pictures_of(split)
        chosen = [kinds[index % len(kinds)] for index in range(options.size or SPLITS[split])]
        questions = [
            self.question(
                kind, Draw(random.Random(f"{self.name} {split} {index}"), index // len(kinds), options, pictures)
            )
            for index, kind in enumerate(chosen)
        ]
        if options.shuffled:
            questions = _with_shuffled_images(questions)
        return [
            self.problem(f"{self.name}:{split}:{index}", kind, question)
            for index, (kind, question) in enumerate(zip(chosen, questions, strict=True))
        ]

    def question(self, kind: str, draw: Draw) -> Question:
        for _ in range(_TRIES):
            if question := self.kinds[kind](draw):
                return question
        raise UserError(
            f"{self.name}:{kind} found no crop with one right answer in {_TRIES} tries: {draw.pictures} are too flat "
            "or too uniform. Add some with more detail, or ask for fewer pieces."
        )

    def problem(self, name: str, kind: str, question: Question) -> Problem:
        prompt = question.shown + question.asked
        columns = {"prompt": prompt, "answer": question.answer, "kind": kind, **question.columns}
        return Problem(name, prompt, question.answer, question.solution, columns, verifier=self.name)

    def parse(self, spec: str, split: str) -> tuple[list[str], str, Options]:
        kinds, options = [], {}
        for key, equals, value in (part.partition("=") for part in spec.split(":") if part):
            if equals:
                options[key] = value
            elif key in self.kinds:
                kinds.append(key)
            elif (split := key) not in SPLITS:
                raise unknown(f"kind or split of {self.name}:", key, (*self.kinds, *SPLITS))
        return kinds or list(self.usual or self.kinds), split, build(self.options, options, f"{self.name}:")


def _with_shuffled_images(questions: Sequence[Question]) -> list[Question]:
    """Each gets as many images as it had."""
    sizes, by_size = [len(images.keys_in(question.shown)) for question in questions], collections.defaultdict(list)
    for index in random.Random(0).sample(range(len(questions)), len(questions)):
        by_size[sizes[index]].append(questions[index].shown)
    return [question._replace(shown=by_size[size].pop()) for question, size in zip(questions, sizes, strict=True)]
