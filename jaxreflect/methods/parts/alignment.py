"""Aligns a failed episode's actions with an expert's, and writes what they share and the edits between them."""

import dataclasses
import difflib
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.methods.parts import transcripts, turn_hooks
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Situation, View, hints
from jaxreflect.tasks.problem import fold

_OBSERVATION_CHARACTERS = 200


@dataclasses.dataclass(frozen=True)
class AlignmentOptions(transcripts.ActionOptions):
    """The entries of writer=edits."""

    expert_column: str | None = option(
        None, "The column with an expert's actions, as a list or one a line. Default: the group's shortest success."
    )
    step_prompt: str = option(
        '{change} under "{observation}": {action}', "A line for an action to keep, add or relabel."
    )
    delete_prompt: str | None = option(
        'delete under "{observation}": {action}', "One to delete. None leaves these out."
    )


class Node(NamedTuple):
    action: str
    observation: str = ""  # Under which it was taken.


class Edit(NamedTuple):
    """`node` is the expert's, unless it is deleted. `replaced` is the action that a relabelling takes out."""

    change: Literal["keep", "add", "delete", "relabel"]
    node: Node
    replaced: str = ""


def check_options(options: AlignmentOptions) -> None:
    hints.check_pattern("method.action_pattern", options.action_pattern)
    for key in ("step_prompt", "delete_prompt"):
        hints.check_fields(f"method.{key}", getattr(options, key) or "", optional=("change", "observation", "action"))


def edits(failed: Sequence[Node], expert: Sequence[Node]) -> list[Edit]:
    """Those that are kept are the workflow. All that are not deleted give the expert's path."""
    matcher = difflib.SequenceMatcher(None, [it.action for it in failed], [it.action for it in expert], autojunk=False)
    found = []
    for kind, start, end, expert_start, expert_end in matcher.get_opcodes():
        for old, new in itertools.zip_longest(failed[start:end], expert[expert_start:expert_end]):
            change = "keep" if kind == "equal" else "relabel" if old and new else "add" if new else "delete"
            found.append(Edit(change, new or old, old.action if change == "relabel" else ""))  # type: ignore[arg-type]
    return found


def expert_actions(problem: Problem, options: AlignmentOptions) -> list[str]:
    given = problem.aliased_columns.get(fold(str(options.expert_column)))
    actions = given.strip().splitlines() if isinstance(given, str) else given
    if not (actions and isinstance(actions, list)):
        raise UserError(f"{problem.id} has no actions in the column {options.expert_column!r} (method.expert_column).")
    return [*map(str, actions)]


def written(actor: Actor, groups: Sequence[Group], options: AlignmentOptions) -> list[tuple[Graded, str]]:
    """For each group that has an expert: the attempt that is compared with it, and the entry's text."""
    shown = groups
    if options.expert_column:
        problems = [group.problem for group in groups]
        plans = {problem.id: expert_actions(problem, options) for problem in problems}

        def replay(situations: Sequence[Situation]) -> list[View]:
            return [turn_hooks.following(situation, plans[situation.problem.id]) for situation in situations]

        shown = turn_hooks.attempt(turn_hooks.turn_by_turn(actor, 0), problems, 1, replay)
    found = []
    for group, candidates in zip(groups, shown, strict=True):
        wins = [member for member in candidates.members if member.verdict.correct]
        if expert := min(wins, key=lambda win: len(transcripts.turns_of(win)), default=None):
            failure = next((member for member in group.members if member.failed), expert)
            path = _path(actor, expert, options, is_shortened=True)
            lines = (_line(edit, options) for edit in edits(_path(actor, failure, options), path))
            found.append((failure, "\n".join(filter(None, lines))))
    return found


def _path(actor: Actor, attempt: Graded, options: AlignmentOptions, is_shortened: bool = False) -> list[Node]:
    """If `is_shortened`, without the actions that left the state as it was."""
    turns = transcripts.turns_of(attempt)
    pairs = itertools.zip_longest(turns, turns[1:])
    kept = (
        turn for turn, then in pairs if not (is_shortened and then and then.position.anchor == turn.position.anchor)
    )
    return [Node(transcripts.action(actor, turn, options), turn.position.anchor) for turn in kept]


def _line(edit: Edit, options: AlignmentOptions) -> str:
    observation = hints.shortened(" ".join(edit.node.observation.split()), _OBSERVATION_CHARACTERS)
    prompt = options.delete_prompt if edit.change == "delete" else options.step_prompt
    change = f"{edit.change} {edit.replaced}".strip()
    return hints.fill(prompt or "", change=change, observation=observation, action=edit.node.action)
