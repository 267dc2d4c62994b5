"""The Berkeley Function Calling Leaderboard's layout, whose answers lie in a second file."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxreflect.tasks.data.chats import tools_of
from jaxreflect.tasks.data.files import read_file
from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.problem import ExpectedCalls, Problem

ANSWERS = "possible_answer"  # The folder beside the questions.


class Bfcl:
    """Completes the problems of the file `spec`."""

    def __init__(self, spec: str) -> None:
        self._spec = spec

    @staticmethod
    def fits(record: Record) -> bool:
        """Other sets have a column called function too, but not one of schemas."""
        value = record.get("function")
        return isinstance(value, list) and all(isinstance(item, dict) for item in value)

    def __call__(self, record: Record, problem: Problem, columns: Columns) -> Problem:
        record.drop_padding("function")
        tools = tools_of(record.get("function"))
        if tools is None:
            raise record.error("each schema in 'function' needs a name.")
        column = columns.answer or "ground_truth"
        record.drop_padding(column)
        calls = record.structure(column) if record.has(column) else self._answers.get(record.text("id"))
        if calls in (None, "") and (target := self._without_answers(record)):
            return replace(
                problem, answer=None if target.any_call else "[]", tools=tools, target=target, verifier="tool_call"
            )
        if not record.has(column):
            calls = self._joined(record)
        if not isinstance(calls, list) or not all(map(_is_call, calls)):
            raise record.error("its ground_truth must be a list of calls, each {name: {argument: [accepted values]}}.")
        examples = [{"name": name, "arguments": _first(given)} for call in calls for name, given in call.items()]
        reply = "\n".join(f"<tool_call>\n{_dumps(example)}\n</tool_call>" for example in examples)
        return replace(
            problem,
            answer=_dumps(calls),
            solution=problem.solution or reply or None,
            # With the joined answers, so that a saved row can be graded without the second file.
            columns=record.fields if record.has(column) else {**record.fields, column: calls},
            raw_answer=calls,
            tools=tools,
            target=ExpectedCalls(calls),
            verifier="tool_call",
        )

    def _without_answers(self, record: Record) -> ExpectedCalls | None:
        """Two categories are published without answers: one wants no call, and the other any call."""
        for name in (record.text("id") or "", Path(self._spec).name):
            if "irrelevance" in name or "live_relevance" in name:
                return ExpectedCalls([], any_call="irrelevance" not in name)
        return None

    def _joined(self, record: Record) -> Any:
        key = record.text("id")
        if key not in self._answers:
            cause = f"has no id {key!r}" if self._file.is_file() else "does not exist"
            raise record.error(f"{self._file} {cause}. Put the answers there, or give each row its ground_truth.")
        return self._answers[key]

    @functools.cached_property
    def _file(self) -> Path:
        questions = Path(self._spec).expanduser()
        file = questions.parent / ANSWERS / questions.name
        return file if file.is_file() else file.with_name(file.name.removesuffix(".gz"))

    @functools.cached_property
    def _answers(self) -> dict[str | None, Any]:
        answers: dict[str | None, Any] = {}
        for row in read_file(self._file, str(self._file)) if self._file.is_file() else ():
            key = row.text("id")
            if key is None or key in answers:
                raise row.error("each answer needs an id of its own.")
            row.drop_padding("ground_truth")
            answers[key] = row.get("ground_truth")
        return answers


class EachFile:
    """Completes each problem with the answers beside its own file, which may be one of several shards."""

    def __init__(self, spec: str) -> None:
        self._spec, self._layout = spec, functools.cache(Bfcl)

    def __call__(self, record: Record, problem: Problem, columns: Columns) -> Problem:
        file = record.where.rpartition(", line ")[0] or record.where.rpartition(", row ")[0]
        return self._layout(file or self._spec)(record, problem, columns)


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _is_call(call: Any) -> bool:
    if not isinstance(call, dict) or len(call) != 1:
        return False
    (arguments,) = call.values()
    return isinstance(arguments, dict) and all(isinstance(accepted, list) for accepted in arguments.values())


def _first(value: Any) -> Any:
    """One accepted form of a value. Each entry of an object, at any depth, lists its accepted values."""
    if isinstance(value, list):
        return [_first(item) for item in value]
    if not isinstance(value, dict):
        return value
    accepted = {key: items if isinstance(items, list) else [items] for key, items in value.items()}
    given = {key: [item for item in items if item != ""] for key, items in accepted.items()}
    return {key: _first(items[0]) for key, items in given.items() if items}
