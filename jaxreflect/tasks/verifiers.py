"""The built-in verifiers, and a user's reward function as one."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.problem import Problem, Response, Verdict, Verifier


def exact(text: str, answer: str) -> Verdict:
    """The whole reply is the answer, white space around it aside."""
    return verbatim(text.strip(), answer.strip())


def verbatim(text: str, answer: str) -> Verdict:
    """The whole reply is the answer, character for character."""
    return Verdict(1.0, "Correct.") if text == answer else Verdict(0.0, "That is not the expected answer.")


def digits(text: str, answer: str) -> Verdict:
    """The share of the reply's characters that are digits. Even random replies differ in it."""
    share = sum(character in "0123456789" for character in text) / max(len(text), 1)
    return Verdict(share, "Correct." if share == 1 else "Write only digits.")


_RULES = {"exact": exact, "verbatim": verbatim, "digits": digits}


@dataclasses.dataclass(frozen=True)
class RuleVerifier:
    name: str

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        return [_RULES[self.name](response.text, response.problem.answer or "") for response in responses]

    def check(self, problem: Problem) -> None:
        if not (problem.answer or "").strip():
            raise UserError(
                f"{problem.id} has no answer, which the verifier {self.name!r} needs. "
                "Add one, or set verifier to your own file.py:function."
            )


@dataclasses.dataclass(frozen=True)
class FunctionVerifier:
    """Calls a function by keyword with `prompts`, `completions` and the other columns, each as a list."""

    spec: str
    function: Callable[..., Any]

    def _arguments(self, responses: Sequence[Response]) -> dict[str, list[Any]]:
        records = [{**r.problem.columns, "answer": r.problem.answer} for r in responses]
        names = dict.fromkeys(name for record in records for name in record)
        arguments = {name: [record.get(name) for record in records] for name in names}
        arguments["prompts"] = [response.problem.prompt for response in responses]
        arguments["completions"] = [response.text for response in responses]
        arguments["completion_ids"] = [list(response.token_ids) for response in responses]
        parameters = inspect.signature(self.function).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return arguments
        return {name: value for name, value in arguments.items() if name in parameters}

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        with plugins.blame_plugin(self.spec):
            result = self.function(**self._arguments(responses))
        try:
            scores = [math.nan if score is None else float(score) for score in result]
        except (TypeError, ValueError):
            raise UserError(f"{self.spec} must return a list of numbers or None, not {result!r:.80}.") from None
        if len(scores) != len(responses):
            raise UserError(f"{self.spec} returned {len(scores)} scores for {len(responses)} completions.")
        return [Verdict(score if math.isfinite(score) else None) for score in scores]

    def check(self, problem: Problem) -> None:
        try:
            inspect.signature(self.function).bind(**self._arguments([Response(problem, "")]))
        except TypeError as error:
            raise UserError(
                f"{self.spec} cannot be called for {problem.id}: {error}. It is called by keyword with prompts, "
                "completions, completion_ids and the columns of the data."
            ) from None


def load_verifier(spec: str) -> Verifier:
    if plugins.is_plugin(spec):
        return FunctionVerifier(spec, plugins.load_object(spec))
    if spec not in _RULES:
        raise unknown("verifier", spec, _RULES, "Or give your own as file.py:function.")
    return RuleVerifier(spec)
