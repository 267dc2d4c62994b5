"""Supervised fine-tuning: the baseline, and the warm start for the other methods.

    L = -mean over t of log p(y*_t | x, y*_<t)

where y* is the reference reply with the token that ends the turn. Nothing is sampled, so `reward` is null. To use the
result as a warm start, give its run directory as the next run's `model.name`.

In a chat, each of the assistant's turns is a row of its own, in the context that the model would have had, with its
reasoning and with its tool calls in the form that the model's template gives them. A turn with `"weight": 0` is left
out. A chat in `messages` or `conversations` need not end with the assistant. Of a prompt that is already rendered as a
chat, only the reference is trained.

In an environment it imitates an expert's episodes, with no loss on their observations. The expert's replies are a
problem's column `actions`, or else the environment's `Step.expert`. They are played, so the observations are true.
"""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, Literal

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.parts import demonstrations
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.methods.parts.turns import load as load_by_turn
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Problem, Rollout, Row
from jaxreflect.rollout.contexts import earlier_turns, reference_tokens
from jaxreflect.rollout.hints import reference_of

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SFT(Method):
    """Imitates each problem's reference solution, or its answer where it has none."""

    aggregation: Aggregation = option("token_mean", "token_mean, sequence_mean, sequence_sum or fixed_length.")
    trained_turns: Literal["all", "last"] = option(
        "all", "In a chat: all of the assistant's turns, or only the last.", formerly="last"
    )
    too_long: Literal["refuse", "skip"] = option(
        "refuse",
        "For a turn beyond the model's window or rollout.max_prompt_tokens: refuse the data, or skip the turn.",
    )

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if actor.world:
            return Collected(demonstrations.rows(demonstrations.play(actor, problems), "reference"))
        if self.too_long == "refuse":  # Of a large set, only some problems were checked at the start.
            return Collected([row for problem in problems for row in self._checked_rows(actor, problem)])
        rows = [row for problem in problems for row in self._rows(actor, problem)]
        fitting = [row for row in rows if _fits(actor, row)]
        return Collected(fitting, metrics={"skipped_turns": 1 - len(fitting) / len(rows)})

    def _rows(self, actor: Actor, problem: Problem) -> list[Row]:
        """Each turn has a row, since a template may show an earlier one otherwise than it was written."""
        turns = list(earlier_turns(actor.tokenizer, problem)) if self.trained_turns == "all" else []
        if not problem.reference and isinstance(problem.columns.get("completion"), list):
            raise UserError(f"{problem.id}: its completion must end with an assistant's reply that is to be learnt.")
        # A whole chat may end with a tool's result, or with the user's thanks. A prompt awaits its reply.
        is_over = problem.reading.is_whole_chat and not (problem.started or problem.columns.get("chosen"))
        if turns and not (problem.reference or is_over):
            raise UserError(
                f"{problem.id}: no reply to its prompt was found. Name that column with data.columns.solution, or "
                "give the whole chat in a column 'messages'."
            )
        if problem.reference or not turns:
            tokens = reference_tokens(actor.tokenizer, problem, reference_of(problem, "sft"))
            turns.append((actor.prompt(problem), tokens))
        return [Row(context, tokens, role="reference", notes={"problem": problem.id}) for context, tokens in turns]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [Likelihood(aggregation=self.aggregation, max_length=rollout.max_new_tokens)]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        if self.too_long == "skip":
            prompt_tokens = min(prompt_tokens, rollout.max_prompt_tokens or prompt_tokens)
        load = Load("reference", rollout.prompts, 1, prompt_tokens, rollout.max_new_tokens, sampled=False)
        return [load_by_turn(load, rollout)]

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        """It can imitate episodes of any kind."""

    def check(self, actor: Actor, problem: Problem) -> None:
        if actor.world:
            demonstrations.check_problem(actor, problem)
            return
        _warn_of_unread(problem)
        self._checked_rows(actor, problem)

    def _checked_rows(self, actor: Actor, problem: Problem) -> list[Row]:
        rows = self._rows(actor, problem)
        for row in reversed(rows):
            if self.too_long == "skip" and not _fits(actor, row):
                continue
            if len(row.tokens) > actor.room(row.context):
                raise UserError(
                    f"{problem.id}: the conversation is too long. A reply ends after {len(row.context + row.tokens)} "
                    f"tokens, and the model's window is {actor.room(())}. Shorten it, or set method.too_long=skip."
                )
            actor.require_room(problem.id, row.context, len(row.tokens))
            if not _fits(actor, row):
                actor.check_reply(problem, row.tokens, row.context)
        return rows


def _warn_of_unread(problem: Problem) -> None:
    """Other trainers read these, so a file may rely on them."""
    if problem.reading.overruled:
        column, chat_column = problem.reading.overruled
        _warn_once(
            f"sft trains the column {column!r} as the last reply, and not the last turn of {chat_column!r}. To train "
            f"the chat, set data.columns.solution={chat_column}, or remove {column!r} if the chat has no last reply"
        )
    if problem.columns.get("chat_template_kwargs"):
        _warn_once("sft does not read the column chat_template_kwargs. Set model.template_options for all rows")
    chats = (chat for name in ("messages", "completion") if isinstance(chat := problem.columns.get(name), list))
    messages = [message for chat in chats for message in chat if isinstance(message, dict)]
    for key in ("thinking", "reasoning"):
        if any(message.get(key) and not message.get("reasoning_content") for message in messages):
            _warn_once(f"sft does not train a message's {key!r}. To train it, rename that key to reasoning_content")


@functools.cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


def _fits(actor: Actor, row: Row) -> bool:
    """Replies have a limit only where prompts have one, as `plan` then assumes both."""
    limit = actor.rollout.max_prompt_tokens
    is_planned = limit is None or (len(row.context) <= limit and len(row.tokens) <= actor.rollout.max_new_tokens)
    return is_planned and len(row.tokens) <= actor.room(row.context)
