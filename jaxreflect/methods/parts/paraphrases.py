"""Each problem's question in other words, from a column of the data or from the policy."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.base import State
from jaxreflect.methods.parts import prompts, roles
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Tokens, grouping, hints

_PARAPHRASES = "paraphrases"  # The state's key for those that the policy wrote, by problem.
_PARAPHRASE = "Rephrase this problem. Keep its meaning and every number, and reply only with the new text.\n\n{problem}"


@dataclasses.dataclass(frozen=True)
class ParaphraseOptions:
    """Where the paraphrases of reward=cross_vote come from."""

    paraphrase_column: str | None = option(
        "paraphrase",
        "For reward=cross_vote: the column with the question in other words; None lets the policy write it.",
    )
    paraphrase_prompt: str = option(_PARAPHRASE, "Asks the policy for that, on a problem's first visit.")
    paraphrase_tokens: int = option(256, "The longest paraphrase that it may write.", low=1)


def questions(actor: Actor, problems: Sequence[Problem], state: State, options: ParaphraseOptions) -> list[str]:
    """Where the policy fails to write one, the question stays as it is, and the next visit tries again."""
    if options.paraphrase_column is not None:
        return [_from_column(problem, options.paraphrase_column) for problem in problems]
    known = state.setdefault(_PARAPHRASES, {})
    requests, counts = [_request(actor, p, options) for p in problems], [int(p.id not in known) for p in problems]
    plain: Any = {"min_new_tokens": 0, "repetition_penalty": 1.0, "ending_penalty": 0.0}  # It has to repeat.
    replies = grouping.flat(actor.sample(requests, counts, max_new_tokens=options.paraphrase_tokens, **plain))
    roles.warn_of_thinking(actor, replies, "paraphrase", options.paraphrase_tokens)
    for problem, reply in zip(itertools.compress(problems, counts), replies, strict=True):
        said = actor.said(reply) if reply.stopped else ""
        text = said and prompts.with_images_of(problem, said)
        usable = bool(text) and actor.room(actor.prompt(hints.reworded(problem, text))) >= actor.rollout.max_new_tokens
        actor.note("paraphrase/failed", not usable)
        known |= {problem.id: text} if usable else {}
    return [known.get(problem.id, problem.question) for problem in problems]


def _request(actor: Actor, problem: Problem, options: ParaphraseOptions) -> Tokens:
    return actor.prompt([{"role": "user", "content": hints.fill(options.paraphrase_prompt, problem=problem.question)}])


def _from_column(problem: Problem, column: str) -> str:
    if column not in problem.aliased_columns:
        advice = "Set method.paraphrase_column, to None if the policy is to write them."
        raise unknown(f"paraphrase column in {problem.id}:", column, problem.columns, advice)
    if not (isinstance(text := problem.aliased_columns[column], str) and text.strip()):
        raise UserError(f"{problem.id} has no text in its column {column!r}, which method.reward=cross_vote needs.")
    return prompts.with_images_of(problem, text)


def check_problem(actor: Actor, problem: Problem, options: ParaphraseOptions) -> None:
    if options.paraphrase_column is None:
        request = _request(actor, problem, options)
        actor.require_room(f"{problem.id}, to be rephrased", request, options.paraphrase_tokens)
    else:
        reworded = hints.reworded(problem, _from_column(problem, options.paraphrase_column))
        actor.check_prompt(dataclasses.replace(reworded, id=f"{problem.id}, rephrased"), actor.rollout.max_new_tokens)
