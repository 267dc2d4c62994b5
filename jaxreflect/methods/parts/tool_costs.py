"""HyperEyes's reward for cheap tool use, against a reference cost for each problem."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxreflect.errors import UserError, refuse, unknown
from jaxreflect.losses import tightened_cost, tool_cost_reward
from jaxreflect.losses.costs import Cost
from jaxreflect.methods.base import State
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.tasks.environments.search import SearchQA
from jaxreflect.tasks.graders.calls import find_calls

Reference = Literal["off", "fixed", "tightened"]

_REFERENCES = "tool_costs"  # The state's key for each problem's tightened reference.
_UNKNOWN = (-1, -1)  # The authors' reference for a problem that has none: every episode is beyond it.
_UNBOUNDED = (sys.maxsize, 0)


@dataclasses.dataclass(frozen=True)
class ToolCostOptions:
    """HyperEyes's reward for cheap tool use."""

    tool_cost: Reference = option(
        "off",
        "In episodes with tools, pay for using fewer than a reference, which is fixed or is tightened to the cheapest "
        "right episode so far.",
    )
    cost_column: str | None = option(
        None, "For tool_cost: the column with each problem's first reference, as the calls in each turn, like [3, 1]."
    )


def _is_on(options: ToolCostOptions) -> bool:
    """A user's subclass may have had a `tool_cost` of its own, such as a price, before GRPO had one."""
    return options.tool_cost in ("fixed", "tightened")


def with_costs(actor: Actor, groups: Sequence[Group], state: State, options: ToolCostOptions) -> list[Group]:
    """The groups, with what `losses.tool_cost_reward` adds to each episode's accuracy as a negative cost."""

    def charged(group: Group) -> Group:
        if not (_is_on(options) and _has_tools(actor, group.problem)):
            return group
        scored = [index for index, verdict in enumerate(group.verdicts) if verdict.score is not None]
        episodes = [group.members[index] for index in scored]
        correct, costs = [*map(_outcome, episodes)], [_cost(actor, episode) for episode in episodes]
        references = state.setdefault(_REFERENCES, {}) if options.tool_cost == "tightened" else {}
        reference = references.get(group.problem.id) or _given_reference(group.problem, options)
        bonuses = np.zeros(len(group.samples))
        bonuses[scored] = tool_cost_reward(correct, costs, reference or _UNKNOWN) - [*map(bool, correct)]
        if (cheapest := tightened_cost(correct, costs, reference or _UNBOUNDED)) != _UNBOUNDED:
            references[group.problem.id] = cheapest
        actor.note("tools/turns", *(turns for turns, _ in costs))
        actor.note("tools/calls", *(calls for _, calls in costs))
        actor.note("tools/bonus", *bonuses[scored])
        actor.note("tools/reference_turns", *(reference or ())[:1])
        return dataclasses.replace(group, costs=group.costs - bonuses)

    return [*map(charged, groups)]


def _has_tools(actor: Actor, problem: Problem) -> bool:
    return actor.world is not None and (bool(problem.tools) or issubclass(actor.world.kind, SearchQA))


def _outcome(attempt: Graded) -> bool | None:
    """None for an episode that ran out of turns or tokens before it answered."""
    episode = episode_of(attempt)
    answered = episode.end == "done" and episode.turns[-1].stopped
    return attempt.verdict.correct if answered or attempt.verdict.correct else None


def _cost(actor: Actor, attempt: Graded) -> Cost:
    """The turns before the answer, and the calls in them. A search, or a call that cannot be read, counts as one."""
    episode = episode_of(attempt)
    turns = episode.turns[: len(episode.turns) - (episode.end == "done")]
    if not (tools := attempt.problem.tools):
        return len(turns), len(turns)
    parameters = {tool["name"]: [*tool.get("parameters", {}).get("properties", ())] for tool in tools}
    return len(turns), sum(len(find_calls(actor.said(turn), parameters)) or 1 for turn in turns)


def _given_reference(problem: Problem, options: ToolCostOptions) -> Cost | None:
    if options.cost_column is None or (given := problem.columns.get(options.cost_column)) in (None, ""):
        return None
    try:
        counts = json.loads(given) if isinstance(given, str) else given  # A table holds a list as text.
    except ValueError:
        counts = None
    if not (isinstance(counts, list | tuple) and all(type(count) is int and count > 0 for count in counts)):
        raise UserError(
            f"{problem.id}: its column {options.cost_column} must list the tool calls in each turn, such as [3, 1]."
        )
    return len(counts), sum(counts)


def check_problem(actor: Actor, problem: Problem, options: ToolCostOptions) -> None:
    if not _is_on(options):
        return
    is_asked = options.tool_cost != type(options).tool_cost or options.cost_column
    faults = {
        "method.tool_cost needs episodes with tools. Set env.name to tools or search_qa, or leave it out.": (
            is_asked and not _has_tools(actor, problem)
        ),
        "method.tool_cost=fixed needs each problem's reference. Set method.cost_column, or use tightened.": (
            options.tool_cost == "fixed" and not options.cost_column
        ),
    }
    refuse(faults)
    if options.cost_column and options.cost_column not in problem.columns:
        raise unknown(f"cost column in {problem.id}:", options.cost_column, problem.columns, "Set method.cost_column.")
    _given_reference(problem, options)
