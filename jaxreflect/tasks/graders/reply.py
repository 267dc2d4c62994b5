"""Finds the marked parts of a reply."""

import ast
import re
import warnings
from typing import NamedTuple

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+([^\s${]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


class Box(NamedTuple):
    """What stands in a box, and where the command begins and ends."""

    inside: str
    start: int
    end: int


def after_thinking(text: str) -> str:
    """What follows the reasoning. A template may have written the opening tag; unfinished reasoning has no answer."""
    final = text.rpartition("</think>")[2]
    return "" if "<think>" in final else final


def tagged(text: str, tag: str = "answer") -> list[str]:
    """What stands in each `<tag>...</tag>`, unless it is blank."""
    halves = (part.partition(f"</{tag}>") for part in text.split(f"<{tag}>")[1:])
    return [inside for inside, closed, _ in halves if closed and inside.strip()]


def boxed(text: str) -> list[str]:
    r"""What stands in each `\boxed{...}`, unless it is blank."""
    return [box.inside for box in find_boxes(text)]


def find_boxes(text: str) -> list[Box]:
    boxes, position = [], 0
    while match := _BOX.search(text, position):
        if match[1]:
            boxes.append(Box(match[1], *match.span()))
            position = match.end()
            continue
        depth = 1
        for brace in _BRACE.finditer(text, match.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                boxes.append(Box(text[match.end() : brace.start()].strip(), match.start(), brace.end()))
                position = brace.end()
                break
        else:
            break
    return [box for box in boxes if box.inside]


def parse_python(source: str, *, whole: bool = False) -> ast.Module:
    """Parses without running or warning. `whole` also finds such faults as a `return` outside a function."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if whole:
                compile(source, "<reply>", "exec", dont_inherit=True)
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:  # a null byte, or nesting beyond the parser's limits
        raise SyntaxError(str(error) or "too deeply nested") from None
