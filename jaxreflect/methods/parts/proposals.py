"""Propose and respond: what one role writes becomes the problem that another is set."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Load, Snapshot
from jaxreflect.methods.parts import prompts, roles
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Sample
from jaxreflect.tasks.ballots import ballot
from jaxreflect.tasks.data.cells import value_in
from jaxreflect.tasks.graders.reply import tagged
from jaxreflect.tasks.problem import can_grade, shows_images, strings_in

PROPOSED = "proposed:"  # What the id of such a problem begins with.
PROPOSAL = "proposal"  # The role of the rows that wrote one.


@dataclasses.dataclass(frozen=True)
class ProposalOptions:
    """The length of a problem that a model writes."""

    proposal_tokens: int = option(512, "The longest proposal, with any thinking. One that is cut off is void.", low=1)


@dataclasses.dataclass(frozen=True)
class WriterOptions(ProposalOptions):
    """The frozen model that writes new problems."""

    writer_model: str | None = option(None, "The writer, of any vocabulary. Default: the initial model.")


def write(
    actor: Actor, requests: Sequence[str], n: int, options: ProposalOptions, **settings: Any
) -> list[list[Sample]]:
    """`n` proposals for each request, which opens a new chat."""
    contexts, tokens = [roles.asking(actor, request) for request in requests], options.proposal_tokens
    written = actor.sample(contexts, n, max_new_tokens=tokens, min_new_tokens=0, **settings)
    roles.warn_of_thinking(actor, (sample for samples in written for sample in samples), PROPOSAL, tokens)
    return written


def text_of(actor: Actor, proposal: Sample) -> str:
    """What follows its thinking, which no other role sees. It is empty if the proposal was cut off."""
    return actor.said(proposal) if proposal.stopped else ""


def as_problem(
    actor: Actor, seed: Problem, proposal: Sample, question: str, options: ProposalOptions, answer: str | None = None
) -> Problem | None:
    """`question` in the setting of `seed`, with none of its labels. None if it is blank, or longer than was planned."""
    messages = [*seed.messages[:-1], {"role": "user", "content": prompts.with_images_of(seed, question)}]
    setting: dict[str, Any] = {"tools": seed.tools, "verifier": seed.verifier, "origin": seed.origin}
    problem = Problem(f"{PROPOSED}{actor.step + 1}:{proposal.number}", messages, answer, **setting)
    if not question.strip():
        return None
    context, longest = actor.prompt(problem), len(actor.prompt(seed)) + options.proposal_tokens
    return problem if len(context) <= longest and actor.room(context) >= actor.rollout.max_new_tokens else None


def by_writer(
    actor: Actor, seeds: Sequence[Problem], requests: Sequence[str], options: WriterOptions
) -> list[Problem | None]:
    """A problem for each request, in the setting of its seed."""
    writer = roles.frozen(actor, options.writer_model)
    written = zip(seeds, write(writer, requests, 1, options), strict=True)
    return [as_problem(actor, seed, sample, text_of(writer, sample), options) for seed, [sample] in written]


def gradable(actor: Actor, problem: Problem | None) -> Problem | None:
    return problem if problem and can_grade(actor.verifier, problem) else None


def question_and_answer(text: str) -> tuple[str, str] | None:
    """For a proposal that ends with its one answer in tags."""
    question, answers = text.partition("<answer>")[0].strip(), tagged(text)
    return (question, answers[0].strip()) if question and len(answers) == 1 and answers[0].strip() else None


def gives(actor: Actor, sample: Sample, answer: str) -> bool:
    """Whether a reply's final answer equals a proposer's."""
    said, expected = ballot(actor.said(sample), "final"), ballot(f"<answer>{answer}</answer>", "final")
    return bool(actor.is_graded(sample) and said and expected and said.key == expected.key)


def texts_in(problem: Problem, column: str) -> list[str]:
    """The cell's text, or each text of its list."""
    return [text for text in strings_in(value_in(problem, column)) if text.strip()]


def check_documents(actor: Actor, problem: Problem, column: str, tokens: int) -> None:
    if not (documents := texts_in(problem, column)):
        raise UserError(f"{problem.id} has no text in the column {column!r}. Set method.document_column.")
    if (length := len(roles.asking(actor, "\n\n".join(documents)))) > tokens:
        raise UserError(f"{problem.id}: its documents take {length} tokens. Raise method.document_tokens to that.")


def require_text(problem: Problem, method: str) -> None:
    """For a method whose new problems are not about the old one."""
    if shows_images(problem):
        raise UserError(
            f"{problem.id} has an image. {method} writes problems of its own, and cannot make images for them."
        )


def near_band(share: float, low: float, high: float, width: float) -> float:
    """1 for a pass rate from `low` to `high`, and a Gaussian of the distance beside that."""
    return math.exp(-(max(low - share, share - high, 0) ** 2) / (2 * width**2))


def load(count: int, n: int, request_tokens: int, options: ProposalOptions, **fields: Any) -> Load:
    return Load(PROPOSAL, count, n, request_tokens, options.proposal_tokens, **fields)


def writer_load(count: int, request_tokens: int, options: WriterOptions) -> Load:
    return load(count, 1, request_tokens, options, trained=False, model=options.writer_model)


def writer_snapshots(options: WriterOptions) -> dict[str, Snapshot]:
    return {} if options.writer_model else {"reference": Snapshot()}


def attempts_load(count: int, n: int, rollout: Rollout, prompt_tokens: int, options: ProposalOptions) -> Load:
    """For attempts at proposed problems."""
    return Load("attempt", count, n, prompt_tokens + options.proposal_tokens, rollout.max_new_tokens)
