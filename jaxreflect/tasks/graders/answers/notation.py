"""Rewrites an answer without its presentation, and splits it at its outermost separators."""

# ruff: noqa: RUF001 (signs that look like ASCII are what it translates)

import functools
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from jaxreflect.tasks.graders.answers import units, words

_COMMANDS = "times cdot div pm mp le ge ne approx infty cup cap in emptyset angle Rightarrow to le ge cdot cdot"
_SYMBOLS = {symbol: rf"\{name} " for symbol, name in zip("×·÷±∓≤≥≠≈∞∪∩∈∅∠⇒→⩽⩾⋅∙", _COMMANDS.split(), strict=True)}
_GREEK = "alpha beta gamma delta theta lambda mu pi rho sigma tau phi omega Delta Omega"
_GREEK_NAMES = dict(zip("αβγδθλμπρστφωΔΩ", _GREEK.split(), strict=True))
_SYMBOLS |= {
    "−": "-",
    "–": "-",
    "—": " — ",
    "’": "'",
    "“": '"',
    "”": '"',
    "。": ". ",
    "、": ", ",
    "，": ", ",
    "।": ". ",
}
_SYMBOLS |= {"°": r"^\circ ", "℃": r"^\circ C", "℉": r"^\circ F", "√": r"\sqrt ", "∛": r"\sqrt[3]", "ℝ": r"\mathbb{R}"}
_SYMBOLS |= {"：": ": ", "∶": ":", "⟨": r"\langle ", "⟩": r"\rangle ", "∣": "|", "⁄": "/", "٫": ".", "\u200b": ""}
_SYMBOLS |= {"‰": " per mille", "¬": r"\neg ", "٬": ",", "′": "'", "″": "''", "∴": " "}
_TRANSLATION = str.maketrans(_SYMBOLS)
_CURRENCIES = {"$": "dollar", "€": "euro", "£": "sterling", "¥": "yen", "₹": "rupee", "¢": "cent"}
_ABBREVIATIONS = {"K": "thousand", "M": "million", "B": "billion"}  # They are scales only in sums of money.

DELIMITED = (
    r"\$\$.{1,1000}?\$\$|\\\[.{1,1000}?\\\]|\\\(.{1,1000}?\\\)"
    r"|\$(?<![\\\d]\$)(?=\S)(?:\\.|[^$\n\\]){1,1000}?(?<=\S)\$(?!\d)|\$ [^$\n]{1,1000} \$"
)
_DELIMITED = re.compile(DELIMITED, re.DOTALL)
_FONT = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf|tt)|mbox|boldsymbol|bm|emph|underline|operatorname|boxed"
    r"|ce|pmb|(?:text)?color\{\w+\})\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
)
_UPRIGHT = r"\{\\(?:text|mathrm)\{ ?([A-Za-z]+)\}(\^\d)?\}"
_UNIT_QUOTIENT = re.compile(rf"\\frac{_UPRIGHT}{_UPRIGHT}\s*$")
_SAME = {"dfrac": "frac", "tfrac": "frac", "cfrac": "frac", "dbinom": "binom", "tbinom": "binom", "leq": "le"}
_SAME |= {"geq": "ge", "leqslant": "le", "geqslant": "ge", "neq": "ne", "varnothing": "emptyset", "lbrace": "{"}
_SAME |= {"rbrace": "}", "backslash": "setminus", "varphi": "phi", "varepsilon": "epsilon", "ast": "cdot"}
_SAME |= {"nicefrac": "frac", "sfrac": "frac", "vartheta": "theta", "varrho": "rho", "simeq": "approx"}
_SAME |= {"overrightarrow": "vec", "widehat": "hat", "textdollar": "$", "dots": "ldots", "cdots": "ldots"}
_SIZES = ["left", "right", "big", "Big", "bigl", "bigr", "Bigl", "Bigr", "bigg", "Bigg", "middle"]
_MEANINGS = {name: "\\" + same for name, same in _SAME.items()}
_MEANINGS |= {"lt": "<", "gt": ">", "mid": "|", "vert": "|", "lvert": "|", "rvert": "|", "colon": ":", "euro": "€"}
_MEANINGS |= {"lor": " or ", "vee": " or ", "land": " and ", "wedge": " and ", "degree": r"^\circ", "pounds": "£"}
_MEANINGS |= {"textdegree": r"^\circ", "AA": " angstrom "}
_MEANINGS |= dict.fromkeys(_SIZES, "")
_MEANINGS |= dict.fromkeys(["small", "thinspace", "enspace", "therefore", "checkmark"], " ")
_MEANINGS |= dict.fromkeys(["quad", "qquad", "displaystyle", "textstyle", "rm", "bf", "large", "Large", "huge"], " ")

