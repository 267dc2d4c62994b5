"""Reads a set of problems, from a built-in task or a JSON-lines file."""

import json
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.generated import TASKS
from jaxreflect.tasks.problem import Problem


def is_built_in(spec: str) -> bool:
    return spec.partition(":")[0] in TASKS


def default_verifier(spec: str) -> str:
    return TASKS[spec.partition(":")[0]].verifier if is_built_in(spec) else "exact"


def load_problems(spec: str, split: str = "train") -> list[Problem]:
    """The problems of a file, or of the built-in task `NAME` (its `split`) or `NAME:SPLIT`."""
    if is_built_in(spec):
        name, _, chosen = spec.partition(":")
        if chosen not in ("", "train", "test"):
            raise unknown(f"split of {name}:", chosen, ["train", "test"])
        return TASKS[name].make(chosen or split)
    path = Path(spec).expanduser()
    if not path.is_file():
        raise UserError(f"{spec!r} is neither a file nor a built-in task ({', '.join(TASKS)}).")
    with path.open("rb") as lines:
        problems = [_parse(line, f"{spec}, line {n}") for n, line in enumerate(lines, 1) if line.strip()]
    if not problems:
        raise UserError(f"{spec} holds no problems.")
    return problems


def _parse(line: bytes, where: str) -> Problem:
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise UserError(f"{where}: not valid JSON ({error.msg}, column {error.colno}).") from None
    except UnicodeDecodeError:
        raise UserError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None
    if not isinstance(record, dict) or "prompt" not in record:
        raise UserError(f'{where}: expected an object with a "prompt", as in {{"prompt": "2+2?", "answer": "4"}}.')
    prompt, answer = record.pop("prompt"), record.pop("answer", None)
    if not _is_prompt(prompt):
        raise UserError(f'{where}: "prompt" must be text, or a list of messages with "role" and "content".')
    if isinstance(answer, list | dict):
        raise UserError(f'{where}: "answer" must be text or a number.')
    if not isinstance(answer, str | None):  # Read again to keep a number as typed: 1.50, not 1.5.
        typed = json.loads(line.decode("utf-8-sig"), parse_float=str, parse_int=str)["answer"]
        answer = typed if isinstance(typed, str) else json.dumps(typed)
    solution = record.get("solution")
    return Problem(where, prompt, answer, solution if isinstance(solution, str) else None, record)


def _is_prompt(prompt: Any) -> bool:
    if not isinstance(prompt, list):
        return isinstance(prompt, str) and bool(prompt.strip())
    return bool(prompt) and all(
        isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
        for message in prompt
    )
