"""The error that a user can fix, and help with wording it."""

import difflib
from collections.abc import Iterable, Mapping


class UserError(ValueError):
    """A mistake in a config, a file or a command. The message names the cause and the fix."""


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
