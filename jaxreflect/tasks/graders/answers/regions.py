"""Sets of real numbers: intervals, solved inequalities, set-builder notation, and their unions."""

import re
from typing import Any, NamedTuple

import sympy

from jaxreflect.tasks.graders.answers import words
from jaxreflect.tasks.graders.answers.expressions import Expression, equal, parse
from jaxreflect.tasks.graders.answers.names import without_name
from jaxreflect.tasks.graders.answers.notation import VARIABLE, enclosed, split

_VARIABLE = rf"(?:{VARIABLE})(?:_\w|(?<=[fg])\(x\))?"
_REALS = r"(?:\\mathbb ?\{? ?R ?\}?|R|(?i:all (?:the )?real(?:s| numbers)))"
_EMPTY = r"\\emptyset|\\\{ ?\\\}|(?i:(?:the )?empty set|no (?:real )?solutions?)"
_DOMAIN = rf"\\in ?({_REALS}|(?:\\mathbb\{{[NZ]\}}|[NZ])(?: ?[_^]\{{?[+*]\}}?)?)"
BUILDER = re.compile(rf"\\?\{{ ?({_VARIABLE}) ?(?:{_DOMAIN} ?)?[|:] ?(.+?)(?: ?(?:,|and) ?\1 ?{_DOMAIN})? ?\\?\}}")
_MAX_INTEGERS = 100
_COMPARISON = re.compile(r"(=|<|>|\\[lgn]e(?![a-z]))")
_MIRRORED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}
_LINE = sympy.Interval(-sympy.oo, sympy.oo)


class Region(NamedTuple):
    """`variable` is the one that an inequality constrains. Intervals have none."""

    numbers: Any
    variable: str | None

    @property
    def key(self) -> str:
        return str(self.numbers)

    def accepts(self, text: str) -> bool:
        if not (other := read_region(text)) or len({self.variable, other.variable} - {None}) > 1:
            return False
        expected, given = _pieces(self.numbers), _pieces(other.numbers)
        return len(expected) == len(given) and all(
            first[2:] == second[2:] and equal(first[0], second[0]) and equal(first[1], second[1])
            for first, second in zip(expected, given, strict=True)
        )


def read_region(text: str) -> Region | None:
    """An inequality must be solved for its variable, or a reply could repeat the question."""
    variables: set[str] = set()
    try:
        numbers = _set(text, variables)
        _pieces(numbers)
    except (ValueError, TypeError):
        return None
    return Region(numbers, min(variables, default=None)) if len(variables) < 2 else None


def _pieces(numbers: Any) -> list[tuple[Expression, Expression, bool, bool]]:
    """The ends of each interval or point and whether they are open, from left to right."""
    pieces = []
    for part in numbers.args if isinstance(numbers, sympy.Union) else [numbers]:
        if isinstance(part, sympy.Interval):
            pieces.append((part.start, part.end, bool(part.left_open), bool(part.right_open)))
        elif isinstance(part, sympy.FiniteSet) or part is sympy.EmptySet:
            pieces += [(point, point, False, False) for point in part.args]
        else:
            raise ValueError("not a union of intervals")
    return sorted(pieces, key=lambda piece: piece[0].evalf(30))


