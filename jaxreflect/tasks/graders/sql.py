"""The verifier `sql`: a query is right if it gives the same set of rows as the gold one, in SQLite."""

import contextlib
import hashlib
import re
import sqlite3
import time
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.reply import after_thinking, tagged
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Problem, Verdict

_FENCE = re.compile(r"```(sql(?:ite)?)?(.*?)```", re.DOTALL | re.IGNORECASE)
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SHOWN_CHARACTERS = 200


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    columns = problem.aliased_columns
    if not ((problem.answer or "").strip() and (columns.get("database") or columns.get("schema"))):
        raise UserError(
            f"{problem.id} lacks what the verifier 'sql' needs: the gold query as its answer, and a column 'database' "
            "with the path of an SQLite file, or a column 'schema' with the statements that make and fill the tables."
        )
    if (path := columns.get("database")) and not Path(str(path)).is_file():
        raise UserError(f"{problem.id}: its database {path} is no file. A relative path starts at {Path.cwd()}.")


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    try:
        with contextlib.closing(_open(problem, sandbox)) as database:
            return _compare(database, text, _rows(database, _query(problem.answer or ""), sandbox), sandbox)
    except sqlite3.Error as error:
        return Verdict(None, error=f"The database or the gold query of {problem.id} is at fault: {error}.")


def _compare(database: sqlite3.Connection, text: str, gold: set[Any], sandbox: SandboxConfig) -> Verdict:
    try:
        rows = _rows(database, _query(after_thinking(text)), sandbox)
    except (sqlite3.Error, ValueError, MemoryError) as error:
        return Verdict(0.0, f"The query failed: {str(error)[:_SHOWN_CHARACTERS] or 'it ran out of memory'}.")
    result = f"[{', '.join(sorted(map(repr, rows)))}]"
    if len(result) > _SHOWN_CHARACTERS:  # Equal results must still be equal answers, and others not.
        result = f"{result[:_SHOWN_CHARACTERS]}... ({hashlib.sha256(result.encode()).hexdigest()[:12]})"
    return Verdict(1.0, "Correct.", result) if rows == gold else Verdict(0.0, "The query gives other rows.", result)


def _query(text: str) -> str:
    text = (tagged(text) or [text])[-1]
    blocks = _FENCE.findall(text)
    return ([code for label, code in blocks if label] or [code for _, code in blocks] or [text])[-1].strip()


def _open(problem: Problem, sandbox: SandboxConfig) -> sqlite3.Connection:
    path = problem.aliased_columns.get("database")
    database = sqlite3.connect(f"{Path(str(path)).resolve().as_uri()}?mode=ro" if path else ":memory:", uri=True)
    database.text_factory = lambda content: content.decode(errors="replace")
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    database.execute(f"PRAGMA hard_heap_limit={sandbox.memory_mb << 20}")
    if not path:
        database.executescript(str(problem.aliased_columns["schema"]))
    database.execute("PRAGMA query_only=ON")
    database.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)
    database.set_authorizer(_authorise)
    return database


def _authorise(action: int, subject: str | None, *_: Any) -> int:
    """Opening a virtual table, such as `json_each`, asks for the other two. `query_only` still forbids writing."""
    opens_table = (action, subject) in (
        (sqlite3.SQLITE_UPDATE, "sqlite_master"),
        (sqlite3.SQLITE_PRAGMA, "data_version"),
    )
    return sqlite3.SQLITE_OK if action in _READING or opens_table else sqlite3.SQLITE_DENY


def _rows(database: sqlite3.Connection, query: str, sandbox: SandboxConfig) -> set[Any]:
    deadline, rows, size = time.monotonic() + sandbox.seconds, set[Any](), 0
    database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        cursor = database.execute(query)
        if cursor.description is None:
            raise sqlite3.ProgrammingError("there is no query")
        for row in cursor:
            rows.add(tuple(int(it) if isinstance(it, float) and it.is_integer() else it for it in row))
            if (size := size + 64 + len(repr(row))) > sandbox.memory_mb << 18:
                raise sqlite3.DataError("its result is too large")
    except sqlite3.OperationalError:
        if time.monotonic() <= deadline:
            raise
    if time.monotonic() > deadline:  # Also where one long call of a function could not be interrupted.
        raise sqlite3.OperationalError(f"it did not finish within {sandbox.seconds:g} seconds")
    return rows
