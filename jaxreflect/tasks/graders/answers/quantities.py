"""A number or expression with its unit, ratios, and equations."""

import itertools
import re
from typing import NamedTuple

import sympy

from jaxreflect.tasks.graders.answers import expressions, words
from jaxreflect.tasks.graders.answers.expressions import Expression, equal, parse, proportion
from jaxreflect.tasks.graders.answers.moments import read_clock, read_date
from jaxreflect.tasks.graders.answers.names import is_label, is_name
from jaxreflect.tasks.graders.answers.notation import compact, enclosed, in_point_notation, members, split, unscaled
from jaxreflect.tasks.graders.answers.questions import Question
from jaxreflect.tasks.graders.answers.units import Unit, conversion, split_unit, without_units

_PLACES = 6  # A decimal with this many may stand for a value that it rounds.
_MAX_FORMS = 12  # Of one value. Each is compared with each other one.
_RESTATED = re.compile(r"([^()]+) \( ?(?:or |= ?)?([^()]+?) ?\)")  # 3/4 (or 0.75)
_VALUE_AT_ANGLE = re.compile(r"\\(?:sin|cos|tan) ?(?:\\angle ?)?\\?[A-Za-z]+ ?=(?:[^A-Za-z]|\\frac|\\sqrt)+")
EQUALS = r"=|\\approx"


class Amount(NamedTuple):
    """`places` are those after the point, if the value was written as a decimal."""

    value: Expression
    unit: Unit = Unit()
    places: int | None = None


def read_amount(text: str, *, unit_expected: bool = False) -> Amount | None:
    if text.isascii() and text.isdigit():
        return Amount(parse(text), places=0)
    text = words.in_digits(re.sub(rf"^(?:{words.ROUGHLY}|exactly) ?", "", text))
    if read_date(text):
        return None
    if compound := read_compound(text):
        return compound
    text, scale = unscaled(in_point_notation(text))
    if text.endswith("°") and text.count("°") == 1 and not _has_function(text):
        text = f"{text[:-1]} degree"
    if not (parts := split_unit(text, expected=unit_expected)) or (value := parse(parts[0])) is None:
        return None
    decimal = re.fullmatch(r"[-+]?\d*(?:\.(\d+))?", parts[0])
    return Amount(value * sympy.Rational(scale), parts[1], len(decimal[1] or "") if decimal and scale == 1 else None)


def read_compound(text: str) -> Amount | None:
    """`1 hour and 30 minutes`, in the first of its units. Each further part must be less than one of the last."""
    pieces = re.split(r"(?<=[^\W\d]),? ?(?:and )?(?=\d)", text)
    if len(pieces) < 2 or not all(re.fullmatch(r"\d+ ?[^\W\d]+", piece) for piece in pieces):
        return None
    amounts = [amount for piece in pieces if (amount := read_amount(piece, unit_expected=True))]
    if len(amounts) < len(pieces) or not (unit := amounts[0].unit).dimensions:
        return None
    sizes = [sympy.Rational(amount.unit.size / unit.size) for amount in amounts]
    for amount, (larger, size) in zip(amounts[1:], itertools.pairwise(sizes), strict=True):
        if amount.unit.dimensions != unit.dimensions or max(amount.value, 1) * size >= larger:
            return None
    return Amount(sum(amount.value * size for amount, size in zip(amounts, sizes, strict=True)), unit)


def _has_function(text: str) -> bool:
    return re.search(rf"\\(?!sqrt)(?:{words.FUNCTIONS})", text) is not None


