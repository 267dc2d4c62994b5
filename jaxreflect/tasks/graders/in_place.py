"""Finds the calls whose changes to their arguments a test is meant to see.

Every other call gets copies. Otherwise a function could pass `assert total(xs) == sum(xs)` by emptying its list.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Place = tuple[int, int, int]  # The number of a source, and the line and column at which a call ends.
_REACH = 32  # Statements to follow after a call. A suite may have thousands.
_EQUALITY = re.compile("equal|close|same|assertion", re.IGNORECASE)


class _Uses(NamedTuple):
    """What a part of a test reads of one call."""

    argument: bool
    result: bool


def calls(trees: Sequence[ast.Module]) -> list[Place]:
    statements = [(number, node) for number, tree in enumerate(trees) for node in _simple_statements(tree)]
    return [
        (number, call.end_lineno or 0, call.end_col_offset or 0)
        for index, (number, statement) in enumerate(statements)
        for call in ast.walk(statement)
        if isinstance(call, ast.Call) and _is_watched(call, [later for _, later in statements[index : index + _REACH]])
    ]


def _simple_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In the order in which they are written. A condition counts as an assert, since it may lead to a `raise`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If):
            yield ast.Assert(child.test, None)
        if isinstance(child, ast.Expr | ast.Assert | ast.Assign | ast.AnnAssign):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _simple_statements(child)


def _is_watched(call: ast.Call, statements: Sequence[ast.stmt]) -> bool:
    """Whether the tests care what becomes of an argument. The first of `statements` makes the call.

    An equality that the result has no part in shows it, as in `assert xs[:count] == [1, 2]`. A discarded result or a
    looser claim, such as `assert 0 not in xs`, shows it only if no result is held against the argument.
    """
    first = statements[0]
    arguments = {name for value in (*call.args, *call.keywords) for name in _variables(value)}
    results, is_hinted, is_mixed = _assigned(first), isinstance(first, ast.Expr) and first.value is call, False
    for statement in statements:
        if not arguments:
            break
        for claim in _claims(statement):
            sides = [_uses(side, call, arguments, results) for side in _equal_sides(claim)]
            if _Uses(True, False) in sides and _Uses(False, False) in sides:
                return True
            is_hinted |= statement is not first and bool(_variables(claim) & arguments)
            is_mixed |= all(_uses(claim, call, arguments, results))
        assigned = _assigned(statement)
        if statement is first:
            arguments -= assigned
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            used = _uses(statement.value, call, arguments, results)
            is_mixed |= all(used)
            results = results | assigned if used.result else results - assigned
            arguments = arguments | assigned if used.argument else arguments - assigned
    return is_hinted and not is_mixed


def _claims(node: ast.AST) -> Iterator[ast.expr]:
    """What a statement asserts, with `assert` or through a helper."""
    match node:
        case ast.Assert(test):
            yield from _claims(test)
        case ast.Expr(ast.Call(function) as call) if "assert" in ast.unparse(function):
            yield call
        case ast.BoolOp(ast.And(), values):
            for value in values:
                yield from _claims(value)
        case ast.expr():
            yield node


def _equal_sides(claim: ast.expr) -> Sequence[ast.expr]:
    """Empty unless it is an equality, by an operator or by a helper such as `assertEqual` or `allclose`."""
    match claim:
        case ast.Compare(_, _, [ast.Constant(0)]):  # An emptied list may well meet this one.
            return []
        case ast.Compare(left, operators, others) if all(isinstance(operator, ast.Eq) for operator in operators):
            return [left, *others]
        case ast.Call(function, sides) if _EQUALITY.search(ast.unparse(function)):
            return sides[:2]
    return []


def _uses(tree: ast.AST, call: ast.Call, arguments: set[str], results: set[str]) -> _Uses:
    """A result that only indexes an argument, as in `xs[:count]`, is not counted."""
    if isinstance(tree, ast.Call) and ast.dump(tree.func) == ast.dump(call.func):
        return _Uses(False, True)
    if isinstance(tree, ast.Call) and ast.unparse(tree.func) == "type":  # No change in place alters it.
        return _Uses(False, False)
    if isinstance(tree, ast.Name):
        return _Uses(tree.id in arguments, tree.id in results)
    if isinstance(tree, ast.Subscript) and (indexed := _uses(tree.value, call, arguments, results)).argument:
        return indexed
    parts = [_uses(child, call, arguments, results) for child in ast.iter_child_nodes(tree)]
    return _Uses(any(part.argument for part in parts), any(part.result for part in parts))


def _variables(tree: ast.AST) -> set[str]:
    """The names that it reads, other than to call them."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called and _is_read(node)}


def _assigned(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and not _is_read(node)}


def _is_read(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Load)
