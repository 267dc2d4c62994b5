"""Finds the final answer in a worked reference solution."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BARE = re.compile(r"[^$\s]+")
_NUMBER = re.compile(r"[-+$]*\.?\d[\d,./]*%?")


def after_hashes(solution: str) -> str | None:
    """The number after GSM8K's closing `####`. A Markdown heading is not one."""
    _, mark, tail = solution.rpartition("####")
    return tail.strip() if mark and _NUMBER.fullmatch(tail.strip()) else None


def last_boxed(solution: str) -> str | None:
    r"""What the last `\boxed{...}` holds. MATH also has `\boxed 2` and `\fbox{...}`."""
    start = max((box.end() for box in _BOX.finditer(solution)), default=None)
    if start is None:
        return None
    if not solution.startswith("{", start):
        bare = _BARE.match(solution, start)
        return bare[0] if bare else None
    depth = 0
    for brace in _BRACE.finditer(solution, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return solution[start + 1 : brace.start()].strip() or None
    return None
