"""Finds the marked parts of a reply."""

import ast
import re
import warnings

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+([^\s${]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def after_thinking(text: str) -> str:
    """What follows the reasoning. A template may have written the opening tag; unfinished reasoning has no answer."""
    return text.rpartition("</think>")[2].partition("<think>")[0]


def tagged(text: str, tag: str = "answer") -> list[str]:
    """What stands in each `<tag>...</tag>`, unless it is blank."""
    halves = (part.partition(f"</{tag}>") for part in text.split(f"<{tag}>")[1:])
    return [inside for inside, closed, _ in halves if closed and inside.strip()]


def boxed(text: str) -> list[str]:
    r"""What stands in each `\boxed{...}`, unless it is blank."""
    boxes, position = [], 0
    while match := _BOX.search(text, position):
        if match[1]:
            boxes.append(match[1])
            position = match.end()
            continue
        depth = 1
        for brace in _BRACE.finditer(text, match.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                boxes.append(text[match.end() : brace.start()].strip())
                position = brace.end()
                break
        else:
            break
    return [box for box in boxes if box]


def parse_python(source: str, *, whole: bool = False) -> ast.Module:
    """Parses without running or warning. `whole` also finds such faults as a `return` outside a function."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if whole:
                compile(source, "<reply>", "exec", dont_inherit=True)
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:  # a null byte, or nesting beyond the parser's limits
        raise SyntaxError(str(error) or "too deeply nested") from None