def _set(text: str, variables: set[str]) -> Any:
    if len(parts := split(text, rf",? ?{words.OR}")) > 1:
        return _joined(sympy.Union, [_set(part, variables) for part in parts])
    if len(parts := split(text, rf",? ?{words.AND}|[,;]")) > 1:
        sets = [_set(part, variables) for part in parts]
        # "x < 1, x > 3" lists the parts of a set, and "x > 1, x < 3" its conditions.
        if sympy.Intersection(*sets) is sympy.EmptySet and not (variables and re.search(words.AND, text)):
            return _joined(sympy.Union, sets)
        if not variables:
            raise ValueError("intervals that overlap")
        return _joined(sympy.Intersection, [part for part in sets if part != _LINE])
    if found := re.fullmatch(rf"({_VARIABLE}) ?\\in(?![a-z]) ?(.+)", text):
        variables.add(found[1])
        text = found[2]
    if re.search(r"= ?(?:[(\[]|\\\{)", text):
        text = without_name(text)
    for separator, combine in ((r"\\cup|(?<=[)\]]) ?U", sympy.Union), (r"\\cap", sympy.Intersection)):
        if len(parts := split(text, separator)) > 1:
            return combine(*(_set(part, variables) for part in parts))
    if len(parts := split(text, r"\\setminus|[-\\] ?(?=\\\{)")) == 2:
        return _set(parts[0], variables) - _set(parts[1], variables)
    if re.fullmatch(_REALS, text):
        return _LINE
    if re.fullmatch(_EMPTY, text):
        return sympy.EmptySet
    if enclosed(text) and (builder := BUILDER.fullmatch(text)):
        return _built(builder[1], builder[3], builder[2] or builder[4] or "R")
    return _bracketed(*brackets, variables) if (brackets := enclosed(text)) else _inequality(text, variables)


def _joined(combine: Any, parts: list[Any]) -> Any:
    if (whole := combine(*parts)) in parts and len(set(parts)) > 1:
        raise ValueError("one part is the whole, so the others are second guesses")
    return whole


def _built(variable: str, condition: str, domain: str) -> Any:
    """The natural numbers begin at 0, unless a star or a plus sign marks them."""
    variables = {variable}
    numbers = _set(condition, variables)
    if len(variables) > 1:
        raise ValueError("a condition on another variable")
    if re.fullmatch(_REALS, domain):
        return numbers
    if re.search("[N+]", domain):
        numbers &= sympy.Interval(1 if re.search("[+*]", domain) else 0, sympy.oo)
    elif "*" in domain:
        numbers -= sympy.FiniteSet(0)
    if not numbers or not numbers.sup - numbers.inf <= _MAX_INTEGERS:
        raise ValueError("no short list of integers")
    return sympy.FiniteSet(*(n for n in range(int(numbers.inf), int(numbers.sup) + 1) if n in numbers))


def _bracketed(brackets: str, inside: str, variables: set[str]) -> Any:
    if len(parts := split(inside, "[,;]")) == 1 and brackets == "()":
        return _set(inside, variables)
    ends = [_real(part) for part in parts]
    if brackets == "{}":
        return sympy.FiniteSet(*ends)
    if brackets not in ("()", "(]", "[)", "[]") or len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError("not an interval")
    if any(bracket in "[]" and end.is_infinite for bracket, end in zip(brackets, ends, strict=True)):
        raise ValueError("closed at infinity")
    return sympy.Interval(*ends, brackets[0] == "(", brackets[1] == ")")


def _inequality(text: str, variables: set[str]) -> Any:
    parts = [part.strip() for part in _COMPARISON.split(text)]
    places = [index for index, part in enumerate(parts) if re.fullmatch(_VARIABLE, part)]
    if len(places) > 1:  # Beside another letter, e is Euler's number, and alone it is an eccentricity.
        places = [index for index in places if parts[index] != "e"]
    if len(places) != 1 or (len(parts), places[0]) not in ((3, 0), (3, 2), (5, 2)):
        raise ValueError("not solved for a variable")
    at = places[0]
    variables.add(parts[at])
    conditions = [(_MIRRORED.get(parts[1], parts[1]), parts[0])] if at else []
    conditions += [(parts[at + 1], parts[at + 2])] if at + 1 < len(parts) else []
    return sympy.Intersection(*(_where(sign, _real(bound)) for sign, bound in conditions))


def _where(sign: str, bound: Expression) -> Any:
    if sign in ("=", r"\ne"):
        return sympy.FiniteSet(bound) if sign == "=" else _LINE - sympy.FiniteSet(bound)
    if sign in ("<", r"\le"):
        return sympy.Interval(-sympy.oo, bound, right_open=sign == "<")
    return sympy.Interval(bound, sympy.oo, left_open=sign == ">")


def _real(text: str) -> Expression:
    value = parse(text.removesuffix("°"))
    if value is None or not value.is_comparable:
        raise ValueError("not a real number")
    return value
