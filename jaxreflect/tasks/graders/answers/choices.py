"""The letter of a multiple-choice answer."""

import re
from collections.abc import Callable

from jaxreflect.tasks.graders.answers import words

_LABEL = re.compile(
    r"(?i:(?:the )?(?:option|choice|letter|answer):? |选项?)?"
    r"(?:(?=\(.{1,3}\)|\[.{1,3}\]). ?([A-Za-z]) ?[)\]]"
    r"|([A-Za-z])(?: ?\)|(?=$|[.:,] | - )|(?<=[A-Z])(?= (?![-+*/=^<>\\]))))"
    r"(?:[.:,]| - | —)? ?(.*)"
)
_LABEL_LAST = re.compile(r"(.+?),? (?:which is |so )?(?:\(?(?:option|choice) \(?([A-Z])\)?|\(([A-Z])\))")
_MAX_WORDS = 3  # After a letter, more are a remark, unless they are an option's text.
_OTHER_LETTER = r"(?:\([A-Za-z]\)|(?<![\w\\'])[A-J](?![\w']))"
# A remark opens like this. Other words after a letter are taken for the text of its option.
_REMARK = re.compile(
    r"(?i:because|since|as|which|it|this|that|these|they|we|here|explanation"
    r"|is (?:the )?(?:correct|right|best|answer))\b"
)
_HEDGE = re.compile(
    rf"^\W*(?:{words.OR}|{words.AND}|{words.NOT}|{words.MAYBE}"
    rf"|(?:is |which is |this is )?(?:{words.NOT}|{words.WRONG}))"
    rf"|(?:{words.OR}|{words.MAYBE}|\b(?:also|actually|wait|[Nn]o(?=,)|be|as well as|so is))"
    rf"\W+(?:\w+\W+){{0,2}}{_OTHER_LETTER}"
    rf"|^\W*(?:to |through |then |plus )?{_OTHER_LETTER}(?! ?\w)|^\W*\([A-Ja-j]\)|^[A-J] [A-J]\b"
    r"|(?:[,;/] ?(?:and )?|\d )(?:\([A-J]\)|[A-J][.)] )(?! ?(?:is|are|does)\b)"
)


def split_label(text: str) -> tuple[str, str] | None:
    """The capital letter that opens the plain text, as in `(B) 36` or `b. 36`, and what follows it."""
    if not (found := _LABEL.fullmatch(text)):
        return None
    # "A cat" and "I think" open with a word.
    if found[2] in ("A", "I") and re.match(r"[AI] [a-z]", text) and not _REMARK.match(found[3]):
        return None
    rest = found[3].strip()
    return (found[1] or found[2]).upper(), re.sub(r"^\(([^()]{2,})\)$", r"\1", rest)


def lone_letter(text: str) -> str | None:
    """The letter of a plain text that is a choice, whatever the question: `B`, `(b)` or `B) 36`."""
    is_marked = re.match(r"[A-J](?:$|[.)] )|\([A-Z]\)(?: |$)|\([a-z]\)$", text)
    label = split_label(text) if is_marked else None
    return label[0] if label and not is_hedged(label[1]) else None


def picks(text: str, letter: str, options: dict[str, str], named_by: Callable[[str], set[str]]) -> bool:
    """Whether a plain text is the letter, its option, or both. `named_by` gives the options that a text equals."""
    if not named_by(text) and (last := _LABEL_LAST.fullmatch(text)) and named_by(last[1]):
        return named_by(last[1]) == {letter} == {last[2] or last[3]}
    label = split_label(text)
    if not label or (label[1] and named_by(text)):
        return named_by(text) == {letter}
    given, rest = label
    if given != letter or not rest or letter in named_by(rest):
        return given == letter
    quoted = max((key for key in options if _opens(rest, options[key])), key=lambda key: len(options[key]), default="")
    if quoted:  # The words of an option are no hedge, whatever they are.
        remark = rest[len(options[quoted]) :]
        if quoted != letter or remark[:1] == "." or not _claimed_option(remark.lstrip(", ")):
            return quoted == letter and not is_hedged(remark)
    if is_hedged(rest) or named_by(rest):
        return False
    claim = _claimed_option(rest)
    if not claim or letter not in options or named_by(claim):
        return not named_by(claim) or letter in named_by(claim)
    shortened = {key for key, option in options.items() if claim[-1].isalpha() and _opens(option, claim)}
    return shortened == {letter} or (not shortened and not quoted and len(re.findall("[a-z]{2,}", claim)) > _MAX_WORDS)


def _opens(text: str, phrase: str) -> bool:
    return bool(phrase) and re.match(rf"{re.escape(phrase)}[.,]?(?: |$)", text, re.IGNORECASE) is not None


def is_hedged(rest: str) -> bool:
    """Whether what follows a letter denies it, or offers another."""
    return _HEDGE.search(rest) is not None


def _claimed_option(rest: str) -> str:
    """What follows a letter, without the remarks on it."""
    if _REMARK.match(rest):
        return ""
    return re.split(r"\. |,? (?:because|since|which)\b|, as\b| is (?:the )?(?:correct|right|answer)", rest)[0]
