"""Finds the options of a multiple-choice question, and writes them under it."""

import functools
import hashlib
import itertools
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.tasks.data import cells
from jaxreflect.tasks.data.records import ANSWERS, Record
from jaxreflect.tasks.problem import fold

LETTERS = string.ascii_uppercase
# The names of a question that has options beside it: as in HellaSwag, PIQA, WinoGrande and BIG-bench.
QUESTIONS = ("question_stem", "query", "ctx", "startphrase", "sent1", "goal", "sentence", "input", "inputs")

# Columns that can only say which option is right. MedQA's `answer_idx` is a letter, and its `answer` the text.
ANSWER_KEY = re.compile(r"answer_?(?:key|letter|label|idx|index|num|number)")
# These may mean something else, so they count only where there is no answer.
OTHER_KEY = re.compile(
    r"(?:correct|right|gold)(?:_?(?:answer|option|choice))?(?:_?(?:letter|label|idx|index|num|number))?"
    r"|label(?:_?(?:idx|index))?|cop"
)

_LIST = re.compile(
    r"(?:(?:answer|multiple|mc)_?)?(?:choice|option)s?(?:_?list)?|opts|alternatives|endings"
    r"|mc\d_targets|multiple_choice_targets|target_scores"
)
_MARKS = ("is_correct", "iscorrect", "correct", "labels", "score")
_SERIES = re.compile(r"((?:option|opt|op|choice|answer|mc_answer|ending|sol)[_-]?|)([a-z]|\d\d?)")
_DISTRACTOR = re.compile(r"(?:distractor|incorrect_answer|wrong_answer)s?_?\d*")
_LABELLED = re.compile(r"\(?([A-Za-z]) ?[).:]\s*(.*)", re.DOTALL)
_NEXT_LABEL = re.compile(r"(?:\s*[\n,;|]\s*|\s+)(?=\(?[A-Za-z] ?[).:])")


class Options(NamedTuple):
    """The options of one question.

    Attributes:
      texts: in the order in which they are shown.
      columns: the folded names of the columns that they came from.
      labels: what the source calls each, if it says.
      first: the number that the first one most likely has, if the answer is a number.
      right: the places of the right ones, where the layout itself tells.
    """

    texts: Sequence[str]
    columns: Sequence[str]
    labels: Sequence[str] = ()
    first: int = 0
    right: Sequence[int] = ()


class _Candidates(NamedTuple):
    """The columns whose names allow them to hold options."""

    lists: list[str]
    series: list[str]
    distractors: list[str]


def options_in(record: Record) -> Options | None:
    """None unless the row has from 2 to 26 options."""
    candidates = _candidates(tuple(record.names))
    is_nested = "question" in record.names and isinstance(record.get("question"), dict)
    if not (is_nested or any(candidates)):
        return None
    found = [_from_list(record, column) for column in candidates.lists]
    if is_nested:
        found.append(_from_list(record, "question.choices"))  # ARC and CommonsenseQA, as their makers publish them.
    if candidates.series:
        found.append(_from_series(record, candidates.series))
    if candidates.distractors:
        found.append(_from_distractors(record, candidates.distractors))
    return next((options for options in found if options and 2 <= len(options.texts) <= len(LETTERS)), None)


@functools.lru_cache(maxsize=1024)
def is_key(name: str) -> bool:
    return bool(ANSWER_KEY.fullmatch(name) or OTHER_KEY.fullmatch(name))


@functools.lru_cache(maxsize=256)
def _candidates(names: tuple[str, ...]) -> _Candidates:
    families: dict[str, dict[str, str]] = {}
    for match in filter(None, map(_SERIES.fullmatch, names)):
        families.setdefault(match[1], {})[match[2]] = match[0]
    series: list[str] = []
    has_key = any(map(is_key, names))  # Without one, `answers` and `answer1` are ones that are accepted.
    for prefix, columns in families.items():
        may_be_numbered = prefix not in ("", "op") and (has_key or not prefix.startswith(("answer", "sol")))
        numberings = [map(str, itertools.count(start)) for start in (0, 1) if may_be_numbered]
        for order in (string.ascii_lowercase, *numberings):
            series = max(series, [columns[end] for end in itertools.takewhile(columns.__contains__, order)], key=len)
    distractors = [name for name in names if _DISTRACTOR.fullmatch(name) and "correct_answer" in names]
    lists = [name for name in names if _LIST.fullmatch(name)] + ["answers"] * ("answers" in names)
    return _Candidates(lists, series if series[1:] else [], distractors)


def _from_list(record: Record, column: str) -> Options | None:
    value = cells.as_rows(cells.unpacked(record, column))
    if isinstance(value, str) and column != "answers":
        value = _split(value)
    elif isinstance(value, dict) and column.endswith(("_scores", "_targets")):  # BIG-bench and TruthfulQA.
        value = [{"text": text, "score": score} for text, score in value.items() if score is not None]
    elif isinstance(value, dict) and all(re.fullmatch(r"[A-Za-z]|\d\d?", str(key)) for key in value):
        value = [{"label": label, "text": text} for label, text in value.items() if text is not None]
    if not (isinstance(value, list) and value):
        return None
    if all(isinstance(item, dict) for item in value):
        return _from_objects(record, column, [{fold(str(key)): part for key, part in item.items()} for item in value])
    if any(isinstance(item, list | dict) for item in value) or (column == "answers" and not _is_picked(record, value)):
        return None
    scores = cells.unpacked(record, "multiple_choice_scores") if column == "multiple_choice_targets" else None
    return _marked([_text(item) for item in value], scores, column) or _options(value, [column])


