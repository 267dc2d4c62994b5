"""Takes the gold answer out of a data file's worked solution, as LaTeX.

What it returns goes into the fingerprints of stored runs, so it must not change. Replies are read by `answers`.
"""

import re

from jaxreflect.tasks.graders.reply import boxed, tagged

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
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_TEXT = r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)"


def solution_answer(text: str) -> str | None:
    """The gold answer of a text that is plainly worked mathematics: it has a box, or a value after a closing `####`."""
    if "####" not in text and "box" not in text:  # This runs for every row of a file.
        return None
    final = text.rpartition("</think>")[2].partition("<think>")[0]
    last_line = final.rstrip().rpartition("\n")[2]
    if not (boxed(final) or (_HASHES.search(last_line) and _marked(last_line))):
        return None
    answers = list(dict.fromkeys(_marked(final) or _marked(final, verbal=True) or [final]))
    # Several keep their boxes, since only the grader can tell whether they are one value written in two ways.
    return answers[0] if len(answers) == 1 else ", ".join(rf"\boxed{{{answer}}}" for answer in answers)


def _marked(text: str, *, verbal: bool = False) -> list[str]:
    """The answers that the text marks as final. `verbal` says that a word is wanted, not a value."""
    if tags := tagged(text):
        return [answer for tag in tags for answer in _final_answers(tag, verbal=verbal)]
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


def _final_answers(text: str, *, verbal: bool = False) -> list[str]:
    """The marked answers, or else the last value of the text. Bold type in its sentence decides between values."""
    if answers := _marked(text, verbal=verbal):
        return answers
    for sentence in reversed(_SENTENCE.findall(text)):
        if verbal and sentence.strip():
            return [sentence]
        bold = re.findall(r"(?<![\w)])\*\*(.+?)\*\*", sentence)
        if values := (len(bold) == 1 and " or " not in sentence and _values(bold[0])) or _values(sentence):
            return values[-1:]
    return []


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
