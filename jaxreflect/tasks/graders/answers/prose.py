"""Finds the values in a sentence, each with the words that belong to it.

A word that changes a value or offers another stays in its text, so that "twice 21" or "41 or 42" is never cut down to
one of its numbers.
"""

import re
from typing import NamedTuple

from jaxreflect.tasks.graders.answers import units, words
from jaxreflect.tasks.graders.answers.moments import MOMENT
from jaxreflect.tasks.graders.answers.notation import DELIMITED, split, undelimited

_MAX_SENTENCE = 2000  # In characters. A longer one is a reply that repeats itself, and is not taken apart.
SENTENCE = re.compile(rf"(?:{DELIMITED}|\.(?=\S)|!(?<=[\d\\]!)|!=|[^.!?\n])+", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<maths>{DELIMITED}|{MOMENT}|\\begin\{{.{{1,1000}}?\\end\{{\w+\}}|\\[a-zA-Z]+(?:\{{[^{{}}]*\}})?)"
    rf"|(?P<word>{words.WORD})(?:\^\{{?\d\}}?)?|(?P<stop>:\s|—|\Z)",
    re.DOTALL,
)
_PREMISES = re.compile(r"^.*\d.*(?:\\Rightarrow|\\implies|=>|->)\s*(?=\S)", re.DOTALL)
_LONE_NUMBER = re.compile(r"(\$?)(-?\d+(?:[,.]\d+)*)\1")
_OPERATOR_BEFORE = re.compile(r"(?:[+*/=<>^_]|[^A-Za-z]-|\b[a-z]-|\\[a-z]+) ?$|[\d)}]$")
_OPERATOR_AFTER = re.compile(r" ?(?:[+*/=<>^_\\]|- )|[\d(]|-(?![a-z]{2})")
_SPELLED_MATHS = re.compile(f"{words.FUNCTIONS}|pi|[Ii]nfinity")
_LEADING = re.compile(r"""(?:[\s,;:"'`#)\]]|[^\x00-\x7f€£¥₹]|\*(?! )|-(?=-|>)|(?<=-)>|=>)*""")
_TRAILING = re.compile(r"""(?:[-\s,;:"`#(*]|[^\x00-\x7f€£¥₹¢])*""")  # It is matched on the text in reverse.

_PREFIX = re.compile(rf"(?:{words.MINUS}|{words.ROUGHLY}|{words.BOUND}|{words.FUNCTION_OF}) ?$")
_EARLIER_OR_LATER = re.compile(r"\b(?:before|after|past) $")
_SCALES = re.compile(rf"(?: ?{words.SCALE})*")
_SUFFIX = re.compile(
    rf"(?:[- ]?{words.CHANGES}|(?: \w+)? and (?:an? )?(?:{words.CHANGES}|third|quarter|a bit|more|up|above)"
    rf"| to the (?:power|\w+th|second|third)| (?:times|over) {words.CHANGES}|,? \(?{words.OR}"
    rf"|(?: \w+){{1,2}} or (?:more|less|fewer|so|{words.CHANGES})\b"
    rf"|{words.UNSPACED}{{1,3}}(?:以上|以下|左右)|[个岁天]半)[^,;]*"
)
_ARITHMETIC = re.compile(
    r" (?:plus|minus|times|over|(?:divided|multiplied) by|(?:times )?\w+ than|to the power of|mod|point|remainder) "
)
_OPERATORS = {" plus ": "+", " minus ": "-", " times ": "*", " multiplied by ": "*", " divided by ": "/", " over ": "/"}
_OPERAND_FOLLOWS = re.compile(r"(?i:\b(?:of|times|by|plus|minus|from|than|twice|half|double|and|to|per|over|for))\W*$")

_LINKS = r"(?:\W+(?:it|it's|that|this|the|real|correct|final|answer|is|be|could|might|may|should|also|even|rather|no))*"
_AFTERTHOUGHT = words.any_of(
    "could be|might be|may be|also|actually|wait|I meant?|sorry|oops|correction|(?<=, )no(?=,)|rather"
)
OFFER = re.compile(rf"(?:{words.OR}|{words.MAYBE}|{_AFTERTHOUGHT})")
OFFERS = re.compile(rf"{OFFER.pattern}(?i:{_LINKS})(?: ?{words.ROUGHLY}|[是为])?\W*$")
_DOUBT = r"(?: (?:think|believe|sure|(?:to )?say|true|the case))?(?: (?:that|if|whether))? (?:it is|it's|the answer is)"
_EXCLUDES = words.any_of(
    "except|rule[ds]? out|(?:other|rather) than|instead of|anything but|(?:differs?|different|far) from|unequal to"
)
DENIES_NEXT = re.compile(
    rf"(?:(?:{words.NOT}(?:{_DOUBT})?|(?i:doubt|false|wrong|no way){_DOUBT}|{words.WRONG} answer(?: is|:))"
    r"(?: (?:be|going|equals?|to|have|get|exactly|really|actually|quite|even|simply|just|option|choice))*"
    rf"|{words.NOT} (?!(?:is|are|was|were|but|so)\b)[a-z]+"
    rf"|{_EXCLUDES})[\s*$(]*$"
)
DENIES_LAST = re.compile(
    r"[\s*$).,?!]*(?i:(?:but )?(?:which|that|this) ?)?(?:(?:is|'s|was|would be|seems|ist|est|es) "
    rf"(?:{words.WRONG}|too (?:many|much|few|low|high|big|small|large)|(?:the|a) {words.WRONG} answer)"
    rf"|(?:(?:is|'s|was|ist) )?{words.NOT}(?: be)?(?: (?:the|my|die))? ?"
    r"(?:(?:right|correct|answer|it|Antwort|richtig)\b|答案|正确)|(?<=\? )(?:No|Nope)\b"
    r"|ではな|ではありま|じゃな|[이가] 아[니닙]|不对|是错|değil|नहीं)"
)
_SUBJECT = re.compile(rf"(?:{words.WORD}(?: {words.WORD})*:|{words.WORD},?(?: {words.WORD},?)+) ")
_QUALIFIES = re.compile(rf"{words.NOT}|{words.OR}|{words.MAYBE}|{words.WRONG}|{_EXCLUDES}|\b(?:might|may|could) be|\?")
_GOVERNS = re.compile(r"(?<!total )\b(?:of|from|to|than|after|before|but|and|to the) $")


class Mention(NamedTuple):
    """A value, and where it stands in its sentence."""

    text: str
    start: int
    end: int


def mentions(sentence: str) -> list[Mention]:
    """The values of a sentence. Those that "or", "and" or an operator joins count as one."""
    if number := _LONE_NUMBER.fullmatch(sentence):  # As after most marks.
        return [Mention(number[2], *number.span())]
    if len(sentence) > _MAX_SENTENCE:
        return [Mention(sentence, 0, len(sentence))] if re.search(r"\d", sentence) else []
    spans = _stretches(sentence)
    found: list[Mention] = []
    for index, (start, end) in enumerate(spans):
        before = sentence[spans[index - 1][1] if index else 0 : start]
        after = sentence[end : spans[index + 1][0] if index + 1 < len(spans) else None]
        value = _PREMISES.sub("", undelimited(sentence[start:end]))
        tail = _tail_of(after, is_last=index + 1 == len(spans))
        joint = _joint(found[-1].text, before, value, after) if found else None
        if joint is not None:
            previous = found.pop()
            value, start = previous.text + joint + value, previous.start
        if len(sides := split(value, r"=|\\approx")) > 1 and _is_cut_short(sides[0], before, joint):
            value = re.sub(r"^\s*(?:=|\\approx)\s*", "", value.strip().removeprefix(sides[0]))
        elif joint is None and (prefix := _prefix(before[-30:], value)):
            value = prefix[0] + value
        found.append(Mention(value + tail, start, end + len(tail)))
    return found


def stated_value(text: str) -> str:
    """The value of a plain text such as "She has 36 apples left", if it states one and no more. Else the text."""
    if not _SUBJECT.match(text) or _QUALIFIES.search(text) or len(found := mentions(text)) != 1:
        return text
    lead, rest = text[: found[0].start], text[found[0].end :]
    is_statement = count_words(lead, shortest=2) > (":" not in lead) and not _GOVERNS.search(lead)
    is_changed = re.search(words.CHANGES, rest) or DENIES_LAST.match(rest)
    return found[0].text if is_statement and not is_changed else text


def count_words(text: str, shortest: int = 1) -> int:
    return sum(len(token["word"] or "") >= shortest and _is_prose(token) for token in _TOKEN.finditer(text))


def _tail_of(after: str, *, is_last: bool) -> str:
    """The words after a value that bear on it: a measure, a direction, and whatever makes it another value."""
    unit = unit_of(after)
    rest = after[len(unit) :]
    suffix = _SUFFIX.match(rest)
    if not is_last and (OFFERS.search(after) or _ARITHMETIC.fullmatch(rest)):
        return unit
    return unit + (suffix[0].rstrip() if suffix else "")


def _prefix(before: str, value: str) -> re.Match[str] | None:
    return _PREFIX.search(before) or (_EARLIER_OR_LATER.search(before) if re.fullmatch(MOMENT, value) else None)


def unit_of(after: str) -> str:
    """The scale, the measure and the direction that follow a value."""
    scales = _matched(_SCALES.match(after))
    return scales + units.leading_unit(after[len(scales) :])


def _stretches(sentence: str) -> list[tuple[int, int]]:
    """The spans of mathematics between the words, without the punctuation around them."""
    spans, start, is_delimited = [], 0, False
    for token in _TOKEN.finditer(sentence):
        if token["maths"] or (token["word"] and not _is_prose(token)):
            is_delimited |= token[0].startswith("$")
            continue
        stretch = sentence[start : token.start()]
        if is_delimited or (stretch != " " and re.search(r"[\d\\]|[A-Za-z] ?[-+*/^=<>] ?[A-Za-z]", stretch)):
            first = len(_matched(_LEADING.match(stretch)))
            value = re.sub(r"\s\([^()\[\]]*$", "", stretch[first:]) or stretch[first:]
            value = value[: len(value) - len(_matched(_TRAILING.match(value[::-1])))]
            if value.count(")") > value.count("(") + value.count("["):
                value = value.rstrip(")")
            if value.startswith("(") and not re.search(r"[)\]]", value):
                first, value = first + 1, value[1:]
            spans += [(start + first, start + first + len(value))] if value else []
        start, is_delimited = token.end(), False
    return spans


def _matched(found: re.Match[str] | None) -> str:
    return found[0] if found else ""


def _is_prose(token: re.Match[str]) -> bool:
    """Short runs of letters are variables where they touch an operator, and else words, of whatever language."""
    word, start, end = token["word"], token.start(), token.end("word")
    before, after = token.string[max(start - 12, 0) : start], token.string[end : end + 4]
    if _SPELLED_MATHS.fullmatch(word) and not (word == "sec" and re.search(r"\d ?$", before)):
        return False
    if words.is_word(word) or (len(word) > 1 and units.is_measure(word) and re.search(r"[\d$] ?$|/$", before)):
        return True
    if re.fullmatch(words.SHORT_WORDS, word, re.IGNORECASE):
        return not re.search(r"[\d+^]$", before)
    may_be_word = word in "aeiouyAI" and after.strip()
    if re.search(r"\d $", before) and len(word) == 1 and not may_be_word and not units.is_measure(word):
        return False
    is_listed = re.search(r"[(,] ?$", before) and re.match(r"[,)]", after)
    return not (_OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(after) or is_listed)


def _joint(previous: str, between: str, value: str, after: str) -> str | None:
    """What joins two values into one answer, or None if the words between them part them."""
    unit = unit_of(between)
    rest = between[len(unit) :]
    if re.match(r"[+*/=]|- |\\(?:times|cdot|div|approx)", value):
        return " "
    if OFFERS.search(between):
        return " or about " if re.search(words.ROUGHLY, between) else " or "
    if unit and unit_of(after) and rest in (" ", " and ", ""):  # 2 hours and 30 minutes
        return " "
    if _ARITHMETIC.fullmatch(rest):
        return _OPERATORS.get(rest, rest)
    if rest == " of " and re.search(r"%|percent|/|\\frac", previous):
        return rest
    if re.fullmatch(r" (?:to|through|bis) |到|至", rest):
        return " to "
    noun = re.escape(_matched(re.match(rf" ?{words.WORD}", after)))
    is_list = re.fullmatch(rf"(?:{noun})?(?:[,;] ?|,? ?(?:{words.AND}|[yeo]) ?)", rest)
    return ", " if is_list else None


def _is_cut_short(first_side: str, before: str, joint: str | None) -> bool:
    """Whether words are part of an equation's left side, as in "half of 84 = 42". That side cannot be read."""
    if joint in (" or ", " or about "):
        return False
    if joint == " " or not first_side:
        return True
    has_variable = re.search(r"(?<![\\A-Za-z])(?!x \$?\d)[A-Za-z]\b", first_side) is not None
    return not has_variable and (joint is not None or _OPERAND_FOLLOWS.search(before) is not None)
