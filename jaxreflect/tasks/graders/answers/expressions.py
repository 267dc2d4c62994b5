"""Reads one expression into SymPy, and compares two.

The grammar is small and strict. General LaTeX parsers guess at what they do not know, so that `40 2` or `41 = 42` is
42, and a policy finds each such guess.
"""

import functools
import math
import random
import re
from collections.abc import Callable
from typing import Any

import sympy

from jaxreflect.tasks.graders.answers import words
from jaxreflect.tasks.graders.answers.notation import VARIABLE

Expression = Any  # SymPy has no type annotations.

_MAX_EXPONENT = 10_000
_MAX_BITS = 200_000
_MAX_ROOT_BITS = 1000  # SymPy factors what is under a root.
_MAX_DEPTH = 20
_DIGITS = 60

_TOKEN = re.compile(r"\d*\.\d*\\(?:overline|bar)(?:\{\d+\}|\d)|(?:\d*\.\d+|\d+)(?:[eE][-+]?\d+)?|\\[a-zA-Z]+|\S")
_CONJUNCTION = re.compile(f"{words.OR}|{words.AND}|{words.NOT}|{words.MAYBE}")
_CONSTANTS = {"e": sympy.E, "i": sympy.I, r"\pi": sympy.pi, r"\infty": sympy.oo}
_TRIGONOMETRY = [name + suffix for name in ("sin", "cos", "tan", "cot", "sec", "csc") for suffix in ("", "h")]
_FUNCTIONS = {rf"\{name}": getattr(sympy, name) for name in _TRIGONOMETRY}
_FUNCTIONS |= {rf"\arc{name}": getattr(sympy, f"a{name}") for name in _TRIGONOMETRY}
_FUNCTIONS |= {r"\ln": sympy.log, r"\abs": sympy.Abs, r"\log": lambda value, base=10: sympy.log(value, base)}
_FUNCTIONS |= {r"\lg": _FUNCTIONS[r"\log"], r"\exp": lambda value: _power(sympy.E, value)}
_FUNCTIONS |= {r"\cbrt": lambda value: _root(value, 3)}
_OF_SEVERAL = {r"\max": sympy.Max, r"\min": sympy.Min}
_OF_SEVERAL |= {r"\gcd": lambda *values: _of_integers(math.gcd, values)}
_OF_SEVERAL |= {r"\lcm": lambda *values: _of_integers(math.lcm, values)}
_ACCENTS = {rf"\{name}": name for name in ("vec", "hat", "bar", "dot", "ddot", "tilde")} | {r"\overline": "bar"}
_GROUPS: dict[str, tuple[str, Callable[[Expression], Expression]]] = {
    "(": (")", sympy.sympify),
    "[": ("]", sympy.sympify),
    "{": ("}", sympy.sympify),
    "|": ("|", sympy.Abs),
    r"\lfloor": (r"\rfloor", sympy.floor),
    r"\lceil": (r"\rceil", sympy.ceiling),
}
_TIMES, _OVER = ("*", r"\times", r"\cdot"), ("/", r"\div")
_ENDS = {"", "+", "-", ",", ")", "]", "}", r"\rfloor", r"\rceil", r"\choose", r"\over", *_TIMES, *_OVER}


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression | None:
    """None unless all of the text is one expression, whose value is defined and small enough to work out."""
    if text.isascii() and text.isdigit():
        return sympy.Integer(text)
    if _CONJUNCTION.search(text):  # Its letters would pass for variables.
        return None
    parser = _Parser(re.sub(r"(?<![\d.^/])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}", text))
    try:
        value = parser.whole()
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        return None
    return None if parser.next or value.has(sympy.nan, sympy.zoo, sympy.AccumBounds) else value


def equal(first: Expression, second: Expression) -> bool:
    """Whether two expressions have the same value. Those with variables are tried at fixed, arbitrary points."""
    if first == second:
        return True
    if first.free_symbols != second.free_symbols or any(side.has(sympy.oo, -sympy.oo) for side in (first, second)):
        return False
    difference = first - second
    if difference.is_Rational:
        return bool(difference == 0)
    terms = sympy.Add.make_args(difference)
    return all(_cancels([_at(term, point) for term in terms]) for point in _points(difference))


def proportion(first: Expression, second: Expression) -> Expression | None:
    """The constant by which `second` must be multiplied to give `first`, if there is one other than 0."""
    if not first.free_symbols or first.free_symbols != second.free_symbols:
        return None
    ratios = [(_at(first, point) / _at(second, point)).evalf(_DIGITS) for point in _points(first * second)]
    return ratios[0] if ratios[0] != 0 and all(_cancels([ratio, -ratios[0]]) for ratio in ratios[1:]) else None


def written(value: Expression) -> str:
    """A spelling that most equal values share."""
    if value.is_Integer and value.p.bit_length() < 10_000:
        return str(value.p)
    is_long = any(max(abs(number.p), number.q).bit_length() > 10_000 for number in value.atoms(sympy.Rational))
    return str(value.evalf(_DIGITS) if is_long else value)  # Python refuses to print more than 4,300 digits.


