"""The error that a user can fix, and help with wording it."""

import difflib
import re
from collections.abc import Iterable, Mapping

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, since a terminal would obey them. Lines and tabs stay."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class UserError(ValueError):
    """A mistake in a config, a file or a command. The message names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote data, a reply or a user's exception.


class ResumableError(UserError):
    """A server has failed, or a budget is spent. The step is abandoned, and the one before it is saved."""


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> UserError:
    """The error for a name that is not among `known`, with the nearest match if there is one."""
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, n=1, cutoff=0.7)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(choices)}. {hint}".strip())


def refuse(faults: Mapping[str, object]) -> None:
    """Raises a UserError with the first message whose condition holds."""
    for text in (text for text, found in faults.items() if found):
        raise UserError(text)
