"""A set that is too large to hold in memory: a row becomes a problem only when it is asked for.

One pass copies the rows to a temporary file, and notes what a run must know about all of them: a hash of each prompt,
its length, and which rows differ in kind from those before them.
"""

import array
import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from jaxreflect.tasks.data.layouts import Layouts
from jaxreflect.tasks.data.limits import MIB
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.data.spill import BLOCK_ROWS, Spill
from jaxreflect.tasks.problem import Problem, loosely

# A set is large from this many rows, or characters.
ROWS, CHARACTERS = 100_000, 128 * MIB
_SAMPLE, _KINDS, _LONGEST = 2048, 1024, 64
_WITH_TEXT = (str, list, dict)
_SYSTEM, _ASKING, _REPLYING = ("system",), ("user", "human", "tool"), ("assistant", "gpt")


def read(records: Iterator[Record], layouts: Layouts) -> Sequence[Problem]:
    """A list if the records are few, and else a `LargeSet`."""
    head = list(itertools.islice(records, BLOCK_ROWS))
    characters = sum(len(str(record.fields)) for record in head)
    most = min(ROWS, CHARACTERS * BLOCK_ROWS // max(characters, 1))
    head += itertools.islice(records, max(most - len(head), 0))
    if len(head) < most:
        return layouts.problems(head)
    records = itertools.chain(iter(head), records)
    del head  # The iterator lets go of them when it ends.
    index = _Index(records, layouts)
    return LargeSet(index, np.arange(len(index.keys)))


def _plain_prompt(value: Any) -> tuple[str, int] | None:
    """The text of a prompt column without its system message and its reply, and its length with the first.

    None unless it is plain text or a plain chat.
    """
    if type(value) is str:
        # Text that is empty is a mistake, and text that begins like JSON may be a chat.
        return None if value.lstrip()[:1] in ("", "[", "{") else (value, len(value))
    if type(value) is not list:
        return None
    texts, asked, characters, length = [], 0, 0, 0
    for message in value:
        if type(message) is not dict or type(text := message.get("content") or message.get("value")) is not str:
            return None
        role, characters = message.get("role") or message.get("from"), characters + len(text)
        if role in _ASKING:
            texts.append(text)
            asked, length = len(texts), characters
        elif role in _REPLYING:
            texts.append(text)
        elif role not in _SYSTEM:
            return None
    return (" ".join(texts[:asked]), length) if asked else None


def _hash(text: str) -> int:
    """It differs between processes, so it serves only to tell which prompts are equal."""
    return hash(loosely(unicodedata.normalize("NFC", text)))


class _Index:
    """The rows of a large set.

    Attributes:
      keys: a hash of each row's prompt column. Rows with equal prompts have equal keys.
      keys_suffice: whether the reverse holds too, as it does unless options, passages or tools join the prompt.
      lengths: the characters in each row's prompt column.
      sizes: the characters in all of each row's columns of text, lists and objects.
      sample: the places of rows from all over the set, and of the first of each kind.
    """

    def __init__(self, records: Iterator[Record], layouts: Layouts) -> None:
        self.spill, self.layouts = Spill(), layouts
        keys, lengths, sizes = array.array("q"), array.array("q"), array.array("q")
        columns: dict[Any, str] = {}  # The prompt's column in each kind of row.
        firsts: list[int] = []
        while block := list(itertools.islice(records, BLOCK_ROWS)):
            self.spill.add(block)
            for record in block:
                values = record.fields.values()
                kind = (*record.fields, *map(type, values), *map(bool, values))
                if (column := columns.get(kind)) is None:
                    column = layouts.prompt_column(record) or ""
                    if len(columns) < _KINDS:
                        columns[kind] = column
                        firsts.append(len(keys))
                if not (column and (prompt := _plain_prompt(record.get(column)))):
                    problem = layouts.draft(record)
                    prompt = problem.prompt_key, problem.characters
                keys.append(_hash(prompt[0]))
                lengths.append(prompt[1])
                sizes.append(len(record.json_text) or sum([len(str(v)) for v in values if type(v) in _WITH_TEXT]))
        self.keys, self.lengths, self.sizes = np.array(keys), np.array(lengths), np.array(sizes)

        spread = np.random.default_rng(0).choice(len(keys), min(_SAMPLE, len(keys)), replace=False)
        self.sample = np.union1d(spread, [*firsts, len(keys) - 1])
        problems = layouts.problems(self.spill.record(place) for place in self.sample.tolist())
        self.keys_suffice = [_hash(problem.prompt_key) for problem in problems] == self.keys[self.sample].tolist()
        self._witnesses = [self.spill.record(int(self.sample[index])) for index in layouts.witnesses()]

    def problem(self, place: int) -> Problem:
        """A row is read beside the witnesses, which settle what it cannot tell alone, such as how options count."""
        return self.layouts.problems([*self._witnesses, self.spill.record(place)])[-1]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LargeSet(Sequence[Problem]):
    """The `rows` at `places`, each read on demand and passed through `changes`."""

    rows: _Index
    places: np.ndarray
    changes: tuple[Callable[[Problem], Problem], ...] = ()

    def __len__(self) -> int:
        return len(self.places)

    @overload
    def __getitem__(self, place: int) -> Problem: ...

    @overload
    def __getitem__(self, place: slice) -> "LargeSet": ...

    def __getitem__(self, place: int | slice) -> "Problem | LargeSet":
        if isinstance(place, slice):
            return self.only(place)
        return self._changed(self.rows.problem(int(self.places[place])))

    def _changed(self, problem: Problem) -> Problem:
        for change in self.changes:
            problem = change(problem)
        return problem

    def only(self, places: np.ndarray | slice) -> "LargeSet":
        return dataclasses.replace(self, places=self.places[places])

    def changed(self, change: Callable[[Problem], Problem]) -> "LargeSet":
        return dataclasses.replace(self, changes=(*self.changes, change))

    @property
    def digest(self) -> bytes:
        """Stands for the rows' contents, and for which of them are in the set."""
        return self.rows.spill.digest.encode() + self.places.astype("<i8").tobytes()

    def ids(self) -> Iterator[str]:
        """Each problem's id, without the work of reading its row."""
        is_kept = np.zeros(len(self.rows.keys), bool)
        is_kept[self.places] = True
        ids = itertools.compress(self.rows.spill.ids(), is_kept)
        return (self._changed(Problem(name, "")).id for name in ids) if self.changes else ids

    def longest(self) -> list[Problem]:
        """Some problems, among which those with the longest prompts can be expected."""
        measures = (self.rows.lengths, self.rows.sizes)
        tops = [np.argsort(-measure[self.places], kind="stable")[:_LONGEST] for measure in measures]
        return [self[place] for place in np.union1d(*tops)]

    def examples(self) -> list[Problem]:
        """Problems from all over the set, and one of each kind of row."""
        return [self[place] for place in np.flatnonzero(np.isin(self.places, self.rows.sample)).tolist()]

    def prompt_hashes(self) -> np.ndarray:
        """A number for each problem, which those with the same `prompt_key` share."""
        index, keys = self.rows, self.rows.keys[self.places]
        if not index.keys_suffice:  # Only rows that agree in their prompt column have to be read to be told apart.
            _, classes, counts = np.unique(keys, return_inverse=True, return_counts=True)
            for place in np.flatnonzero(counts[classes] > 1):
                keys[place] = _hash(index.layouts.draft(index.spill.record(self.places[place])).prompt_key)
        return keys

    def resembling(self, problems: Sequence[Problem]) -> Iterator[Problem]:
        """Its problems that may have the prompt of one of `problems`."""
        texts = [problem.prompt_key for problem in problems]
        if not self.rows.keys_suffice:
            prompts = (_plain_prompt(value) for problem in problems for value in problem.columns.values())
            texts += [prompt[0] for prompt in prompts if prompt]
        keys = self.rows.keys[self.places]
        places = np.flatnonzero(np.isin(keys, [_hash(text) for text in texts]))
        if self.rows.keys_suffice:
            places = np.sort(places[np.unique(keys[places], return_index=True)[1]])
        return (self[place] for place in places.tolist())
