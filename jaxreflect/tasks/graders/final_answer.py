"""Takes the final answer out of a worked solution, as LaTeX."""

import re

from jaxreflect.tasks.graders.reply import after_thinking, boxed, tagged

# Markdown headings begin with #### too, so the line has to look like a value.
_HASHES = re.compile(r"####[ \t]*(?!\**\d+[.)] +\**[A-Za-z])(\**(?:[-+$€£\\(\[.\d]|[a-z] ?=).*|\S+(?=\s*\Z))")
_ANNOUNCED = re.compile(
    r"\banswers?\b\**(?:(?: (?:to|for|in) [^.,:\n]{1,40}?)? (?:is|are|w\w+ be)\b\**:?|\s*[:=])[\s*]*", re.I
)
_DELIMITED = r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<![\\\d])\$(?=\S)(?:\\.|[^$\n\\])+?(?<=\S)\$(?!\d)|\$ [^$\n]+ \$"
_SENTENCE = re.compile(rf"(?:{_DELIMITED}|\.(?=\S)|!(?<=[\d\\]!)|[^.!?\n])+", re.DOTALL)
_SHORT_WORDS = "am|an|as|at|be|by|do|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we|cm|mm|km|kg|mg|ml|ft|lb|oz|hr|sq"
_FUNCTIONS = "sqrt|sin|cos|tan|cot|sec|csc|log|exp"
_WORD = (
    rf"(?<![A-Za-z\\])(?!(?:{_FUNCTIONS})\b)(?i:[a-z]+['\u2019][a-z]+|[a-z]{{3,}}|{_SHORT_WORDS}|[ai](?= [a-z]{{2}}))\b"
)
_PART = re.compile(
    rf"(?P<maths>{_DELIMITED})|(?P<command>\\[a-zA-Z]+\{{[^{{}}]*\}})|(?P<prose>{_WORD}(?:\^\d|/[a-z]+)?|:\s)|.",
    re.DOTALL,
)
_THOUSANDS = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_TEXT = r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)"
_TEXT_UNIT = re.compile(rf"(?:(?<=[\d}})])|(?<=\\pi)|(?<=\\circ))\s*{_TEXT}\{{([^{{}}\d]*)\}}(?:\^\{{?\d\}}?)?")
_PLAIN_UNIT = re.compile(rf"(?<=[\d}}])(?: +(?:{_WORD}|[mgshL]\b)|[cmk]m\b|kg\b)(?:[ /]+[A-Za-z]+)*(?:\^\d)?$")
_UNICODE = {"\u2212": "-", "\u00d7": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty ", "²": "^2"}
_UNICODE |= {"³": "^3", "°": r"^\circ ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "€": "", "£": "", "¥": ""}


def marked(text: str, *, verbal: bool = False) -> list[str]:
    """The answers that the text marks as final. `verbal` says that a word is wanted, not a value."""
    if tags := tagged(text):
        return [answer for tag in tags for answer in final_answers(tag, verbal=verbal)]
    if boxes := boxed(text):
        return [(boxed(box) or [box])[0] for box in boxes]
    for starts in ([match.start(1) for match in _HASHES.finditer(text)], [m.end() for m in _ANNOUNCED.finditer(text)]):
        for start in reversed(starts):
            if sentence := _SENTENCE.match(text, start):
                if verbal:
                    return [sentence[0]]
                # "Answer: She sold 48 in April. So..." begins a solution, and does not end one.
                goes_on = re.match(rf"{_WORD} {_WORD}", sentence[0]) and re.search(r"\d", text[sentence.end() :])
                if not goes_on and (values := _values(sentence[0])):
                    return values[:1]
    return []


def final_answers(text: str, *, verbal: bool = False) -> list[str]:
    """The marked answers, or else the last value of the text. Bold type in its sentence decides between values."""
    if answers := marked(text, verbal=verbal):
        return answers
    for sentence in reversed(_SENTENCE.findall(text)):
        if verbal and sentence.strip():
            return [sentence]
        bold = re.findall(r"(?<![\w)])\*\*(.+?)\*\*", sentence)
        if values := (len(bold) == 1 and " or " not in sentence and _values(bold[0])) or _values(sentence):
            return values[-1:]
    return []


def gold_answers(text: str) -> list[str]:
    """What a gold answer stands for, be it a bare value or a worked solution."""
    text = after_thinking(text)
    return marked(text) or marked(text, verbal=True) or [text]


def solution_answer(text: str) -> str | None:
    """The gold answer of a text that is plainly worked mathematics: it has a box, or a value after a closing `####`."""
    if "####" not in text and "box" not in text:  # This runs for every row of a file.
        return None
    final = after_thinking(text)
    last_line = final.rstrip().rpartition("\n")[2]
    if not (boxed(final) or (_HASHES.search(last_line) and marked(last_line))):
        return None
    answers = list(dict.fromkeys(gold_answers(text)))
    # Several keep their boxes, since only the grader can tell whether they are one value written in two ways.
    return answers[0] if len(answers) == 1 else ", ".join(rf"\boxed{{{answer}}}" for answer in answers)


def count_words(text: str) -> int:
    return sum(part.lastgroup == "prose" for part in _PART.finditer(text))


def _values(sentence: str) -> list[str]:
    """The stretches of mathematics between the words. Those that "or", "and" or an operator joins count as one."""
    values: list[str] = []
    words: list[str] = []
    stretch, delimited = "", False
    for part in _PART.finditer(_spell_out(_without_bold(sentence)) + " end"):
        if part.lastgroup != "prose":
            delimited |= part.lastgroup == "maths"
            stretch += re.sub(r"^(?:\$+|\\[(\[])|(?:\$+|\\[)\]])$", "", part[0]) if part["maths"] else part[0]
            continue
        value = _trim(stretch)
        if delimited or re.search(r"[\d\\π∞]", value) or re.fullmatch(r"[a-z](?: ?[-+*/^] ?[a-z])+", value):
            if values and ("or" in words or words == ["and"] or (stretch.startswith(",") and len(words) == 1)):
                values[-1] += ", " + value
            elif values and re.match(r"[+*/=\u00d7÷]|- ", value):
                values[-1] += " " + value
            elif words[-1:] != ["not"]:
                values.append(value)
            words = []
        words.append(part[0].lower())
        stretch, delimited = "", False
    return values


def _trim(stretch: str) -> str:
    """Drops the punctuation of the prose around a value, such as the bracket that opens a remark."""
    value = re.sub(r"\s\([^()\[\]]*$", "", stretch).strip(" \t\n,;:\"'`#")
    return value.rstrip(")") if "(" not in value and "[" not in value else value


def _without_bold(text: str) -> str:
    return re.sub(r"(?<=[\w)])\*\*(?=-?[\d(])", "^", text).replace("**", "").replace("__", "")


def _spell_out(text: str) -> str:
    """Turns the words that change a value into symbols, before units are dropped."""
    scale = rf"(?<=\d)\s*(?:{_TEXT}\{{\s*)?({'|'.join(_SCALES)})\b(?:[a-z ]*\}})?"
    text = re.sub(scale, lambda match: rf"\times 10^{{{_SCALES[match[1]]}}}", text)
    text = re.sub(r"\b(?:negative|minus) (?=\d)", "-", text)
    return re.sub(r"(?<=\d) ?(?:percent\b|%)", r"\\%", re.sub(r"(?<![\\a-z])pi\b", r"\\pi", text))


def plain(answer: str) -> str:
    """The answer without its presentation: bold, currency, spacing, units, thousands separators."""
    text = _spell_out(_without_bold(answer)).translate(str.maketrans(_UNICODE))
    text = re.sub(r"√\s*(\d+|\w|\([^()]*\))", r"\\sqrt{\1}", text)
    text = re.sub(r"(?<=\d)(?:\{,\}|,\\!\s*|\\,| )(?=\d{3}(?![\d/]))", "", text)
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\]!]", "", text)
    text = re.sub(r"(?<!\\)\\[,;: ]|\\q?quad\b|~|\s", " ", text).strip().rstrip(".")
    text = re.sub(r"\\(?:mathbf|boldsymbol|bm)(?=\{)", "", text)
    text = re.sub(rf"{_TEXT}\{{\s*([-\d][^{{}}]*|[ie])\}}", r"\1", text)
    # math-verify's own rule for units would read `2t` as 2, and `5 \text{ cm}, 6 \text{ cm}` as 5.
    text = _TEXT_UNIT.sub(lambda unit: ", " if re.search(r"\b(?:or|and)\b", unit[1]) else " ", text).strip()
    if not re.search(r"\bor\b", text):
        text = _PLAIN_UNIT.sub("", text)
    text = re.sub(r"\^\s*(-\s*\d+|\d{2,})", r"^{\1}", text)
    text = (
        re.sub(r"(?<=\d)e([-+]?\d+)$", r"\\times 10^{\1}", text) if re.fullmatch(r"-?[\d.]+e[-+]?\d+", text) else text
    )
    text = re.sub(r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", text)
    if not re.search(r"[(\[]|\\\{", text) or re.search(r"\d\)? ?=", text):  # (12,102) is a pair, except in a sum.
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    return text.strip()


def as_word(answer: str) -> str | None:
    r"""The answer in lower case if it is words or a choice, such as `\text{Evelyn}` or `(C)`."""
    text = re.sub(rf"{_TEXT}|[{{}}*$\"]", "", answer).strip(" \n.")
    if choice := re.fullmatch(r"\(([A-Za-z])\)|([A-Z])", text):
        return (choice[1] or choice[2]).lower()
    is_word = re.fullmatch(r"[^\W\d_]+(?:[ ']+[^\W\d_]+)*", text) and (count_words(text) or re.search(_TEXT, answer))
    return " ".join(text.lower().split()) if is_word and text.lower() != "infinity" else None