# In this order.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(?<=\d)(?:\{,\}|,\\!\s*)(?=\d{3}(?!\d))(?<!\b0\{,\})", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"(?<=\d)'(?=\d{3}(?!\d))", ""),
    (r"\{:\}", ":"),
    (r"\\(?:color|hspace)\{[\w.]+\}|\{ ?\}(?=\^)|\bnp\.(?=[a-z])|(?<=\\\\)\[\d+(?:pt|mm|ex|em)\]", ""),
    (r"\\(mathbb|vec|hat|bar) *([A-Za-z])", r"\\\1{\2}"),
    (r"\^\{?\\prime\}?", "'"),
    (r"(?:\\equiv(?!.*mod)|:=)", "="),
    (r"(\.\d*)\\dot ?\{?(\d)\}?$", r"\1\\overline{\2}"),
    (r"\\begin\{(cases|aligned)\}((?:[^&]|&(?= ?=))*)\\end\{\1\}",
     lambda found: re.sub(r",?\s*\\\\", ", ", found[2].replace("&", ""))),
    (r"""(?<=[\[,]) ?(["'])([^"',]+)\1(?=[,\]])""", r" \2"),
    (r"(?<!\\)\\!", ""),
    (r"(?<!\\)\\[,;: ]|(?<!~)~(?!~)|\s", " "),
    (r"(?<![\d.,^_/])(?<!\\frac )[1-9]\d{0,2}(?: \d{3})+(?![\d/])", lambda found: found[0].replace(" ", "")),
    (r"(?<=[\w)])(?: \*\* |\*\*)(?=-?[\d(])", "^"),
    (r"\*\*|__|`", ""),
    (r"(?i)^ *(?:the )?(?:final )?answer(?: is:?|:) ", ""),
    (r"(?: is the (?:only |correct |final )?(?:answer|solution)|\( ?approx[a-z]*\W*\))[. ]*$", ""),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?<= )!=|(?<=[a-z])!=|\\not ?=", r"\\ne "),
    (r"\+/-", r"\\pm "),
    (r"(?<![\\A-Za-z])(?!arcsec *$|sec\b(?! ?[(a-z\\]\b))"
     rf"({words.FUNCTIONS}|pi|gcd|lcm)(?![A-Za-z])(?<!\d log)", r"\\\1"),
    (r"(?<![\\A-Za-z])(?:[Ii]nfinity|inf|oo)\b", r"\\infty"),
    (r"(?<=\d)(?<!\b0) ?x ?(?=\\?\$?\.?\d)", r" \\times "),
    (rf"{words.MINUS} *(?=[\d\\])", "-"),
    (r"(?:\^ ?\{? ?\\circ ?\}?|\bdegrees?) *(?:C|Celsius)\b", " celsius"),
    (r"(?:\^ ?\{? ?\\circ ?\}?|\bdegrees?) *(?:F|Fahrenheit)\b", " fahrenheit"),
    (r"\^ ?(?:\{ ?\\circ ?\}|\\circ|o\b|\{o\})", "°"),
    (r"(?<=\d) +(kilo|mega)? *\\Omega *$", r" \1ohm"),
    (r"(?<=\d) *\\mu +([msgAFC]) *$", lambda found: f" micro{units.spelled_out(found[1])}"),
    (r"""^([\d.]+) ?(''|"|')$""", lambda found: found[1] + (" feet" if found[2] == "'" else " inches")),
    (r"(?<=\d) *\(\\?([$€£¥₹%])\)", r"\1"),
    (r"([$€£¥₹][\d.,]*\d)([kKMB])\b", lambda found: f"{found[1]} {_ABBREVIATIONS[found[2].upper()]}"),
    (r"(?<=\d) *\^\{ *(st|nd|rd|th) *\}", r"\1"),
    (r"\\?%|\bper cent\b", " percent "),
    (r"\\?([$€£¥₹]) *(?>(-?[\d.,]*\d(?: *" + words.SCALE + r")?|\\frac\{\d+\}\{\d+\}))"
     r"(?![A-Za-z])(?= *(?:$|[^\d\s/+*\\-]|\\approx))",
     lambda found: f"{found[2]} {_CURRENCIES[found[1]]} "),
    (r"(?<=\d) *\\?([$€£¥₹¢])(?! *\d)", lambda found: f" {_CURRENCIES[found[1]]} "),
    (r"\\?[$€£¥₹]|\b(?:USD|US|Rs) *(?=\\?\$|\d)", ""),
    (r" +", " "),
    (r"^ ?\{([^{},]+)\}\.? ?$", r"\1"),
    (r"[, ]*\((\w ?\\in ?(?:\\mathbb\{[NZ]\}|[NZ])[^()]{0,4})\) ?$", r", \1"),
    (r"^(\\\{ ?(?:\w|\([\w, ]+\)) ?(?:\\in[^:|]*)?):", r"\1|"),
]  # fmt: skip
_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
_BRACKETS = r"(?P<open>\\begin|\\langle|[(\[{])|(?P<close>\\end|\\rangle|[)\]}])"
COMMA = rf",? ?(?:{words.OR}|{words.AND})|[,;]"
THOUSANDS = re.compile(r"(?<![\d,.])(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?!,?\d)")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d+|\d{1,3}(?:\.\d{3})+),(\d+)(?![\d,.])")
_SCALED = re.compile(rf"([-+]?(?:[\d./]+|\d* ?\\frac\{{\d+\}}\{{\d+\}})) ?({words.SCALE})(\D*)")

