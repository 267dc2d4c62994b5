"""The context of an episode's next turn, and the hook through which a method chooses what is in it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout import hints
from jaxreflect.rollout.actor_base import ActorBase
from jaxreflect.rollout.episodes import Turn, View
from jaxreflect.tasks.problem import Position, Problem


class Situation(NamedTuple):
    """An episode before a turn."""

    problem: Problem
    turns: Sequence[Turn]  # The earlier ones of the seat that is to act.
    position: Position


BeforeTurn = Callable[[Sequence[Situation]], Sequence[View]]


def opening(problem: Problem) -> Position:
    assert problem.opening is not None
    return problem.opening


def turn_context(actor: ActorBase, situation: Situation, note: str, is_first: bool, view: View) -> Tokens:
    """`note` is that of the whole episode. Earlier replies keep their token ids, and are not tokenised again."""
    (problem, turns, position), history = situation, actor.rollout.history
    if history is None and view.history is not None:
        raise UserError("A view can choose its history only where each turn is its own sequence. Set rollout.history.")
    if history is None and turns:
        message = _paragraphs(position.observation, note * is_first, view.note)
        return actor.tokenizer.next_turn(turns[-1].context, turns[-1].tokens, message, position.role)
    places = [*range(max(len(turns) - (history or 0), 0), len(turns))] if view.history is None else [*view.history]
    positions = [*(turn.position for turn in turns), position]
    first = positions[places[0] if places else -1]
    problem = hints.reworded(problem, first.text + problem.question.removeprefix(opening(problem).text))
    notes = _paragraphs(note, view.note * (not places))
    context = actor.prompt(hints.with_note(problem, notes) if notes else problem)
    for place, shown_next in zip(places, [*places[1:], len(turns)], strict=False):
        after = positions[shown_next]
        # Where turns are skipped, an action is still followed by what it led to.
        skipped = positions[place + 1].observation * (shown_next != place + 1)
        message = _paragraphs(skipped, after.observation, view.note * (shown_next == len(turns)))
        context = actor.tokenizer.next_turn(context, turns[place].tokens, message, after.role)
    return context


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