def same_amount(gold: Amount, other: Amount, places: int = _PLACES) -> bool:
    """A decimal with at least `places` may be the other value, rounded or cut off."""
    if gold.unit == other.unit:
        return _close(gold, other, places)
    if gold.unit.is_percent != other.unit.is_percent:
        percent, bare = (gold, other) if gold.unit.is_percent else (other, gold)
        if bare.unit.dimensions:
            return False
        share = Amount(percent.value / 100, Unit(), None if percent.places is None else percent.places + 2)
        # The sign may be left out, but 0.5% for 0.5 is more likely a mistake.
        sign_is_optional = percent is gold or not (bare.value.is_Rational and 0 < abs(bare.value) < 1)
        is_count = bare is gold and bare.value.is_Integer and abs(bare.value) > 1  # 25 is not 2500%.
        return (not is_count and _close(share, bare, places)) or (sign_is_optional and _close(percent, bare, places))
    if (factor := conversion(other.unit, gold.unit)) is None:
        return False
    return _close(gold, other if factor == 1 else Amount(other.value * sympy.Rational(factor)), places)


def _close(first: Amount, second: Amount, places: int) -> bool:
    if first.value.is_Integer and second.value.is_Integer and max(first.places or 0, second.places or 0) < _PLACES:
        return bool(first.value == second.value)
    if equal(first.value, second.value):
        return True
    if not all(amount.value.is_comparable and amount.value.is_finite for amount in (first, second)):
        return False
    gap, size = abs(first.value - second.value).evalf(30), abs(first.value).evalf(30)
    if (first.places or 0) >= 14 and gap <= size * 1e-15:  # A float that a program printed, with its rounding error.
        return True
    if places >= _PLACES and gap > size * 1e-4:
        return False
    return any(_rounds(*pair, places) for pair in ((first, second), (second, first)))


def _rounds(decimal: Amount, exact: Amount, places: int) -> bool:
    if decimal.places is None or decimal.places < places:
        return False
    excess = (exact.value - decimal.value) * (-1 if exact.value < 0 else 1) * 10**decimal.places
    return bool(-0.5 <= excess < 1)


