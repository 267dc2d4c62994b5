"""The verifier `shapes`. A reply may be a sentence, but one that names two answers is wrong."""

import re

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Mark, Problem, Verdict
from jaxreflect.tasks.vision import wording

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SYNONYMS = {"upper": "top", "lower": "bottom", **{word: str(number) for number, word in enumerate(_NUMBERS)}}
_COLOUR = "|".join([*wording.COLOURS, "purple", "orange", "pink", "brown", "cyan", "black", "gr[ae]y"])
_FORM = "|".join([*wording.FORMS, "rectangle", "oval", "star", "diamond"])
_PATTERNS = {
    kind: re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)
    for kind, pattern in {
        "colour": _COLOUR,
        "where": r"(?:top|upper|bottom|lower)[ -](?:left|right)",
        "count": "|".join([r"\d+", *_NUMBERS]),
        "caption": rf"(?:{_COLOUR}) (?:{_FORM})",
    }.items()
}


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _kind(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """For a caption, the F1 of the shapes that it names, in any order. Any other answer is right or wrong."""
    kind, truth = _kind(problem), set(map(_plain, (problem.answer or "").split(",")))
    matches = list(_PATTERNS[kind].finditer(text, len(text) - len(after_thinking(text))))
    said = {_plain(match[0]) for match in matches}
    is_answer = bool(said) if kind == "caption" else len(said) == 1
    answer, rewards = ", ".join(sorted(said)) if is_answer else None, {"format": float(is_answer)}
    blamed = [match for match in matches if said == truth or _plain(match[0]) not in truth]
    marks = [Mark(*match.span(), kind) for match in blamed]
    if said == truth:
        return Verdict(1.0, prompts.RIGHT, answer, marks=marks, rewards=rewards)
    if kind != "caption":
        feedback = wording.IT_IS_NOT.format(answer) if answer else prompts.WRONG
        return Verdict(0.0, feedback, answer, marks=marks, rewards=rewards)
    feedback = wording.THERE_IS_NO.format(_plain(blamed[0][0])) if blamed else wording.MISSING
    return Verdict(2 * len(said & truth) / (len(said) + len(truth)), feedback, answer, marks=marks, rewards=rewards)


def _plain(text: str) -> str:
    return " ".join(_SYNONYMS.get(word, word) for word in re.findall(r"\w+", text.lower()))


def _kind(problem: Problem) -> str:
    """The answer tells it, so a problem that was saved to a file needs no further column."""
    for kind, pattern in _PATTERNS.items():
        if all(pattern.fullmatch(part.strip()) for part in (problem.answer or "").split(",")):
            return kind
    raise UserError(
        f"{problem.id} has no answer of the task shapes, which the verifier 'shapes' needs. Choose another."
    )
