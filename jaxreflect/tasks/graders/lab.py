"""The verifier `lab`. A reply is right if each of its steps is, and its answer is their result."""

import re

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.graders.steps import after_steps, ends_in_open_answer, final_answer, last_attempt
from jaxreflect.tasks.lab import language, prompts
from jaxreflect.tasks.lab.problems import true_steps
from jaxreflect.tasks.problem import Chain, Mark, Problem, Verdict

_QUESTION = re.compile(r"\b(\d)\b\D*?((?: (?:" + "|".join(language.WORDS) + r")\b)+)")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _chain(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    steps, lines, answer = true_steps(_chain(problem)), last_attempt(text), final_answer(text)
    for index, step in enumerate(steps):
        line = lines[index] if index < len(lines) else None
        if line is None or re.sub(r"^\s*wait\s", "", line[0]).split() != str(step).split():
            marks = [Mark(*line.span(), step.operation.kind)] if line else []
            return Verdict(0.0, language.correction(steps, index), answer, marks=marks)
    if len(lines) > len(steps):
        return Verdict(0.0, prompts.WRONG, answer, marks=[Mark(*lines[len(steps)].span(), language.ANY_KIND)])
    if answer != str(steps[-1].result) or _numbers_after_steps(text) != {answer} or ends_in_open_answer(text):
        return Verdict(0.0, prompts.WRONG, answer, marks=[Mark(lines[-1].end(), len(text), language.ANY_KIND)])
    key = language.key_step(steps)
    return Verdict(1.0, prompts.RIGHT, answer, marks=[Mark(*lines[key].span(), steps[key].operation.kind)])


def _numbers_after_steps(text: str) -> set[str]:
    """Any but the answer is a second answer, unless it stands in a remark's tags or counts a step."""
    return set(re.findall(r"(?<!Step )\d+", after_steps(text)))


def _chain(problem: Problem) -> Chain:
    """A problem that was saved to a file and read back has only its question."""
    if isinstance(problem.target, Chain):
        return problem.target
    if found := _QUESTION.search(problem.question):
        return Chain(int(found[1]), tuple(found[2].split()))
    raise UserError(f"{problem.id} is no problem of the task lab, which the verifier 'lab' needs. Choose another.")
