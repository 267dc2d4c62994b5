"""The verifier `math`: one final answer, read as the kind of answer that the gold answer is."""

import functools
import re
from typing import TYPE_CHECKING

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.answers.finding import final_answers, marked
from jaxreflect.tasks.graders.answers.notation import plain
from jaxreflect.tasks.graders.answers.prose import count_words, stated_value
from jaxreflect.tasks.graders.answers.questions import Question
from jaxreflect.tasks.graders.answers.texts import Text
from jaxreflect.tasks.graders.reply import after_thinking, boxed, tagged
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.graders.strings import needs_answer
from jaxreflect.tasks.problem import Problem, Verdict

if TYPE_CHECKING:
    from jaxreflect.tasks.graders.answers.kinds import Answer

_MAX_WORDS = 12  # A gold answer with more is a worked solution.
_MAX_ANSWERS = 12  # Each is compared with each other one.
# Models recall the letter of a contest problem whose options were removed.
_RECALLED_LETTER = re.compile(r"^\([A-E]\) (?=[-\d]|\\frac|\\sqrt)")


def warm_up() -> None:
    grade(r"\boxed{\frac{1}{2} + \sqrt{x}}", Problem("", "", "0.5 + x"), SandboxConfig())


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    needs_answer("math")(problem, sandbox)
    answer = problem.answer or ""
    if len(answer.split()) > _MAX_WORDS and count_words(answer) > _MAX_WORDS and not _marked_gold(answer):
        raise UserError(
            f"The answer of {problem.id} is a long text with no final answer marked, which the verifier 'math' needs. "
            r"Put that in \boxed{...} or after ####, or read the answer from another column."
        )


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    from jaxreflect.tasks.graders.answers import kinds  # It imports SymPy.

    question = Question(problem.question)
    gold, spelling = _gold(problem.answer or "", question)

    def is_right(answer: str) -> bool:
        if answer == spelling:
            return True
        return not kinds.is_too_long(answer) and gold.accepts(answer) and not question.is_repeated_by(answer)

    wanted = kinds.wanted(gold, spelling)
    found = final_answers(after_thinking(text), wanted)
    answers = _plain(found, question)
    if wanted == "value" and not isinstance(gold, Text):
        answers = [answer if answer == spelling else stated_value(answer) for answer in answers]
    if isinstance(gold, kinds.Quantity) and not question.options:
        answers = [_RECALLED_LETTER.sub("", answer) for answer in answers]
    if not answers:
        return Verdict(0.0, r"The reply has no final answer. End with one, in \boxed{...}.")
    distinct = _distinct(answers, question)
    together = ", ".join(distinct)
    vote = kinds.read_in_context(together, question).key
    if all(map(is_right, answers)) or (len(distinct) > 1 and kinds.has_parts(gold) and is_right(together)):
        return Verdict(1.0, "Correct.", vote)
    if len(answers) > 1:
        return Verdict(0.0, f"The reply marks {max(len(distinct), 2)} different final answers. Give only one.", vote)
    return Verdict(0.0, f"The final answer, {found[0].strip()[:80]}, is not correct.", vote)


def _marked_gold(answer: str) -> list[str] | None:
    """A solution's box is its answer, whatever stands around it, as it is for the data reader."""
    if not tagged(answer) and (boxes := boxed(answer)):
        return [(boxed(box) or [box])[0] for box in boxes]
    return marked(answer, "value") or marked(answer, "words")


@functools.lru_cache(maxsize=1024)
def _gold(answer: str, question: Question) -> tuple["Answer", str]:
    """What a gold answer stands for, be it a bare value or a worked solution, and its plain text."""
    from jaxreflect.tasks.graders.answers import kinds

    answer = after_thinking(answer) or answer
    answers = [answer] if answer.isascii() and answer.isdigit() else _plain(_marked_gold(answer) or [answer], question)
    spelling = ", ".join(_distinct(answers, question))
    gold = kinds.read_in_context(spelling, question)
    # Brackets say that the words are a label, even if they could change a value, as in "15 (score)".
    if isinstance(gold, Text) and (labelled := re.fullmatch(r"([-\d.,/]+) \([^\d()]+\)", answer.strip())):
        return kinds.read_in_context(labelled[1], question), spelling
    return gold, spelling


def _plain(found: list[str], question: Question) -> list[str]:
    return list(dict.fromkeys(question.without_its_words(plain(answer)) for answer in dict.fromkeys(found)))


def _distinct(answers: list[str], question: Question) -> list[str]:
    """Without those that repeat an earlier one in another form."""
    from jaxreflect.tasks.graders.answers import kinds

    if len(answers) < 2 or len(answers) > _MAX_ANSWERS or any(map(kinds.is_too_long, answers)):
        return answers
    distinct: list[str] = []
    for answer in answers:
        if not any(kinds.read_in_context(earlier, question).accepts(answer) for earlier in distinct):
            distinct.append(answer)
    return distinct