class Quantity(NamedTuple):
    """A number or an expression. `name` is the left side, if it was given as `x = 5`."""

    amount: Amount
    question: Question
    name: str = ""

    @property
    def key(self) -> str:
        return expressions.written(self.amount.value / 100 if self.amount.unit.is_percent else self.amount.value)

    def accepts(self, text: str) -> bool:
        """The value may be named, and given in several forms, as in `x = 1/2 = 0.5` or `2 hours, or 120 minutes`."""
        if text.isascii() and text.isdigit():
            return same_amount(self.amount, Amount(parse(text), places=0))
        repeats_the_sign = text.endswith(" percent") and self.question.wants_percent
        if repeats_the_sign and text.count("percent") == 1 and self._accepts_forms([text.removesuffix(" percent")]):
            return True
        if (braces := enclosed(text)) and braces[0] == "{}":
            text = braces[1]
        if not self.amount.value.is_Integer or self.question.wants_ratio:
            ratio = read_ratio(text, self.question)
            if ratio and len(ratio.terms) == 2 and (self.question.wants_ratio or not read_clock(text)):
                return ratio.terms[1] != 0 and equal(self.amount.value, ratio.terms[0] / ratio.terms[1])
        if self._accepts_forms([text]):
            return True
        if (restated := _RESTATED.fullmatch(text)) and restated[1] != restated[2]:
            return self._accepts_forms([restated[1], restated[2]])
        # 2,2 is one number, and not the same one twice.
        return len(forms := members(in_point_notation(text))) > 1 and self._accepts_forms(forms)

    def _accepts_forms(self, forms: list[str]) -> bool:
        sides = [side for form in forms for side in self._values(form)]
        if not 0 < len(sides) <= _MAX_FORMS:
            return False
        amounts = [self._read_step(side) for side in sides[:-1]] + [self._read(sides[-1])]
        known = [amount for amount in amounts if amount]
        if len(known) < len(amounts):
            return False
        roughly = len(known) > 1 and any(re.search(rf"\\approx|{words.ROUGHLY}", form) for form in forms)
        agree = all(_restates(*pair, roughly) for pair in itertools.combinations(known, 2))
        return agree and any(same_amount(self.amount, amount) and self._is_as_asked(amount) for amount in known)

    def _is_as_asked(self, amount: Amount) -> bool:
        """To "How many minutes?", with the gold answer 90, "90 hours" is wrong."""
        if self.amount.unit.dimensions or not amount.unit.dimensions or not (asked := self.question.asked_unit):
            return True
        return asked.dimensions != amount.unit.dimensions or asked.size == amount.unit.size

    def _read(self, text: str) -> Amount | None:
        """The gold answer says whether a letter is a variable or a unit."""
        symbols, has_measure = self.amount.value.free_symbols, bool(self.amount.unit.dimensions)
        if symbols and (value := parse(text)) is not None and value.free_symbols <= symbols:
            return Amount(value)
        amount = read_amount(text, unit_expected=has_measure)
        if amount and amount.unit.is_unknown and not self._may_count(amount):
            return None
        may_be_thousands = amount and amount.unit.dimensions == {("kelvin", 1)} and not has_measure
        return None if may_be_thousands and not self.question.is_about_heat else amount

    def _may_count(self, amount: Amount) -> bool:
        """Whether an unknown word after a value is a noun. A singular is one only up to 1, or where others use it."""
        is_singular = amount.value.is_Rational and 0 <= amount.value <= 1
        return is_singular or self.question.explains(amount.unit.nouns - self.amount.unit.nouns)

    def _read_step(self, text: str) -> Amount | None:
        """A side before the result. In `80 * 50%` and `$30 / $5`, the last sign is no unit of the whole."""
        has_factors = re.search(r"(?:[*/]|\\times|\\cdot|\\div).* (?:percent|dollar)", text)
        amount = None if has_factors else self._read(text)
        return amount if amount and amount.value.free_symbols <= self.amount.value.free_symbols else _read_working(text)

    def _values(self, form: str) -> list[str]:
        """The sides of a chain of equalities, without the name that opens it and a formula for that name."""
        sides = split(form, EQUALS)
        if len(sides) == 2 and is_name(sides[1]) and not is_name(sides[0]) and not self.amount.value.free_symbols:
            sides.reverse()
        if len(sides) == 1 or not self._may_be_called(sides[0]):
            return sides
        formulas = [side for side in sides[1:-1] if _is_formula(side) and not side.endswith(f" {sides[0]}")]
        return [side for side in sides[1:] if self.amount.value.free_symbols or side not in formulas]

    def _may_be_called(self, name: str) -> bool:
        if not name or is_label(name) or compact(name) == compact(self.name):
            return True
        if self.name and not is_label(self.name):  # y and f(x) are two names of one curve.
            return {compact(name), compact(self.name)} == {"y", "f(x)"}
        value = parse(name)
        if value is not None and (not value.free_symbols or value in self.amount.value.free_symbols):
            return name in ("e", "i")
        return is_name(name) or self.question.asks_for(name)


def _is_formula(side: str) -> bool:
    """The middle of `x = 4 y = 5` is none: those are two values."""
    amount = read_amount(side)
    return amount is not None and bool(amount.value.free_symbols) and not re.search(r"\d [A-Za-z ]+$", side)


def _read_working(text: str) -> Amount | None:
    bare = without_units(in_point_notation(text))
    return Amount(value) if bare and (value := parse(bare)) is not None else None


def _restates(first: Amount, second: Amount, roughly: bool) -> bool:
    """`1/3 = 0.33` passes as true, and `3.456 = 3.46` needs a sign that it is rounded."""
    for angle, other in ((first, second), (second, first)):
        if angle.unit.dimensions == {("degree", 1)} and other.value.has(sympy.pi) and angle.unit != other.unit:
            return equal(angle.value * sympy.pi / 180, other.value)
    if first.places is not None and second.places is not None and first.unit == second.unit:
        roughly &= second.places <= first.places  # Rounding adds no places.
    places = 0 if roughly else 2 if None in (first.places, second.places) else _PLACES
    return same_amount(first, second, places)


