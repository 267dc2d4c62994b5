"""The verifier `lab`. A reply is right if each of its steps is, and its answer is their result."""

import re

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.marks import in_tags
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.lab import language, prompts
from jaxreflect.tasks.lab.problems import true_steps
from jaxreflect.tasks.problem import Chain, Mark, Problem, Verdict

_LINE = re.compile(r"[^\n]*\S[^\n]*\n?")
_REMARK = re.compile(r"<(?!answer>)(\w+)>(?:(?!<answer>).)*?(?:</\1>|\Z)", re.DOTALL)
_QUESTION = re.compile(r"\b(\d)\b\D*?((?: (?:" + "|".join(language.WORDS) + r")\b)+)")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _chain(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    steps, lines = true_steps(_chain(problem)), _last_attempt(text)
    marked = in_tags(after_thinking(text))
    answers = {mark.inside.strip() for mark in marked}
    answer = min(answers) if len(answers) == 1 and not any(mark.is_altered for mark in marked) else None
    for index, step in enumerate(steps):
        line = lines[index] if index < len(lines) else None
        if line is None or re.sub(r"^\s*wait\s", "", line[0]).split() != str(step).split():
            marks = [Mark(*line.span(), step.operation.kind)] if line else []
            return Verdict(0.0, language.correction(steps, index), answer, marks=marks)
    if len(lines) > len(steps):
        return Verdict(0.0, prompts.WRONG, answer, marks=[Mark(*lines[len(steps)].span(), language.ANY_KIND)])
    is_open = "<answer>" in text.rpartition("</answer>")[2]
    if answer != str(steps[-1].result) or _numbers_after_steps(text) != {answer} or is_open:
        return Verdict(0.0, prompts.WRONG, answer, marks=[Mark(lines[-1].end(), len(text), language.ANY_KIND)])
    key = language.key_step(steps)
    return Verdict(1.0, prompts.RIGHT, answer, marks=[Mark(*lines[key].span(), steps[key].operation.kind)])


def _numbers_after_steps(text: str) -> set[str]:
    """Any but the answer is a second answer, unless it stands in a remark's tags or counts a step."""
    ending = text.rpartition("<think>")[2].partition("</think>")[2]
    return set(re.findall(r"(?<!Step )\d+", _REMARK.sub(" ", ending)))


def _last_attempt(text: str) -> list[re.Match[str]]:
    """Its lines. One that begins with "wait" takes the place of the one before."""
    before, opening, _ = text.rpartition("<think>")
    start = len(before + opening)
    lines: list[re.Match[str]] = []
    for line in _LINE.finditer(text, start, start + len(text[start:].partition("</think>")[0])):
        lines[len(lines) - (line[0].split()[0] == "wait") :] = [line]
    return lines


def _chain(problem: Problem) -> Chain:
    """A problem that was saved to a file and read back has only its question."""
    if isinstance(problem.target, Chain):
        return problem.target
    if found := _QUESTION.search(problem.question):
        return Chain(int(found[1]), tuple(found[2].split()))
    raise UserError(f"{problem.id} is no problem of the task lab, which the verifier 'lab' needs. Choose another.")
