r"""Finds LaTeX that was typed into JSON with single backslashes, where `\frac` is a form feed and `rac`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jaxreflect.tasks.data.cells import Notices
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import fold

# No text has these letters after a tab or a line break, nor any word after a backspace.
_CERTAIN = re.compile(
    r"\x08(?:oxed|egin|eta|inom|mod|ar|f|m|ot|ig\w*|old\w+|ullet|ackslash|ecause|reve)(?![a-z])"
    r"|\f(?:rac|orall|box|lat|rown)(?![a-z])"
    r"|\t(?:imes|heta|herefore|ilde|riangle\w*|ext(?:bf|it|rm|tt|sf|sc|style))(?![a-z])"
    r"|\t(?:ext|ag|frac|binom)(?=\{)"
    r"|\r(?:ight(?:arrow)?|floor|ceil|angle|vert|brace)(?![a-z])|\n(?:abla|otin|subseteq)(?![a-z])"
)
# A line may begin with these by chance, so they count only between dollars or in the middle of a line.
_SHORT = r"(?:\t(?:an|anh|o|op|au)|\r(?:ho|m)|\n(?:e|eq|eg|u|ot|i|mid|leq|geq))(?![a-z])"
_LIKELY = re.compile(r"(?<= )(?:\t(?:an|o)|\neq|\rho)(?= [^=])|\tanh?(?=[(^])|\rho\b")
_INLINE = re.compile(r"(?<![$\\])\$[^$]{1,200}\$(?![$\d])")
_IN_SOURCE = re.compile(r"\\[bfrt][a-z]|\\n(?:[eiu]|ab|ot|su|mi|[lg]e)")


def check_backslashes(record: Record, response: str | None, notices: Notices) -> None:
    """A model may write anything, so the column `response` is left alone."""
    if not (record.from_table or _IN_SOURCE.search(record.json_text)):
        return
    for column, value in record.fields.items():
        if fold(column) == response or (record.from_table and "\\" not in str(value)):
            continue
        for text in _texts(record.unpacked(value)):
            match = _CERTAIN.search(text)
            if match and "\\" not in text:
                raise record.error(_explained(column, match[0]))
            if match:  # Beside LaTeX that is whole, it is the damage that published sets have here and there.
                notices.give("backslash", record.where, _explained(column, match[0]))
            elif "\\" not in text and (command := _likely_command(text)):
                notices.give("likely backslash", record.where, _explained(column, command, "may have"))


def _likely_command(text: str) -> str | None:
    matches = [_LIKELY.search(text), *(re.search(_SHORT, maths) for maths in _INLINE.findall(text))]
    return next((match[0] for match in matches if match), None)


def _explained(column: str, command: str, has: str = "has") -> str:
    typed = json.dumps(command)[1:-1]
    return (
        f"{column!r} {has} {typed} with a single backslash, and JSON reads {typed[:2]} as a control character. "
        f"Double each backslash of LaTeX, as in \\{typed}."
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
