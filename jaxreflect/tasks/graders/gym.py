"""The verifier `gym`: reasoning-gym's own scorer for the task, without its partial credit."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.reply import after_thinking, boxed, tagged
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import GymEntry, Problem, Verdict

_NUMBERS = r"[-\d\s,\[\]]*"
_ARITHMETIC = r"[-+*/()\d\s]*"
_ALGEBRA = r"(?:[-+*/^()\d\s]|\.(?=\d)|(?:[A-Za-z]|a?(?:sin|cos|tan)|exp|log|ln|sqrt|pi|Abs)(?![A-Za-z]))*+"

# These tasks' scorers give the answer to `eval`, directly or through SymPy. They get only text that matches.
EVALUATED = {
    "binary_matrix": _NUMBERS,
    "spiral_matrix": _NUMBERS,
    "string_insertion": r"""[A-E\s,'"\[\]]*""",
    "n_queens": r"""[Q_\s,'"\[\]]*""",
    "countdown": _ARITHMETIC,
    "puzzle24": _ARITHMETIC,
    "simple_integration": _ALGEBRA,
    "intermediate_integration": _ALGEBRA,
    "polynomial_multiplication": _ALGEBRA,
}
# The first of these would give full credit for "nan", and the second for "12 or 13".
_FORMS = EVALUATED | {"complex_arithmetic": r"[-+.\d\sij]*", "gsm_symbolic": r"\D*\d[\d,.]*\D*"}


def warm_up() -> None:
    importlib.import_module("reasoning_gym")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _target(problem)
    if importlib.util.find_spec("reasoning_gym") is None:
        raise UserError("The verifier 'gym' needs reasoning-gym. Install it with: pip install '.[gym]'")


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    target = _target(problem)
    text = after_thinking(text)
    answers = {part.strip() for part in tagged(text) or boxed(text) or [text]} - {""}
    if not answers:
        return Verdict(0.0, "The reply has no final answer. End with one, in <answer>...</answer>.")
    if len(answers) > 1:
        return Verdict(0.0, "The reply marks several different answers. Give only one.")
    answer = answers.pop()
    vote = " ".join(answer.split())
    if target.task in _FORMS and not re.fullmatch(_FORMS[target.task], answer, re.ASCII):
        return Verdict(0.0, "The answer is not in the form that the problem asks for.", vote)
    if _is_right(answer, target):
        return Verdict(1.0, "Correct.", vote)
    return Verdict(
        0.0, "That is not correct. Put only the answer, in the form asked for, in <answer>...</answer>.", vote
    )


def _is_right(answer: str, target: GymEntry) -> bool:
    if target.task == "game_of_life_halting":  # Its scorer compares bool() of two texts, so any reply would pass.
        return answer.lower() == target.entry["answer"].lower()
    score, entry = _scorer(target.task), dict(target.entry)
    try:
        # Less than full credit is mostly for containing the answer, as "112" and "12 or 13" contain 12.
        return score(answer, entry) >= 1
    except Exception:
        score(entry["answer"], entry)  # If this fails too, the fault is not the reply's.
        return False


@functools.cache
def _scorer(task: str) -> Callable[[str, dict[str, Any]], float]:
    import reasoning_gym

    return reasoning_gym.get_score_answer_fn(task)


def _target(problem: Problem) -> GymEntry:
    if not isinstance(problem.target, GymEntry):
        raise UserError(
            f"{problem.id} is not from reasoning-gym, which the verifier 'gym' needs. Choose another verifier."
        )
    return problem.target
