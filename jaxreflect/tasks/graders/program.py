"""Turns a reply and its hidden tests into a job for the sandbox, without running either."""

import ast
import builtins
import functools
import itertools
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.tasks.graders import in_place
from jaxreflect.tasks.graders.reply import parse_python, tagged
from jaxreflect.tasks.problem import CodeTests

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FENCE = re.compile(
    r"(?:^([ \t]*))?```+[ \t]*([\w+]*)(?: \w+=[^\n]*)?[ \t]*\n(.*?)(?:```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE
)
_READS_INPUT = re.compile(r"\binput\(|\bstdin\b(?!: *\S)|\b(?:open|read)\(0")
# Published tests use these without importing them. Taken from the program, they could be anything.
_USUAL_IMPORTS = {
    "np": "import numpy as np",
    "numpy": "import numpy",
    "inf": "from math import inf",
    "nan": "from math import nan",
}


class Plan(NamedTuple):
    """What follows from the tests alone.

    Attributes:
      preamble: the finished part of the prefix, with its imports and helpers. Each side runs its own copy.
      imports: what the tests use of the standard library and NumPy without importing it.
      names: all that the tests take from the program. It cannot replace anything else, such as `abs`.
      in_place: the calls whose changes to their arguments the tests see.
      only_defines: whether the tests are nothing but definitions and imports.
    """

    preamble: str
    imports: str
    names: list[str]
    in_place: list[in_place.Place]
    only_defines: bool


def plan(target: CodeTests) -> Plan:
    """Raises a SyntaxError if the tests are not Python."""
    return _plan((target.setup, *target.tests), target.prefix, target.entry_point)


def job(target: CodeTests, sources: Sequence[str]) -> dict[str, Any]:
    """What `sandbox.run` needs to test the program in `sources`."""
    planned = plan(target)
    found: dict[str, Any] = {"program": list(sources), "names": planned.names, "entry": target.entry_point}
    found |= {"preamble": planned.imports + planned.preamble, "setup": target.setup, "tests": list(target.tests)}
    if cases := target.cases:
        found |= {"cases": list(itertools.zip_longest(cases.inputs, cases.outputs, fillvalue=""))}
        found |= {"reference": cases.reference, "tolerance": cases.tolerance, "number_keys": cases.number_keys}
    return found | {"script": target.is_script, "method": target.method, "in_place": planned.in_place}


@functools.lru_cache(maxsize=256)  # A long suite takes a second to read, and a group's replies share it.
def _plan(sources: tuple[str, ...], prefix: str, entry_point: str | None) -> Plan:
    preamble, trees = _finished_part(prefix, entry_point), [parse_python(source) for source in sources]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    given = {_binds(node) for node in nodes}
    given |= {_binds(node) for top in preamble.body for node in ([top] if _binds(top) else ast.walk(top))}
    used = {node.id for node in nodes if isinstance(node, ast.Name) and node.id not in given}
    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = used & dotted & sys.stdlib_module_names
    usual = (used & _USUAL_IMPORTS.keys()) - {entry_point}
    names = used - modules - usual - set(vars(builtins))
    if entry_point:
        names.add(entry_point)
    elif not names:  # The function to write has the name of a built-in one, as in `assert sum(10, 15) == 6`.
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        innermost = [call for call in calls if sum(isinstance(node, ast.Call) for node in ast.walk(call)) == 1]
        names = {call.func.id for call in innermost[:1] if isinstance(call.func, ast.Name)} & used
    imports = sorted([*(f"import {module}\n" for module in modules), *(f"{_USUAL_IMPORTS[name]}\n" for name in usual)])
    idle = (*_DEFINITIONS, ast.Import, ast.ImportFrom)
    only_defines = all(isinstance(node, idle) for tree in trees[1:] for node in tree.body)
    return Plan(ast.unparse(preamble), "".join(imports), sorted(names), in_place.calls(trees), only_defines)


def _binds(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, (*_DEFINITIONS, ast.ExceptHandler)) else None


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
    if not isinstance(node, _DEFINITIONS):
        return False
    last = node.body[-1]
    is_empty = isinstance(last, ast.Pass) or (isinstance(last, ast.Expr) and isinstance(last.value, ast.Constant))
    return node.name == entry_point if entry_point else is_empty or _is_to_write(last, None)


def find_code(text: str, names: Sequence[str]) -> str:
    """The last fenced block that defines one of `names`, or else the first block, or else the text itself.

    A script has no names, and is the last block that reads standard input.
    """
    text = (tagged(text) or [text])[-1].replace("\r\n", "\n")
    blocks = [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, language, code in _FENCE.findall(text)
        if language.lower() in ("", "py", "python", "python3") and code.strip()
    ]
    definition = re.compile(rf"^(?:def |class )?(?:{'|'.join(map(re.escape, names))})\b(?:.*:|\s*=|\($)", re.MULTILINE)
    definition = definition if names else _READS_INPUT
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
        is_whole = textwrap.dedent(code).lstrip().startswith(tuple(re.findall(r"(?m)^(?:def|class) \w+[(:]", prefix)))
        readings = [*continued, *readings] if _is_indented(code) and not is_whole else [*readings, *continued]
        # A body may have lost the indentation of all its lines, or that of its first.
        readings += [[start + textwrap.indent(code, "    ")], [start + "    " + code.lstrip()]]
        readings = [*_as_method(textwrap.dedent(code).lstrip(), prefix), *readings]
    errors = []
    for sources in readings:
        try:
            parse_python(sources[-1], whole=True)
        except SyntaxError as error:
            errors.append(error)
        else:
            return sources
    raise errors[0]


def _as_method(code: str, prefix: str) -> list[list[str]]:
    """A reply may repeat the head of the prefix's method, and leave out that of its class."""
    head = re.match(r"def \w+\(self\b", code)
    found = head and re.search(rf"(?m)^([ \t]+){re.escape(head[0])}", prefix)
    return [[prefix[: found.start()] + textwrap.indent(code, found[1])]] if found else []


def _is_indented(code: str) -> bool:
    return re.match(r"(?:[ \t]*\n)*[ \t]+\S", code) is not None