def _points(value: Expression) -> list[dict[Expression, Expression]]:
    """Positive ones, at which roots and logarithms obey their usual laws, and negative ones too where a sign counts."""
    symbols = sorted(value.free_symbols, key=str)
    has_cases = value.has(sympy.Abs, sympy.Max, sympy.Min, sympy.floor, sympy.ceiling)
    ranges = [(0.1, 1), (1, 3), (3, 12), *([(-3, 0), (-3, 3), (-3, 3), (-200, -20), (20, 200)] if has_cases else [])]
    generator = random.Random(0)
    points = [{symbol: sympy.Float(generator.uniform(*ends), _DIGITS) for symbol in symbols} for ends in ranges]
    return points if symbols else [{}]


def _at(value: Expression, point: dict[Expression, Expression]) -> Expression:
    return value.xreplace(point).evalf(_DIGITS)


def _cancels(terms: list[Expression]) -> bool:
    """The tolerance is relative, so that tiny numbers stay apart."""
    sizes = [abs(term) for term in [sympy.Add(*terms), *terms]]
    return all(size.is_Number and size.is_finite for size in sizes) and bool(sizes[0] <= max(sizes) * 1e-45)


def _bits(value: Expression) -> int:
    return max((max(abs(number.p), number.q).bit_length() for number in value.atoms(sympy.Rational)), default=2)


def _height(value: Expression) -> int:
    """How many exponents or factorials stand on one another."""
    heights = [_height(part) for part in value.args]
    if isinstance(value, sympy.Pow | sympy.exp | sympy.factorial | sympy.binomial | sympy.sinh | sympy.cosh):
        heights[-1] += not value.args[-1].is_Number
    return max(heights, default=0)


def _small(value: Expression) -> Expression:
    """For an exponent, or what a function is applied to."""
    if _height(value) > 1 or (value.is_number and not abs(value.evalf(5)) <= _MAX_EXPONENT):
        raise ValueError("too large to work out")
    return value


def _power(base: Expression, exponent: Expression) -> Expression:
    size = abs(_small(exponent).evalf(5)) if exponent.is_number else 1
    if _bits(base) * size > (_MAX_BITS if exponent.is_Integer else _MAX_ROOT_BITS):
        raise ValueError("too large to work out")
    return base**exponent


def _root(value: Expression, degree: Expression) -> Expression:
    exponent = sympy.S.One / degree
    return -_power(-value, exponent) if value.is_negative and (1 / exponent).is_odd else _power(value, exponent)


def _of_integers(function: Callable[..., int], values: tuple[Expression, ...]) -> Expression:
    """With variables it is a variable itself, whatever the order of its arguments."""
    if all(value.is_Integer for value in values):
        return sympy.Integer(function(*map(int, values)))
    return sympy.Symbol(f"{function.__name__}{sorted(map(str, values))}", real=True)


def _number(token: str) -> Expression:
    if found := re.fullmatch(r"(\d*\.(\d*))\\[a-z]+\{?(\d+)\}?", token):
        repeating = sympy.Rational(int(found[3]), (10 ** len(found[3]) - 1) * 10 ** len(found[2]))
        return sympy.Rational(f"0{found[1]}0") + repeating
    digits, _, exponent = token.lower().partition("e")
    return sympy.Rational(digits) * _power(sympy.Integer(10), sympy.Integer(int(exponent or 0)))