def _from_objects(record: Record, column: str, items: list[dict[str, Any]]) -> Options | None:
    name = next((name for name in ("text", "value", "content", "answer", "option", "choices") if name in items[0]), "")
    if any(isinstance(item.get(name), list | dict | None) or "answer_start" in item for item in items):  # Or SQuAD's.
        return None
    texts = [_text(item[name]) for item in items]
    mark = next((mark for mark in _MARKS if mark in items[0] and (mark != "score" or column != "answers")), "")
    if marked := _marked(texts, [item.get(mark) for item in items], column):
        return marked
    if column == "answers" and not _is_picked(record, texts):
        return None
    labels = [_text(item.get("label", item.get("key"))) for item in items]
    return Options(texts, [column], labels if len(set(labels)) == len(labels) else ())


def _is_picked(record: Record, answers: Sequence[Any]) -> bool:
    """Whether another column picks one of `answers`. Otherwise they are all accepted."""
    if "answer" not in record.names:
        return any(map(is_key, record.names))
    answer = record.get("answer")
    indices = map(str, range(len(answers) + 1)) if record.from_table or not isinstance(answer, str) else ()
    return _text(answer) in {*LETTERS[: len(answers)], *indices}.difference(map(_text, answers))


def _marked(texts: list[str], marks: Any, column: str) -> Options | None:
    """Options that each say whether they are right. Such sets often put the right one first."""
    if not (isinstance(marks, list) and len(marks) == len(texts) and 1 in marks and all(m in (0, 1) for m in marks)):
        return None
    return _shuffled(texts, [column, "multiple_choice_scores"], [place for place, mark in enumerate(marks) if mark])


def _split(text: str) -> list[str] | None:
    """Options in one text, each after its label: `a ) 3 , b ) 4`. Without labels, lines or bars part them."""
    starts, ends = [0], []
    for gap in _NEXT_LABEL.finditer(text := text.strip()):
        if text[gap.end() :].lstrip("(")[0].upper() == LETTERS[len(starts) : len(starts) + 1]:
            ends.append(gap.start())
            starts.append(gap.end())
    items = [text[start:end] for start, end in zip(starts, [*ends, len(text)], strict=True)]
    if items[1:] and _without_labels(items):
        return items
    items = text.splitlines() if "\n" in text else text.split("|")
    return items if all(item.strip() for item in items) else None


def _from_series(record: Record, columns: list[str]) -> Options | None:
    if any(isinstance(record.get(column), list | dict) for column in columns):
        return None
    if columns[0] == "a":  # These may be the numbers of a sum, or the sides of a triangle.
        keys = (record.get(name) for name in record.names if name in (*ANSWERS[-1], "target") or is_key(name))
        by_letter = any(isinstance(key, str) and fold(key).strip("().") in columns for key in keys)
        if not (by_letter or (record.names["a"][0].strip() == "A" and len(columns) > 3)):
            return None
    # People count from 1. Programs count from 0, as in HellaSwag's kin, PIQA, COPA and MedMCQA.
    from_zero = columns[0].endswith("0") or columns[0] in ("sol1", "choice1", "opa")
    return _options([record.text(column) for column in columns], columns)._replace(first=int(not from_zero))


def _from_distractors(record: Record, columns: list[str]) -> Options | None:
    values = [cells.unpacked(record, column) if column.endswith("s") else record.get(column) for column in columns]
    wrong = [_text(item) for value in values for item in (value if isinstance(value, list) else [value])]
    right = _text(record.get("correct_answer"))
    return _shuffled([right, *filter(None, wrong)], columns, [0]) if right else None


def _shuffled(texts: list[str], columns: Sequence[str], right: Sequence[int]) -> Options:
    """A hash gives the `right` ones places that tell nothing and are the same in every run."""
    whole = "\n".join(texts)
    order = sorted(range(len(texts)), key=lambda place: hashlib.sha256(f"{place} {whole}".encode()).digest())
    return Options([texts[place] for place in order], columns, right=sorted(map(order.index, right)))


def _options(values: Sequence[Any], columns: Sequence[str]) -> Options:
    texts = [_text(value) for value in values]
    while texts and not texts[-1]:  # A table has as many columns as its longest question needs.
        texts.pop()
    return Options(_without_labels(texts) or texts, columns)


def _without_labels(texts: Sequence[str]) -> list[str] | None:
    """The texts, if they are labelled in order, as AQuA's `A)21` and `B)22` are."""
    matches = [match for text in texts if (match := _LABELLED.fullmatch(text))]
    in_order = "".join(match[1] for match in matches).upper() == LETTERS[: len(texts)]
    return [match[2] for match in matches] if in_order else None


def _text(value: Any) -> str:
    return "" if value is None or value != value else cells.composed(str(value).strip())


def labels_in(question: str, options: Options) -> list[str] | None:
    """The letter or number of each option, in a question that lists them already, in whatever order."""
    letters = list(LETTERS[: len(options.texts)])
    if all(text in ("", letter) for text, letter in zip(options.texts, letters, strict=True)):  # Bare labels.
        return letters if set(re.findall(r"\b([A-Z]) ?[).:]", question)).issuperset(letters) else None
    labels: list[str] = []
    for text in options.texts:
        if text not in question:
            return None
        pattern = rf"(?<![\w'])([A-Za-z]|\d\d?) ?[).:]\**\s*{re.escape(text)}(?=[.,;|]?(?:\s|<|$))"
        found = map(str.upper, re.findall(pattern, question))
        labels.append(next((label for label in found if label not in labels), ""))
    return labels if set(labels) in (set(letters), {str(n) for n in range(1, len(letters) + 1)}) else None


def listed(question: str, options: Options) -> str:
    lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, options.texts, strict=False)]
    return "\n".join([question.rstrip(), *lines])
