"""Turns records into problems, by the usual columns and by those that the user named."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from jaxreflect.tasks.data import benchmarks, cells, chats, code_tasks, contests, conversations
from jaxreflect.tasks.data.bfcl import Bfcl, EachFile
from jaxreflect.tasks.data.left_out import warn_of_left_out
from jaxreflect.tasks.data.records import ANSWERS, PROMPTS, Columns, Record, listing, no_prompt
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.graders.final_answer import solution_answer
from jaxreflect.tasks.problem import Message, Problem, Reading, Response, fold

# Completes the problem that the usual columns give, with what a published set keeps in its own.
Layout = Callable[[Record, Problem, Columns], Problem]


class Layouts:
    """Reads the prompt, answer and solution of one source's records, as they stand.

    Stored runs with `data.columns.whole=False` resume only if these problems stay the same.
    """

    def __init__(self, spec: str, columns: Columns) -> None:
        self._columns = columns
        self._notices = cells.Notices()
        # These have a role, so they cannot have a second one.
        named = (columns.prompt, columns.answer, columns.solution)
        self._taken = frozenset(fold(name).partition(".")[0] for name in named if name)
        # Each is known by its columns. The first that fits is used.
        self._published: list[tuple[set[str], Layout]] = [
            *code_tasks.LAYOUTS,
            ({"body", "question", "equation"}, benchmarks.svamp),
            ({"function"}, EachFile(spec)),
            ({"nums", "target"}, benchmarks.countdown),
            ({"data_source"}, benchmarks.verl),
        ]

    def key_columns(self) -> set[str]:
        """Names by which a table's header can be told from a title."""
        named = self._columns.prompt
        given = {named, named.partition(".")[0]} if named else set()
        return given.union(*PROMPTS, ["nums", "test_list"])

    def problems(self, records: Iterable[Record]) -> list[Problem]:
        return self._settled([self._problem(record) for record in records])

    def responses(self, records: Iterable[Record], column: str) -> list[Response]:
        responses = [self._response(record, column) for record in records]
        problems = self._settled([response.problem for response in responses])
        return [replace(response, problem=problem) for response, problem in zip(responses, problems, strict=True)]

    def draft(self, record: Record) -> Problem:
        """A row's problem, whose prompt is final, though other rows might yet change its answer."""
        return self._problem(record)

    def witnesses(self) -> list[int]:
        """The places of a few of the rows that were read last, which settle any further row as all of them would."""
        return []

    def _settled(self, problems: list[Problem]) -> list[Problem]:
        """The problems, once all rows have been seen."""
        return problems

    def prompt_column(self, record: Record) -> str | None:
        return record.choose(self._columns.prompt, PROMPTS, "prompt")

    def _used(self, record: Record) -> frozenset[str]:
        """The columns that have found their place in the problem that was read last."""
        return self._taken | {fold(self.prompt_column(record) or "").partition(".")[0]}

    def _problem(self, record: Record) -> Problem:
        problem = self._read(record)
        last = problem.prompt if isinstance(problem.prompt, str) else problem.prompt[-1]["content"]
        # A tool may return nothing.
        if last.strip() or (not isinstance(problem.prompt, str) and problem.prompt[-1]["role"] in ("tool", "ipython")):
            warn_of_left_out(record, problem, self._used(record), self._notices)
            return problem
        if column := self.prompt_column(record):
            raise record.error(f"the prompt, in column {column!r}, is empty. Fill it in, or remove the row.")
        raise no_prompt(record.where, record.fields)

    def _response(self, record: Record, column: str) -> Response:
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
        return Response(problem, cells.composed(text) if problem.target is None else text, _token_ids(record))

    def _read(self, record: Record) -> Problem:
        names = record.names.keys()
        layout = next((layout for needed, layout in self._published if names >= needed), None)
        if isinstance(layout, EachFile) and not Bfcl.fits(record):
            layout = None
        problem = self._usual(record, nested_turns=isinstance(layout, EachFile))
        problem = layout(record, problem, self._columns) if layout else problem
        problem = contests.with_tests(record, problem, self._columns)
        return replace(problem, verifier=named) if (named := named_verifier(record)) else problem

    def _usual(self, record: Record, *, nested_turns: bool) -> Problem:
        prompt, last_turn = self._prompt(record, nested_turns)
        return self._assembled(record, prompt, self._solution(record, last_turn), nested_turns=nested_turns)

    def _solution(self, record: Record, last_turn: str | None) -> str | None:
        column = record.choose(self._columns.solution, [["solution"]], "solution")
        if column is None or (self._columns.solution is None and isinstance(record.get(column), list | dict)):
            return last_turn
        return cells.filled(record.text(column))

    def _assembled(
        self, record: Record, prompt: str | Sequence[Message], solution: str | None, *, nested_turns: bool = False
    ) -> Problem:
        column = record.choose(self._columns.answer, ANSWERS, "answer")
        answer = None if column is None or nested_turns else self._answer(record, column)
        raw = None if column is None else _raw_answer(record, column)
        reading = self._reading(record, solution, answer, column)
        marked = solution and solution_answer(solution)
        is_call = isinstance(raw[0] if isinstance(raw, list) and raw else raw, dict)
        # GSM8K keeps the whole solution under "answer".
        if answer and not is_call and (final := solution_answer(answer)):
            answer, solution, marked = final, solution or answer, final
        elif answer is None:
            answer = marked or (solution if column is None else None)
        tools = chats.tools_in(record) if "tools" in record.names else None
        verifier = "math" if marked else None
        return Problem(
            record.where,
            prompt,
            answer,
            solution,
            record.fields,
            tools=tools or (),
            verifier=verifier,
            raw_answer=raw,
            reading=reading,
        )

    def _reading(self, record: Record, solution: str | None, answer: str | None, answer_column: str | None) -> Reading:
        as_written = not self._columns.whole
        if record.names.keys().isdisjoint(conversations.CONVERSATIONS):
            return Reading(as_written)
        is_whole_chat = fold(self.prompt_column(record) or "") in conversations.CONVERSATIONS
        # A solution column that the user has named is meant to win.
        has_solution = not self._columns.solution and "solution" in record.names and record.get("solution")
        column, reference = ("solution" if has_solution else None, solution) if solution else (answer_column, answer)
        if column and reference and (chat := conversations.chat_without(record, reference)):
            return Reading(as_written, is_whole_chat, (column, chat))
        return Reading(as_written, is_whole_chat)

    def _prompt(self, record: Record, nested_turns: bool) -> tuple[str | Sequence[Message], str | None]:
        """The prompt, which is empty if there is none, and the reply with which a whole conversation ends."""
        column = self.prompt_column(record)
        if column is None:
            return "", None
        if not chats.is_chat(record, column):
            return cells.cell(record, column) or "", None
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
            reply = cells.filled(last["content"])
        if messages and messages[-1]["role"] == "assistant":
            raise record.error(
                f"{column!r} ends with a message from the assistant, so there is nothing to reply to. "
                "Move that message to a solution column."
            )
        return [message | {"content": cells.composed(message["content"])} for message in messages] or "", reply

    def _answer(self, record: Record, column: str) -> str | None:
        value = record.get(column)
        if not isinstance(value, list | dict):
            return cells.filled(cells.cell(record, column))
        calls = value if isinstance(value, list) else [value]
        if calls and all(isinstance(call, dict) and call.keys() >= {"name", "arguments"} for call in calls):
            record.drop_padding(column)
            for call in calls:
                call.setdefault("arguments", {})
            return json.dumps(value, ensure_ascii=False, default=str)  # A reply writes function calls this way too.
        text = f"{column!r} is a list or an object. Rows like this have no text answer, though reward functions get it."
        self._notices.give("no text answer", record.where, text)
        return None


def named_verifier(record: Record) -> str | None:
    """Only built-in names count: a data file must not choose code to run."""
    named = record.get("verifier") if "verifier" in record.names else None
    return named.strip() if isinstance(named, str) and named.strip() in GRADERS else None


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
