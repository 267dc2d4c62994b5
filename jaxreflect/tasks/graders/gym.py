"""The verifier `gym`: reasoning-gym's own scorer for the task, without its partial credit or its blind spots."""

import contextlib
import functools
import importlib
import importlib.util
import io
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import countdown, gym_answers, math
from jaxreflect.tasks.graders.gym_answers import EVALUATED, FORMS
from jaxreflect.tasks.graders.marks import in_boxes, in_tags
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Countdown, GymEntry, Problem, Verdict

__all__ = ["EVALUATED", "check", "grade", "warm_up"]

_WRAPPERS = re.compile(
    r"```\w*\n(.*)```|`(.*)`|\*\*(.*)\*\*|\$(.*)\$|\\\((.*)\\\)|\\(?:text|boxed)\{(.*)\}|(.*[^.])\."
    r"|(?:the )?(?:final )?answer(?: is:?|:)\s(.*)",
    re.DOTALL | re.IGNORECASE,
)


def warm_up() -> None:
    importlib.import_module("reasoning_gym")
    math.warm_up()


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _target(problem)
    if importlib.util.find_spec("reasoning_gym") is None:
        raise UserError("The verifier 'gym' needs reasoning-gym. Install it with: pip install '.[gym]'")


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    target = _target(problem)
    text = after_thinking(text)
    marks = in_tags(text) or in_boxes(text)
    if any(mark.is_altered and re.search(r"\d", mark.inside) for mark in marks):
        return Verdict(0.0, "The answer goes on outside its tags or box. Put all of it in <answer>...</answer>.")
    marked = [_readings(part) for part in [mark.inside for mark in marks] or [text] if part.strip()]
    if not marked:
        return Verdict(0.0, "The reply has no final answer. End with one, in <answer>...</answer>.")
    if len({readings[-1] for readings in marked}) > 1:
        return Verdict(0.0, "The reply marks several different answers. Give only one.")
    vote = " ".join(marked[0][-1].split())
    if any(_is_right(answer, target, sandbox) for answer in marked[0]):
        return Verdict(1.0, "Correct.", vote)
    if target.task in FORMS and not _has_form(marked[0][-1], target.task):
        return Verdict(0.0, "The answer is not in the form that the problem asks for.", vote)
    return Verdict(
        0.0, "That is not correct. Put only the answer, in the form asked for, in <answer>...</answer>.", vote
    )


def _readings(answer: str) -> list[str]:
    """As written, and then without each layer of presentation, since a task's answer may itself end in a full stop."""
    readings = [_trimmed(answer)]
    while len(readings) < 8 and (wrapped := _WRAPPERS.fullmatch(readings[-1])):
        readings.append(_trimmed(wrapped[wrapped.lastindex or 0]))
    return readings


def _trimmed(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.strip().split("\n"))


def _has_form(answer: str, task: str) -> bool:
    return re.fullmatch(FORMS[task], answer, re.ASCII) is not None


def _is_right(answer: str, target: GymEntry, sandbox: SandboxConfig) -> bool:
    task, facts = target.task, target.entry.get("metadata", {})
    gold = "" if target.entry["answer"] is None else _trimmed(str(target.entry["answer"]))
    if not answer:
        return False
    if task in ("countdown", "puzzle24"):  # One scorer takes powers, and the other any four numbers that make 24.9.
        return countdown.judge(answer, Countdown(facts["numbers"], facts.get("target", 24))).correct
    if task == "gsm_symbolic":  # Its scorer takes the first digits that it finds, as those of -12 or 12,000.
        return math.grade(f"<answer>{answer}</answer>", Problem(task, "", gold), sandbox).correct
    if gym_answers.is_restyled(answer, gold, task):
        return True
    if not (_has_form(answer, task) if task in FORMS else gym_answers.says_the_same(answer, gold, task)):
        return False
    score, entry = _scorer(task), dict(target.entry)
    try:
        # Less than full credit is mostly for containing the answer, as "112" and "12 or 13" contain 12.
        with contextlib.redirect_stdout(io.StringIO()):  # Some scorers print, and standard output is for results.
            return score(answer, entry) >= 1 and not (task == "propositional_logic" and _restates(answer, facts))
    except Exception:
        score(entry["answer"], entry)  # If this fails too, the fault is not the reply's.
        return False


def _restates(conclusion: str, facts: Mapping[str, Any]) -> bool:
    """Whether it quotes a premise or says just what one says. The generator's own conclusion may do that."""

    def follows(claim: str, premise: str) -> bool:  # The scorer gives a valid but trivial claim a quarter.
        return _scorer("propositional_logic")(claim, {"metadata": {**facts, "premises": [premise]}}) >= 0.25

    written = "".join(conclusion.split())
    if "".join(facts.get("example_answer", "").split()) in (written, f"({written})"):
        return False
    return any(
        (premise.startswith("(") and premise.replace(" ", "") in written)
        or (follows(conclusion, premise) and follows(premise, conclusion))
        for premise in facts["premises"]
    )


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
