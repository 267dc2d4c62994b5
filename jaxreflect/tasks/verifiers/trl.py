"""Reward functions in TRL's form, which take a batch."""

import dataclasses
import functools
import logging
from collections.abc import Hashable, Sequence
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Problem, Response, fold
from jaxreflect.tasks.verifiers import functions
from jaxreflect.tasks.verifiers.batch import BatchReward
from jaxreflect.tasks.verifiers.combined import Progress, reply_keys
from jaxreflect.tasks.verifiers.config import GradingConfig
from jaxreflect.tasks.verifiers.failures import Failure, Outcome

logger = logging.getLogger(__name__)

ARGUMENTS = ("prompts", "completions", "completion_ids")
_EXTRAS = ("trainer_state", "log_extra", "log_metric")
_TEXT_HINT = (
    ". The completions are text, because the prompts are. For message lists, give the prompts as messages, or set "
    "grading.as_messages=True."
)


def _columns(problem: Problem) -> dict[str, Any]:
    known = {"answer": problem.answer, "solution": problem.reference}
    columns = {name: value for name, value in known.items() if value is not None} | problem.aliased_columns
    return {name: value for name, value in columns.items() if fold(name) not in ("prompt", "completion")}


@dataclasses.dataclass(frozen=True)
class _Pixels:
    """Arrives in the worker as a Pillow image, which is what TRL passes."""

    tag: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _first_image, (self.tag,)


def _first_image(text: str) -> Any:
    return images.pixels_in(text)[0]


def _with_pixels(value: Any) -> Any:
    """A column's image, or list of images or videos."""
    if isinstance(value, list) and value and (isinstance(value[0], list) or images.is_only_tags(value[0])):
        return [*map(_with_pixels, value)]
    return _Pixels(value) if images.is_only_tags(value) and len(images.keys_in(value)) == 1 else value


@functools.cache
def _say_not_recorded(hook: str) -> None:
    logger.warning("Warning: What a reward function gives to %s is not recorded.", hook)


def _hook(name: str, /, *arguments: Any, **keywords: Any) -> None:
    _say_not_recorded(name)


class TrlReward(BatchReward):
    def __init__(self, function: functions.UserFunction, config: GradingConfig) -> None:
        super().__init__(function, config)
        self._as_messages = config.as_messages
        self._needed = set(function.required).difference(ARGUMENTS, _EXTRAS)
        self._known: set[str] = set()  # The columns of all problems so far, as a batch may have only some.

    def start(self, responses: Sequence[Response], progress: Progress) -> None:
        if self._per_reply:
            ready = [response for response in responses if self._known.issuperset(_columns(response.problem))]
            super().start(ready, progress)

    def grade(self, responses: Sequence[Response], progress: Progress) -> list[Outcome]:
        for response in responses:
            self._known.update(_columns(response.problem))
            if "completion_ids" in self._function.listed and response.text and not len(response.token_ids):
                self._warn_once(
                    "ids",
                    f"The response to {response.problem.id} has no token ids, so {self.name} gets an empty list in "
                    "completion_ids. Add a completion_ids column if it needs them.",
                )
        return super().grade(responses, progress)

    def check(self, problem: Problem) -> None:
        columns = _columns(problem)
        self._known.update(columns)
        for name in sorted(self._needed.difference(columns)):
            if name not in self._known:
                raise UserError(
                    f"{self.name} cannot be called for {problem.id}: it needs the argument {name!r}. It is called by "
                    f"keyword with {', '.join(ARGUMENTS)} and the columns of the data ({', '.join(columns) or 'none'})."
                    " Add that column, with null where it does not apply, or give the argument a default."
                )
            self._warn_once(f"column {name}", f"{problem.id} has no column {name!r}, so {self.name} gets None for it.")

    def _is_text(self, problem: Problem) -> bool:
        return isinstance(problem.prompt, str) and not self._as_messages

    def _prompt(self, problem: Problem) -> Any:
        return problem.prompt if self._is_text(problem) else [dict(message) for message in problem.messages]

    def _completion(self, response: Response) -> Any:
        return response.text if self._is_text(response.problem) else [{"role": "assistant", "content": response.text}]

    def _arguments(self, responses: Sequence[Response], progress: Progress) -> dict[str, Any]:
        records = [_columns(response.problem) for response in responses]
        columns = {name: [_with_pixels(record.get(name)) for record in records] for name in sorted(self._known)}
        fixed = {
            "prompts": [self._prompt(response.problem) for response in responses],
            "completions": [self._completion(response) for response in responses],
            "completion_ids": [[int(token) for token in response.token_ids] for response in responses],
            "trainer_state": progress,
            **{name: functools.partial(_hook, name) for name in ("log_extra", "log_metric")},
        }
        return self._function.select(columns | fixed)

    def _keys(self, responses: Sequence[Response]) -> list[Hashable]:
        """A reply is graded again if a new column has turned up since."""
        pairs = zip(reply_keys(responses), responses, strict=True)
        return [(key, tuple(map(int, response.token_ids)), len(self._known)) for key, response in pairs]

    def _explained(self, failure: Failure, batch: Sequence[Response]) -> Failure:
        """Explains the error of `completion[0]["content"]` on text, which most of TRL's examples would meet."""
        if "string indices" in failure.message and self._is_text(batch[0].problem):
            return Failure(failure.message + _TEXT_HINT, failure.raised)
        return failure
