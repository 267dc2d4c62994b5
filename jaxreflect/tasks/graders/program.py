"""Turns a reply and its hidden tests into a job for the sandbox, without running either."""

import ast
import builtins
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from jaxreflect.tasks.graders.reply import parse_python, tagged
from jaxreflect.tasks.problem import CodeTests

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FENCE = re.compile(r"(?:^([ \t]*))?```+[ \t]*([\w+]*)[ \t]*\n(.*?)(?:```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)


class Plan(NamedTuple):
    """What follows from the tests alone.

    Attributes:
      preamble: the finished part of the prefix, with its imports and helpers. Each side runs its own copy.
      imports: modules of the standard library that the tests use without importing them.
      names: all that the tests take from the program. It cannot replace anything else, such as `abs`.
    """

    preamble: str
    imports: str
    names: list[str]


def plan(target: CodeTests) -> Plan:
    """Raises a SyntaxError if the tests are not Python."""
    preamble = _finished_part(target.prefix, target.entry_point)
    nodes = [node for source in (target.setup, *target.tests) for node in ast.walk(parse_python(source))]
    given = {_binds(node) for node in nodes}
    given |= {_binds(node) for top in preamble.body for node in ([top] if _binds(top) else ast.walk(top))}
    used = {node.id for node in nodes if isinstance(node, ast.Name) and node.id not in given}
    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = used & dotted & sys.stdlib_module_names
    names = used - modules - set(vars(builtins))
    if target.entry_point:
        names.add(target.entry_point)
    elif not names:  # The function to write has the name of a built-in one, as in `assert sum(10, 15) == 6`.
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        innermost = [call for call in calls if sum(isinstance(node, ast.Call) for node in ast.walk(call)) == 1]
        names = {call.func.id for call in innermost[:1] if isinstance(call.func, ast.Name)} & used
    imports = "".join(f"import {module}\n" for module in sorted(modules))
    return Plan(ast.unparse(preamble), imports, sorted(names))


def _binds(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) else None


def _finished_part(prefix: str, entry_point: str | None) -> ast.Module:
    lines = prefix.splitlines(keepends=True)
    while True:
        try:
            tree = parse_python("".join(lines))
        except SyntaxError:
            lines.pop()
        else:
            tree.body = [node for node in tree.body if not _is_to_write(node, entry_point)]
            return tree


def _is_to_write(node: ast.stmt, entry_point: str | None) -> bool:
    if not isinstance(node, DEFINITIONS):
        return False
    last = node.body[-1]
    is_empty = isinstance(last, ast.Pass) or (isinstance(last, ast.Expr) and isinstance(last.value, ast.Constant))
    return node.name == entry_point if entry_point else is_empty or _is_to_write(last, None)


def find_code(text: str, names: Sequence[str]) -> str:
    """The last fenced block that defines one of `names`, or else the first block, or else the text itself."""
    text = (tagged(text) or [text])[-1].replace("\r\n", "\n")
    blocks = [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, language, code in _FENCE.findall(text)
        if language.lower() in ("", "py", "python", "python3") and code.strip()
    ]
    definition = re.compile(rf"^(?:def |class )?(?:{'|'.join(map(re.escape, names))})\b(?:.*:|\s*=|\($)", re.MULTILINE)
    if defining := [block for block in blocks if definition.search(block)]:
        return defining[-1]
    before = text.partition("```")[0]
    # The prompt may have opened the block, which the reply only closes.
    if not blocks or (text.count("```") % 2 and (_is_indented(before) or definition.search(before))):
        return before
    return blocks[0]


def assemble(code: str, prefix: str, preamble: str) -> list[str]:
    """The sources to run in turn, for a whole program or a continuation of `prefix`. Raises a SyntaxError."""
    readings = [[preamble, textwrap.dedent(code)]]
    if prefix:
        start = prefix if prefix.endswith("\n") else prefix + "\n"
        continued = [[prefix + code], [start + code]]
        is_function = textwrap.dedent(code).lstrip().startswith(tuple(re.findall(r"(?m)^def \w+\(", prefix)))
        readings = [*continued, *readings] if _is_indented(code) and not is_function else [*readings, *continued]
        # A body may have lost the indentation of all its lines, or that of its first.
        readings += [[start + textwrap.indent(code, "    ")], [start + "    " + code.lstrip()]]
    errors = []
    for sources in readings:
        try:
            parse_python(sources[-1], whole=True)
        except SyntaxError as error:
            errors.append(error)
        else:
            return sources
    raise errors[0]


def _is_indented(code: str) -> bool:
    return re.match(r"(?:[ \t]*\n)*[ \t]+\S", code) is not None