def _in_variables(text: str, question: Question) -> Amount | None:
    """`2 mg` is no mass if the question wants it in terms of m and g."""
    if "terms of" not in question.text or (value := parse(text)) is None or not value.free_symbols:
        return None
    return Amount(value) if all(question.names(symbol.name) for symbol in value.free_symbols) else None


def read_quantity(text: str, question: Question) -> Quantity | None:
    sides = split(text, EQUALS)
    is_named = len(sides) > 1 and (not sides[0] or is_name(sides[0]) or _VALUE_AT_ANGLE.fullmatch(text))
    name = sides.pop(0) if is_named else ""
    amounts = [amount for side in sides if (amount := _in_variables(side, question) or read_amount(side))]
    if len(amounts) < len(sides) or parse(name) in amounts[0].value.free_symbols:
        return None
    if len(amounts) > 1 and any(amount.value.free_symbols for amount in amounts):
        return None
    if not all(_restates(*pair, r"\approx" in text) for pair in itertools.pairwise(amounts)):
        return None
    return Quantity(amounts[0], question, name)


class Formula(NamedTuple):
    """`y = 2x + 3`, which is both the value of a name and an equation."""

    quantity: Quantity
    relation: "Relation"

    @property
    def key(self) -> str:
        return self.quantity.key

    def accepts(self, text: str) -> bool:
        return self.quantity.accepts(text) or self.relation.accepts(text)


class Relation(NamedTuple):
    """An equation or inequality, as `difference`, which is 0, or stands in the relation `sign` to 0."""

    difference: Expression
    sign: str

    @property
    def key(self) -> str:
        return f"{expressions.written(self.difference)} {self.sign} 0"

    def accepts(self, text: str) -> bool:
        text = re.sub(r"^[A-Za-z](?:_\{?\d\}?)? ?: ?", "", text)  # The name of a line or a curve.
        if not (other := read_relation(text)) or other.sign != self.sign:
            return False
        factor = proportion(self.difference, other.difference)
        return factor is not None and (self.sign in ("=", r"\ne") or bool(factor.is_positive))


def read_relation(text: str) -> Relation | None:
    parts = re.split(r"(=|<|>|\\[lgn]e(?![a-z]))", text)
    if len(parts) != 3 or (left := parse(parts[0])) is None or (right := parse(parts[2])) is None:
        return None
    if not (left - right).free_symbols:
        return None
    flipped = {">": "<", r"\ge": r"\le"}.get(parts[1])
    return Relation(right - left, flipped) if flipped else Relation(left - right, parts[1])


class Ratio(NamedTuple):
    terms: tuple[Expression, ...]
    question: Question

    @property
    def key(self) -> str:
        return ":".join(expressions.written(term / (self.terms[-1] or 1)) for term in self.terms)

    def accepts(self, text: str) -> bool:
        """A ratio of two terms may also be given as a fraction."""
        text = re.sub(r"^(?:[A-Za-z: ]|_\w|_\{\w+\}|\\frac(?:\{[A-Za-z]\w*\}){2})+= ?", "", text)
        if other := read_ratio(text, self.question):
            terms = other.terms
        elif re.search(r"/|\\frac", text) and (value := parse(text)) is not None:
            terms = (value, sympy.S.One)
        else:
            return False
        if len(terms) != len(self.terms) or not any(terms):
            return False
        pairs = itertools.combinations(zip(self.terms, terms, strict=True), 2)
        return all(equal(first[0] * second[1], first[1] * second[0]) for first, second in pairs)


def read_ratio(text: str, question: Question) -> Ratio | None:
    parts = split(text, ":| to " if question.wants_ratio else ":")
    terms = tuple(parse(part) for part in parts) if len(parts) > 1 else (None,)
    return None if any(term is None for term in terms) or not any(terms) else Ratio(terms, question)
