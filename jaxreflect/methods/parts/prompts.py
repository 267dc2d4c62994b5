"""Options that are prompts, and what they may say of an attempt."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

from jaxreflect import images
from jaxreflect.options import option
from jaxreflect.rollout import Graded, Problem, hints


@dataclasses.dataclass(frozen=True)
class VerdictOptions:
    """What prompts say of an attempt as {verdict} and {feedback}. Both are empty where it has no score."""

    uses_verdicts: ClassVar[bool] = True

    right_verdict: str = option("That answer was right.", "What {verdict} says of a right answer.")
    wrong_verdict: str = option("That answer was wrong.", "What {verdict} says of a wrong one.")
    feedback_characters: int = option(500, "The verifier's {feedback} is cut after this many characters.", low=1)


def check_options(prompts: Mapping[str, Sequence[str]], options: object) -> None:
    """`prompts` names the options that are prompts, each with its fields. Those that end in `?` may be left out."""
    general = ["problem", *(["verdict", "feedback"] if isinstance(options, VerdictOptions) else [])]
    for key, fields in prompts.items():
        if (template := getattr(options, key)) is not None:
            needed, optional = [it for it in fields if it[-1] != "?"], [it[:-1] for it in fields if it[-1] == "?"]
            hints.check_fields(f"method.{key}", template, needed=needed, optional=[*optional, *general])


def request(prompt: str, about: Graded | Problem, options: object, /, **fields: str) -> str:
    """`prompt` with {problem} and `fields` filled in, and with `VerdictOptions` also {verdict} and {feedback}."""
    if isinstance(options, VerdictOptions):
        fields |= {"verdict": "", "feedback": ""}
        if isinstance(about, Graded) and about.verdict.score is not None:
            fields["verdict"] = options.wrong_verdict if about.failed else options.right_verdict
            fields["feedback"] = hints.shortened(about.verdict.feedback, options.feedback_characters)
    problem = about.problem if isinstance(about, Graded) else about
    return hints.fill(prompt, problem=problem.question, **fields).strip()


def with_images_of(problem: Problem, question: str) -> str:
    """A question to replace the problem's. No model can write an image, so it gets those of the old one."""
    lost = [] if images.keys_in(question) else images.keys_in(problem.question)
    return "".join(map(images.tag, lost)) + question


def size(prompt: str, prompt_tokens: int, options: object, /, **fields: int) -> int:
    """A bound on the tokens of a `request` whose fields have this many, for `loads`."""
    if isinstance(options, VerdictOptions):
        verdict = max(len(text.encode()) for text in (options.right_verdict, options.wrong_verdict))
        fields |= {"verdict": verdict, "feedback": options.feedback_characters}
    return hints.size(prompt, problem=prompt_tokens, **fields)
