"""The verifiers that compare text."""

from collections.abc import Callable

from jaxreflect.errors import UserError
from jaxreflect.tasks import overlap
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Problem, Verdict


def exact(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """The whole reply is the answer, reasoning and white space around it aside."""
    return _compare(after_thinking(text).strip(), (problem.answer or "").strip())


def verbatim(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """The whole reply is the answer, character for character."""
    return _compare(text, problem.answer or "")


def digits(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """The share of the reply's characters that are digits. Even random replies differ in it."""
    share = sum(character in "0123456789" for character in text) / max(len(text), 1)
    return Verdict(share, "Correct." if share == 1 else "Write only digits.", text or None)


def rouge_l(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """The F-measure of the longest subsequence of words that the reply shares with the answer, case aside."""
    score = overlap.rouge_l(overlap.words(after_thinking(text)), overlap.words(problem.answer or ""))
    return Verdict(score, f"Its ROUGE-L against the reference is {score:.2f}.")


def _compare(text: str, answer: str) -> Verdict:
    if text == answer:
        return Verdict(1.0, "Correct.", text or None)
    return Verdict(0.0, "That is not the expected answer.", text or None)


def needs_answer(verifier: str) -> Callable[[Problem, SandboxConfig], None]:
    """The check of a verifier that compares with `problem.answer`."""

    def check(problem: Problem, sandbox: SandboxConfig) -> None:
        if not (problem.answer or "").strip():
            raise UserError(
                f"{problem.id} has no answer, which the verifier {verifier!r} needs. "
                "Add one, or set verifier to your own file.py:function."
            )

    return check
