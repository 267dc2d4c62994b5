r"""Reads a box together with the formula that it is part of, so that `\sqrt{\boxed{36}}` is not 36."""

import re

from jaxreflect.tasks.graders.answers import units, words

# Signs also serve as bullets, dashes and markup, so they count only beside an operand.
_LEFT_OPERAND = r"(?:[\d)}!|]|(?<![A-Za-z])[A-Za-z]|\\[a-z]+)"
_RIGHT_OPERAND = r"(?:\(?\d|\(?[a-z](?!\w| [a-z]{2})|\\(?!text|math|box|[^a-z]))"
_COMPARISON = r"(?:[<>]=?|\\(?:[lg]t|[lg]eq?(?:slant)?)(?![a-z]))"
_OPERATOR = r"\\(?:times|cdot|div|pm|mp)(?![a-z])"
_SPACE = r"(?: |\\[,;! ])*"
_OPENING = r"(?: |\\[,;! $]|[{(|]|\\left|\\math[a-z]+)*"
_ARGUMENT = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_OPERATES_BEFORE = re.compile(
    rf"(?:{_LEFT_OPERAND} ?(?:[+/^]|\*(?!\*)|_(?!_)|{_COMPARISON})|(?:[\d}}]|\b[a-z]) ?-|{_OPERATOR}"
    r"|\\not ?=|\\[bx]?cancel"
    rf"|\\(?:[dt]?frac|binom)(?:{_ARGUMENT})?|\\(?:{words.FUNCTIONS})(?:\[\d\]|[_^]\{{?\d+\}}?)?){_OPENING}\Z"
    rf"|(?:\d(?:\(|\\,)?|\b0\.|\\pi ?|\\sqrt{_ARGUMENT})\Z"
)
_OPERATES_AFTER = re.compile(
    rf"(?:[)}}]|\\right)*{_SPACE}(?:(?:[-+*]|/(?![a-z])|{_OPERATOR}) ?{_RIGHT_OPERAND}|[_^]\{{?-?(?!o\b)[^\W_](?![a-z])"
    rf"|!(?=\$|\\[)\]])|\\(?:pi|sqrt|[dt]?frac|{words.FUNCTIONS})(?![a-z])|{_COMPARISON} ?[A-Za-z]\b)|[.:]?\d"
)
_FACTOR_AFTER = re.compile(rf"{_SPACE}([a-z])(?=\$|\\[)\]]|\^)")
_BOUND = re.compile(r"\\([lg])eq?(?:slant)? *\Z")
_NO_FORMULA = re.compile(r"<[|/]?\w+\|?>|\b(?:Step|Part|Problem|Question) \d+")
_SIDE_ENDS = re.compile(
    r"(?<![<>])=|(?<!\\)\$|\\[()\[\]\\]|[\n:&]|[.,](?!\d)|(?<![\\A-Za-z])[A-Za-z]{2,}"
    r"|\\(?:approx|equiv|Rightarrow|implies|q?quad|(?:text|begin|end)\{[^{}]*\})"
)


def in_its_formula(answer: str, before: str, after: str) -> str | None:
    """The side of an equation, or the inequality, that a box stands in. None if nothing there acts on the box."""
    before, after = _NO_FORMULA.split(before)[-1], _NO_FORMULA.split(after)[0]
    for opening, closing in (("$", "$"), (r"\(", r"\)")):
        if before.endswith(opening) and after.startswith(closing):
            before, after = before.removesuffix(opening), after.removeprefix(closing)
    factor = _FACTOR_AFTER.match(after)
    is_multiplied = factor and not units.is_measure(factor[1])
    if not (is_multiplied or _OPERATES_AFTER.match(after) or _OPERATES_BEFORE.search(before)):
        return None
    if (bound := _BOUND.search(before)) and not (is_multiplied or _OPERATES_AFTER.match(after)):
        return f"at {'least' if bound[1] == 'g' else 'most'} {answer}"  # The question may ask for that bound.
    value = answer if re.fullmatch(r"[\d.]+", answer) else f"({answer})"
    left, right = _SIDE_ENDS.split(before)[-1], _SIDE_ENDS.split(after)[0]
    # If words cut the formula short, what is left must not pass for the box alone.
    return left + value + right if (left + right).strip() else before + value + after
