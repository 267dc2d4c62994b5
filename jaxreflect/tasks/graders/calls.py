"""Reads the function calls in a reply, written as JSON or as Python. Nothing is run."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect.tasks.graders.reply import parse_python

_MAX_DEPTH = 32
_START = re.compile(r"\{|(?<![\w.])[A-Za-z_][\w.]*\(")
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[(){}\[\]]""", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


def find_calls(text: str, parameters: Mapping[str, Sequence[str]]) -> list[Call]:
    """The calls in order. `parameters` lists those of each known function, to name positional arguments."""
    blocks = [part.partition("</tool_call>")[0] for part in text.split("<tool_call>")[1:]]
    found = [_scan(block, parameters) for block in blocks or [text]]
    return [call for calls in found for call in calls] if all(found) else []


def _scan(text: str, parameters: Mapping[str, Sequence[str]]) -> list[Call]:
    as_json: list[Call] = []
    as_python: list[Call] = []
    position = 0
    while start := _START.search(text, position):
        source = text[start.start() : _closing(text, start.end())]
        try:
            calls = _from_json(_data(source), parameters) if start[0] == "{" else _from_python(source, parameters)
        except (SyntaxError, ValueError, TypeError, RecursionError):
            calls = []
        (as_json if start[0] == "{" else as_python).extend(calls)
        position = start.start() + len(source) if calls else start.end()
    return as_json or as_python  # Beside JSON, what looks like Python is prose about the call.


def _closing(text: str, position: int) -> int:
    """Where the bracket before `position` is closed, or `position` if it is not."""
    depth = 1
    for token in _TOKEN.finditer(text, position):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0:
            return token.end()
        if depth > _MAX_DEPTH:
            break
    return position


def _data(source: str) -> Any:
    try:
        return json.loads(source)
    except ValueError:
        return _literal(_expression(source))


def _expression(source: str) -> ast.expr:
    match parse_python(source).body:
        case [ast.Expr(value)]:
            return value
    raise ValueError(source)


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def _literal(node: ast.expr) -> Any:
    """A Python literal as JSON would hold it, with lists for tuples."""
    return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(node))))


def _from_json(data: Any, known: Mapping[str, Sequence[str]]) -> list[Call]:
    """A wrapper, such as OpenAI's `tool_calls`, gives nothing here, and the scan then goes on inside it."""
    match data:
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            return [Call(name, arguments)] if isinstance(arguments, dict) else []
        case {"name": str(name), **rest} if not rest and name in known:
            return [Call(name, {})]
        case dict() if all(name in known and isinstance(arguments, dict) for name, arguments in data.items()):
            return [Call(name, arguments) for name, arguments in data.items()]
    return []


def _from_python(source: str, parameters: Mapping[str, Sequence[str]]) -> list[Call]:
    node, name = _expression(source), source.partition("(")[0]
    if not isinstance(node, ast.Call):
        return []
    if name not in parameters and not node.keywords and (node.args or parameters):
        return []  # prose, such as sqrt(4)
    # An argument that has no name keeps its position for one, which matches nothing.
    names = [*parameters.get(name, ()), *(f"#{index + 1}" for index in range(len(node.args)))]
    pairs = [*zip(names, node.args, strict=False), *((keyword.arg or "**", keyword.value) for keyword in node.keywords)]
    arguments = {key: _literal(value) for key, value in pairs}
    return [Call(name, arguments)] if len(arguments) == len(pairs) else []
