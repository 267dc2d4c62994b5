"""Answers that are compared by their spelling: words, codes, and whatever no other kind understands."""

import re
from typing import NamedTuple

from jaxreflect.tasks.graders.answers import words
from jaxreflect.tasks.graders.answers.names import without_name
from jaxreflect.tasks.graders.answers.notation import compact

_WORDS = re.compile(rf"{words.LETTER}+(?:(?:[-' ]|\. ?){words.LETTER}+)*")
_NUMERAL = re.compile(r"\(?(\d[\dA-Za-z]*)\)? ?(?:_\{? ?(\d+) ?\}?| \(?(?:in )?base (\d+)\)?)")
# These would pass for arithmetic: a range or score, a telephone number, and a version or address.
_CODE = re.compile(r"\d+(?:-\d+)+|\d+(?:\.\d+){2,}(?<!\.\d{3})")
# The order of the letters counts in `H2O`, `NaCl` and `BCA`. A subscript of 1 is a variable's.
_FORMULA = re.compile(r"(?=.*[A-Z].*[A-Z])\d*(?:(?:\(?[A-Z][a-z]?|\))(?:[2-9]|\d\d)?)+")
_SHORT_WORD = re.compile(rf"(?i:{words.SHORT_WORDS})")
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}


class Text(NamedTuple):
    spelling: str

    @property
    def key(self) -> str:
        return _folded(self.spelling)

    @property
    def is_mathematics(self) -> bool:
        return not re.search(words.LETTER, self.spelling) or re.search(r"[\\^=+<>/]", self.spelling) is not None

    def accepts(self, text: str) -> bool:
        if opposite := _OPPOSITES.get(self.key):
            verdict, _, remark = text.partition(",")
            if not re.search(rf"{words.OR}|{words.MAYBE}|{words.any_of(f'{opposite}|but|wait|actually')}", remark):
                text = verdict if len(remark.split()) > 1 else text
        return _folded(text if "=" in self.spelling or not self.is_mathematics else without_name(text)) == self.key


class Numeral(NamedTuple):
    """A number in another base, which a reply may leave unsaid."""

    digits: str
    base: str

    @property
    def key(self) -> str:
        return f"{self.digits}_{self.base}"

    def accepts(self, text: str) -> bool:
        return read_numeral(text) == self or text.upper() == self.digits


def read_numeral(text: str) -> Numeral | None:
    found = _NUMERAL.fullmatch(text)
    if not found or not (found[1].isdigit() or int(found[2] or found[3]) > 10):  # 2x_1 is an expression.
        return None
    return Numeral(found[1].upper(), found[2] or found[3])


def read_text(text: str) -> Text | None:
    """Words, codes and chemical formulas. Up to three letters that make no word are variables."""
    is_formula = _FORMULA.fullmatch(compact(text)) and not re.fullmatch(r"\d+[A-Za-z ]+", text)
    is_name = re.fullmatch("[A-Za-z]{4,}|[A-Z][a-z]", text) or is_words(text)
    return Text(text) if is_formula or _CODE.fullmatch(text) or (is_name and words.in_digits(text) == text) else None


def is_words(text: str) -> bool:
    return bool(_WORDS.fullmatch(text)) and _has_word(text)


def _has_word(text: str) -> bool:
    runs = re.findall(rf"(?<!\\)(?<![A-Za-z]){words.LETTER}+", text)
    return any(words.is_word(run) or _SHORT_WORD.fullmatch(run) for run in runs)


def _folded(text: str) -> str:
    """Case and articles do not count in words. Case does in a formula, where `CO` is not `Co`."""
    if not _has_word(text) or re.search(r"[\\^_=+]|[A-Za-z]\d", text):
        return re.sub(r"\\mathbb(?=\{?[NZ])", "", re.sub(r"\{(\w)\}(?!\d)", r"\1", compact(text)))
    text = re.sub(r"^(?:the|an?) (?=\w\w)", "", re.sub(r"(?<=\d) to (?=\d)", "-", text.casefold()))
    return " ".join(re.split(r"[-. ]+", text)).strip() if is_words(text) else compact(text)
