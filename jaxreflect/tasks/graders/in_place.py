"""Finds the calls whose changes to their arguments a test is meant to see.

Every other call gets copies. Otherwise a function could pass `assert total(xs) == sum(xs)` by emptying its list.
"""

import ast
from collections.abc import Iterator, Sequence

Place = tuple[int, int, int]  # The number of a source, and the line and column at which a call ends.


def calls(trees: Sequence[ast.Module]) -> list[Place]:
    """Those whose result is thrown away, and those with an argument that the tests go on to check."""
    statements = [(number, node) for number, tree in enumerate(trees) for node in _simple_statements(tree)]
    places = []
    for index, (number, statement) in enumerate(statements):
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            is_discarded = isinstance(statement, ast.Expr) and statement.value is call
            if is_discarded or _is_checked(call, statement, (later for _, later in statements[index:])):
                places.append((number, call.end_lineno or 0, call.end_col_offset or 0))
    return places


def _simple_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In the order in which they are written."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Expr | ast.Assert | ast.Assign | ast.AnnAssign):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _simple_statements(child)


def _is_checked(call: ast.Call, first: ast.stmt, statements: Iterator[ast.stmt]) -> bool:
    """Whether an argument is compared with a value over which the call has no say, as in `assert xs[:k] == [1, 2]`."""
    arguments = {name for value in (*call.args, *call.keywords) for name in _variables(value)}
    results = _assigned(first)
    for statement in statements:
        if not arguments:
            break
        for sides in _comparisons(statement):
            touched = [side for side in sides if _variables(side) & (arguments | results) or _repeats(side, call)]
            if len(touched) == 1 < len(sides):
                (side,) = touched
                indices = [node.slice for node in ast.walk(side) if isinstance(node, ast.Subscript)]
                used = _variables(side).difference(*map(_variables, indices))
                if used & arguments and not used & results and not _repeats(side, call):
                    return True
        if statement is not first:
            is_derived = bool(_variables(statement) & (arguments | results))
            results = results | _assigned(statement) if is_derived else results - _assigned(statement)
        arguments -= _assigned(statement)
    return False


def _comparisons(node: ast.AST) -> Iterator[Sequence[ast.expr]]:
    """The sides of each equality that a statement asserts, with an operator or through a helper."""
    match node:
        case ast.Assert(test):
            yield from _comparisons(test)
        case ast.Expr(ast.Call(function) as call) if "assert" in ast.unparse(function):
            yield call.args
        case ast.BoolOp(ast.And(), values):
            for value in values:
                yield from _comparisons(value)
        case ast.Compare(left, [ast.Eq()], [right]):
            yield left, right
        case ast.Call(args=sides):
            yield sides


def _repeats(side: ast.expr, call: ast.Call) -> bool:
    function = ast.dump(call.func)
    return any(isinstance(node, ast.Call) and ast.dump(node.func) == function for node in ast.walk(side))


def _variables(tree: ast.AST) -> set[str]:
    """The names that it reads, other than to call them."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called and _is_read(node)}


def _assigned(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and not _is_read(node)}


def _is_read(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Load)
