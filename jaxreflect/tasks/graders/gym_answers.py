"""What an answer must be like before a scorer of reasoning-gym sees it. Many of those skip what they cannot read.

A task in `FORMS` has several right answers or spellings, so all of the answer must be in the task's notation. Any other
task has one, so the answer must have the words and numbers of the gold answer, and no others.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction

_NUMBERS = r"[-\d\s,\[\]]*"
_ARITHMETIC = r"[-+*/()\d\s]*"
_ALGEBRA = r"(?:[-+*/^()\d\s]|\.(?=\d)|(?:[A-Za-z]|a?(?:sin|cos|tan)|exp|log|ln|sqrt|pi|Abs)(?![A-Za-z]))*+"
_REAL = r"\d+(?:\.\d*)?"
_STRICT = r"(?s:.*)"  # The scorer reads all of the answer.

# These tasks' scorers give the answer to `eval`, directly or through SymPy.
EVALUATED = {
    "binary_matrix": _NUMBERS,
    "spiral_matrix": _NUMBERS,
    "string_insertion": r"""[A-E\s,'"\[\]]*""",
    "n_queens": r"""[Q_\s,'"\[\]]*""",
    "countdown": _ARITHMETIC,
    "puzzle24": _ARITHMETIC,
    "simple_integration": _ALGEBRA,
    "intermediate_integration": _ALGEBRA,
    "polynomial_multiplication": _ALGEBRA,
}
FORMS = EVALUATED | {
    "bitwise_arithmetic": r"-?(?:0[xX][\da-fA-F]+|\d+)",
    "boxnet": _STRICT,
    "complex_arithmetic": rf"(?:-? ?{_REAL})?(?: *[-+]? *(?:{_REAL})? ?[ij])?",
    "cryptarithm": r"(?s:(?!.*([A-Z]).*\1))[A-Z\d=,\s]*",
    "fraction_simplification": r"\$?(?:\\d?frac\{\d+\}\{\d+\}|\d+ ?/ ?\d+)\$?",
    "graph_color": r"""(?s:(?!.*("\d+").*\1))[\d\s{}":,]*""",
    "jugs": r"""\[(?:\s*"(?:(?:fill|empty) [A-Z]|pour [A-Z]->[A-Z])",?)*\s*\]""",
    "kakurasu": r"[01\s,\[\]]*",
    "knight_swap": _STRICT,
    "palindrome_generation": _STRICT,
    "power_function": rf"-?{_REAL}(?:[eE][-+]?\d+)?",
    "propositional_logic": "[A-Z()\\s\u00ac\u2227\u2228\u2192\u2194]*",
    "quantum_lock": "[A-C\\s,>\u2192-]*",
    "rubiks_cube": r"[\dUDLRFBMESXYZudlrfbxyzw'\s]*",
    "rush_hour": r"(?:[A-Z][-+]\d+[\s,]*)*",
    "shortest_path": _STRICT,
    "sokoban": r"[UDLR\s,]*",
    "time_intervals": r"\d+(?: days?)?|(?:\d+ days?, )?\d+:\d\d(?::\d\d(?:\.\d{3})?)?",
    "tower_of_hanoi": r"(?:(?:\d+\. |- )?Move disk \d+ from Peg \d+ to Peg \d+\.?\s*)*",
    "word_ladder": _STRICT,
}
# These ask for real numbers. Each has a relative and an absolute tolerance, and the places its gold is good to.
_ROUNDED = {
    "advanced_geometry": (0, 0.00501, 2),
    "coin_flip": (1e-3, 0, 10),
    "decimal_arithmetic": (1e-9, 0, 0),
    "pool_matrix": (0, 0.00501, 2),
}
_QUANTITY = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?", re.ASCII)
_TOKEN = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3}(?!\d))?)|([^\W\d]+)")
_TRUTHS = ("yes", "no", "true", "false")
# Their answers are strings of digits, which are not the same with a comma or a point.
_DIGIT_STRINGS = ("base_conversion", "bf", "string_manipulation")


def is_restyled(answer: str, gold: str, task: str) -> bool:
    """Whether it is the gold answer, which many scorers refuse as `1,200` for `1200` or `yes` for `Yes`."""
    if _QUANTITY.fullmatch(gold) and _QUANTITY.fullmatch(answer) and task not in _DIGIT_STRINGS:
        return Decimal(answer.replace(",", "")) == Decimal(gold.replace(",", ""))
    return answer == gold or (gold.lower() in _TRUTHS and answer.lower() == gold.lower())


def says_the_same(answer: str, gold: str, task: str) -> bool:
    """Whether the two have the same words, numbers and signs. Their order and layout are the scorer's to judge."""
    if task == "coin_flip" and (fraction := re.fullmatch(r"(\d{1,99})/([1-9]\d{0,99})", answer)):
        return math.isclose(Fraction(fraction[0]), float(gold), rel_tol=1e-9)
    if gold.lower() in _TRUTHS or not _signs(answer) <= _signs(gold):
        return False
    (numbers, words), (gold_numbers, gold_words) = _tokens(answer, task), _tokens(gold, task)
    if words != gold_words or len(numbers) != len(gold_numbers):
        return False
    if task not in _ROUNDED:
        return numbers == gold_numbers
    return all(_is_rounded(*pair, task) for pair in zip(numbers, gold_numbers, strict=True))


def _is_rounded(number: Decimal, gold: Decimal, task: str) -> bool:
    """Whether they differ only by rounding to the places of the shorter one, and that loses little."""
    relative, absolute, places = _ROUNDED[task]
    last_place = Decimal(10) ** max(int(number.as_tuple().exponent), min(int(gold.as_tuple().exponent), -places))
    is_near = abs(number - gold) <= last_place / 2 or math.isclose(number, gold, rel_tol=1e-14)  # A float's noise
    return is_near and math.isclose(number, gold, rel_tol=relative, abs_tol=absolute)


def _signs(text: str) -> set[str]:
    """Those outside its numbers that could mean something."""
    return set(re.findall(r"""[^\s,;:.'"()\[\]{}]""", _TOKEN.sub("", text.casefold())))


def _tokens(text: str, task: str) -> tuple[list[Decimal], list[str]]:
    found = _TOKEN.findall(text.casefold())
    fillers = ("a", "an", "and") if task == "knights_knaves" else ()  # Only its answer is a sentence.
    words = [word for _, word in found if word and word not in fillers]
    return sorted(Decimal(number) for number, _ in found if number), sorted(words)