class _Parser:
    """Recursive descent. Each method reads what it is named for, or raises a ValueError."""

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]
        self._open: list[str] = []
        self._last = ""

    @property
    def next(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self, *allowed: str) -> str:
        if not self._tokens or (allowed and self.next not in allowed):
            raise ValueError(f"expected one of {allowed}")
        self._last = self._tokens.pop()
        return self._last

    def _skip(self, *tokens: str) -> str:
        return self._take() if self.next in tokens else ""

    def whole(self) -> Expression:
        r"""All of a text or a group. `\over` and `\choose` part it in two."""
        value = self._sum()
        if self._skip(r"\choose"):
            return sympy.binomial(_small(value), _small(self._sum()))
        return value / self._sum() if self._skip(r"\over") else value

    def _sum(self) -> Expression:
        terms = [self._product()]
        while sign := self._skip("+", "-"):
            terms.append(self._product() * (-1 if sign == "-" else 1))
        return sympy.Add(*terms)

    def _product(self) -> Expression:
        value = self._signed(self._juxtaposed)
        while operator := self._skip(*_TIMES, *_OVER):
            if operator in _TIMES:
                value *= self._signed(self._juxtaposed)
            elif value.is_Rational and self.next.isdigit():  # 1/2 x is half of x, whereas a/2b is a over 2b.
                value = self._juxtaposed(value / self._factor())
            else:
                value /= self._signed(self._juxtaposed)
        return value

    def _signed(self, read: Callable[[], Expression]) -> Expression:
        return -read() if self._skip("+", "-") == "-" else read()

    def _juxtaposed(self, first: Expression = None, *, until_function: bool = False) -> Expression:
        is_numeral = re.match(r"[\d.{]", self.next) and self._tokens[-2:-1] != ["^"]
        value = self._factor() if first is None else first
        while self.next not in _ENDS and [self.next] != self._open[-1:]:
            if until_function and self.next in _FUNCTIONS:
                break
            ahead = "".join(self._tokens[:-3:-1])
            # 2^m 3^n and (n + 1)2 are products, and 4 2 and x 2 are not.
            is_power = self._tokens[-2:-1] == ["^"] and not (is_numeral and value.is_Rational)
            is_factor = self.next.isdigit() and (is_power or (self._last in ")}!" and not value.is_Rational))
            is_factor |= self.next == "[" and bool(value.free_symbols)
            if re.match(r"[\d.\[]|\{[^A-Za-z\\(]", ahead) and not is_factor:
                raise ValueError("a number needs an operator before it")
            value *= self._factor()
        return value

    def _factor(self) -> Expression:
        value = self._atom()
        if self._skip("!"):
            value = sympy.factorial2(_small(value)) if self._skip("!") else sympy.factorial(_small(value))
        if self._skip("°"):
            value *= sympy.pi / 180
        return self._raised(value)

    def _raised(self, value: Expression) -> Expression:
        return _power(value, self._exponent()) if self._skip("^") else value

    def _exponent(self) -> Expression:
        value = self._signed(lambda: _number(self._take()) if self.next[:1].isdigit() else self._atom(bare=True))
        return self._raised(value)

    def _argument(self) -> Expression:
        r"""A group in braces, or one character, as in `\frac12`."""
        if self.next.isdigit() and len(self.next) > 1:
            digits = self._take()
            self._tokens += [digits[1:], digits[0]]
        return self._atom(bare=True)

    def _atom(self, *, bare: bool = False) -> Expression:
        token = self._take()
        if re.match(r"\.?[\d]|\.\\", token):
            return _number(token) + (self._proper_fraction() if token.isdigit() and not bare else 0)
        if token in _GROUPS:
            return self._group(*_GROUPS[token])
        if token == r"\frac":
            return self._argument() / self._argument()
        if token == r"\binom":
            return sympy.binomial(_small(self._argument()), _small(self._argument()))
        if token == r"\sqrt":
            degree = self._atom() if self.next == "[" else 2
            return _root(self._atom(bare=True), degree)
        if token in _FUNCTIONS:
            return self._function(token)
        if token in _OF_SEVERAL:
            self._take("(")
            values = [self._sum()]
            while self._take(",", ")") == ",":
                values.append(self._sum())
            return _OF_SEVERAL[token](*values)
        return self._name(token, bare)

    def _proper_fraction(self) -> Expression:
        """The rest of a mixed number, if it follows."""
        ahead = " ".join(self._tokens[:-8:-1])
        if not re.match(r"\\frac (?:\d\d|(?:\{ \d+ \}|\d) (?:\{ \d+ \}|\d))", ahead):
            return 0
        if not 0 < (fraction := self._atom()) < 1:
            raise ValueError("neither a mixed number nor plainly a product")
        return fraction

    def _group(self, closing: str, function: Callable[[Expression], Expression]) -> Expression:
        self._open.append(closing)
        if len(self._open) > _MAX_DEPTH:
            raise ValueError("nested too deeply")
        value = self.whole()
        self._take(self._open.pop())
        return function(value)

    def _function(self, name: str) -> Expression:
        base = [self._atom(bare=True)] if name == r"\log" and self._skip("_") else []
        exponent = self._exponent() if self._skip("^") else sympy.S.One
        if exponent == -1 and name[1:] in _TRIGONOMETRY:
            name, exponent = rf"\arc{name[1:]}", sympy.S.One
        value = self._atom() if self.next in ("(", "{") else self._juxtaposed(until_function=True)
        return _power(_FUNCTIONS[name](_small(value) if name[1:] in _TRIGONOMETRY else value, *base), exponent)

    def _letters(self) -> str:
        r"""An argument that only spells something, such as `{AB}`, `{\max}` or `\odot`. Empty if none follows."""
        ahead = " ".join(self._tokens[:-12:-1])
        if not (found := re.match(r"\{(?: \\?[A-Za-z]+)+ \}|\\?[A-Za-z]+", ahead)):
            return ""
        return "".join(self._take().strip("\\{}") for _ in found[0].split())

    def _name(self, token: str, bare: bool) -> Expression:
        if token in _CONSTANTS and self.next != "_":
            return _CONSTANTS[token]
        if token in _ACCENTS and (letters := self._letters()):
            name = f"{_ACCENTS[token]}({letters})"
        elif re.fullmatch(VARIABLE, token):
            name = token.lstrip("\\")
        else:
            raise ValueError(f"{token} is unknown")
        if self._skip("_"):
            name += f"_{self._letters() or self._argument()}"
        while self._skip("'"):
            name += "'"
        if token in "fgh" and self.next == "(" and not bare:  # f(2x) is not 2f(x), but h(a + b) is a product.
            inside = self._atom()
            if token != "f" and inside.is_Add:
                return sympy.Symbol(name, real=True) * self._raised(inside)
            name += f"({inside})"
        return sympy.Symbol(name, real=True)
