"""What stands around a reply's answer tags and boxes. A sign outside one changes the value inside it."""

import re
from typing import NamedTuple

from jaxreflect.tasks.graders.reply import Box, find_boxes

_REACH = 400  # Characters to read on each side.
_TAGS = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.DOTALL)
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
_SPELLINGS = {
    r"\\left(?![a-z])|\\right(?![a-z])|\\[bB]igg?[lr]?|\\displaystyle": "",
    r"\\(?:text|textbf|mathbf|mathrm)\{([^{}]*)\}": r" \1 ",
    r"(?<![\d)])\*\*(?=\S)(.+?)\*\*(?![-\d(])|(?<=:)\*\*": r" \1 ",  # Bold type comes in pairs, unlike a power.
    r"\\[()\[\],;! ]|\\quad|[$`\"“”\xa0]": " ",
    r"\\times|\\cdot|\\\*|[\u00d7·\u22c5\u2217]|(?<=[\d)]) ?x ?(?=[\d(])|(?<=[\d)])(?=\()": "*",
    r"\\div|÷": "/",
    r"(?<!\w)_([^_\n]+)_(?!\w)": r"\1",
    r"[\u2212\u2013]": "-",
    r"(?<=[\d)\]}]) +(?:equals|is equal to|is|gives|makes)(?= +-?\d+(?![ \d]*[-+*/]))|==|&=": " =",
    r"(= *-?\d+)(?:\.0+\b)?(?: *!(?!\S))?": r"\1",
    r"[✓✔✅🎉]\ufe0f?": " ",
}
_BRACKETS = str.maketrans("[]{}", "()()")
_STAND_IN = "(\0)"
_SIGN_BEFORE = re.compile(
    r"(?:(?<!-)-|[|~¬±^]|(?<![\w)])!|[√∛][\s(]*|\w\(+|(?<!Step \d)(?<=[\d)]) *[-+*/^][\s(]*|\b(?i:not) +)\Z"
)
# A line that holds only a sign and a number is no item of a list.
LAST_STEP = r"(?:[-+*/^%] *\(?\d+\)?(?: *= *-?\d+)?|[!²³%])\.? *(?=\n|\Z)"
_SIGNS = "!^%\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u209f\u2260\u2264\u2265"  # With powers, halves and inequalities
_SIGN_AFTER = re.compile(
    rf"[\d|]|[.,]\d|[a-z\u03c0](?![a-z])|\s*{LAST_STEP}|\s+is (?:wrong|not)\b"
    rf"|[ )]*(?:[{_SIGNS}]|(?:[-+*/<>]|\*\*) *(?:[\d(]|[b-z]\b)|[+/] *(?:\n|\Z)|,? *or +-?\(*\d)"
)


class Mark(NamedTuple):
    """An answer as it is written, and the text on each side with `plain` signs."""

    inside: str
    before: str
    after: str

    @property
    def is_altered(self) -> bool:
        """Whether arithmetic goes on outside it, or it is denied."""
        return bool(_SIGN_BEFORE.search(self.before) or _SIGN_AFTER.match(self.after))


def in_tags(text: str) -> list[Mark]:
    return [_mark(text, Box(found[1], *found.span())) for found in _TAGS.finditer(text) if found[1].strip()]


def in_boxes(text: str) -> list[Mark]:
    return [_mark(text, box) for box in find_boxes(text)]


def _mark(text: str, box: Box) -> Mark:
    before, after = unboxed(text[max(0, box.start - _REACH) : box.start]), unboxed(text[box.end : box.end + _REACH])
    # A tag may follow the result of a last step with no space, or stand in a box.
    before = re.sub(r"(?:= *\d+|\\boxed\{)\Z", " ", before)
    before = re.sub(r"(?:[$`]{1,2}|\\\()\Z", "", before)  # As a space, it would part the mark from a sign.
    # Both sides are read as one, since bold type may enclose the mark.
    before, _, after = plain(before.replace("\0", "") + _STAND_IN + after).partition(_STAND_IN)
    if before.endswith("*") and after.startswith("*") and not before[-2:-1].isdigit():  # Italics
        before, after = before.rstrip("*"), after.lstrip("*")
    return Mark(box.inside, before, after)


def unboxed(text: str) -> str:
    for box in reversed(find_boxes(text)):
        text = text[: box.start] + box.inside + text[box.end :]
    return text


def plain(text: str) -> str:
    """With Python's signs for those of LaTeX, Markdown and Unicode."""
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    for _ in range(8):  # From the innermost fraction outwards.
        text = _FRACTION.sub(r"((\1)/(\2))", text)
    return text.translate(_BRACKETS)
