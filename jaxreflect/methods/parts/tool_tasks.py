"""A task in calling tools that a model has written, and the rewards for writing and for solving one."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect.methods.parts import proposals
from jaxreflect.tasks.graders.reply import tagged

Call = Mapping[str, Any]  # With a `name`, and with `arguments` by their names.

PROPOSE = """Write a task for a model that calls tools, in this domain: {problem}
Give the user's request in <question></question>, a JSON list of tool schemas in <tools></tools>, \
and the right call in <call></call> as {"name": ..., "arguments": {...}}."""
SOLVE = 'Tools: {tools}\n\n{question}\n\nReply with <tool_call>{"name": ..., "arguments": {...}}</tool_call>.'
COHERENT = "{problem}\n\nCall: {answer}\n\nDoes the call do what a real user asks? End with a score from 1 to 5."


class Task(NamedTuple):
    question: str = ""
    tools: str = ""  # The menu, as JSON.
    answer: str = ""  # The right call as JSON, or the answer to a plain question.
    form: float = 0.0
    validity: float = 0.0


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str) and isinstance(value.get("arguments"), dict)


def read(text: str) -> Task:
    """Form is a third each for the tags, the menu and the call. The task has an `answer` only if it has all three."""
    found = [tagged(text, tag) for tag in ("question", "tools", "call")]
    question, tools, answer = ("".join(texts[:1]).strip() for texts in found)
    menu, call = _json(tools), _json(answer)
    has_menu = isinstance(menu, list) and bool(menu) and all(isinstance(tool, dict) and "name" in tool for tool in menu)
    form = (all(len(texts) == 1 for texts in found) + has_menu + _is_call(call)) / 3
    return Task(question, tools, answer, form, _validity(question, menu, call)) if form == 1 else Task(form=form)


def _validity(question: str, menu: list[dict[str, Any]], call: Call) -> float:
    """0.4 for a tool on the menu, 0.4 for arguments that fit its schema, and 0.2 for values that the question gives."""
    schema = next((tool.get("parameters") or {} for tool in menu if tool["name"] == call["name"]), None)
    if not isinstance(schema, dict):
        return 0.0
    given, known, required = call["arguments"], schema.get("properties") or {}, schema.get("required") or []
    fits = isinstance(known, dict) and isinstance(required, list) and {*map(str, required)} <= {*given} <= {*known}
    is_grounded = all(isinstance(value, bool) or str(value).lower() in question.lower() for value in given.values())
    return 0.4 + 0.4 * fits + 0.2 * is_grounded


def solver_rewards(text: str, answer: str) -> tuple[float, float]:
    """The form and the accuracy of a reply. Its best call counts, and each further one lowers that."""
    written = [_json(call) for call in tagged(text, "tool_call")]
    calls, gold = [*filter(_is_call, written)], json.loads(answer)
    form = 0.3 * bool(written) + 0.3 * any(call is not None for call in written) + 0.4 * bool(calls)

    def accuracy(call: Call) -> float:
        given, wanted = call["arguments"], gold["arguments"]
        common = given.keys() & wanted.keys()
        if not (given or wanted):
            return 0.2 * (call["name"] == gold["name"]) + 0.8
        values = sum(given[key] == wanted[key] for key in common) / max(len(common), 1)
        return 0.2 * (call["name"] == gold["name"]) + 0.3 * 2 * len(common) / (len(given) + len(wanted)) + 0.5 * values

    return form, max(map(accuracy, calls), default=0.0) / (1 + 0.25 * max(len(calls) - 1, 0))


def band(pass_rate: float) -> float:
    return proposals.near_band(pass_rate, 0.25, 0.75, 0.12) if pass_rate else 0.0


def curriculum(pass_rates: Sequence[float], count: int) -> list[int]:
    """The places of up to `count` tasks. Where one level has too few, the others make up for it."""
    levels = {place: (p <= 0.75) + (p <= 0.25) for place, p in enumerate(pass_rates) if p >= 0.2}
    rank = {place: [*levels.values()][:seen].count(level) for seen, (place, level) in enumerate(levels.items())}
    return sorted(levels, key=lambda place: (rank[place] + 0.5) / (0.2, 0.5, 0.3)[levels[place]])[:count]
