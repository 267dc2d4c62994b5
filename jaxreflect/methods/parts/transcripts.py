"""An attempt as text, for a model that did not make it or for a person."""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.model.messages import Message
from jaxreflect.options import pattern
from jaxreflect.rollout import Actor, Episode, Graded, Group, Problem, Row, Turn
from jaxreflect.rollout.episodes import turn_rows


@dataclasses.dataclass(frozen=True)
class ActionOptions:
    """Which part of a turn is its action."""

    action_pattern: str = pattern(
        "(?s).+", "Finds the action in a turn's reply: its last match, or that match's group."
    )


def action(actor: Actor, turn: Turn, options: ActionOptions) -> str:
    found = [*re.finditer(options.action_pattern, said := actor.said(turn))]
    return " ".join((found[-1][found[-1].lastindex or 0] if found else said).split())


def turns_of(attempt: Graded) -> Sequence[Turn]:
    """A single reply has none."""
    return attempt.sample.turns if isinstance(attempt.sample, Episode) else ()


def transcript(actor: Actor, attempt: Graded) -> str:
    """All that follows the prompt: the reply, or each turn's note, its action after a `>`, and what followed."""
    lines = (text for turn in turns_of(attempt) for text in (turn.view.note, f"> {actor.said(turn)}", turn.outcome))
    return "\n".join(filter(None, lines)) or actor.plain_text(attempt.sample)


def chat(actor: Actor, problem: Problem, turns: Sequence[Turn]) -> list[Message]:
    """The prompt and these turns, up to the last action and without any notes."""
    messages = problem.messages
    for place, turn in enumerate(turns):
        messages += [{"role": turn.position.role, "content": turn.position.observation}] * bool(place)
        messages.append({"role": "assistant", "content": actor.plain_text(turn)})
    return messages


def chat_of(actor: Actor, attempt: Graded) -> list[Message]:
    if turns := turns_of(attempt):
        return chat(actor, attempt.problem, turns)
    return [*attempt.problem.messages, {"role": "assistant", "content": actor.plain_text(attempt.sample)}]


def logged(groups: Sequence[Group], role: str = "attempt", first: int = 0) -> list[Row]:
    """Untrained rows, in groups numbered from `first`. An episode that is not one sequence has one for each turn."""
    members = ((index, member) for index, group in enumerate(groups, first) for member in group.members)
    each = (turn_rows(it, role, index, 0.0) if turns_of(it) else [it.row(role, index)] for index, it in members)
    return [row.untrained() for rows in each for row in rows]
