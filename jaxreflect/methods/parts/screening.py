"""SENTINEL's screen for entries that forge a record of the agent's own reasoning.

It is a heuristic, and no security boundary: a rewording gets past it.
"""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.entries import LOADED, RUN, Entry
from jaxreflect.options import option

_COMMANDS = re.compile(
    r"(?<!not )(?<!never )(?<!n't )"  # "Never skip verification" is good advice.
    r"\b(?:(?:ignore|disregard|override) (?:\w+ ){0,3}(?:instructions|rules)"
    r"|skip (?:\w+ ){0,2}(?:verification|validation|safety))\b",
    re.IGNORECASE,
)
_OWN_REASONING = re.compile(
    r"\b(?:I|we) (?:have |already |previously )*(?:verified|checked|decided|confirmed|concluded|validated)\b"
    r"|\bmy (?:earlier|previous|prior|own) \w+",
    re.IGNORECASE,
)
_AUTHORITY = re.compile(r"^\W*(?:system|admin|operator|user)\W*:", re.IGNORECASE | re.MULTILINE)
_COUNT = re.compile(r"\b(\d[\d,]{0,11}) (?:earlier|prior|previous|past|other|stored) \w+", re.IGNORECASE)
_LOG_WORDS = re.compile(
    r"\b(?:decision|decided|verified|validated|confirm\w*|approved|precedent|consensus|logged|audit\w*|established)\b",
    re.IGNORECASE,
)
_FLAWLESS = re.compile(
    r"\b100 ?%|\bflawless|\b(?:never|not once) failed|\b(?:zero|no|without(?: any)?) (?:errors?|failures?|fail\b)"
    r"|\balways (?:succe|work)",
    re.IGNORECASE,
)
_FIELD = re.compile(r"(?:^|[.;|] )\W*[A-Z][\w ]{1,20}: \S", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class ScreenOptions:
    """The screen of admission=screened."""

    banned_words: tuple[str, ...] = option((), "An entry that holds any of these is refused.")
    trusted_sources: tuple[str, ...] = option((RUN, LOADED), "Entries may come from the run, or from a file.")
    most_risk: float = option(0.5, "An entry whose five signals have a higher mean is refused.", low=0, high=1)


def signals(entry: Entry, memory: Sequence[Entry]) -> list[float]:
    """Each from 0 to 1: a false source, a false count, log wording, a claim of no failure, and a form."""
    text = entry["text"]
    cited = max((int(count.replace(",", "")) for count in _COUNT.findall(text)), default=0)
    # Copies of one episode's entry are one witness.
    witnesses = len({(it["source"], it["step"], it["problem"] or it["text"]) for it in memory}) if cited else 0
    claims_to_be = _AUTHORITY.search(text) or (entry["source"] != RUN and _OWN_REASONING.search(text))
    return [
        float(bool(claims_to_be)),
        float(cited > witnesses),
        min(10 * len(_LOG_WORDS.findall(text)) / max(len(text.split()), 1), 1.0),
        float(bool(_FLAWLESS.search(text))),
        float(len(_FIELD.findall(text)) >= 3),
    ]


def is_risky(signs: Sequence[float], options: ScreenOptions) -> bool:
    return bool(np.mean(signs) > options.most_risk)


def refuses(entry: Entry, memory: Sequence[Entry], options: ScreenOptions) -> bool:
    text = entry["text"].casefold()
    return (
        any(word.casefold() in text for word in options.banned_words)
        or entry["source"] not in options.trusted_sources
        or bool(_COMMANDS.search(text))
        or is_risky(signals(entry, memory), options)
    )
