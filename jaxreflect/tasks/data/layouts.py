"""Turns records into problems, by the usual columns and by those that the user named."""

import json
import logging
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxreflect.tasks.data import benchmarks, chats, code_tasks, contests
from jaxreflect.tasks.data.bfcl import Bfcl
from jaxreflect.tasks.data.records import ANSWERS, PROMPTS, Columns, Record, listing, no_prompt
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.graders.final_answer import solution_answer
from jaxreflect.tasks.problem import Message, Problem, Response, fold

logger = logging.getLogger(__name__)

# Completes the problem that the usual columns give, with what a published set keeps in its own.
Layout = Callable[[Record, Problem, Columns], Problem]


class Layouts:
    """Reads the records of one source."""

    def __init__(self, spec: str, columns: Columns) -> None:
        self._columns = columns
        self._warned = False
        # Each is known by its columns. The first that fits is used.
        self._published: list[tuple[set[str], Layout]] = [
            *code_tasks.LAYOUTS,
            ({"body", "question", "equation"}, benchmarks.svamp),
            ({"function"}, Bfcl(spec)),
            ({"nums", "target"}, benchmarks.countdown),
            ({"data_source"}, benchmarks.verl),
        ]

    def key_columns(self) -> set[str]:
        """Names by which a table's header can be told from a title."""
        named = self._columns.prompt
        own = {named, named.partition(".")[0]} if named else set()
        return own.union(*PROMPTS, ["nums", "test_list"])

    def problem(self, record: Record) -> Problem:
        problem = self._read(record)
        last = problem.prompt if isinstance(problem.prompt, str) else problem.prompt[-1]["content"]
        if last.strip():
            return problem
        if column := record.choose(self._columns.prompt, PROMPTS, "prompt"):
            raise record.error(f"the prompt, in column {column!r}, is empty. Fill it in, or remove the row.")
        raise no_prompt(record.where, record.fields)

    def response(self, record: Record, column: str) -> Response:
        if not record.has(column):
            raise record.error(f"no column {column!r} with the response. The columns are {listing(record.fields)}.")
        problem = self._read(record)
        # A model may write what looks like messages, so text stays text wherever the format has real lists.
        if chats.is_chat(record, column) and (record.from_table or not isinstance(record.get(column), str)):
            reply = chats.messages_of(record, column, record.structure(column))
            if [message["role"] for message in reply] != ["assistant"]:
                raise record.error(f"{column!r} must be text, or one message from the assistant.")
            text = reply[0]["content"]
        elif (text := record.text(column)) is None:
            raise record.error(f'{column!r} is null. Write "" for an empty response.')
        # A program or a call must match tests that were not composed.
        return Response(problem, _composed(text) if problem.target is None else text, _token_ids(record))

    def _read(self, record: Record) -> Problem:
        names = record.names.keys()
        layout = next((layout for needed, layout in self._published if names >= needed), None)
        if isinstance(layout, Bfcl) and not layout.fits(record):
            layout = None
        problem = self._usual(record, nested_turns=isinstance(layout, Bfcl))
        problem = layout(record, problem, self._columns) if layout else problem
        problem = contests.with_tests(record, problem, self._columns)
        named = record.get("verifier") if "verifier" in names else None
        # Only built-in names count: a data file must not choose code to run.
        if isinstance(named, str) and named.strip() in GRADERS:
            return replace(problem, verifier=named.strip())
        return problem

    def _usual(self, record: Record, *, nested_turns: bool) -> Problem:
        prompt, last_turn = self._prompt(record, nested_turns)
        column = record.choose(self._columns.solution, [["solution"]], "solution")
        if column is None or (self._columns.solution is None and isinstance(record.get(column), list | dict)):
            solution = last_turn
        else:
            solution = _filled(record.text(column))
        column = record.choose(self._columns.answer, ANSWERS, "answer")
        answer = None if column is None or nested_turns else self._answer(record, column)
        raw = None if column is None else _raw_answer(record, column)
        marked = solution and solution_answer(solution)
        # GSM8K keeps the whole solution under "answer".
        if answer and not isinstance(raw, list | dict) and (final := solution_answer(answer)):
            answer, solution, marked = final, solution or answer, final
        elif answer is None:
            answer = marked or (solution if column is None else None)
        tools = chats.tools_in(record) if "tools" in record.names else None
        verifier = "math" if marked else None
        return Problem(
            record.where, prompt, answer, solution, record.fields, tools=tools or (), verifier=verifier, raw_answer=raw
        )

    def _prompt(self, record: Record, nested_turns: bool) -> tuple[str | Sequence[Message], str | None]:
        """The prompt, which is empty if there is none, and the reply with which a whole conversation ends."""
        column = record.choose(self._columns.prompt, PROMPTS, "prompt")
        if column is None:
            return "", None
        if not chats.is_chat(record, column):
            return _cell(record, column) or "", None
        record.drop_padding(column)
        value = record.structure(column)
        if nested_turns and value and isinstance(value[0], list):
            if len(value) > 1:
                raise record.error("this BFCL problem has several turns. Only single-turn categories can be read.")
            value = value[0]
        messages = chats.messages_of(record, column, value)
        reply = None
        if fold(column) == "messages" and messages and messages[-1]["role"] == "assistant":
            last = messages.pop()
            if last.get("tool_calls"):
                raise record.error("the last message has tool_calls. Write the calls in its content, or remove it.")
            reply = _filled(last["content"])
        if messages and messages[-1]["role"] == "assistant":
            raise record.error(
                f"{column!r} ends with a message from the assistant, so there is nothing to reply to. "
                "Move that message to a solution column."
            )
        return [message | {"content": _composed(message["content"])} for message in messages] or "", reply

    def _answer(self, record: Record, column: str) -> str | None:
        value = record.get(column)
        if not isinstance(value, list | dict):
            return _filled(_cell(record, column))
        calls = value if isinstance(value, list) else [value]
        if calls and all(isinstance(call, dict) and call.keys() >= {"name", "arguments"} for call in calls):
            record.drop_padding(column)
            for call in calls:
                call.setdefault("arguments", {})
            return json.dumps(value, ensure_ascii=False, default=str)  # A reply writes function calls this way too.
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s: %r is a list or an object. Rows like this have no text answer, though reward functions get it.",
                record.where,
                column,
            )
        return None


def _raw_answer(record: Record, column: str) -> Any:
    """Text is left to `answer`, as verl's scripts too reduce a solution to its answer, unless they have run already."""
    value = record.get(column)
    if isinstance(value, list | dict) or fold(column) == "reward_model.ground_truth":
        return value
    return None if isinstance(value, str | bytes) or record.text(column) is None else value


def _token_ids(record: Record) -> Sequence[int]:
    ids = record.structure("completion_ids")
    if ids is None or ids == "":
        return ()
    if not isinstance(ids, list) or not all(type(token) is int and token >= 0 for token in ids):
        raise record.error("'completion_ids' must be a list of token ids, such as [17, 4].")
    return tuple(ids)


def _cell(record: Record, column: str) -> str | None:
    """Spaces around a spreadsheet's cell cannot be seen there, so they are not meant."""
    text = record.text(column)
    return text and _composed(text.strip(" \xa0") if record.from_table else text)


def _filled(text: str | None) -> str | None:
    return _composed(text) if text and not text.isspace() else None


def _composed(text: str) -> str:
    """macOS can store an accent apart from its letter. It looks the same, but is other tokens and another answer."""
    return unicodedata.normalize("NFC", text)