_LETTERS = "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega"
VARIABLE = rf"[A-Za-z]|\\(?i:{_LETTERS}|ell|hbar)"


def in_ascii(text: str) -> str:
    """Digits, punctuation and mathematical signs in ASCII or LaTeX, and `p.m.` as `pm`. Words stay as they are."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda found: f"^{{{unicodedata.normalize('NFKC', found[0])}}}", text)
        text = re.sub("[₀-₉]+", lambda found: f"_{{{found[0]}}}", text)
        text = re.sub("[¼-¾⅐-⅞]", _as_fraction, text)
        text = unicodedata.normalize("NFKC", text.translate(_TRANSLATION)).translate(_TRANSLATION)
        text = re.sub(r"(?![0-9])\d", lambda found: str(int(found[0])), text)
        text = re.sub(r"百分之([\d.]+)", r"\1%", text)
        lone_letter = rf"(?<![\u0370-\u03ff])[{''.join(_GREEK_NAMES)}](?![\u0370-\u03ff])"
        text = re.sub(lone_letter, lambda found: rf"\{_GREEK_NAMES[found[0]]} ", text)
    # Each pattern opens with its full stop, which is many times faster to look for.
    text = re.sub(r"\.(?:(?<=\b(?:sq|cu|Rs)\.)|(?<=\bapprox\.))", " ", text)
    return re.sub(r"\.(?<=(?<![A-Za-z])[AaPp]\.) ?[Mm]\b(?:\.(?! [A-Z]))?", "m", text)


def _as_fraction(sign: re.Match[str]) -> str:
    top, bottom = re.findall(r"\d+", unicodedata.normalize("NFKC", sign[0]))
    return rf"\frac{{{top}}}{{{bottom}}}"


def undelimited(text: str) -> str:
    if "$" not in text and "\\" not in text:
        return text
    return _DELIMITED.sub(lambda found: re.sub(r"^(?:\$+|\\[(\[])|(?:\$+|\\[)\]])$", "", found[0]), text)


@functools.lru_cache(maxsize=4096)
def plain(answer: str) -> str:
    """The answer in one spelling, without fonts, spacing and delimiters. Signs for units become words."""
    if answer.isascii() and answer.isdigit():
        return answer
    text = undelimited(in_ascii(answer)).replace(r"{\rm ", r"\mathrm{")
    text, count = _UNIT_QUOTIENT.sub(r"\\text{ \1\2/\3\4}", text), 1
    while count:
        text, count = _FONT.subn(_without_font, text)
    text = re.sub(r"\\\\|\\([a-zA-Z]+)", lambda found: _MEANINGS.get(found[1], found[0]), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = re.sub(r"(?:(?<!\.)\.|[,;]|\\\\)$", "", text.strip()).strip()
    text = units.unbracketed(text)
    return re.sub(r"""^(["'*])([^"'*]+)\1$""", r"\2", text)


def _without_font(found: re.Match[str]) -> str:
    """An upright letter after a value is a unit. It is spelled out, or it would pass for a variable."""
    before = found.string[max(found.start() - 20, 0) : found.start()]
    follows_value = re.search(r"(?:[\d})]|\\pi)(?<!\\circ\})(?:\s|~|\\[,;: ])*$", before)
    if follows_value and not re.match(r"\\(?:boxed|math[bi]|b)", found[0]) and found.string[found.end() :][:1] != "_":
        if found.string.startswith(r"\Omega", found.end()):
            return " " + {"k": "kilo", "M": "mega"}.get(found[1].strip(), found[1])
        return " " + re.sub(r"^[\s~]*(\w{1,4})\b(?! \w\w)", lambda unit: units.spelled_out(unit[1]), found[1]) + " "
    return f" {found[1]} "


def in_point_notation(text: str) -> str:
    """Without thousands separators, and with points for decimal commas. `1,125` is 1125, and `1,25` is 1.25."""
    if re.search(r"\\(?:gcd|lcm|max|min) ?\(", text):  # Their commas part arguments.
        return text
    text = THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _DECIMAL_COMMA.sub(lambda number: f"{number[1].replace('.', '')}.{number[2]}", text)
    return re.sub(r"^[1-9]\d{0,2}(?:\.\d{3}){2,}(?![\d.])", lambda number: number[0].replace(".", ""), text)


def unscaled(text: str) -> tuple[str, Fraction]:
    """`2 million people` as `2 people`, and 1,000,000."""
    scale = Fraction(1)
    while found := _SCALED.fullmatch(text):
        text, scale = found[1] + found[3], scale * words.scale_of(found[2])
    return text, scale


def compact(text: str) -> str:
    """What is left of a plain text without the spaces and braces that mean nothing: `H_{2} O` is `H2O`."""
    text = re.sub(r"(?<!\d) | (?!\d)", "", text)
    text = re.sub(r"(?<=[\^_])\{(\w|\d+)\}(?!\d)", r"\1", text)
    return re.sub(r"(?<=[A-Za-z)])_(?=\d)", "", text)


def split(text: str, separator: str) -> list[str]:
    """The parts between the separators that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"{_BRACKETS}|{separator}", text):
        depth += bool(found["open"]) - bool(found["close"])
        if not (depth or found["open"] or found["close"]):
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def members(text: str) -> list[str]:
    """The members of a list such as `1,000, 5 and 7`."""
    return split(THOUSANDS.sub(_unless_bracketed, text), COMMA)


def _unless_bracketed(number: re.Match[str]) -> str:
    """(12,102) is a pair."""
    before = number.string[: number.start()]
    is_inside = len(re.findall(r"[(\[]|\\\{", before)) > len(re.findall(r"[)\]]|\\\}", before))
    return number[0] if is_inside else number[0].replace(",", "")


def enclosed(text: str) -> tuple[str, str] | None:
    """The pair of brackets around all of the text, and what they hold."""
    found = re.fullmatch(r"([(\[]|\\?\{|\\langle)(.*?)([)\]]|\\?\}|\\rangle)", text)
    if not found:
        return None
    depth = 0
    for bracket in re.finditer(_BRACKETS, found[2]):
        depth += 1 if bracket["open"] else -1
        if depth < 0:
            return None
    return (found[1] + found[3]).replace("\\", "").replace("langlerangle", "<>"), found[2].strip()
