"""Episodes as supervised data. An expert's replies are played in the environment, which gives the observations."""

import json
from collections.abc import Sequence

from jaxreflect.errors import UserError
from jaxreflect.methods.parts.written import WRITTEN
from jaxreflect.rollout import Actor, Graded, Problem, Row, Situation, Start, View, grouping, hints
from jaxreflect.rollout.contexts import reference_tokens
from jaxreflect.rollout.episodes import turn_rows
from jaxreflect.rollout.views import opening

COLUMN = "actions"


def _actions(problem: Problem) -> list[str]:
    given = problem.aliased_columns.get(COLUMN) or []
    try:
        actions = json.loads(given) if isinstance(given, str) else given  # A table holds a list as text.
    except ValueError:
        actions = None
    if not (isinstance(actions, list | tuple) and all(isinstance(action, str) for action in actions)):
        raise UserError(f'{problem.id}: its column {COLUMN} must list an expert\'s replies, as in ["left", "try"].')
    return list(actions)


def _expert(situation: Situation) -> View:
    if not (situation.position.expert or _actions(situation.problem)):
        raise UserError(
            f"{situation.problem.id} has no expert's reply for turn {len(situation.turns) + 1}. Give the data a column "
            f"'{COLUMN}' that lists them, or have the environment name the next one in Step.expert."
        )
    return View(action=situation.position.expert)


def play(actor: Actor, problems: Sequence[Problem]) -> list[Graded]:
    """An expert's episode for each problem. Its listed actions come before those that the environment names."""
    listed = zip(problems, map(_actions, problems), strict=True)
    starts = [Start(problem, actions=actions, turns=len(actions) or None) for problem, actions in listed]
    episodes = grouping.members(actor.play(starts, before_turn=lambda situations: [*map(_expert, situations)]))
    actor.note("expert/won", *(episode.verdict.correct for episode in episodes))
    return episodes


def rows(episodes: Sequence[Graded], role: str) -> list[Row]:
    """Their masks have the expert's replies."""
    each = (turn_rows(episode, role, index, 0.0) for index, episode in enumerate(episodes))
    return [row.replace(sampler_logprobs=None, reward=None) for row in grouping.flat(each)]


def references(actor: Actor, problems: Sequence[Problem], needed_by: str) -> list[Row]:
    """For single replies, each problem's reference. One that is missing or too long is refused."""

    def row(index: int, problem: Problem) -> Row:
        reply = reference_tokens(actor.tokenizer, problem, hints.reference_of(problem, needed_by))
        actor.check_reply(problem, reply)
        return Row(actor.prompt(problem), reply, role=WRITTEN, group=index, notes={"problem": problem.id})

    return [row(index, problem) for index, problem in enumerate(problems)]


def check_problem(actor: Actor, problem: Problem) -> None:
    actor.check_prompt(problem, actor.rollout.max_new_tokens)
    if problem.opening:
        _expert(Situation(problem, (), opening(problem)))
    if len(actions := _actions(problem)) > actor.rollout.max_turns:
        raise UserError(f"{problem.id} lists {len(actions)} actions. Raise rollout.max_turns to that.")
    if (
        longest := max((len(actor.tokenizer.reply(action)) for action in actions), default=0)
    ) > actor.rollout.turn_tokens:
        raise UserError(f"{problem.id} lists an action of {longest} tokens. Raise rollout.turn_tokens to that.")
