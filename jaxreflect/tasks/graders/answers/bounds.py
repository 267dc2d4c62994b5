"""Intervals and chains of inequalities whose bounds hold variables, which cannot be compared as sets of numbers."""

import re
from typing import NamedTuple

from jaxreflect.tasks.graders.answers.expressions import Expression, equal, parse, written
from jaxreflect.tasks.graders.answers.notation import enclosed, split

_ASCENDING = {">": "<", r"\ge": r"\le"}


class Chain(NamedTuple):
    """`signs` are the brackets around the terms, or the comparisons between them."""

    terms: tuple[Expression, ...]
    signs: tuple[str, ...]

    def equals(self, other: "Chain") -> bool:
        return self.signs == other.signs and all(map(equal, self.terms, other.terms))


class Bounds(NamedTuple):
    """One chain, or a union of them."""

    chains: tuple[Chain, ...]

    @property
    def key(self) -> str:
        return " or ".join(sorted(" ".join([*map(written, chain.terms), *chain.signs]) for chain in self.chains))

    def accepts(self, text: str) -> bool:
        if not (other := read_bounds(text)) or len(other.chains) != len(self.chains):
            return False
        return all(any(map(chain.equals, other.chains)) for chain in self.chains)


def read_bounds(text: str) -> Bounds | None:
    parts = split(re.sub(r"^[a-z] ?\\in(?![a-z])", "", text), r"\\cup")
    chains = tuple(chain for part in parts if (chain := _read_chain(part)))
    is_understood = len(chains) == len(parts) and any(term.free_symbols for chain in chains for term in chain.terms)
    return Bounds(chains) if is_understood else None


def _read_chain(text: str) -> Chain | None:
    if (brackets := enclosed(text)) and len(terms := split(brackets[1], ",")) == 2:
        signs = list(brackets[0])
    elif len(parts := re.split(r"(<|>|\\[lg]e(?![a-z]))", text)) > 3:
        terms, signs = parts[::2], parts[1::2]
        if set(signs) <= _ASCENDING.keys():
            terms, signs = terms[::-1], [_ASCENDING[sign] for sign in reversed(signs)]
    else:
        return None
    values = tuple(parse(term.strip()) for term in terms)
    return None if any(value is None for value in values) else Chain(values, tuple(signs))
